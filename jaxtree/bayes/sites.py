"""A model's parameters and its likelihood as sites of a NumPyro model."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from numpyro.distributions import Unit

from jaxtree.bayes.sticks import StickLogits, Support, to_log_table, to_logits
from jaxtree.errors import JaxtreeError
from jaxtree.inference.tracing import is_traced
from jaxtree.models.data import Extra
from jaxtree.models.model import Model, model_of
from jaxtree.models.parameters import checked_parameter, flattened
from jaxtree.models.priors import resolve_priors, summarise
from jaxtree.models.query import Outline, Query, Trees
from jaxtree.models.spec import Spec, spec_of
from jaxtree.packing.batch import Batch, unpacked
from jaxtree.parts.priors import Prior, by_name
from jaxtree.parts.tables import as_table, from_table
from jaxtree.results import Fitted
from jaxtree.trees.vocabulary import Vocabulary

PLATES = "plates"
"""After a model's name: the site that records how many plates it was sampled in, if any."""
SCORES = "log_prob"
"""After a factor's name: the site with the trees' scores, if it had evidence of the user's own."""
EXTRA = "jaxtree_extra"
"""Where such a factor's site keeps that evidence."""


def sample_model(
    name: str,
    cls: type[Model] | Spec,
    *,
    num_states: int | None = None,
    vocabulary: Iterable[str] | None = None,
    prior: Prior = 1.0,
    support: Mapping[str, ArrayLike] | Model | None = None,
    frozen: Mapping[str, ArrayLike] | None = None,
    trees: Trees | None = None,
) -> Any:
    """Draw a model from its prior, inside a NumPyro model.

    Each parameter is recorded at the site `{name}.{parameter}`. Behind a table, the latent site
    that samplers and guides work on is `{name}.{table}.logits`.

    Args:
        name: The prefix of the sites.
        cls: The model class, or what its `using` gives.
        num_states: The number of hidden states, for a class that has them.
        vocabulary: The labels; or None for a model without an emission table, which is then
            scored through its observations or `log_emissions`.
        prior: A Dirichlet concentration above 0. Or a dict with a number or an array for a table
            (1 for any left out), and a NumPyro distribution for another parameter. It may itself
            have been sampled.
        support: Structural zeros: a dict of masks that are true where an entry may be positive, or
            a model whose zeros are to be kept.
        frozen: Parameters to use as given.
        trees: Trees, not traced, from which the parts take their categories, and their default
            priors the data's scale. Without them, that scale is taken to be 1.

    Returns:
        The model. Inside a `plate` it is a stack of models, to query under `jax.vmap`.
    """
    spec, labels = described(cls, vocabulary, trees)
    shapes = spec.shapes(num_states, len(labels))
    outline, names = Outline(spec, labels, num_states or 1), spec.declared | spec.axes
    fixed = by_name(flattened(frozen) if isinstance(frozen, Mapping) else frozen, names, "frozen")
    masks = by_name(support.parameters if isinstance(support, Model) else support, names, "support")
    if isinstance(support, Model):
        masks = {k: as_table(spec.axes[k], np.asarray(v)) for k, v in masks.items() if k in shapes}
    for key, mask in masks.items():
        if key in shapes and spec.axes[key].is_probability and np.ndim(mask) <= len(shapes[key]):
            # A chance is held as [no, yes], and its mask speaks only of the yes.
            masks[key] = np.stack(np.broadcast_arrays(True, np.asarray(mask) > 0), -1)
    if prior is None or isinstance(prior, Mapping) or hasattr(prior, "_asdict"):
        prior = {k: 1.0 for k in shapes if spec.axes[k].is_table} | by_name(prior, names, "prior")
    summaries = None
    if trees is not None and spec.columns:
        with jax.ensure_compile_time_eval():
            query = Query(outline, trees, needs_evidence=False)
            summaries = summarise(outline, query.data, np.asarray(query.weights()))
    priors = resolve_priors(
        outline, prior, list(shapes.keys() - fixed.keys()), summaries, masks, False
    )

    values: dict[str, Any] = {}
    plates: tuple[int, ...] = ()
    for key, shape in shapes.items():
        axes, site = spec.axes[key], f"{name}.{key}"
        if key in fixed:
            values[key] = jnp.asarray(checked_parameter(key, axes, shape, fixed[key]), float)
        elif axes.is_table:
            mask = _checked_support(key, masks.get(key, True), axes.table_shape(shape))
            log = sample_log_table(site, jnp.broadcast_to(priors[key], mask.shape), mask)
            values[key] = from_table(axes, jnp.exp(log))
        else:
            outer = shape[: len(shape) - priors[key].event_dim]
            values[key] = numpyro.sample(site, priors[key].expand(outer).to_event(len(outer)))
        plates = max(plates, values[key].shape[: values[key].ndim - len(shape)], key=len)
    for key, shape in shapes.items():
        if key in fixed or spec.axes[key].is_table:
            whole = jnp.broadcast_to(values[key], (*plates, *shape))
            values[key] = numpyro.deterministic(f"{name}.{key}", whole)
    if plates:
        numpyro.deterministic(f"{name}.{PLATES}", jnp.full(plates, len(plates)))
    return spec.wrap(values, labels)


