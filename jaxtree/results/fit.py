"""The result of a point estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxtree.models.model import Model
from jaxtree.models.query import Trees

CONVERGED = "converged"
OUT_OF_STEPS = "reached max_iter"
FELL = "the objective fell"
STALLED = "stalled"


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how the fit went.

    Attributes:
        model: The best model over all the restarts.
        history: Its objective at the start and after each step; the last entry is `model`'s own.
            The objective is the weighted log-likelihood plus `(prior - 1) * log(entry)` over all
            the entries that were fitted.
        stop_reason: "converged", "reached max_iter" or "the objective fell"; or "stalled", if the
            optimizer of `fit_map` stopped gaining short of a mode.
        restart_objectives: The final objective of every restart.
    """

    model: Model
    history: Float[np.ndarray, " steps"]
    stop_reason: str
    restart_objectives: Float[np.ndarray, " restarts"]

    @property
    def converged(self) -> bool:
        """Whether the objective had stopped rising."""
        return self.stop_reason == CONVERGED

    def log_prob(self, trees: Trees, **evidence: Any) -> Float[Array, " trees"]:
        """As `Model.log_prob`, by the fitted model."""
        return self.model.log_prob(trees, **evidence)

    def log_odds(self, trees: Trees, background: Any) -> Float[Array, " trees"]:
        """As `Model.log_odds`, by the fitted model."""
        return self.model.log_odds(trees, background)

    def posterior(self, trees: Trees, **evidence: Any) -> Float[Array, "nodes states"]:
        """As `Model.posterior`, by the fitted model."""
        return self.model.posterior(trees, **evidence)

    def edge_posterior(self, trees: Trees, **evidence: Any) -> Float[Array, "nodes parent state"]:
        """As `Model.edge_posterior`, by the fitted model."""
        return self.model.edge_posterior(trees, **evidence)

    def __repr__(self) -> str:
        outcome = f"{self.stop_reason} after {len(self.history) - 1} steps"
        return f"Fit({self.model!r}, objective {self.history[-1]:.6g}, {outcome})"
