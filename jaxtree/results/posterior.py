"""The result of a Bayesian fit: draws of a model, and what follows from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float
from scipy.special import logsumexp

from jaxtree.errors import check_fraction
from jaxtree.inference.tracing import is_traced
from jaxtree.models.model import Model, log_prob_and_odds
from jaxtree.models.query import Query, Trees, streams
from jaxtree.models.tables import LABEL_AXES, Tables, log_tables
from jaxtree.trees.vocabulary import Vocabulary

MAX_DRAWN_ENTRIES = 2**29


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A posterior over the tables of a model.

    Attributes:
        model: The best draw of a sampler, or the mean of a variational fit.
        draws: A model whose tables have a leading axis of draws, chain after chain. States are
            numbered as in `model`, so that the tables can be summarised entry by entry.
        num_chains: How many chains the draws come from.
        history: A variational fit's bound at each step.
        elbo: A variational fit's final lower bound on the log evidence.
        diverging: For NUTS, whether each draw's trajectory diverged.
        weights: Those of the training trees.
    """

    model: Model
    draws: Model
    num_chains: int = 1
    history: Float[np.ndarray, " steps"] | None = None
    elbo: float | None = None
    diverging: Bool[np.ndarray, " draws"] | None = None
    fitted_to: Trees | Float[np.ndarray, "draws trees"] | None = None
    """The training trees, or in their place the `log_likelihood` of each."""
    weights: Float[np.ndarray, " trees"] | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's labels."""
        return self.model.vocabulary

    @property
    def num_draws(self) -> int:
        """The number of draws in all the chains."""
        return len(jax.tree.leaves(self.draws)[0])

    @property
    def log_likelihood(self) -> Float[np.ndarray, "draws trees"] | None:
        """The log-probability of each training tree under each draw, without weights."""
        if not isinstance(self.fitted_to, np.ndarray | None):
            scores = np.asarray(self.draw_log_probs(self.fitted_to))
            real = np.asarray(getattr(self.fitted_to, "tree_mask", np.ones(scores.shape[1], bool)))
            object.__setattr__(self, "fitted_to", scores[:, real])
        return self.fitted_to  # type: ignore[return-value]

    def draw_log_probs(
        self, trees: Trees, *, log_emissions: ArrayLike | None = None
    ) -> Float[Array, "draws trees"]:
        """The log-probability of each tree under each draw."""
        query = Query(self.model, trees, log_emissions, shared=log_emissions is None)
        score = self.model.family.score
        scores = self._stack(lambda log: score(log, query.batch, query.extra), query)
        return query.per_tree(scores, axis=1)

    @streams
    def log_prob(
        self, trees: Trees, *, log_emissions: ArrayLike | None = None
    ) -> Float[Array, " trees"]:
        """The posterior predictive log-probability of each tree."""
        scores = self.draw_log_probs(trees, log_emissions=log_emissions)
        if is_traced(scores):
            return jax.nn.logsumexp(scores, axis=0, b=1 / self.num_draws)
        return jax.device_put(logsumexp(np.asarray(scores), axis=0, b=1 / self.num_draws))

    def log_odds(self, trees: Trees, background: Any) -> Float[Array, " trees"]:
        """As `Model.log_odds`, by the posterior predictive."""
        return log_prob_and_odds(self, background, trees)[1]

    def log_prob_interval(self, trees: Trees, mass: float = 0.9) -> Float[np.ndarray, "2 trees"]:
        """The ends of a central credible interval for each tree's log-probability."""
        return _interval(self.draw_log_probs(trees), mass)

    def posterior(self, trees: Trees) -> Float[Array, "nodes states"]:
        """The distribution of each node's state, averaged over the draws."""
        query = Query(self.model, trees, shared=False)
        return sum(map(self._node_posterior(query), self._each())) / self.num_draws  # type: ignore[return-value]

    def posterior_interval(
        self, trees: Trees, mass: float = 0.9
    ) -> Float[np.ndarray, "2 nodes states"]:
        """The ends of a central credible interval for the probability of each node's each state."""
        query = Query(self.model, trees, shared=False)
        return _interval(self._stack(self._node_posterior(query), query), mass)

    def to_arviz(self) -> Any:
        """The draws for ArviZ, with labelled axes and one log-likelihood for each training tree.

        Whole weights count as so many copies of a tree. Other weights multiply its log-likelihood.
        """
        try:
            import arviz
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: pip install 'jaxtree[arviz]'") from error

        def by_chain(values: Any) -> np.ndarray:
            return np.asarray(values).reshape(self.num_chains, -1, *values.shape[1:])

        tables = {k: table for k, table in self.draws.tables._asdict().items() if table is not None}
        groups: Any = {"posterior": {name: by_chain(table) for name, table in tables.items()}}
        if (scores := self._observations()) is not None:
            groups["log_likelihood"] = {"trees": by_chain(scores.astype(np.float64))}
        if self.diverging is not None:
            groups["sample_stats"] = {"diverging": by_chain(self.diverging)}
        # ArviZ 1 keeps the name "label" for itself.
        renamed, dims = {"label": "node_label"}, {"trees": ["tree"]}
        dims |= {k: [renamed.get(axis, axis) for axis in self.model.axes[k].names] for k in tables}
        coords = {renamed.get(axis, axis): list(self.model.vocabulary) for axis in LABEL_AXES}
        labels: Any = {"coords": coords, "dims": dims}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **labels)
        return arviz.from_dict(groups, **labels)

    def __repr__(self) -> str:
        bound = "" if self.elbo is None else f", elbo {self.elbo:.6g}"
        return (
            f"Posterior({self.model!r}, {self.num_draws} draws in {self.num_chains} chains{bound})"
        )

    def _observations(self) -> Float[np.ndarray, "draws observations"] | None:
        """The terms of the likelihood that was fitted, or None if there are too many to hold."""
        scores, weights = self.log_likelihood, self.weights
        if scores is None or weights is None or (weights == 1).all():
            return scores
        if (weights % 1).any():
            return scores[:, weights > 0] * weights[weights > 0]
        if weights.sum() * self.num_draws > MAX_DRAWN_ENTRIES:
            return None
        return np.repeat(scores, weights.astype(int), axis=1)

    def _node_posterior(self, query: Query) -> Callable[[Tables], Array]:
        posterior, weights = self.model.family.posterior, query.weights()
        return lambda log: query.per_node(posterior(log, query.batch, weights, None))

    def _each(self) -> Iterator[Tables]:
        logs = jax.tree.map(np.asarray, log_tables(self.draws.tables))
        for index in range(self.num_draws):
            yield logs._make(None if log is None else log[index] for log in logs)

    def _stack(self, function: Callable[[Tables], Array], query: Query) -> Any:
        if is_traced(query.batch, query.extra, log_tables(self.model.tables)):
            return jax.lax.map(function, log_tables(self.draws.tables))
        return np.stack([function(log) for log in self._each()])


def _interval(draws: Array, mass: float) -> np.ndarray:
    check_fraction("mass", mass)
    # Not interpolated, since a draw may find a tree impossible.
    return np.quantile(
        np.asarray(draws), [(1 - mass) / 2, (1 + mass) / 2], axis=0, method="nearest"
    )
