"""A model's tables and its likelihood as sites of a NumPyro model."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxtree.bayes.sticks import StickLogits, Support, to_log_table, to_logits
from jaxtree.errors import JaxtreeError
from jaxtree.fitting.priors import Prior, by_table, checked_concentration
from jaxtree.fitting.problem import table_shapes
from jaxtree.inference.tracing import is_traced
from jaxtree.models.model import Model, model_of
from jaxtree.models.query import Query, Trees
from jaxtree.models.tables import log_tables
from jaxtree.packing.batch import Batch
from jaxtree.results import Fitted
from jaxtree.trees.vocabulary import Vocabulary

M = TypeVar("M", bound=Model)


def sample_model(
    name: str,
    cls: type[M],
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None,
    prior: Prior = 1.0,
    support: Mapping[str, ArrayLike] | Model | None = None,
    frozen: Mapping[str, ArrayLike] | None = None,
) -> M:
    """Draw a model whose every row is Dirichlet, inside a NumPyro model.

    Each table is recorded at the site `{name}.{table}`. The latent site behind it, which samplers
    and guides work on, is `{name}.{table}.logits`.

    Args:
        name: The prefix of the sites.
        cls: The model class.
        num_states: The number of hidden states, for a class that has them.
        vocabulary: The labels; or None for a model without an emission table, which is then
            scored through `log_emissions`.
        prior: A concentration above 0, or a dict with a number or an array for each table (1 for
            any left out). It may itself have been sampled.
        support: Structural zeros: a dict of masks that are true where an entry may be positive, or
            a model whose zeros are to be kept.
        frozen: Tables to use as given.
    """
    labels = Vocabulary(() if vocabulary is None else vocabulary)
    shapes = table_shapes(cls, num_states, len(labels))
    fixed: dict[str, Any] = by_table(frozen, list(shapes), "frozen")
    if vocabulary is None:
        if not cls.has_states():
            raise JaxtreeError(f"{cls.__name__} needs a vocabulary")
        fixed["emission"] = None
    masks = by_table(
        support.tables if isinstance(support, Model) else support, list(shapes), "support"
    )
    priors = by_table(prior, list(shapes))
    uniform = {k: np.full(shape, 1 / max(shape[-1], 1)) for k, shape in shapes.items()}
    tables = cls(**uniform | fixed, vocabulary=labels).tables._asdict()
    for table, shape in shapes.items():
        if table not in fixed:
            concentration = checked_concentration(table, priors.get(table, 1.0), shape)
            mask = _checked_support(table, masks.get(table, True), shape)
            tables[table] = jnp.exp(sample_log_table(f"{name}.{table}", concentration, mask))
        if tables[table] is not None:
            tables[table] = numpyro.deterministic(f"{name}.{table}", tables[table])
    return cls.from_tables(tables.values(), labels)


def sample_log_table(site: str, concentration: Array, support: Support) -> Float[Array, "*shape"]:
    if support.shape[-1] == 1:
        return jnp.zeros(support.shape)
    logits: Any = numpyro.sample(f"{site}.logits", StickLogits(concentration, support).to_event())
    return to_log_table(logits, support)


def site_values(name: str, model: Fitted) -> dict[str, Array]:
    """The latent sites at which `sample_model(name, ...)` gives `model`, for `init_to_value`."""
    tables = model_of(model).tables._asdict()
    return latent_values({f"{name}.{k}": table for k, table in tables.items()})


def latent_values(tables: Mapping[str, Any]) -> dict[str, Array]:
    """The inverse of `sample_log_table`, for tables by the names of their sites."""
    free = {k: table for k, table in tables.items() if table is not None and table.shape[-1] > 1}
    return {f"{site}.logits": to_logits(table) for site, table in free.items()}


def factor(
    name: str,
    model: Model,
    trees: Trees,
    *,
    weights: ArrayLike | None = None,
    log_emissions: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> None:
    """Add the trees' exact log-likelihood, with the states summed out, to a NumPyro model.

    The site holds one value for each real tree, times its weight. A batch that is itself traced,
    such as a minibatch, keeps its padding, which adds 0. `scale` multiplies the site's part in the
    joint density but not the values recorded: for minibatches, pass the number of them.
    """
    query = Query(model, trees, log_emissions, shared=log_emissions is None)
    values = model.family.score(log_tables(model.tables), query.batch, query.extra)
    if weights is not None:
        weight = query.weights(weights)
        values = jnp.where((weight == 0) & (values == -jnp.inf), 0, values) * weight
    if isinstance(trees, Batch) and not is_traced(trees.tree_mask):
        values = values[: np.count_nonzero(np.asarray(trees.tree_mask))]
    with numpyro.handlers.scale(scale=1.0 if scale is None else scale):
        numpyro.factor(name, query.per_tree(values))


def _checked_support(table: str, given: Any, shape: tuple[int, ...]) -> Support:
    try:
        mask = np.broadcast_to(np.asarray(given) > 0, shape)
    except ValueError:
        raise JaxtreeError(
            f"the support of {table} has the shape {np.shape(given)}, not {shape}"
        ) from None
    if not mask.any(-1).all():
        raise JaxtreeError(f"the support of {table} leaves a row with no entry")
    return mask
