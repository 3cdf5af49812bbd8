"""What the Bayesian steps cost beside an E-step, and what each fitter gives for its time."""

import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro.infer.util import initialize_model

import jaxtree as jt
from benchmarks import corpora
from benchmarks.harness import once, print_table, run_parts, side_by_side
from jaxtree.bayes.alignment import align

KEY = jax.random.key(0)


def tree_model(batch, num_states):
    model = jt.bayes.sample_model("m", jt.PSTMM, num_states=num_states, vocabulary=batch.vocabulary)
    jt.bayes.factor("trees", model, batch)


def _density(model, *arguments):
    """The value and gradient that NUTS asks for, and a point at which to ask."""
    start, potential, *_ = initialize_model(KEY, model, model_args=arguments)
    return jax.value_and_grad(potential), start.z


def _per_step(fit, steps):
    """Seconds a step, from two fits of different lengths. `fit(n)` gives the steps it took."""
    fit(2)
    runs = []
    for length in [2, steps] * 3:
        start = time.perf_counter()
        runs.append((fit(length), time.perf_counter() - start))
    taken, spent = np.min(runs[1::2], 0) - np.min(runs[::2], 0)
    return spent / taken


def _step_costs(trees):
    model = corpora.random_model(jt.PSTMM, 10, trees.labels_present())
    batch = jt.pack(trees, model.vocabulary)
    density, point = _density(tree_model, batch, 10)
    one, four = jax.jit(density), jax.jit(jax.vmap(density))
    points = jax.tree.map(lambda site: jnp.stack([site] * 4), point)
    count, unshared = jax.jit(jt.PSTMM.expected_counts), corpora.without_sharing(batch)
    t = side_by_side(
        {
            "direct": lambda: model.expected_counts(batch),
            "unshared": lambda: model.expected_counts(unshared),
            "jit": lambda: count(model, batch),
            "one": lambda: one(point),
            "four": lambda: four(points),
        }
    )
    few = {"num_samples": 1}
    vb = _per_step(lambda n: len(jt.fit_vb(model, trees, max_iter=n, tol=0, **few).history), 60)
    gibbs = partial(jt.fit_gibbs, model, trees, num_chains=1, **few)
    sweep = _per_step(lambda n: gibbs(num_warmup=n) and n, 60)
    ratios = t["one"] / t["jit"], t["one"] / t["direct"], t["four"] / t["one"] / 4
    ratios += sweep / t["unshared"], vb / t["direct"]
    return [f"{t['direct'] * 1e3:.2f}", *(f"{ratio:.2f}" for ratio in ratios)]


def steps():
    glycans = corpora.n_glycans()
    rows = [[f"{len(trees):,}", *_step_costs(trees)] for trees in (glycans[:200], glycans)]
    header = ["N-glycans", "E-step, ms", "gradient / E-step under `jit`", "gradient / E-step"]
    header += ["four chains / four single", "Gibbs sweep / unshared E-step", "VB step / E-step"]
    print_table("Steps at 10 states", header, rows)


def fitters():
    glycans, rows = jt.datasets.glycans("N"), []
    train, test = glycans[:200], glycans[2000:]
    for fitter in (jt.fit_em, jt.fit_map, jt.fit_vb, jt.fit_svi, jt.fit_gibbs, jt.fit_nuts):
        jax.clear_caches()
        spent, scores, sizes = [], [], []
        for seed in range({jt.fit_nuts: 1, jt.fit_svi: 3}.get(fitter, 5)):
            start = time.perf_counter()
            result = fitter(jt.PSTMM, train, num_states=10, seed=seed)
            spent.append(time.perf_counter() - start)
            scores.append(result.log_prob(test).mean())
            if getattr(result, "num_chains", 1) > 1:
                chains = result.log_likelihood.sum(1).reshape(result.num_chains, 1, -1)
                sizes.append(sum(map(effective_sample_size, chains)) / spent[-1])
        times = f"{spent[0]:.1f}", f"{np.mean(spent[1:]):.2f}" if spent[1:] else ""
        score = f"{np.mean(scores):.2f}"
        score += f" ± {np.std(scores, ddof=1):.2f}" if scores[1:] else ""
        rows.append(
            [f"`{fitter.__name__}`", *times, score, f"{np.median(sizes):.1f}" if sizes else ""]
        )
    header = ["fitter", "first call, s", "later, s", "held out", "effective draws a second"]
    print_table("200 N-glycans, 10 states, default settings", header, rows)


def chains():
    glycans, rows = jt.datasets.glycans("N"), []
    for states in 5, 10:
        fit = partial(jt.fit_gibbs, jt.PSTMM, glycans[:200], num_states=states)
        fits = [fit(seed=seed) for seed in range(3)]
        r_hats = [split_gelman_rubin(each.log_likelihood.sum(1).reshape(4, -1)) for each in fits]
        scores = [each.log_prob(glycans[2000:]).mean() for each in fits]
        rows.append([states, *(", ".join(f"{x:.2f}" for x in row) for row in (r_hats, scores))])
    header = ["states", "R-hat of the log-likelihood", "held out"]
    print_table("Default Gibbs on 200 N-glycans, three seeds", header, rows)


