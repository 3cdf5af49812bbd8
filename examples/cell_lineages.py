"""Hidden phenotypes in cell lineages, from lifetimes that are partly censored, and from fates.

python examples/cell_lineages.py cell-lineages/mcf10a.tsv.gz
"""

import sys

import numpy as np
import pandas as pd

import jaxtree as jt

table = pd.read_csv(sys.argv[1], sep="\t")
table["lost"] = table.uncensored == 0  # the cell left the film, so it lived longer than this
table.loc[table.divided == 0, "lifetime"] = np.nan  # the time to death is another matter
cells = jt.Forest.from_table(table, id="cell", parent="parent", tree="lineage")

lifetime, fate = jt.emissions.Gamma(censored="lost"), jt.emissions.Bernoulli()
spec = jt.PTMM.using(observations={"lifetime": lifetime, "divided": fate})
for states in (1, 2, 3):
    model = jt.fit_em(spec, cells, num_states=states).model
    print(f"{states} states: log-likelihood {model.log_prob(cells).sum():.1f}")

with np.printoptions(precision=2, suppress=True):
    print("mean lifetime, hours:", model.observations["lifetime"].distribution.mean)
    print("chance of dividing:", model.observations["divided"].probs)
    print("a daughter's state, given her mother's:", model.child, sep="\n")
