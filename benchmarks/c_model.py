"""The PSTMM of `baseline/pstmm.c`, called as the library's is."""

import ctypes
from functools import cache

import numpy as np

from benchmarks.harness import build


@cache
def _function(states):
    flags = ["-DREAL=float", f"-DSTATES={states}"] if states else []
    return build("pstmm.c", "-ffast-math", *flags).pstmm


class InC:
    """A forest laid out for the C code: the ordinary build, or one for float32 and these states."""

    def __init__(self, trees, vocabulary, specialised_to=None):
        self.function = _function(specialised_to)
        self.real = np.float32 if specialised_to else np.float64
        nodes, parents = np.arange(trees.num_nodes), trees.parents
        order = np.argsort(np.where(parents < 0, len(nodes) + nodes, parents), kind="stable")
        adjacent = (parents[order[1:]] == parents[order[:-1]]) & (parents[order[1:]] >= 0)
        younger, has_elder = np.full(len(nodes), -1, np.int32), np.zeros(len(nodes), np.int8)
        younger[order[:-1][adjacent]] = order[1:][adjacent]
        has_elder[order[1:][adjacent]] = 1
        child = np.where(np.roll(parents, -1) == nodes, nodes + 1, -1)
        indices = trees.offsets, trees.codes_in(vocabulary), child, younger
        self.layout = [*(np.ascontiguousarray(a, np.int32) for a in indices), has_elder]
        self.num_trees = len(trees)

    def score(self, tables):
        return self._call(tables, None)

    def count(self, tables):
        """The scores, and the four count tables."""
        sizes = [np.size(table) for table in tables]
        flat = np.empty(sum(sizes), self.real)
        scores = self._call(tables, flat)
        *steps, emission = np.split(flat, np.cumsum(sizes)[:-1])
        counts = [part.reshape(np.shape(table)) for part, table in zip(steps, tables, strict=False)]
        return scores, [*counts, emission.reshape(np.shape(tables[3])[::-1]).T]

    def em(self, tables, tol=1e-6, max_iter=10_000):
        """The paper's EM. Returns the last tables scored, and the log-likelihood at each step."""
        history = []
        while True:
            scores, counts = self.count(tables)
            history.append(scores.sum())
            gain = history[-1] - history[-2] if len(history) > 1 else np.inf
            if gain < tol * -history[-1] or len(history) > max_iter:
                return tables, history
            tables = [
                (count + 1e-300) / (count + 1e-300).sum(-1, keepdims=True) for count in counts
            ]

    def _call(self, tables, counts):
        def pointers(*arrays):
            return [None if a is None else a.ctypes.data_as(ctypes.c_void_p) for a in arrays]

        tables = [np.ascontiguousarray(table, self.real) for table in tables]
        scores = np.empty(self.num_trees, self.real)
        self.function(
            self.num_trees,
            *pointers(*self.layout),
            *tables[3].shape,
            *pointers(*tables, scores, counts),
        )
        return scores
