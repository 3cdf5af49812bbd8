"""The parameters of a model that are not tables."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import SubFigure

from jaxtree.plot.figures import literal

if TYPE_CHECKING:
    from jaxtree.models.model import Model

ACROSS, PANEL_HEIGHT = 3, 2.1
_MOST_WRITTEN = 150  # numbers in one panel


def continuous_parameters(model: "Model") -> list[str]:
    return [name for name, axes in model.spec.axes.items() if not axes.is_table]


def draw_parameters(band: SubFigure, model: "Model") -> None:
    """A panel for each: bars by state for one number a state, and else a heat map."""
    names = continuous_parameters(model)
    panels = list(band.subplots(-(-len(names) // ACROSS), ACROSS, squeeze=False).flat)
    for panel, name in zip(panels, names, strict=False):
        values, axes = np.asarray(model.parameters[name]), model.spec.axes[name].names
        panel.set_title(*literal([name]), size=10, weight="bold", loc="left")
        panel.tick_params(labelsize=8)
        if axes == ("state",):
            panel.bar(np.arange(len(values)), values, color="#4c78a8")
            panel.set_xticks(range(0, len(values), len(values) // 12 + 1))
            panel.set_xlabel("state", size=9)
        elif model.spec.axes[name].state_axes:
            _heat_map(panel, values.reshape(len(values), -1), axes)
        else:
            panel.hist(values.ravel(), 30, color="#4c78a8")
            panel.set_xlabel("value", size=9)
    for panel in panels[len(names) :]:
        panel.set_axis_off()


def _heat_map(panel: Any, values: np.ndarray, axes: tuple[str, ...]) -> None:
    reach = abs(values).max() or 1
    panel.imshow(values, cmap="RdBu", vmin=-2 * reach, vmax=2 * reach, aspect="auto")
    for (row, column), value in np.ndenumerate(values) if values.size <= _MOST_WRITTEN else ():
        panel.text(column, row, f"{value:.2g}", ha="center", va="center", size=7)
    panel.set_ylabel(axes[0], size=9)
    panel.set_xlabel(" by ".join(axes[1:]), size=9)
    panel.locator_params(integer=True)
