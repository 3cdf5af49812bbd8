"""Choosing the number of states by held-out likelihood and BIC."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxtree.errors import JaxtreeError, check_count
from jaxtree.fitting.em import fit_em
from jaxtree.fitting.progress import progress_bar
from jaxtree.fitting.template import bound_to
from jaxtree.models.model import Model
from jaxtree.models.query import checked_weights
from jaxtree.models.spec import Spec, spec_of
from jaxtree.results.fit import Fit
from jaxtree.trees.forest import Forest, as_forest


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """How each number of states did.

    Attributes:
        num_states: The numbers that were tried.
        held_out: For each, the mean log-probability of a tree that the fit had not seen.
        standard_error: That of each one's difference from the best, tree by tree.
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

    A fold is fitted by giving its trees the weight 0, so all the folds share one compiled program.
    Other `options` go to `fit_em`.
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
    options |= {"vocabulary": labels, "seed": seed, "progress": False}

    fits, scores = [], np.zeros((len(tried), len(trees if held_out is None else held_out)))
    with progress_bar("select_states", progress, len(tried)) as bar:
        for own, states in zip(scores, tried, strict=True):
            fits.append(fit_em(cls, trees, num_states=states, weights=weight, **options))
            if held_out is not None:
                own[:] = fits[-1].model.log_prob(held_out)
            for part in range(folds if held_out is None else 0):
                fit = fit_em(
                    cls, trees, num_states=states, weights=weight * (fold != part), **options
                )
                own[fold == part] = np.asarray(fit.model.log_prob(trees, **extra))[fold == part]
            bar.update()

    counted = weight if held_out is None else np.ones(len(held_out))
    scores, counted = scores[:, counted > 0], counted[counted > 0]
    means = np.average(scores, 1, counted)
    with np.errstate(invalid="ignore"):
        gaps = scores - scores[means.argmax()] - (means - means.max())[:, None]
    errors = np.sqrt(np.average(gaps**2, 1, counted) / counted.sum())
    bic = [_bic(fit.model, fit.model.log_prob(trees, **extra), weight) for fit in fits]
    return Selection(np.array(tried), means, errors, np.array(bic), tuple(fits))


def _bic(model: Model, scores: ArrayLike, weights: np.ndarray) -> float:
    log_likelihood = np.where(weights > 0, scores, 0) @ weights
    return float(model.num_parameters * np.log(weights.sum()) - 2 * log_likelihood)
