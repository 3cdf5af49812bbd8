"""The model file: a NumPy archive of arrays with a JSON header. docs/models.md gives the format."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.models.model import Model, model_of
from jaxtree.models.spec import Spec
from jaxtree.parts.tables import check_values
from jaxtree.results import Fitted
from jaxtree.results.fit import Fit
from jaxtree.results.posterior import Posterior
from jaxtree.results.predictive import prior_arrays
from jaxtree.storage.archive import Header, write_archive
from jaxtree.storage.migrations import migrated
from jaxtree.storage.specs import spec_from_header, spec_to_header

Arrays = dict[str, Any]

_POSTERIOR_FACTS = "num_chains", "elbo", "needs_evidence", "is_too_narrow"
_POSTERIOR_ARRAYS = "history", "diverging", "weights", "energy", "chain_weights"


def write_fitted(stored: Fitted, path: Location) -> None:
    header, parameters = model_to_arrays(model_of(stored))
    arrays, kind = _prefixed("model", parameters), "model"
    if isinstance(stored, Fit):
        header, kind = header | {"stop_reason": stored.stop_reason}, "fit"
        arrays |= {"history": stored.history, "restart_objectives": stored.restart_objectives}
    elif isinstance(stored, Posterior):
        header |= {key: getattr(stored, key) for key in _POSTERIOR_FACTS}
        arrays, kind = arrays | _prefixed("draws", _by_key(stored.draws.parameters)), "posterior"
        arrays |= {key: getattr(stored, key) for key in (*_POSTERIOR_ARRAYS, "log_likelihood")}
        arrays |= _prefixed("prior", _by_key(prior_arrays(stored, np.random.default_rng(0))))
    write_archive(
        path, kind, header, {k: array for k, array in arrays.items() if array is not None}
    )


def model_to_arrays(model: Model) -> tuple[Header, Arrays]:
    """A model as JSON and arrays, whose names are safe in an archive."""
    try:
        model.replace()
    except JaxtreeError as error:
        raise JaxtreeError(f"cannot save this as a model: {error}") from error
    header = spec_to_header(model.spec) | {"vocabulary": model.vocabulary}
    return header, _by_key(model.exact_parameters())


def model_from_arrays(header: Header, arrays: Arrays, given: Spec | None = None) -> Model:
    """The inverse of `model_to_arrays`."""
    spec = spec_from_header(header, given)
    return spec(**{name: arrays[_key(name)] for name in spec.axes}, vocabulary=header["vocabulary"])


def read_fitted(header: Header, arrays: Arrays, given: Spec | None) -> Fitted:
    header = migrated(header, arrays)
    own = {
        key.removeprefix("model."): array for key, array in arrays.items() if key[:6] == "model."
    }
    model = model_from_arrays(header, own, given)
    if header["kind"] == "model":
        return model
    if header["kind"] == "fit":
        return Fit(model, arrays["history"], header["stop_reason"], arrays["restart_objectives"])

    draws = {name: arrays[f"draws.{_key(name)}"] for name in model.spec.axes}
    count = len(next(iter(draws.values())))
    for name, values in model.parameters.items():
        if draws[name].shape != (count, *values.shape) or count % header["num_chains"]:
            raise ValueError(f"the draws of {name} do not fit the model")
        check_values(f"draws.{name}", model.spec.axes[name], draws[name])
    prior_keys = {name: f"prior.{_key(name)}" for name in draws}
    for key, length in ("energy", count), ("chain_weights", header["num_chains"]):
        if key in arrays and arrays[key].shape != (length,):
            raise ValueError(f"the {key} do not fit the draws")
    fields: dict[str, Any] = {key: arrays.get(key) for key in _POSTERIOR_ARRAYS}
    fields |= {key: header[key] for key in _POSTERIOR_FACTS}
    return Posterior(
        model,
        model.spec.wrap(jax.device_put(draws), model.vocabulary),
        fitted_to=arrays.get("log_likelihood"),
        prior={name: arrays[key] for name, key in prior_keys.items() if key in arrays} or None,
        **fields,
    )


def _key(name: str) -> str:
    """A column may be called anything, but a member of an archive may not."""
    is_safe = lambda letter: letter.isalnum() or letter in "._"  # noqa: E731
    return "".join(letter if is_safe(letter) else f"%{ord(letter):x};" for letter in name)


def _by_key(named: Mapping[str, Any]) -> Arrays:
    return {_key(name): np.asarray(values) for name, values in named.items()}


def _prefixed(prefix: str, named: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}.{key}": values for key, values in named.items()}
