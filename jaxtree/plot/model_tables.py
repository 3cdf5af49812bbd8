"""A model's tables as heat maps."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from jaxtree.errors import JaxtreeError
from jaxtree.plot.figures import literal, picture, without_latex
from jaxtree.plot.observations import ACROSS, PANEL_HEIGHT, continuous_parameters, draw_parameters

if TYPE_CHECKING:
    from jaxtree.results import Fitted

MAX_PANELS, PANELS_ACROSS, WIDTH = 20, 5, 10


@without_latex
def tables(model: "Fitted", *, labels: int = 25) -> Figure:
    """Every parameter of a model, or of a fit's model. Each row of a table sums to one.

    A table with more than two axes gets a panel for each of its first 20 slices.

    Args:
        labels: How many labels or categories to show; the most probable on average are chosen.
    """
    from jaxtree.models.model import model_of
    from jaxtree.parts.axes import LABEL_AXES

    model = model_of(model)
    described = model.spec.axes
    if any(np.ndim(values) != len(described[k].names) for k, values in model.parameters.items()):
        raise JaxtreeError("this is a stack of models; draw one of them")
    whole = {
        k: np.asarray(values) for k, values in model.parameters.items() if described[k].is_table
    }
    of_labels = [values for k, values in whole.items() if described[k].names[-1] in LABEL_AXES]

    present, titles = {}, {}
    ticks: dict[str, dict[str, list[str]]] = {}
    for name, values in whole.items():
        names, ticks[name] = described[name].names, {}
        titles[name] = literal([name])[0] + f"[{', '.join(names)}]"
        for axis, axis_name in enumerate(names):
            is_label = axis_name in LABEL_AXES
            if texts := model.vocabulary if is_label else described[name].ticks.get(axis_name):
                chosen: Any = range(len(texts))
                if is_label or axis == len(names) - 1:
                    chosen = _likeliest(of_labels if is_label else [values], labels)
                values = values.take(chosen, axis)
                ticks[name][axis_name] = literal(str(texts[code]) for code in chosen)
        if values.shape != whole[name].shape:
            titles[name] += f", {values.shape[-1]} of {whole[name].shape[-1]:,} labels"
        if (slices := math.prod(values.shape[:-2])) > MAX_PANELS:
            titles[name] += f", {MAX_PANELS} of {slices} slices"
        present[name] = values

    grids = [_grid(values, ticks[k].get(described[k].names[-1])) for k, values in present.items()]
    rows = math.ceil(len(continuous_parameters(model)) / ACROSS)
    heights = [height for _, _, height in grids] + [0.65] + [rows * PANEL_HEIGHT] * bool(rows)
    figure = picture(WIDTH, sum(heights))
    bands = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    if rows:
        draw_parameters(bands.pop(), model)
    key = bands.pop()
    for band, (name, values), (down, across, _) in zip(bands, present.items(), grids, strict=True):
        band.suptitle(titles[name], x=0.01, ha="left", weight="bold", size=10)
        names, panels = described[name].names, list(band.subplots(down, across, squeeze=False).flat)
        for axes, index in zip(panels, np.ndindex(values.shape[:-2]), strict=False):
            _heat_map(axes, np.atleast_2d(values[index]), names[-2:], ticks[name])
            places = (
                ticks[name][k][i] if k in ticks[name] else i
                for k, i in zip(names, index, strict=False)
            )
            axes.set_title(", ".join(map("{} {}".format, names, places)), size=9)
        for axes in panels[math.prod(values.shape[:-2]) :]:
            axes.set_axis_off()
    scale = key.subplots(1, 3)
    scale[0].set_axis_off()
    scale[2].set_axis_off()
    key.colorbar(
        ScalarMappable(PowerNorm(0.5, 0, 1), "Blues"),
        scale[1],
        orientation="horizontal",
        label="probability",
        ticks=[0, 0.05, 0.2, 0.5, 1],
    )
    return figure


def _likeliest(tables: list[np.ndarray], count: int) -> np.ndarray:
    means = sum(table.reshape(-1, table.shape[-1]).mean(0) for table in tables)
    return np.argsort(-means, kind="stable")[: max(count, 1)]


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


def _heat_map(axes: Axes, values: np.ndarray, names: tuple[str, ...], ticks: dict) -> None:
    axes.imshow(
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
