"""Keeping states to their meaning where only some nodes' states are known.

If the model is only roughly right, the many unknown nodes can pull the states toward whatever
explains them best, such as clusters of rare words, and away from the classes that the few known
nodes name. The cure is to learn what each state shows from the known nodes alone. That wastes the
other nodes where the model is right, so known states that are held out decide.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int

from jaxtree.fitting.ascent import Stopping
from jaxtree.fitting.climbing import climb
from jaxtree.fitting.data import InMemory
from jaxtree.fitting.problem import Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.starts import start_point
from jaxtree.models.family import own, prefixed
from jaxtree.parts.axes import STATE_AXES

_FEWEST_KNOWN = 100  # fewer could not tell the two fits apart


def anchored(problem: Problem) -> Problem:
    """The problem; or one that keeps closer to the known nodes, if that restores more of them."""
    source, template = problem.source, problem.template
    state_parts = [part for part in problem.spec.parts if part.gives_states]
    fitted = {*problem.support, *problem.priors}
    if template.has_start or not isinstance(source, InMemory) or len(state_parts) != 1:
        return problem
    states = _known_states(problem)
    known = states[states >= 0]
    is_partial = _FEWEST_KNOWN <= len(known) < len(states) / 2
    is_covered = len(np.unique(known)) >= 0.75 * template.num_states
    emissions = _emissions(problem)
    if not (is_partial and is_covered and emissions and fitted - emissions):
        return problem

    is_hidden, rng = np.zeros(len(states), bool), np.random.default_rng([problem.seed, 0, 0, 3])
    is_hidden[rng.choice(np.flatnonzero(states >= 0), len(known) // 4, replace=False)] = True
    (column,), columns = state_parts[0].columns, source.trees.node_columns
    rest = {column: np.where(is_hidden, np.array(None), columns[column])}
    trees = replace(source.trees, node_columns={**columns, **rest})
    trial = problem.varied(template, InMemory(template, trees, source.weights, problem.extra))
    restored = [_is_restored(each, states)[is_hidden] for each in _candidates(trial)]
    best = int(np.argmax([right.sum() for right in restored]))
    free, chosen = restored[0], restored[best]
    # McNemar's test, at two standard errors.
    is_better = chosen.sum() - free.sum() > 2 * np.sqrt(np.count_nonzero(chosen != free))
    return _candidates(problem)[best] if is_better else problem


def _candidates(problem: Problem) -> list[Problem]:
    """As it is; with frozen emissions; and with the known states as a prior on each step too."""
    template, start = problem.template, problem.model(start_point(problem, 0)).parameters
    given = template.given | {k: np.asarray(start[k], np.float64) for k in _emissions(problem)}
    template = replace(template, given=given, frozen=frozenset(given))
    states, axes = _known_states(problem), problem.spec.axes
    counts = np.bincount(states[states >= 0], minlength=template.num_states)
    steps = {name: 1.5 + counts for name in template.support if axes[name].names[-1] in STATE_AXES}
    same = template, problem.source, problem.extra
    return [
        problem,
        *(Problem(*same, p, problem.seed, True, problem.summaries) for p in (None, steps)),
    ]


def _known_states(problem: Problem) -> Int[np.ndarray, " nodes"]:
    """Each node's state, or -1 if it is not certain or its tree has no weight."""
    source = problem.in_memory()
    values, codes, _ = source.data.rows
    allowed = np.asarray(values[[part.gives_states for part in problem.spec.parts].index(True)])
    states = np.where(allowed.sum(1) == 1, allowed.argmax(1), -1)
    states = (states if codes is None else states[np.asarray(codes) + 1])[: source.trees.num_nodes]
    return np.where(source.weights[source.trees.tree_index] > 0, states, -1)


def _emissions(problem: Problem) -> set[str]:
    """The fitted parameters that say what a state shows. A start takes them from known nodes."""
    fitted = problem.support | problem.priors
    parts = (p for p in problem.spec.parts if not (p.on_edges or p.tells_states_apart))
    return {name for part in parts for name in prefixed(part, own(part, fitted))}


def _is_restored(problem: Problem, states: Int[np.ndarray, " nodes"]) -> Bool[np.ndarray, " nodes"]:
    """Whether a rough fit finds each node's state."""
    stopping, quietly = Stopping(100, 1e-4, problem.source.unit), Progress("", False, None, "")
    end = climb(problem, start_point(problem, 0), -1, stopping, True, quietly, "").end
    posterior = problem.model(end).posterior(problem.source.trees, **problem.extra._asdict())
    return np.asarray(posterior).argmax(1) == states
