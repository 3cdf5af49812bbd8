"""Drawing all that is hidden given the tables, and the tables given that."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt32

from jaxtree.errors import JaxtreeError
from jaxtree.fitting.hamiltonian import ONE_CORE
from jaxtree.fitting.m_step import as_point
from jaxtree.fitting.problem import Point, Problem
from jaxtree.models.data import Data
from jaxtree.models.family import Family, Mass
from jaxtree.models.query import Query
from jaxtree.packing.machine import machine
from jaxtree.parts.dirichlet import log_dirichlet, log_volume
from jaxtree.parts.part import Part
from jaxtree.parts.tables import Log, float_type
from jaxtree.trees.topology import ranges

MAX_COPIED_NODES = 2**26
SPARSE = 0.1
"""A row is sparse if each of its concentrations is below this, and their sum below 1."""

_SWEEPS_WORTH_COMPILING = 2000
_LOOSE, _LOOSE_ENTRIES, _LOOSE_SWEEPS = 0.5, 32, 4


def sparse_rows(problem: Problem) -> Point:
    """For each table that has any, the rows under whose prior a plain chain can miss a mode."""
    found = {}
    for name, on in () if problem.family.hides_nothing else problem.support.items():
        prior = problem.concentration[name] * on
        rows = (prior.max(-1) < SPARSE) & (prior.sum(-1) < 1) & (on.sum(-1) > 1)
        if rows.any():
            found[name] = rows[..., None] & on
    return found


class Augmentation:
    """The two halves of a Gibbs sweep, for a run of about `sweeps`.

    Attributes:
        data: Each tree as many times as its weight says.
        uses_all_cores: Whether the trees are many enough for one sweep to do so.
    """

    def __init__(self, problem: Problem, sweeps: int) -> None:
        problem.family.check_conjugate(problem.template.tables)
        self._problem, self._sparse = problem, sparse_rows(problem)
        self._priors = {k: problem.concentration[k] * on for k, on in problem.support.items()}
        self.data, self._ones = jax.device_put(_copies(problem))
        self.uses_all_cores = problem.size > 2 * machine().block_nodes
        # One program saves a dozen calls a sweep, but is slow to compile, and runs on one core.
        is_whole = sweeps >= _SWEEPS_WORTH_COMPILING and not self.uses_all_cores
        self._draw = partial(_whole_draw if is_whole else _draw, problem.family, problem.conjugate)

    def hidden(self, rng: np.random.Generator, log: Log) -> tuple[Mass, Point]:
        """One draw of all that is hidden, and its statistics."""
        drawn = self._given(rng, log)
        return self._tempered(rng, log, drawn) if self._sparse else drawn

    def tables(self, rng: np.random.Generator, counts: Point, priors: Point | None = None) -> Point:
        """The logs of one draw of the tables."""
        return {k: log_dirichlet(rng, c + counts[k]) for k, c in (priors or self._priors).items()}

    def _given(self, rng: np.random.Generator, log: Log) -> tuple[Mass, Point]:
        bits, dtype = rng.integers(2**32, size=2, dtype=np.uint32), float_type()
        log = {name: np.asarray(values, dtype) for name, values in log.items()}
        mass, found = self._draw(log, self.data, self._ones, bits)
        return mass, as_point(found)

    def _tempered(
        self, rng: np.random.Generator, log: Log, current: tuple[Mass, Point]
    ) -> tuple[Mass, Point]:
        """A Metropolis move of the states, with the tables integrated out.

        A plain sweep takes up k unused entries with a chance near αᵏ. So the proposal is a few
        sweeps under a prior that is loose in some rows. They are reversible under that prior, and
        what remains of the Metropolis ratio is the change in the counts' evidence between priors.
        """
        chance = _LOOSE_ENTRIES / sum(on.sum() for on in self._sparse.values())
        loose, proposed = dict(self._priors), current
        for name, on in self._sparse.items():
            is_chosen = rng.random((*on.shape[:-1], 1)) < chance
            loose[name] = np.where(on & is_chosen, _LOOSE, loose[name])

        def log_weight(counts: Point) -> float:
            return sum(
                log_volume(self._priors[k] + counts[k]) - log_volume(loose[k] + counts[k])
                for k in self._sparse
            )

        for _ in range(_LOOSE_SWEEPS):
            proposed = self._given(rng, log | self.tables(rng, proposed[1], loose))
        gain = log_weight(proposed[1]) - log_weight(current[1])
        return proposed if gain > -rng.standard_exponential() else current


def _draw(
    family: Family,
    conjugate: tuple[Part, ...],
    log: Log,
    data: Data,
    ones: Array,
    bits: UInt32[Any, "2"],
) -> tuple[Mass, Log]:
    key = jax.random.wrap_key_data(bits, impl="threefry2x32")
    mass = family.draw_mass(log, data, ones, key)
    return mass, family.statistics(log, data.rows, mass, conjugate, key)


_whole_draw = jax.jit(_draw, static_argnums=(0, 1), compiler_options=ONE_CORE)


def _copies(problem: Problem) -> tuple[Data, Any]:
    """Each tree as many times as its weight says, and a weight of 1 for each."""
    trees, copies = problem.in_memory().trees, problem.source.weights
    if (copies % 1).any():
        raise JaxtreeError(
            "fit_gibbs draws states for each copy of a tree, so weights must be whole"
        )
    if problem.size > MAX_COPIED_NODES:
        raise JaxtreeError(
            f"the trees, with their weights, make {problem.size:,.0f} nodes, past fit_gibbs's "
            f"limit of {MAX_COPIED_NODES:,}; use fewer, or fit_vb or fit_nuts"
        )
    chosen = np.repeat(np.arange(len(copies)), copies.astype(int))
    nodes = ranges(trees.offsets[chosen], trees.sizes[chosen])
    extra = problem.extra.of_nodes(nodes)
    # Nodes that look alike still share the rows of evidence, though not their states.
    shared = not problem.spec.has_only_labels
    query = Query(
        problem.template, trees[chosen], *extra, shared=shared, unshared=True, reused=True
    )
    return query.data, query.weights()
