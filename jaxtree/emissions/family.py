"""Columns of numbers, with a NumPyro distribution in each state."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from scipy.special import softmax

from jaxtree.errors import JaxtreeError
from jaxtree.inference.logspace import log_sum, safe_log
from jaxtree.inference.tracing import is_traced
from jaxtree.packing.columns import Column, Text, numbers_in
from jaxtree.parts.axes import Axes
from jaxtree.parts.observation import Observation
from jaxtree.parts.part import Arrays, Nodes, Shapes, Summary
from jaxtree.parts.tables import Log, namespace

VECTOR_AXES = ("dimension", "other_dimension")
_RANGE = 1e3  # how far a positive parameter may go beyond the data's scale, or its inverse


class Measurements(NamedTuple):
    """A column of numbers. Where one is missing, `x` holds some value from the support."""

    x: Float[Array, "rows members *vector"]
    """Each row's value, or the members of its set."""
    is_known: Bool[Array, "rows members *vector"]
    is_censored: Bool[Array, " rows"] | None


@dataclass(frozen=True, eq=False, repr=False)
class Emission(Observation):
    """The base of the families for a column of numbers, in which NaN or None is missing.

    To make a family of your own, subclass this, list its `parameters` with their NumPyro
    constraints, and define `distribution`. Every fitter can then fit it. You may define `priors`
    too, and `log_survival` if the distribution has no `cdf`.

    Args:
        censored: A column that is true where the real value is larger than the one given.
        uncensored: In its place, a column that is false there.
        size: The length of the vector at each node, if the column holds vectors. A fit finds it.
    """

    censored: str | None = field(default=None, kw_only=True)
    uncensored: str | None = field(default=None, kw_only=True)
    size: int | None = field(default=None, kw_only=True)

    parameters: ClassVar[Mapping[str, constraints.Constraint]] = {}

    takes_vectors: ClassVar[bool] = False
    """Whether the column may hold vectors, though the support is that of one number."""
    takes_gaps: ClassVar[bool] = False
    """Whether some entries of a vector may be missing and others not."""

    def priors(self, mean: np.ndarray, std: np.ndarray) -> dict[str, Distribution]:
        """The default prior of each parameter, the same in every state.

        Args:
            mean, std: The mean and the standard deviation of the column in the training trees.

        Returns:
            Wide priors on the data's scale. A positive parameter is log-uniform between bounds,
            which keeps a scale from collapsing on equal values.
        """
        sizes = [1.0, float(np.max(std)), float(np.max(abs(mean) + std))]
        span = _RANGE * max(*sizes, 1 / min(sizes))
        priors: dict[str, Distribution] = {}
        for name, axes in self.axes().items():
            support = getattr(axes.support, "base_constraint", axes.support)
            if support is constraints.real:
                is_like_data = len(axes.names) == 1 + np.ndim(mean)
                # A location may be on the data's scale, or on that of its logarithm or logit.
                own = is_like_data and _support(self) in (constraints.real, constraints.real_vector)
                priors[name] = distributions.Normal(*((mean, 3 * std) if own else (0.0, 10.0)))
            elif support in (constraints.positive, constraints.nonnegative):
                priors[name] = distributions.LogUniform(1 / span, span)
            elif isinstance(support, constraints.interval):
                priors[name] = distributions.Uniform(support.lower_bound, support.upper_bound)
            elif support is constraints.circular:
                priors[name] = distributions.Uniform(-math.pi, math.pi)
            elif support is constraints.simplex:
                priors[name] = distributions.Dirichlet(np.ones(self.size or 1))
        return priors

    def log_density(self, x: Float[Array, "rows 1 *vector"], **parameters: Array) -> Array:
        """The log of the density of each row in each state."""
        return self.distribution(**parameters).log_prob(x)

    def log_survival(self, x: Float[Array, "rows 1"], **parameters: Array) -> Array:
        """The log of the chance of a value above each row's, in each state."""
        try:
            return safe_log(1 - self.distribution(**parameters).cdf(x))
        except NotImplementedError:
            raise JaxtreeError(f"{self!r} has no cdf, so it cannot be censored") from None

    @property
    def support(self) -> constraints.Constraint:
        """The values that the column may hold."""
        return _support(self)

    @property
    def columns(self) -> tuple[str, ...]:
        if self.censored and self.uncensored:
            raise JaxtreeError("give censored= or uncensored=, not both")
        return self.column, *filter(None, [self.censored, self.uncensored])

    def axes(self) -> dict[str, Axes]:
        lengths = dict.fromkeys(VECTOR_AXES, self.size or 1)
        return {
            name: Axes(("state", *VECTOR_AXES[: support.event_dim]), lengths, support)
            for name, support in self.parameters.items()
        }

    def bind(self, data: Iterable[Column], allow_unseen: bool) -> Self:
        column = next(iter(data))
        is_vector = not isinstance(column, Text) and column.ndim > 1
        return self.replace(size=column.shape[1]) if is_vector and self.size is None else self  # type: ignore[union-attr]

    def encode(self, nodes: Nodes, num_states: int) -> tuple[Measurements, dict]:
        x = self._numbers(self.column, nodes, () if self.size is None else (self.size,))
        xp, support = namespace(x), self.support
        if self.size is not None and not (support.event_dim or self.takes_vectors):
            raise JaxtreeError(
                f"the column {self.column!r} holds vectors, but {self!r} takes numbers"
            )
        if x.shape[1] > 1 and not support.is_discrete:
            raise JaxtreeError(
                f"the column {self.column!r} holds sets, but its family is continuous"
            )
        is_known, is_censored, wrong = ~xp.isnan(x), None, {}
        for name in self.columns[1:]:
            if self.size is not None:
                raise JaxtreeError(
                    f"the column {self.column!r} holds vectors, so it has no censoring"
                )
            flag = self._numbers(name, nodes, ())[:, 0]
            is_censored = flag == (1 if self.censored else 0)
            wrong[name, "0 or 1"] = (flag != 1) & (flag != 0) & ~xp.isnan(flag)
            if support is constraints.positive:  # "more than 0" says nothing
                is_known &= ~(is_censored[:, None] & (x == 0))
        filler = _feasible(support, x.shape[2:])
        x = xp.where(is_known, x, filler[None, None])
        with np.errstate(invalid="ignore"):
            is_valid = _each_row(xp.isfinite(x)) & _each_row(xp.asarray(support(x)))
        wrong[self.column, f"finite and in the support {support}"] = ~is_valid
        if not self.takes_gaps:
            has_gap = ~_each_row(is_known[:, :1]) & ~_each_row(~is_known)
            wrong[self.column, "missing as a whole, or not at all"] = has_gap
        return Measurements(x, is_known, is_censored), wrong

    def log_potential(
        self, log: Log, values: Measurements, num_states: int
    ) -> Float[Array, "rows states"]:
        def member(place: int) -> Array:
            x = values.x[:, place, None]
            term = self.log_density(x, **log)
            if term.shape != (len(x), num_states):
                raise JaxtreeError(
                    f"for {len(x)} values of {self.column!r} and {num_states} states, {self!r} "
                    f"gave log-densities of the shape {term.shape}"
                )
            if values.is_censored is not None:
                term = jnp.where(values.is_censored[:, None], self.log_survival(x, **log), term)
            is_known = _each_row(values.is_known[:, place])[:, None]
            # An empty first place is a missing value; a later one only pads a smaller set.
            return jnp.where(is_known, term, -jnp.inf if place else 0)

        terms = [member(place) for place in range(values.x.shape[1])]
        return terms[0] if len(terms) == 1 else log_sum(jnp.stack(terms), axis=0)

    def summarise(self, values: Measurements, weights: np.ndarray) -> Summary:
        """The weight of values that are known only in part; then three moments of each entry."""
        is_known = np.asarray(values.is_known).reshape(len(weights), values.x.shape[1], -1)
        x = np.asarray(values.x[:, 0], np.float64).reshape(len(weights), -1)
        is_partial = is_known[:, 1:].any((1, 2)) | (is_known[:, 0].any(1) & ~is_known[:, 0].all(1))
        if values.is_censored is not None:
            is_partial |= np.asarray(values.is_censored) & is_known[:, 0, 0]
        moments = [weights @ (is_known[:, 0] * x**power) for power in range(3)]
        return np.concatenate([[weights @ is_partial], *moments])

    def default_priors(
        self, summary: Summary | None, shapes: Shapes, start: Arrays, for_mode: bool
    ) -> dict[str, Any]:
        return self.priors(*self.moments(summary))

    def initial(self, rng: np.random.Generator, summary: Summary, shapes: Shapes) -> Arrays:
        def typical(name: str, support: constraints.Constraint) -> np.ndarray:
            prior = priors.get(name)
            if isinstance(prior, distributions.LogUniform):
                return np.sqrt(prior.low * prior.high)
            if prior is not None and np.isfinite(mean := np.asarray(prior.mean)).all():
                return mean
            return _feasible(support, shapes[name][len(shapes[name]) - support.event_dim :])

        priors = self.priors(*self.moments(summary))
        return {name: typical(name, axes.support) for name, axes in self.axes().items()}

    def first_guess(
        self, rng: np.random.Generator, summary: Summary, values: Measurements, shape: tuple
    ) -> Float[np.ndarray, "*component rows states"] | None:
        """Each state takes the values near a random centre."""
        mean, std = self.moments(summary)
        x = np.where(values.is_known[:, 0], (np.asarray(values.x[:, 0]) - mean) / std, 0)
        x = np.clip(x.reshape(len(x), -1), -3, 3)
        centres = rng.normal(size=(*shape, x.shape[1]))
        closeness = x @ centres.swapaxes(-1, -2) - (centres**2).sum(-1)[..., None, :] / 2
        return softmax(2 * closeness, -1)

    def sample(
        self, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"], num_states: int
    ) -> Arrays:
        columns = {name: np.full(len(states), not self.censored) for name in self.columns[1:]}
        return {self.column: np.asarray(_draw(self, key, log, states)), **columns}

    def moments(self, summary: Summary | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the column; 0 and 1 if nothing is known."""
        shape = () if self.size is None else (self.size,)
        sums = np.zeros(3 * (self.size or 1)) if summary is None else summary[1:]
        count, first, second = sums.reshape(3, *shape)
        count = np.where(count > 0, count, 1)
        mean = first / count
        std = np.sqrt(np.maximum(second / count - mean**2, 0))
        # A constant column has only its size to go by.
        return mean, np.where(std > 1e-7 * abs(mean), std, np.where(mean == 0, 1, abs(mean)))

    def _numbers(self, name: str, nodes: Nodes, vector: tuple[int, ...]) -> Any:
        x = numbers_in(name, nodes.columns[name])
        if x.shape[2:] != vector and not is_traced(x) and np.isnan(x).all():
            # A column with no value at all cannot show the length of its vectors.
            return np.full((len(x), 1, *vector), np.nan)
        if x.shape[2:] != vector:
            raise JaxtreeError(
                f"the column {name!r} has the shape {x.shape[2:]} at each node, "
                f"but {self!r} needs {vector}"
            )
        return x


@cache
def _support(family: Emission) -> constraints.Constraint:
    """That of the distribution, which must not depend on a parameter that is fitted."""
    if not family.parameters:
        raise JaxtreeError(f"{type(family).__name__} must list its `parameters`")
    found = []

    def build(parameters: Log) -> None:
        found.append(family.distribution(**parameters).support)

    shapes = {name: axes.shape(name, 1, 0) for name, axes in family.axes().items()}
    jax.eval_shape(build, {name: np.ones(shape) for name, shape in shapes.items()})
    if is_traced(found):
        raise JaxtreeError(
            f"the support of {family!r} depends on a parameter; give that one a value"
        )
    return found[0]


def _feasible(support: constraints.Constraint, shape: tuple[int, ...]) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(support.feasible_like(np.zeros(shape, np.float32)), np.float32)


def _each_row(holds: Bool[Array, "rows *rest"]) -> Bool[Array, " rows"]:
    return holds.reshape(len(holds), -1).all(1)


@partial(jax.jit, static_argnums=0)
def _draw(family: Emission, key: PRNGKeyArray, log: Log, states: Int[Array, " nodes"]) -> Array:
    return family.distribution(**{name: each[states] for name, each in log.items()}).sample(key)
