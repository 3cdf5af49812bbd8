"""Where a fit starts: at the user's model, or at random, guided by what the nodes show."""

import math

import numpy as np

from jaxtree.fitting.data import Weights
from jaxtree.fitting.m_step import as_point, step_continuous
from jaxtree.fitting.problem import Expectation, Point, Problem
from jaxtree.models.data import Data
from jaxtree.models.family import Mass, prefixed
from jaxtree.models.priors import part_shapes, row_weights
from jaxtree.parts.part import Arrays
from jaxtree.parts.tables import float_type, normalised
from jaxtree.parts.unconstrained import unconstrain


def start_point(problem: Problem, restart: int, attempt: int = 0) -> Point:
    """The user's model at first; else rows drawn uniformly from the simplex."""
    template = problem.template
    if template.has_start and restart == 0:
        return {k: template.tables[k] for k in problem.support} | _placed(problem, template.given)
    rng = np.random.default_rng([problem.seed, restart, attempt])
    point = {
        k: normalised(rng.exponential(size=on.shape) * on) for k, on in problem.support.items()
    }
    values: Arrays = {}
    for part, summary in zip(problem.spec.parts, problem.summaries.parts, strict=True):
        values |= prefixed(part, part.initial(rng, summary, part_shapes(part, template)))
    point |= _placed(problem, values)
    return _guided(problem, point, int(rng.integers(2**63))) if problem.spec.observations else point


def _placed(problem: Problem, values: Arrays) -> Point:
    shapes = problem.template.shapes
    whole = {name: np.broadcast_to(values[name], shapes[name]) for name in problem.priors}
    return as_point(unconstrain(problem.device_priors, whole)) if whole else {}


def _guided(problem: Problem, point: Point, seed: int) -> Point:
    """The point after an M-step on the parts' guesses at the states.

    A state that some nodes are known to be in learns from those alone. The others start from
    clusters of the measurements.
    """
    parts, log = problem.spec.parts, problem.log_at(point)
    shape, summaries = part_shapes(parts[0], problem.template)["states"], problem.summaries.parts
    is_shown = np.zeros(shape[-1], bool)
    for part, summary in zip(parts, summaries, strict=True):
        if part.gives_states:
            is_shown |= summary > 0

    def mass(data: Data, weights: Weights) -> Mass:
        rng = np.random.default_rng(seed)  # the same for every batch
        by_row = row_weights(data, weights)[:, None]
        allowed, guesses = np.ones((len(by_row), shape[-1]), bool), []
        for part, summary, values in zip(parts, summaries, data.rows.values, strict=True):
            if part.gives_states:
                allowed &= np.asarray(values)
            elif (guess := part.first_guess(rng, summary, values, shape)) is not None:
                guesses.append(guess)
        choices = allowed.sum(1, keepdims=True)
        known = allowed * (choices < shape[-1]) / np.maximum(choices, 1)
        clusters = normalised(math.prod(guesses) + np.full((*shape[:-1], *allowed.shape), 1e-30))
        # With no measurement to cluster, even shares would only make the states alike.
        others = clusters * allowed if guesses or not is_shown.any() else known
        guess = np.where(is_shown, known, others) + np.zeros_like(clusters)
        return Mass({}, (guess * by_row).astype(float_type()), None)

    like = problem.statistics_like()
    like = {name: each for name, each in like.items() if name not in _step_names(problem)}
    found = problem.source.sum(lambda d, w: problem.statistics(log, d, mass(d, w)), like, log)
    stepped = tuple(p for p in problem.stepped if not (p.on_edges or p.tells_states_apart))
    point = point | step_continuous(problem, point, log, Expectation(0, found, mass), stepped)
    if not is_shown.any():
        return point
    # The known nodes say what each state shows. Strong noise elsewhere would overrule them.
    for name, on in problem.support.items():
        counts = found.get(name, 0) * on / problem.source.unit
        noise = 0.9 * normalised(on) + 0.1 * point[name]
        # A state that has shown many different values will show new ones (Witten and Bell).
        point[name] = normalised(
            counts + noise * (1 + np.minimum(counts, 1).sum(-1, keepdims=True))
        )
    return point


def _step_names(problem: Problem) -> set[str]:
    """The tables that belong to no part."""
    of_parts = {part.prefix + name for part in problem.spec.parts for name in part.axes()}
    return problem.spec.axes.keys() - of_parts
