"""A fit's history, ROC curves and Gram matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.plot.figures import literal, picture, without_latex

MAX_CELLS = 1000
"""The most rows or columns drawn of a Gram matrix; a larger one is thinned evenly."""


def history(fit: Any) -> Figure:
    """The objective at each step of a fit, and how far each step was from the best."""
    if getattr(fit, "history", None) is None:
        raise JaxtreeError(f"a {type(fit).__name__} has no history of an objective to draw")
    objective = np.asarray(fit.history, float)
    figure = picture(8, 3.2)
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(objective, marker="." if len(objective) < 60 else "")
    left.set(xlabel="step", ylabel="objective")
    gap = np.max(objective, initial=-np.inf, where=np.isfinite(objective)) - objective
    right.plot(np.where(gap > 0, gap, np.nan))
    right.set(xlabel="step", ylabel="below the best", yscale="log" if any(gap > 0) else "linear")
    left.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
    return figure


@without_latex
def roc(positive: ArrayLike, scores: ArrayLike | Mapping[str, ArrayLike]) -> Figure:
    """ROC curves, each with its area.

    Args:
        positive: Whether each tree is a positive; or one such column for each curve.
        scores: A value a tree, higher for positives; or a dict of such arrays, one a curve.
    """
    curves = scores if isinstance(scores, Mapping) else {"scores": scores}
    truth = np.asarray(positive)
    if truth.dtype.kind not in "biuf" or not np.isin(truth, (0, 1)).all():
        raise JaxtreeError("positive must hold booleans, such as classes == 'N'")
    if truth.shape[1:] not in ((), (len(curves),)) or not truth.ndim:
        raise JaxtreeError(f"positive has the shape {truth.shape}, for {len(curves)} curves")
    figure = picture(5.6 + 0.08 * max(map(len, literal(curves)), default=0), 4.4)
    axes = figure.subplots()
    lines, names = [], []
    for curve, (name, values) in enumerate(zip(literal(curves), curves.values(), strict=True)):
        is_positive = (truth[:, curve] if truth.ndim == 2 else truth).astype(bool)
        false, true = _rates(is_positive, np.asarray(values, float))
        lines += axes.plot(false, true, linestyle=["-", "--", ":"][curve // 10 % 3])
        names.append(f"{np.trapezoid(true, false):.3f}  {name}")
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1, zorder=0)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    figure.legend(
        lines,
        names,
        title="AUC",
        alignment="left",
        loc="outside right upper",
        frameon=False,
        fontsize=9,
    )
    return figure


@without_latex
def gram(matrix: ArrayLike, classes: ArrayLike | None = None) -> Figure:
    """A Gram matrix. With a class for each tree of a square one, trees are grouped by class."""
    values = np.asarray(matrix)
    if values.ndim != 2 or not values.size:
        raise JaxtreeError(f"expected a matrix with some trees, not the shape {values.shape}")
    rows, columns = (np.arange(length) for length in values.shape)
    figure = picture(6.4, 5.4)
    axes = figure.subplots()
    axes.set(xlabel="tree", ylabel="tree")
    if classes is not None:
        names, codes, counts = np.unique(
            np.asarray(classes, str), return_inverse=True, return_counts=True
        )
        if values.shape != codes.shape * 2:
            raise JaxtreeError(f"{codes.size} classes do not fit a matrix of shape {values.shape}")
        rows = columns = np.argsort(codes, kind="stable")
        # A narrow class has no room for its name.
        ends, wide = np.cumsum(counts), counts >= len(codes) / 40
        axes.set_xticks((ends - counts / 2)[wide], literal(names[wide]), rotation=45, ha="right")
        axes.set_yticks((ends - counts / 2)[wide], literal(names[wide]))
        axes.set(xlabel="", ylabel="")
        for edge in np.unique([ends[wide], (ends - counts)[wide]]):
            axes.axhline(edge, color="white", linewidth=0.6)
            axes.axvline(edge, color="white", linewidth=0.6)
    thinned = values[np.ix_(*(side[:: -(-len(side) // MAX_CELLS)] for side in (rows, columns)))]
    image = axes.imshow(
        thinned, extent=(0, len(columns), len(rows), 0), aspect="auto", interpolation="nearest"
    )
    figure.colorbar(image, label="kernel")
    return figure


def _rates(
    positive: Bool[np.ndarray, " trees"], scores: Float[np.ndarray, " trees"]
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    if scores.shape != positive.shape or np.isnan(scores).any():
        raise JaxtreeError(f"a curve needs {len(positive)} scores, none of them NaN")
    if positive.all() or not positive.any():
        raise JaxtreeError("a ROC curve needs both positives and negatives")
    # Equal scores make one diagonal step, whatever their order.
    levels, level = np.unique(-scores, return_inverse=True)
    false, true = (
        np.cumsum(np.bincount(level[side] + 1, minlength=len(levels) + 1)) / side.sum()
        for side in (~positive, positive)
    )
    return false, true
