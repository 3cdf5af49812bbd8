"""Every query of a PSTMM through every interface, cold and warm, on trees not tuned on.

The arguments are the numbers of states, by default 10.
"""

import sys
import tempfile
import warnings
from functools import partial

import jax
import numpy as np
from numpyro.infer.util import potential_energy

import jaxtree as jt
from benchmarks import corpora
from benchmarks.bayes import KEY, tree_model
from benchmarks.command_line import run_python
from benchmarks.harness import once, print_table, seconds
from jaxtree.sklearn import MarkovClassifier

STATES = [int(number) for number in sys.argv[1:]] or [10]
QUERIES = {
    "log_prob": jt.PSTMM.log_prob,
    "expected_counts": jt.PSTMM.expected_counts,
    "posterior": jt.PSTMM.posterior,
    "viterbi": jt.PSTMM.viterbi,
    "sample_states": lambda model, trees: model.sample_states(KEY, trees),
    "surprise": jt.PSTMM.surprise,
}


def _calls(model, trees, folder):
    batch, states = jt.pack(trees), model.num_states
    for name, query in QUERIES.items():
        yield f"`{name}`", "`Forest`", partial(query, model, trees)
        yield f"`{name}`", "`jit`", partial(jax.jit(query), model, batch)
    yield "`sample_labels`", "`Forest`", lambda: model.sample_labels(KEY, trees).labels
    yield "`fit_em`, 3 steps", "`Forest`", lambda: jt.fit_em(model, trees, max_iter=3).history
    slope = jax.jit(jax.grad(lambda at, b: potential_energy(tree_model, (b, states), {}, at)))
    yield "gradient", "NumPyro", partial(slope, jt.bayes.site_values("m", model), batch)
    classifier = MarkovClassifier(num_states=states, max_iter=1).fit(trees[:20], np.arange(20) % 2)
    yield "`predict_proba`, 2 classes", "scikit-learn", partial(classifier.predict_proba, trees)
    jt.save(model, f"{folder}/model")
    jt.write(trees, f"{folder}/trees.sexpr")
    command = "-m", "jaxtree", "score", "model", "trees.sexpr"
    yield "`score`", "command line", partial(run_python, folder, "cache", *command)


def main():
    columns = {}
    for size, trees in {"UD": corpora.treebank()[:200], "Python": corpora.python_code()}.items():
        print(size, trees)
        for states in STATES:
            model = corpora.random_model(jt.PSTMM, states, trees.vocabulary)
            column = columns[f"{size}, {states}"] = {}
            with tempfile.TemporaryDirectory() as folder:
                for operation, interface, call in _calls(model, trees, folder):
                    jax.clear_caches()
                    cold, warm = once(call), once(call)
                    warm = seconds(call, 0.1) if warm < 0.1 else warm
                    column[operation, interface] = (
                        f"{cold:.1f} / {warm * 1e3:,.{int(warm < 0.01)}f}"
                    )
    rows = [[*key, *(column[key] for column in columns.values())] for key in column]
    print_table("Cold in s / warm in ms, by trees and states", ["", "through", *columns], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jt.ConvergenceWarning)
    main()
