"""Pictures of one tree, and of ranked patterns."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from jaxtree.errors import JaxtreeError
from jaxtree.plot.drawing import Boxes
from jaxtree.plot.figures import picture, shown, without_latex
from jaxtree.trees.forest import Forest

MARGIN, KEY_WIDTH, PAGE_WIDTH = 0.15, 4.4, 10.0
MAX_PATTERNS = 100


@without_latex
def tree(tree: Forest, model: Any = None, *, color: str | ArrayLike | None = None) -> Figure:
    """One tree, with its root on the left and its eldest children on top.

    Args:
        tree: A forest of one tree, such as `trees[0]`.
        model: A model or a fit, to colour the nodes by.
        color: With a model, `"state"` (the default: the most probable states), `"posterior"` (a
            bar of each node's state probabilities) or `"surprise"`. Without one, a number for each
            node; integers are shown as states.
    """
    boxes = Boxes.of(tree)
    values, title = _values(tree, getattr(model, "model", model), color)
    width, height = boxes.size
    if values is None:
        figure, axes = _page(width, height)
        boxes.draw(axes)
    elif values.ndim == 1 and values.dtype.kind == "f":
        figure, axes = _page(max(width, 3), height + 0.7)
        finite = values[np.isfinite(values)]
        lowest = finite.min(initial=0)
        scale = ScalarMappable(Normalize(lowest, max(finite.max(initial=0), lowest + 1e-6)), "OrRd")
        boxes.moved(0, 0.7).draw(axes, scale.to_rgba(np.clip(values, *scale.get_clim())))
        bar = axes.inset_axes((0, 0.22, 2.8, 0.12), transform=axes.transData)
        figure.colorbar(scale, cax=bar, orientation="horizontal").ax.tick_params(labelsize=8)
        axes.text(0, 0.15, title, size=9)
    else:
        states = np.flatnonzero(values.max(0) > 1e-3) if values.ndim == 2 else np.unique(values)
        key = 0.35 + 0.19 * math.ceil(len(states) / 10)
        figure, axes = _page(max(width, min(KEY_WIDTH, 0.55 * len(states) + 1)), height + key)
        boxes = boxes.moved(0, key)
        boxes.draw(axes, None if values.ndim == 2 else _state_colors(values))
        if values.ndim == 2:
            boxes.underline(axes, values, _state_colors(np.arange(values.shape[1])))
        _state_key(axes, states, title)
    return figure


@without_latex
def patterns(found: Iterable[Any]) -> Figure:
    """The patterns of `jaxtree.find_patterns`, in their order. `*` stands for any label."""
    ranked = list(found)
    if len(ranked) > MAX_PATTERNS:
        raise JaxtreeError(f"a picture has room for {MAX_PATTERNS} patterns, not {len(ranked):,}")
    placed = []
    left = top = bottom = right = 0.0
    for rank, pattern in enumerate(ranked, 1):
        boxes = Boxes.of(pattern.tree, missing="*")
        title = shown(
            f"{rank}. support {pattern.support:,}, enrichment {pattern.enrichment:,.0f}", 60
        )
        width = max(boxes.size[0], 0.072 * len(title), PAGE_WIDTH / 3 - 0.4)
        if left and left + width > PAGE_WIDTH:
            left, top = 0.0, bottom + 0.2
        placed.append((title, left, top, boxes.moved(left, top + 0.25)))
        right, bottom = max(right, left + width), max(bottom, top + 0.25 + boxes.size[1])
        left += width + 0.4
    figure, axes = _page(max(right, 2), max(bottom, 0.3))
    for title, left, top, boxes in placed:
        axes.text(left, top, title, va="top", size=9)
        boxes.draw(
            axes, np.where(np.equal(boxes.texts, "*")[:, None], 1.0, _state_colors(np.array([10])))
        )
    if not placed:
        axes.text(0, 0, "no patterns", va="top", size=9)
    return figure


def _values(tree: Forest, model: Any, color: str | ArrayLike | None) -> tuple[Any, str]:
    """What colours the nodes, and its name."""
    if model is None and color is None:
        return None, ""
    if model is None and not isinstance(color, str):
        values = np.asarray(color)
        if values.shape != (tree.num_nodes,) or values.dtype.kind not in "biuf":
            raise JaxtreeError(f"color needs a number for each of the {tree.num_nodes} nodes")
        return (values, "value") if values.dtype.kind == "f" else (values.astype(int), "state")
    color = "state" if color is None else color
    if not hasattr(model, "viterbi") or not isinstance(color, str):
        raise JaxtreeError(
            "give a model and a color by name, or no model and a number for each node"
        )
    if color == "surprise":
        return np.asarray(model.surprise(tree)), "surprise (nats)"
    if color not in ("state", "posterior"):
        raise JaxtreeError(f"color is 'state', 'posterior' or 'surprise', not {color!r}")
    states, log_prob = model.viterbi(tree)
    if np.asarray(log_prob)[0] == -np.inf:
        raise JaxtreeError("the tree is impossible under the model, so its nodes have no states")
    if color == "state":
        return np.asarray(states), "state"
    return np.asarray(model.posterior(tree)), "posterior of the state"


def _page(width: float, height: float) -> tuple[Figure, Axes]:
    """Axes whose unit is an inch, counted from the top left."""
    figure = picture(width + 2 * MARGIN, height + 2 * MARGIN, layout="none")
    axes = figure.add_axes(
        (0, 0, 1, 1), xlim=(-MARGIN, width + MARGIN), ylim=(height + MARGIN, -MARGIN)
    )
    axes.set_axis_off()
    return figure, axes


def _state_colors(states: np.ndarray) -> Float[np.ndarray, "states 4"]:
    """Ten strong colours, their ten pale forms, and then a colour wheel."""
    paired = colormaps["tab20"](states % 10 * 2 + states // 10 % 2)
    return np.where(states[:, None] < 20, paired, colormaps["hsv"](states * 0.381966 % 1))


def _state_key(axes: Axes, states: np.ndarray, title: str) -> None:
    axes.legend(
        [Patch(color=tuple(color)) for color in _state_colors(states)],
        map(str, states),
        title=title,
        ncols=min(len(states), 10),
        loc="upper left",
        alignment="left",
        frameon=False,
        fontsize=8,
        title_fontsize=9,
        handlelength=1,
        handletextpad=0.3,
        columnspacing=0.8,
        borderaxespad=0.9,
    )
