"""Continuous parameters in coordinates that are unconstrained, and free of the data's units."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Priors = dict[str, Any]
"""A NumPyro distribution for each continuous parameter that is being fitted."""
Coordinates = dict[str, Any]


@jax.jit
def constrain(priors: Priors, point: Coordinates) -> tuple[dict[str, Array], Float[Array, ""]]:
    """The parameters at a point, and the log of the prior's density over the coordinates."""
    values, log_prior = {}, jnp.zeros(())
    for name, at in point.items():
        transform = _transform(priors[name])
        values[name] = value = transform(at)
        log_prior += priors[name].log_prob(value).sum()
        log_prior += transform.log_abs_det_jacobian(at, value).sum()
    return values, log_prior


@jax.jit
def unconstrain(priors: Priors, values: dict[str, Any]) -> Coordinates:
    """The point at which `constrain` gives these values, or the nearest that the priors allow."""

    def inside(prior: Any, value: Array) -> Array:
        low, high = (getattr(prior.support, end, None) for end in ("lower_bound", "upper_bound"))
        return value if low is None or high is None else jnp.clip(value, low, high)

    point = {k: _transform(priors[k]).inv(inside(priors[k], v)) for k, v in values.items()}
    return {k: jnp.nan_to_num(at, posinf=15, neginf=-15) for k, at in point.items()}


def coordinate_shape(prior: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the coordinates of a parameter of this `shape`."""
    return _transform(prior).inverse_shape(shape)


def _transform(prior: Any) -> Any:
    # Imported here, since a model with nothing but tables need not wait for NumPyro.
    from numpyro.distributions import InverseWishart, biject_to, constraints, transforms

    if prior.support is constraints.real and hasattr(prior, "loc") and hasattr(prior, "scale"):
        return transforms.AffineTransform(prior.loc, prior.scale)
    if isinstance(prior, InverseWishart):
        unit = jnp.sqrt(jnp.diagonal(prior.scale_matrix, 0, -2, -1))[..., None]
        rows = jnp.where(jnp.tri(unit.shape[-2], dtype=bool), unit, 1)
        scaling = transforms.AffineTransform(0.0, rows)
        factor, square = transforms.LowerCholeskyTransform(), transforms.CholeskyTransform().inv
        return transforms.ComposeTransform([factor, scaling, square])
    return biject_to(prior.support)