def described(
    cls: type[Model] | Spec, vocabulary: Iterable[str] | None, trees: Trees | None
) -> tuple[Spec, Vocabulary]:
    """The description of the model that `sample_model` draws, and its vocabulary."""
    spec, labels = spec_of(cls), Vocabulary(() if vocabulary is None else vocabulary)
    if not (labels and spec.labels):
        if spec.has_only_labels and not spec.has_states():
            raise JaxtreeError(f"{spec} needs a vocabulary")
        spec, labels = spec.with_labels(False), Vocabulary()
    if trees is not None and spec.columns:
        if is_traced(trees):
            raise JaxtreeError(
                "`trees` must not be traced; pass the Forest, or a fitted model's spec"
            )
        spec = spec.bind([unpacked(trees)], allow_unseen=True)
    return spec, labels


def sample_log_table(site: str, concentration: Array, support: Support) -> Float[Array, "*shape"]:
    if support.shape[-1] == 1:
        return jnp.zeros(support.shape)
    logits: Any = numpyro.sample(f"{site}.logits", StickLogits(concentration, support).to_event())
    return to_log_table(logits, support)


def site_values(name: str, model: Fitted) -> dict[str, Array]:
    """The latent sites at which `sample_model(name, ...)` gives `model`, for `init_to_value`."""
    model = model_of(model)
    axes, named = model.spec.axes, model.parameters
    tables = {
        f"{name}.{k}": as_table(axes[k], np.asarray(v))
        for k, v in named.items()
        if axes[k].is_table
    }
    return latent_values(tables) | {
        f"{name}.{k}": v for k, v in named.items() if not axes[k].is_table
    }


def latent_values(tables: Mapping[str, Any]) -> dict[str, Array]:
    """The inverse of `sample_log_table`, for tables by the names of their sites."""
    return {f"{k}.logits": to_logits(table) for k, table in tables.items() if table.shape[-1] > 1}


def factor(
    name: str,
    model: Model,
    trees: Trees,
    *,
    weights: ArrayLike | None = None,
    log_emissions: ArrayLike | None = None,
    log_transitions: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> None:
    """Add the trees' exact log-likelihood, with the states summed out, to a NumPyro model.

    The site holds one value for each real tree, times its weight. A batch that is itself traced,
    such as a minibatch, keeps its padding, which adds 0.

    Args:
        name: The name of the site.
        model: As `sample_model` gives it, or made from traced arrays of your own.
        trees: A `Batch`, or a `Forest`.
        weights: One for each tree.
        log_emissions, log_transitions: As in `Model.log_prob`. With either, the trees' scores are
            also recorded at `{name}.log_prob`, for `posterior_from`.
        scale: Multiplies the site's part in the joint density, but not the values recorded. For
            minibatches, pass the number of them.
    """
    query = Query(model, trees, log_emissions, log_transitions, shared=True, reused=True)

    def real(values: Array) -> Array:
        if isinstance(trees, Batch) and not is_traced(trees.tree_mask):
            return values[: np.count_nonzero(np.asarray(trees.tree_mask))]
        return query.per_tree(values)

    values, infer = model.spec.family.score(model.log_parameters(), query.data), {}
    if not query.data.extra.is_empty:
        numpyro.deterministic(f"{name}.{SCORES}", real(values))
        infer[EXTRA] = Extra(log_emissions, log_transitions)
    if weights is not None:
        weight = query.weights(weights)
        values = jnp.where((weight == 0) & (values == -jnp.inf), 0, values) * weight
    # This is `numpyro.factor`, which has no place for the evidence.
    unit = Unit(real(values))
    with numpyro.handlers.scale(scale=1.0 if scale is None else scale):
        numpyro.sample(name, unit, obs=unit.sample(None), infer={"is_auxiliary": True, **infer})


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
