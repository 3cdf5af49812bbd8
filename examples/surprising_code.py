"""Fit syntax trees of one body of Python code, and point to the surprising nodes of another."""

import argparse
import asyncio
import email
from pathlib import Path

import jax
import numpy as np

import jaxtree as jt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("known", nargs="?", default=Path(asyncio.__file__).parent)
parser.add_argument("new", nargs="?", default=Path(email.__file__).parent)
given = parser.parse_args()
known, new = (jt.read(folder, "python", functions=True) for folder in (given.known, given.new))
model = jt.fit_em(jt.PSTMM, known, num_states=12, tol=1e-4).model


@jax.jit
def score(model, batch):
    return model.log_prob(batch), model.surprise(batch)


batch = jt.pack(new, model.vocabulary)
log_prob, surprise = score(model, batch)
log_prob, surprise = log_prob[batch.tree_mask], np.asarray(surprise[batch.node_mask])
print(f"{len(new):,} functions, {-log_prob.sum() / new.num_nodes:.2f} nats a node")

for node in np.argsort(-surprise)[:10]:
    file, line = new.columns["file"][new.tree_index[node]], new.node_columns["line"][node]
    print(
        f"{surprise[node]:5.1f}  {file}:{line}  {new.names[node]} in {new.names[new.parents[node]]}"
    )
