"""Draws as ArviZ holds them."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxtree.models.model import Model
from jaxtree.parts.axes import LABEL_AXES, STATE_AXES


def to_arviz(
    draws: Model,
    num_chains: int,
    scores: Float[np.ndarray, "draws observations"] | None,
    statistics: dict[str, np.ndarray | None],
    checks: dict[str, dict[str, np.ndarray]],
) -> Any:
    try:
        import arviz
    except ImportError as error:
        raise ImportError("to_arviz needs ArviZ: pip install 'jaxtree[arviz]'") from error

    def by_chain(values: Any) -> np.ndarray:
        return np.asarray(values).reshape(num_chains, -1, *values.shape[1:])

    groups: Any = {"posterior": {k: by_chain(values) for k, values in draws.parameters.items()}}
    if scores is not None:
        groups["log_likelihood"] = {"trees": by_chain(scores.astype(np.float64))}
    if known := {k: by_chain(values) for k, values in statistics.items() if values is not None}:
        groups["sample_stats"] = known
    groups |= checks
    dims = {"trees": ["tree"]} | {k: [f"{k}_node"] for k in checks.get("observed_data", ())}
    coords: dict[str, list[str]] = {}
    for name, axes in draws.spec.axes.items():
        dims[name] = [_dimension(name, axis) for axis in axes.names]
        ticks = dict.fromkeys(LABEL_AXES, draws.vocabulary) | dict(axes.ticks)
        coords |= {_dimension(name, k): list(map(str, ticks[k])) for k in axes.names if k in ticks}
    labels: Any = {"coords": coords, "dims": dims}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **labels)
    return arviz.from_dict(groups, **labels)


def _dimension(parameter: str, axis: str) -> str:
    """Each column has axes of its own. ArviZ 1 keeps the name "label" for itself."""
    column = parameter.rpartition(".")[0]
    if column and axis not in (*STATE_AXES, "component"):
        return f"{column}_{axis}"
    return "node_label" if axis == "label" else axis
