"""A model's tables as heat maps."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from jaxtree.errors import JaxtreeError
from jaxtree.plot.figures import literal, picture, without_latex

if TYPE_CHECKING:
    from jaxtree.results import Fitted

MAX_PANELS, PANELS_ACROSS, WIDTH = 20, 5, 10


@without_latex
def tables(model: "Fitted", *, labels: int = 25) -> Figure:
    """Every table of a model, or of a fit's model. Each row sums to one.

    A table with more than two axes gets a panel for each of its first 20 slices.

    Args:
        labels: How many labels to show; the most probable on average are chosen.
    """
    from jaxtree.models.model import model_of
    from jaxtree.parts.axes import LABEL_AXES

    model = model_of(model)
    present = {k: np.asarray(v) for k, v in model.tables._asdict().items() if v is not None}
    if any(values.ndim != len(model.spec.axes[name].names) for name, values in present.items()):
        raise JaxtreeError("this is a stack of models; draw one of them")
    means = [
        v.reshape(-1, v.shape[-1]).mean(0)
        for k, v in present.items()
        if model.spec.axes[k].names[-1] in LABEL_AXES
    ]
    chosen: Any = (
        np.argsort(-np.sum(means, axis=0), kind="stable")[: max(labels, 1)] if means else []
    )
    ticks = dict.fromkeys(LABEL_AXES, literal(model.vocabulary[code] for code in chosen))

    titles = {}
    for name, values in present.items():
        titles[name] = f"{name}[{', '.join(model.spec.axes[name].names)}]"
        for axis, axis_name in enumerate(model.spec.axes[name].names):
            if axis_name in LABEL_AXES:
                values = values.take(chosen, axis)
        if values.shape != present[name].shape:
            titles[name] += f", {len(chosen)} of {len(model.vocabulary):,} labels"
        if (slices := math.prod(values.shape[:-2])) > MAX_PANELS:
            titles[name] += f", {MAX_PANELS} of {slices} slices"
        present[name] = values

    grids = [
        _grid(values, ticks.get(model.spec.axes[name].names[-1]))
        for name, values in present.items()
    ]
    heights = [height for _, _, height in grids] + [0.65]
    figure = picture(WIDTH, sum(heights))
    *bands, key = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    for band, (name, values), (down, across, _) in zip(bands, present.items(), grids, strict=True):
        band.suptitle(titles[name], x=0.01, ha="left", weight="bold", size=10)
        names, panels = (
            model.spec.axes[name].names,
            list(band.subplots(down, across, squeeze=False).flat),
        )
        for axes, index in zip(panels, np.ndindex(values.shape[:-2]), strict=False):
            image = _heat_map(axes, np.atleast_2d(values[index]), names[-2:], ticks)
            axes.set_title(", ".join(map("{} {}".format, names, index)), size=9)
        for axes in panels[math.prod(values.shape[:-2]) :]:
            axes.set_axis_off()
    scale = key.subplots(1, 3)
    scale[0].set_axis_off()
    scale[2].set_axis_off()
    key.colorbar(
        image, scale[1], orientation="horizontal", label="probability", ticks=[0, 0.05, 0.2, 0.5, 1]
    )
    return figure


def _grid(values: np.ndarray, labels: list[str] | None) -> tuple[int, int, float]:
    """The rows and columns of a table's panels, and their height in inches."""
    count = min(math.prod(values.shape[:-2]), MAX_PANELS)
    across = min(count, 1 if labels else PANELS_ACROSS)
    down, rows = math.ceil(count / across), values.shape[-2] if values.ndim > 1 else 2
    margin = 0.65 + 0.06 * max(map(len, labels or [""]))
    return (
        down,
        across,
        0.3 + down * (margin + np.clip(0.15 * rows, 0.3, 2 if count > 1 and not labels else 4.5)),
    )


def _heat_map(axes: Axes, values: np.ndarray, names: tuple[str, ...], ticks: dict) -> Any:
    image = axes.imshow(
        values, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none"
    )
    axes.set_yticks([])
    for axis, name, length in zip(
        (axes.xaxis, axes.yaxis), names[::-1], values.shape[::-1], strict=False
    ):
        axis.set_label_text(name, size=9)
        if name not in ticks:
            axis.set_ticks(range(0, length, math.ceil(length / 12)))
        elif axis is axes.xaxis:
            axis.set_ticks(
                range(length), ticks[name], rotation=55, ha="right", rotation_mode="anchor"
            )
        else:
            axis.set_ticks(range(length), ticks[name])
    axes.tick_params(labelsize=8)
    return image
