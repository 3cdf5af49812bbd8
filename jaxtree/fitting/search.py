"""Looking for a start near the highest mode, which EM from a random start seldom reaches.

The search fits more states than were asked for, and merges them down. Then, round after round, it
splits some states of the best model so far and does the same. Where states cannot be added or
renumbered, it takes the best of several short climbs.
"""

from collections.abc import Collection

import numpy as np

from jaxtree.fitting.ascent import Stopping, Update, ascend
from jaxtree.fitting.climbing import as_tables, em_step
from jaxtree.fitting.problem import Point, Problem
from jaxtree.fitting.progress import Progress
from jaxtree.fitting.sample import on_a_sample
from jaxtree.fitting.starts import start_point
from jaxtree.fitting.states import States
from jaxtree.models.model import Model

_MOST_ROUNDS = 14
_PATIENCE, _PATIENCE_AFTER_MERGES = 5, 3  # the rounds in a row that may gain little
_LITTLE = 1e-3  # of the objective
_EXTRA = 0.3  # states for each one asked for; more cost much, and find less
_PAIRS_SCORED = 3
_WIDE_STEPS, _NARROW_STEPS = 12, 8
_SHORT_CLIMBS, _SHORT_STEPS = 6, 30
_ROUGH = 1e-4  # the tolerance of all these climbs
_LEAST_NODES = 300  # with fewer, short climbs take less time than compiling for more states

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
    rounds = Search(problem, restart, shift, max_iter, progress)
    mark = np.random.default_rng([problem.seed, restart]).random()
    return problem.source.agreed(as_tables(problem, rounds.best(rounds.asked)), mark)


def merged_models(problem: Problem, sizes: Collection[int], progress: Progress) -> dict[int, Model]:
    """Starts with these numbers of states, each from merging the next larger, if that can be."""
    search = Search(problem, 0, -1, _SHORT_STEPS, progress)
    if search.wide is None or not problem.spec.has_states():
        return {}
    states, point = search.asked, search.best(search.asked)
    points = {states: point}
    for size in sorted(set(sizes) - {states.room, 1}, reverse=True):
        if fewer := states.with_room(size):
            point = search.best(fewer, search.merged(states, point, states.room, fewer))
            states, points[fewer] = fewer, point
    return {at.room: at.problem.model(as_tables(at.problem, point)) for at, point in points.items()}


def _is_worth_searching(problem: Problem) -> bool:
    """One state has one mode. For two, the guess from measurements does, if M-steps are dear."""
    choices = problem.template.num_states * (problem.spec.components or 1)
    return choices > (2 if problem.stepped else 1)


def _with_extra(states: int) -> int:
    return states + max(round(states * _EXTRA), 2)


class Search:
    """One restart's search. Its points hold expected counts in place of tables.

    Attributes:
        asked: The states that the fit is to have.
        wide: Those with room for more, if there can be more.
    """

    def __init__(
        self, problem: Problem, restart: int, shift: int, max_iter: int, progress: Progress
    ) -> None:
        self._restart, self._shift, self._max_iter = restart, shift, max_iter
        self._progress, self._silent = progress, Progress("", False, None, "")
        self._seed = problem.seed
        # Known states may be too few for a sample to hold them.
        if problem.extra.is_empty and not any(p.tells_states_apart for p in problem.spec.parts):
            problem = on_a_sample(problem, self._random(0))
        self.asked, self.wide = States(problem), None
        # Scoring each merge would take gradient steps, which are slow.
        is_cheap = not problem.stepped
        if is_cheap and self.asked.room > 2 and problem.source.trees.num_nodes >= _LEAST_NODES:
            self.wide = self.asked.with_room(_with_extra(self.asked.room))

    def best(self, states: States, start: Point | None = None) -> Point:
        """The highest point found for these states, from a random start or from the one given."""
        problem, patience = states.problem, _PATIENCE_AFTER_MERGES if start else _PATIENCE
        rounds = _MOST_ROUNDS if self.wide else _SHORT_CLIMBS
        steps = _NARROW_STEPS if self.wide else _SHORT_STEPS
        gains = Stopping(0, _LITTLE, problem.source.unit)

        def round_(number: int, state: tuple[Scored, int]) -> tuple[Scored, int] | None:
            best, last_gain = state
            if number > last_gain + patience:
                return None
            point = start if start and not number else self._proposal(states, best[1], number)
            found = self._climb(states, point, states.room, steps)
            if number and not found[0] > best[0]:
                return state
            return found, last_gain if gains.is_small(found[0] - best[0], found[0]) else number

        like = {name: np.broadcast_to(0.0, on.shape) for name, on in problem.support.items()}
        state = (-np.inf, like | problem.origin()), 0
        return self._progress.iterate(f"search {self._restart + 1}", state, round_, rounds)[0][1]

    def merged(self, states: States, point: Point, used: int, fewer: States) -> Point:
        """A point of `fewer` states. For each merge, the likeliest pairs are scored exactly."""
        for before in range(used, fewer.room, -1):
            update = self._update(states, before - 1)
            pairs = states.ranked_pairs(point, before)[:_PAIRS_SCORED]
            tried = [update(states.merged(point, one, other, before)) for one, other in pairs]
            point = max(tried, key=lambda scored: scored[0])[1]
        return fewer.moved_from(states, point, np.arange(fewer.room))

    def _proposal(self, states: States, best: Point, number: int) -> Point:
        if (wide := self.wide) is None:
            return start_point(states.problem, self._restart, number)
        used = _with_extra(states.room)
        if number:
            point = wide.split_from(states, best, used, self._random(number))
        else:
            point = start_point(wide.problem, self._restart)
        return self.merged(wide, self._climb(wide, point, used, _WIDE_STEPS)[1], used, states)

    def _climb(self, states: States, point: Point, used: int, steps: int) -> Scored:
        problem, update = states.problem, self._update(states, used)
        stopping = Stopping(min(steps, self._max_iter), _ROUGH, problem.source.unit)
        run = ascend(problem, update, point, stopping, True, self._silent, "")
        return run.history[-1], run.end

    def _update(self, states: States, used: int) -> Update:
        step = em_step(states.problem, self._shift)

        def update(point: Point) -> Scored:
            objective, following = step(point)
            return objective, states.using(following, used)

        return update

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._restart, number, 1])
