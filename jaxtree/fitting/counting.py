"""The mode of a model that hides nothing: one count, with no dense table but the result."""

import numpy as np
from scipy.special import xlogy

from jaxtree.fitting.data import InMemory
from jaxtree.fitting.problem import Problem
from jaxtree.parts.tables import float_type
from jaxtree.results.fit import CONVERGED, Fit

_ENTRIES_AT_ONCE = 2**20


def can_count(problem: Problem) -> bool:
    is_plain = problem.family.hides_nothing and problem.spec.has_only_labels
    is_free = problem.extra.is_empty and not problem.template.has_start
    return (
        is_plain
        and is_free
        and not problem.template.frozen
        and isinstance(problem.source, InMemory)
    )


def fit_by_counting(problem: Problem, restarts: int) -> Fit:
    """The fit, whose history goes from uniform tables to the mode."""
    source, vocabulary = problem.in_memory(), problem.template.vocabulary
    trees, tables, history = source.trees, {}, np.zeros(2)
    weights, labels = source.weights[trees.tree_index], trees.codes_in(vocabulary).astype(np.int64)
    for name, entry in problem.family.entries(labels, trees.parents, len(vocabulary)).items():  # type: ignore[attr-defined]
        concentration = np.atleast_2d(problem.concentration[name])
        table, width = np.empty(concentration.shape, float_type()), concentration.shape[1]
        for start in range(0, len(table), step := _ENTRIES_AT_ONCE // width + 1):
            mass = concentration[start : start + step] - 1
            is_here = (entry >= start * width) & (entry < start * width + mass.size)
            np.add.at(mass, np.divmod(entry[is_here] - start * width, width), weights[is_here])
            totals = mass.sum(1, keepdims=True)
            rows = np.divide(mass, totals, np.full_like(mass, 1 / width), where=totals > 0)
            history += -totals.sum() * np.log(width), xlogy(mass, rows).sum()
            table[start : start + step] = rows
        tables[name] = table.reshape(problem.template.shapes[name])
    return Fit(problem.template.model(tables), history, CONVERGED, np.full(restarts, history[-1]))
