"""Looking for a start near the highest mode, which EM from a random start seldom reaches.

The search fits more states than were asked for, and merges them down. Then it splits the states
and does the same again. Where states cannot be added or renumbered, it takes the best of several
short climbs.
"""

import numpy as np

from jaxtree.fitting.ascent import Stopping, Update, ascend
from jaxtree.fitting.climbing import em_step
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.sample import on_a_sample
from jaxtree.fitting.starts import start_point
from jaxtree.fitting.states import States
from jaxtree.parts.tables import normalised

_ROUNDS = 2
_SHORT_CLIMBS = 6
_PAIRS_SCORED = 4
_STEPS_AFTER_MERGE = 1
_ROUGH = 1e-4  # the tolerance of the search's own climbs
_WIDE_STEPS, _NARROW_STEPS = 40, 40
_EXTRA = 1.0
_LEAST_NODES = 300  # fewer take less time to climb on again and again than to compile for

Scored = tuple[float, Point]


def first_point(
    problem: Problem, restart: int, shift: int, max_iter: int, progress: Progress, search: bool
) -> Point:
    """Where a restart begins: at the user's model, at the end of a search, or at random.

    `shift` is as in `em_step`, and `max_iter` limits each of the search's climbs.
    """
    is_given = problem.template.has_start and restart == 0
    if is_given or not (search and max_iter and _is_worth_searching(problem)):
        return start_point(problem, restart)
    if problem.template.given:
        problem.refuse_impossible(start_point(problem, restart))
    point = Search(problem, restart, shift, max_iter, progress).best()
    return point | {name: normalised(point[name]) for name in problem.support}


def _is_worth_searching(problem: Problem) -> bool:
    """One state has one mode. For two, the start's guess from measurements is enough."""
    choices = problem.template.num_states * (problem.spec.components or 1)
    return choices > (2 if problem.stepped else 1)


class Search:
    """One restart's search. Its points hold expected counts in place of tables."""

    def __init__(
        self, problem: Problem, restart: int, shift: int, max_iter: int, progress: Progress
    ) -> None:
        # Known states may be too few for a sample to hold them.
        if problem.extra.is_empty and not any(p.tells_states_apart for p in problem.spec.parts):
            problem = on_a_sample(problem, np.random.default_rng([problem.seed, restart, 0, 1]))
        self._restart, self._shift, self._max_iter = restart, shift, max_iter
        self._progress, self._inner, self._stage = (
            progress,
            progress.unsaved(),
            f"search {restart + 1}",
        )
        self.narrow = States(problem)
        states, self.wide = self.narrow.room, None
        if states > 2 and problem.source.trees.num_nodes >= _LEAST_NODES:
            self.wide = self.narrow.with_room(
                states + min(round(states * _EXTRA), max(10, states // 4))
            )

    def best(self) -> Point:
        problem = self.narrow.problem

        def step(number: int, best: Scored) -> Scored:
            found = self._climb(self.narrow, self._proposal(number, best[1]), _NARROW_STEPS)
            return found if found[0] > best[0] or not number else best

        like = {name: np.broadcast_to(0.0, on.shape) for name, on in problem.support.items()}
        total = _ROUNDS if self.wide else _SHORT_CLIMBS
        return self._progress.iterate(self._stage, (-np.inf, like | problem.origin()), step, total)[
            1
        ]

    def _proposal(self, number: int, best: Point) -> Point:
        narrow, wide = self.narrow, self.wide
        if wide is None:
            return start_point(narrow.problem, self._restart, number)
        if number:
            rng = np.random.default_rng([narrow.problem.seed, self._restart, number, 2])
            point = wide.split_from(narrow, best, rng)
        else:
            point = start_point(wide.problem, self._restart)
        point = self._climb(wide, point, _WIDE_STEPS)[1]
        for used in range(wide.room, narrow.room, -1):
            point = self._merge(wide, point, used)
        return narrow.moved_from(wide, point, np.arange(narrow.room))

    def _merge(self, states: States, point: Point, used: int) -> Point:
        """With one state fewer: the likeliest few merges are scored exactly."""
        update = self._update(states, used - 1)
        pairs = states.ranked_pairs(point, used)[:_PAIRS_SCORED]
        tried = (update(states.merged(point, *pair, used)) for pair in pairs)
        point = max(tried, key=lambda scored: scored[0])[1]
        for _ in range(_STEPS_AFTER_MERGE):
            point = update(point)[1]
        self._inner.bar.update()
        return point

    def _climb(self, states: States, point: Point, steps: int, used: int | None = None) -> Scored:
        problem, update = states.problem, self._update(states, used or states.room)
        stopping = Stopping(min(steps, self._max_iter), _ROUGH, problem.source.unit)
        run = ascend(problem, update, point, stopping, True, self._inner, self._stage)
        return run.history[-1], run.end

    def _update(self, states: States, used: int) -> Update:
        step = em_step(states.problem, self._shift)

        def update(point: Point) -> Scored:
            objective, following = step(point)
            return objective, states.using(following, used)

        return update
