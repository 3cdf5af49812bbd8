"""The result of a Bayesian fit: draws of a model, and what follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxtree.errors import JaxtreeError, check_count, check_fraction
from jaxtree.inference.tracing import is_traced
from jaxtree.models.data import Data, Extra
from jaxtree.models.model import Model, log_prob_and_odds
from jaxtree.models.query import Query, Trees, check_result_size, placed_like, sizes_of, streams
from jaxtree.packing.batch import Batch, unpacked
from jaxtree.parts.tables import Log
from jaxtree.results.each_draw import Computation, EachDraw
from jaxtree.results.inference_data import to_arviz
from jaxtree.results.predictive import Prior, predictive_groups
from jaxtree.trees.forest import Forest
from jaxtree.trees.vocabulary import Vocabulary

MAX_DRAWN_ENTRIES = 2**29


class Evidence(NamedTuple):
    """The `log_emissions` and `log_transitions` that the training trees had in each draw."""

    trees: Trees
    of_draw: Callable[[int], Extra]


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A posterior over the parameters of a model.

    Its queries take `log_emissions` and `log_transitions` as a model's do, or with a first axis of
    draws.

    Attributes:
        model: The best draw of a sampler, or the mean of a variational fit.
        draws: A model whose parameters have a first axis of draws, chain after chain. States are
            numbered as in `model`, so that the parameters can be summarised entry by entry.
        num_chains: How many chains the draws come from.
        history: A variational fit's bound at each step.
        elbo: A variational fit's final lower bound on the log evidence.
        diverging: For NUTS, whether each draw's trajectory diverged.
        weights: Those of the training trees.
        needs_evidence: Whether the model is incomplete without evidence of the user's own.
        is_too_narrow: Whether this is a variational fit that was too large for its spread to be
            corrected. It predicts, but refuses intervals and `to_arviz`.
        energy: For NUTS, the Hamiltonian of each draw.
        chain_weights: If the chains sit in different modes, the weight of each in all queries,
            found by stacking. Otherwise None, and all draws count alike.
        trees: The training trees, for predictive checks; None if they had evidence of your own.
        prior: The fitter's: the concentration of each table, which is 0 off its support, and a
            distribution, or draws of it, for each other parameter.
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
    needs_evidence: bool = False
    evidence: Extra | Evidence | None = None
    """That of the training trees: the same in all draws, or each draw's own."""
    is_too_narrow: bool = False
    energy: Float[np.ndarray, " draws"] | None = None
    chain_weights: Float[np.ndarray, " chains"] | None = None
    trees: Forest | None = None
    prior: Prior | None = None

    def __post_init__(self) -> None:
        is_complete = self.evidence is None and not self.needs_evidence
        if is_complete and isinstance(self.fitted_to, Forest | Batch):
            object.__setattr__(self, "trees", unpacked(self.fitted_to))

    @property
    def spec(self) -> Any:
        """The model's class and parts."""
        return self.model.spec

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's labels."""
        return self.model.vocabulary

    @property
    def num_states(self) -> int:
        """The model's number of hidden states."""
        return self.model.num_states

    @property
    def num_draws(self) -> int:
        """The number of draws in all the chains."""
        return len(jax.tree.leaves(self.draws)[0])

    @property
    def log_likelihood(self) -> Float[np.ndarray, "draws trees"] | None:
        """The log-probability of each training tree under each draw, without weights.

        It is None if the trees are not known, or if it would hold more than 2²⁹ numbers.
        """
        trees = self.fitted_to
        if trees is None or isinstance(trees, np.ndarray):
            return trees
        count = int(np.sum(trees.tree_mask)) if isinstance(trees, Batch) else sizes_of(trees)[0]
        if self.num_draws * count > MAX_DRAWN_ENTRIES:
            return None
        extra = self.evidence if isinstance(self.evidence, Extra) else Extra()
        scores = self._scores(trees, extra).stack(count)
        object.__setattr__(self, "fitted_to", scores)
        return scores

    def draw_log_probs(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[Array, "draws trees"]:
        """The log-probability of each tree under each draw."""
        count = sizes_of(trees)[0]
        check_result_size("the scores", "pass fewer trees", draws=self.num_draws, trees=count)
        scores = self._scores(trees, Extra(log_emissions, log_transitions)).stack(count)
        return self._placed(scores)

    @streams
    def log_prob(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[Array, " trees"]:
        """The posterior predictive log-probability of each tree."""
        each = self._scores(trees, Extra(log_emissions, log_transitions))
        total = each.fold("logaddexp", -np.inf, "add", np.log(self._draw_weights()))
        return each.query.per_tree(self._placed(total))

    def log_odds(self, trees: Trees, background: Any) -> Float[Array, " trees"]:
        """As `Model.log_odds`, by the posterior predictive."""
        return log_prob_and_odds(self, background, trees)[1]

    def log_prob_interval(
        self,
        trees: Trees,
        mass: float = 0.9,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[np.ndarray, "2 trees"]:
        """The ends of a central credible interval for each tree's log-probability."""
        check_fraction("mass", mass)
        self._require_spread()
        extra = {"log_emissions": log_emissions, "log_transitions": log_transitions}
        return self._interval(self.draw_log_probs(trees, **extra), mass)

    def posterior(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[Array, "nodes states"]:
        """The distribution of each node's state, averaged over the draws."""
        return self._mean(self._marginals(trees, Extra(log_emissions, log_transitions), False))

    def edge_posterior(
        self,
        trees: Trees,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[Array, "nodes parent state"]:
        """As `Model.edge_posterior`, averaged over the draws."""
        sizes = {"nodes": sizes_of(trees)[1], "pairs": self.num_states**2}
        check_result_size("edge_posterior", "pass fewer trees", **sizes)
        return self._mean(self._marginals(trees, Extra(log_emissions, log_transitions), True))

    def posterior_interval(
        self,
        trees: Trees,
        mass: float = 0.9,
        *,
        log_emissions: ArrayLike | None = None,
        log_transitions: ArrayLike | None = None,
    ) -> Float[np.ndarray, "2 nodes states"]:
        """The ends of a central credible interval for the probability of each node's each state."""
        check_fraction("mass", mass)
        self._require_spread()
        sizes = {"draws": self.num_draws, "nodes": sizes_of(trees)[1], "states": self.num_states}
        check_result_size("posterior_interval", "pass fewer trees", **sizes)
        each = self._marginals(trees, Extra(log_emissions, log_transitions), False)
        return self._interval(each.stack(sizes["nodes"]), mass)

    def sample(self, key: PRNGKeyArray, trees: int | Trees, *, max_nodes: int = 100_000) -> Forest:
        """One replicate of a data set: `Model.sample` under one draw, which the key chooses."""
        for_draw, for_trees = jax.random.split(key)
        index = int(jax.random.choice(for_draw, self.num_draws, p=self._draw_weights()))
        return self.draws[index].sample(for_trees, trees, max_nodes=max_nodes)

    def to_arviz(
        self, trees: Trees | None = None, *, num_predictive: int = 100, seed: int = 0
    ) -> Any:
        """The draws for ArviZ, with labelled axes and one log-likelihood for each training tree.

        Whole weights count as so many copies of a tree. Other weights multiply its log-likelihood.

        Args:
            trees: The training trees, for a posterior that was loaded: no file holds them.
            num_predictive: About how many times to draw the training trees' labels and observed
                columns anew, under evenly spaced draws and under the prior. 0 leaves that out.
            seed: Chooses those draws.

        Returns:
            ArviZ's container, with each group that applies: `posterior`, `log_likelihood`,
            `sample_stats`, `observed_data`, `posterior_predictive`, `prior`, `prior_predictive`.
        """
        self._require_spread()
        count = check_count("num_predictive", num_predictive, 0)
        statistics = {"diverging": self.diverging, "energy": self.energy}
        scores = self.log_likelihood
        known = self if trees is None else replace(self, trees=unpacked(trees))
        if scores is not None and known.trees and scores.shape[1] != len(known.trees):
            raise JaxtreeError(f"it was fitted to {scores.shape[1]} trees, not {len(known.trees)}")
        checks = predictive_groups(known, count, check_count("seed", seed, 0))
        return to_arviz(self.draws, self.num_chains, self._observations(), statistics, checks)

    def __repr__(self) -> str:
        bound = "" if self.elbo is None else f", elbo {self.elbo:.6g}"
        return (
            f"Posterior({self.model!r}, {self.num_draws} draws in {self.num_chains} chains{bound})"
        )

    def _draw_weights(self) -> Float[np.ndarray, " draws"]:
        chains = np.ones(1) if self.chain_weights is None else self.chain_weights
        length = self.num_draws // len(chains)
        return np.repeat(chains / length, length)

    def _interval(self, draws: Array, mass: float) -> np.ndarray:
        # Not interpolated, since a draw may find a tree impossible.
        values, ends = np.asarray(draws), [(1 - mass) / 2, (1 + mass) / 2]
        if self.chain_weights is None:
            return np.quantile(values, ends, axis=0, method="nearest")
        return np.quantile(values, ends, 0, method="inverted_cdf", weights=self._draw_weights())

    def _require_spread(self) -> None:
        if self.is_too_narrow:
            raise JaxtreeError(
                "this variational fit was too large for its spread to be corrected, so its "
                "intervals and LOO would be overconfident; use fit_gibbs, or fewer states, labels "
                "or trees"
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

    def _scores(self, trees: Trees, extra: Extra) -> EachDraw:
        return self._each(trees, extra, True, lambda _: self.spec.family.score)

    def _marginals(self, trees: Trees, extra: Extra, of_edges: bool) -> EachDraw:
        def computation(query: Query) -> Computation:
            def marginal(log: Log, data: Data) -> Array:
                data = data.with_edges(self.num_states) if of_edges else data
                return self.spec.family.marginals(log, data, weights)[of_edges]

            weights = query.weights()
            return marginal

        return self._each(trees, extra, False, computation)

    def _each(
        self, trees: Trees, extra: Extra, shared: bool, make: Callable[[Query], Computation]
    ) -> EachDraw:
        of_draw = self._evidence_by_draw(trees, extra)
        query = Query(
            self.model,
            trees,
            *(extra if of_draw is None else of_draw(0)),
            shared=shared,
            reused=True,
        )
        return EachDraw(self.draws, query, of_draw, make(query))

    def _evidence_by_draw(self, trees: Trees, extra: Extra) -> Callable[[Any], Extra] | None:
        """A function from the index of a draw to its evidence, if that differs between draws."""
        if extra.is_empty and self.needs_evidence:
            known = self.evidence if isinstance(self.evidence, Evidence) else None
            if known and not is_traced(trees) and (own := unpacked(trees)) == unpacked(known.trees):
                return lambda index: known.of_draw(index).of_nodes(slice(own.num_nodes))
            raise JaxtreeError(
                "this posterior's factor was given log_emissions or log_transitions, so its "
                "queries need them too: for these trees, with a first axis of draws if they vary"
            )
        varies = [np.ndim(each) == rank for each, rank in zip(extra, (3, 4), strict=True)]
        for name, each, has_draws in zip(extra._fields, extra, varies, strict=True):
            if has_draws and len(each) != self.num_draws:
                raise JaxtreeError(f"{name} has {len(each)} draws, not {self.num_draws}")
        if not any(varies):
            return None
        return lambda index: Extra(
            *(e[index] if v else e for e, v in zip(extra, varies, strict=True))
        )

    def _mean(self, each: EachDraw) -> Array:
        return each.query.per_node(
            self._placed(each.fold("add", 0, "multiply", self._draw_weights()))
        )

    def _placed(self, values: Any) -> Array:
        return values if is_traced(values) else placed_like(jax.tree.leaves(self.model)[0], values)