def _coverage(fitter, seed):
    """Of the true scores of new trees; and of the true entries, under the nearest numbering."""
    rng, shapes = np.random.default_rng(seed), corpora.random_trees(330, 10)
    sizes = jt.PSTMM.spec.shapes(3, 6).values()
    truth = jt.PSTMM(*(rng.dirichlet([0.5] * s[-1], s[:-1]) for s in sizes), list("abcdef"))
    trees = truth.sample_labels(jax.random.key(seed), shapes)
    options = {"num_states": 3, "vocabulary": truth.vocabulary, "prior": 0.5, "seed": seed}
    short = {"num_warmup": 150, "num_samples": 100} if fitter is jt.fit_nuts else {}
    posterior = fitter(jt.PSTMM, trees[:300], **options, **short)
    low, high = posterior.log_prob_interval(trees[300:], 0.9)
    scores = truth.log_prob(trees[300:])
    tables = {name: np.array(table)[None] for name, table in truth.parameters.items()}
    align(truth.spec, tables, jax.device_get(posterior.model.parameters))
    ends = (np.quantile(posterior.draws.parameters[k], [0.05, 0.95], 0) for k in tables)
    inside = [(a <= t) & (t <= b) for (a, b), t in zip(ends, tables.values(), strict=True)]
    return np.mean((low <= scores) & (scores <= high)), np.concatenate(inside, axis=None).mean()


def coverage():
    rows = []
    for fitter, runs in {jt.fit_vb: 20, jt.fit_svi: 6, jt.fit_gibbs: 6, jt.fit_nuts: 3}.items():
        shares = np.mean([_coverage(fitter, seed) for seed in range(runs)], 0)
        rows.append([f"`{fitter.__name__}`", runs, *(f"{share:.0%}" for share in shares)])
    header = ["fitter", "data sets", "scores covered", "table entries covered"]
    print_table("90% intervals: 300 trees of 10 nodes, 3 states, 6 labels", header, rows)


def enumerated_model(parents, elders, labels, num_states, num_labels):
    """A PSTMM for trees of one shape, with a site for each node for NumPyro to sum out."""

    def table(name, *shape):
        return numpyro.sample(name, dist.Dirichlet(jnp.ones(shape)).to_event())

    root, first_child = table("root", num_states), table("first_child", num_states, num_states)
    sibling, emission = (
        table("sibling", *[num_states] * 3),
        table("emission", num_states, num_labels),
    )
    states = []
    with numpyro.plate("trees", len(labels)):
        for node, (parent, elder) in enumerate(zip(parents, elders, strict=True)):
            if parent < 0:
                odds = root
            else:
                odds = (
                    first_child[states[parent]]
                    if elder < 0
                    else sibling[states[parent], states[elder]]
                )
            summed = {"enumerate": "parallel"}
            states.append(numpyro.sample(f"state{node}", dist.Categorical(odds), infer=summed))
            numpyro.sample(
                f"label{node}", dist.Categorical(emission[states[-1]]), obs=labels[:, node]
            )


def enumeration():
    """Each side starts at the truth. Enumeration needs one shape, and an array axis a node."""
    size, truth = 15, corpora.random_model(jt.PSTMM, 3, list("0123456789"))
    trees = truth.sample_labels(KEY, corpora.random_trees(1, size)[np.zeros(200, int)])
    batch = jt.pack(trees)
    shape = trees.parents[:size].tolist(), batch.elders[:size].tolist()
    tables = truth.tables._asdict()
    sides = {
        "jaxtree": (tree_model, (batch, 3), jt.bayes.site_values("m", truth), "m."),
        "enumeration": (
            enumerated_model,
            (*shape, trees.labels.reshape(-1, size), 3, 10),
            tables,
            "",
        ),
    }
    rows = []
    for name, (model, arguments, start, prefix) in sides.items():
        kernel = NUTS(partial(model, *arguments), init_strategy=init_to_value(values=start))
        mcmc = MCMC(kernel, num_warmup=300, num_samples=500, progress_bar=False)
        spent = once(lambda m=mcmc: m.run(KEY, extra_fields=["num_steps"]) or m.get_samples())
        samples = {f"m.{table}": mcmc.get_samples()[prefix + table] for table in tables}
        options = {"vocabulary": truth.vocabulary, "trees": trees}
        totals = jt.bayes.posterior_from("m", jt.PSTMM, samples, **options).log_likelihood.sum(1)
        density, point = _density(mcmc.sampler.model)
        gradient = side_by_side({0: partial(jax.jit(density), point)})[0]
        rate = effective_sample_size(totals[None]) / spent
        rows.append(
            [name, f"{gradient * 1e6:.0f}", f"{spent:.1f}", f"{totals.mean():.1f}", f"{rate:.1f}"]
        )
    header = ["", "gradient, µs", "NUTS, s", "mean log-likelihood", "effective draws a second"]
    print_table("200 trees of one shape, 15 nodes, 3 states", header, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jt.ConvergenceWarning)
    run_parts(__doc__, steps, fitters, chains, coverage, enumeration)
