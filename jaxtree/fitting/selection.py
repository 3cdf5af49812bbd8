"""Choosing the number of states by held-out likelihood and BIC."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.fitting.em import fit_em
from jaxtree.fitting.problem import Problem
from jaxtree.fitting.progress import progress_bar
from jaxtree.fitting.search import merged_models
from jaxtree.fitting.template import bound_to
from jaxtree.fitting.together import together
from jaxtree.models.data import Extra
from jaxtree.models.model import Model
from jaxtree.models.query import checked_weights
from jaxtree.models.spec import Spec, spec_of
from jaxtree.parts.priors import is_flat
from jaxtree.results.fit import Fit
from jaxtree.trees.forest import Forest, as_forest

_REPEATS = 2  # with other seeds, where there are no folds

Each = Float[np.ndarray, " tried"]
Scores = Float[np.ndarray, "tried trees"]


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """How each number of states did.

    Attributes:
        num_states: The numbers that were tried.
        held_out: For each, the mean log-probability of a tree that the fit had not seen.
        standard_error: That of each one's difference from the best, over trees and seeds.
        bic: The Bayesian information criterion of the fit to all the trees; lower is better.
        fits: Those fits.
    """

    num_states: Int[np.ndarray, " tried"]
    held_out: Float[np.ndarray, " tried"]
    standard_error: Float[np.ndarray, " tried"]
    bic: Float[np.ndarray, " tried"]
    fits: tuple[Fit, ...]

    @property
    def model(self) -> Model:
        """The fit to all the trees, with the number of states that did best on held-out ones."""
        return self.fits[int(self.held_out.argmax())].model

    def __repr__(self) -> str:
        rows = zip(self.num_states, self.held_out, self.standard_error, self.bic, strict=True)
        lines = [f"{n:6} {score:10.4f} {error:8.4f} {bic:12.1f}" for n, score, error, bic in rows]
        return "\n".join(["states   held out    error          BIC", *lines])


def select_states(
    cls: type[Model] | Spec,
    trees: Forest,
    num_states: Iterable[int],
    *,
    folds: int = 5,
    held_out: Forest | None = None,
    vocabulary: Iterable[str] | None = None,
    weights: ArrayLike | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Selection:
    """Fit each number of states by EM, and score it by cross-validation, or on `held_out` trees.

    The search finds the largest number of states, and merging them gives the start for each of the
    others. The folds run together. Each gives its own trees the weight 0, so all share one program.

    Args:
        cls: A model class, or what its `using` gives.
        trees: The training trees.
        num_states: The numbers to try.
        folds: How many parts to cut the trees into.
        held_out: Other trees to score, in place of folds.
        vocabulary, weights, seed, progress, **options: As in `fit_em`.

    Returns:
        The scores and the fits. Its `model` is the best.
    """
    if not (isinstance(num_states, Iterable) and (tried := list(num_states))):
        raise JaxtreeError("num_states must list the numbers of states to try, such as [2, 4, 8]")
    for number in tried:
        check_count("num_states", number)
    if options.get("checkpoint") is not None:
        raise JaxtreeError("select_states makes many fits, so it takes no checkpoint")
    if held_out is None and check_count("folds", folds, 2) > len(as_forest(trees)):
        raise JaxtreeError(f"cannot cut {len(trees)} trees into {folds} folds")
    fold = np.random.default_rng(seed).permutation(len(trees)) % folds
    weight = checked_weights(weights, len(trees))
    extra = {name: options.get(name) for name in ("log_emissions", "log_transitions")}
    if held_out is not None and any(each is not None for each in extra.values()):
        raise JaxtreeError("log_emissions and log_transitions are of `trees`, so use folds")
    cls, labels = bound_to(spec_of(cls), as_forest(trees), vocabulary, allow_unseen=True)
    # Each run has a seed of its own, so that the runs also show how much the seed matters.
    in_run = [weight * (fold != part) for part in range(folds)] if held_out is None else []
    in_run = [weight, *(in_run or [weight] * _REPEATS)]

    def run(number: int) -> tuple[list[Fit], np.ndarray]:
        own = {"vocabulary": labels, "weights": in_run[number], "seed": seed + number}
        fits = _fit_each(cls, trees, tried, options | own | {"progress": False})
        scored = trees if held_out is None else held_out
        scores = np.array([fit.model.log_prob(scored, **extra) for fit in fits], np.float64)
        return [] if number else fits, scores

    runs = []
    with progress_bar("select_states", progress, len(in_run)) as bar:
        for result in together(run, range(len(in_run))):
            runs.append(result)
            bar.update()
    fits, scores = runs[0][0], np.array([scores for _, scores in runs])
    if held_out is None:
        means, errors = _over_folds(scores[1 + fold, :, np.arange(len(trees))].T, fold, weight)
    else:
        means, errors = _over_repeats(scores)
    bic = [_bic(fit.model, fit.model.log_prob(trees, **extra), weight) for fit in fits]
    return Selection(np.array(tried), means, errors, np.array(bic), tuple(fits))


def _fit_each(spec: Spec, trees: Forest, tried: list[int], options: dict[str, Any]) -> list[Fit]:
    """A fit for each number of states; where it can be, from one run of merges."""
    starts: dict[int, Model] = {}
    is_plain = is_flat(options.get("prior")) and not options.get("accelerate", True)
    if options.get("search", True) and not is_plain and options.get("restarts", 1) == 1:
        labels, prior, weights, frozen = map(
            options.get, ["vocabulary", "prior", "weights", "frozen"]
        )
        given = (
            labels,
            prior,
            weights,
            frozen,
            options["seed"],
            Extra(*map(options.get, Extra._fields)),
        )
        problem = Problem.of(spec, trees, max(tried), *given, for_mode=True)
        starts = merged_models(problem, tried, problem.progress("select_states", False, None))
    return [fit_em(starts.get(n, spec), trees, num_states=n, **options) for n in tried]


def _over_folds(scores: Scores, fold: np.ndarray, weights: np.ndarray) -> tuple[Each, Each]:
    """The folds' means vary with the trees and with the seed, but they are few."""
    scores, fold, weights = scores[:, weights > 0], fold[weights > 0], weights[weights > 0]
    means, gaps, by_tree = _compared(scores, weights)
    sums = np.array([np.bincount(fold, own * weights) for own in gaps]) / weights.sum()
    folds = len(np.unique(fold))
    by_fold = (sums**2).sum(1) * folds / max(folds - 1, 1)
    return means, np.sqrt(np.maximum(by_tree, by_fold))


def _over_repeats(scores: Float[np.ndarray, "runs tried trees"]) -> tuple[Each, Each]:
    """The first run's means. The others show how those would differ with the seed."""
    means, _, by_tree = _compared(scores[0], np.ones(scores.shape[2]))
    with np.errstate(invalid="ignore"):
        by_seed = (scores - scores[:, [means.argmax()]]).mean(2).var(0, ddof=1)
    return means, np.sqrt(by_tree + by_seed)


def _compared(scores: Scores, weights: np.ndarray) -> tuple[Each, Scores, Each]:
    """The means; each tree's gap to the best, less the mean gap; and that mean's variance."""
    means = np.average(scores, 1, weights)
    with np.errstate(invalid="ignore"):
        gaps = scores - scores[means.argmax()] - (means - means.max())[:, None]
    return means, gaps, np.average(gaps**2, 1, weights) / weights.sum()


def _bic(model: Model, scores: ArrayLike, weights: np.ndarray) -> float:
    log_likelihood = np.where(weights > 0, scores, 0) @ weights
    return float(model.num_parameters * np.log(weights.sum()) - 2 * log_likelihood)
