"""Parts of speech from words and dependency relations, with the tags of a tenth of the words.

python examples/tagging.py ud-pud/en_pud-ud-test.conllu.gz [SEED]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

import jaxtree as jt
from jaxtree.emissions import Categorical, KnownState

trees = jt.read(sys.argv[1])
tags, columns = trees.names, pd.DataFrame(trees.node_columns)
is_known = np.random.default_rng(int(*sys.argv[2:3])).random(len(tags)) < 0.1
seen = {"word": columns.form.str.lower(), "relation": columns.deprel}
seen = {name: values.to_numpy(object) for name, values in seen.items()}
trees = replace(trees, node_columns=seen | {"tag": np.where(is_known, tags, None)})

names = sorted(set(tags[is_known]))
channels = {"word": Categorical(), "relation": Categorical(), "tag": KnownState(names)}
fit = jt.fit_em(jt.PTMM.using(observations=channels, labels=False), trees, num_states=len(names))
guesses = np.array(names)[fit.model.posterior(trees).argmax(1)]
commonest = pd.crosstab(seen["relation"][is_known], tags[is_known]).idxmax(axis=1)
for method, found in [("model", guesses), ("commonest tag", columns.deprel.map(commonest))]:
    print(f"{method}, accuracy on the other words: {(found == tags)[~is_known].mean():.3f}")
