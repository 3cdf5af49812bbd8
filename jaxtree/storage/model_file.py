"""The model file: a NumPy archive of arrays with a JSON header. docs/models.md gives the format."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.models import markov, stateless  # noqa: F401  (defines the classes that files name)
from jaxtree.models.mixture import Mixture
from jaxtree.models.model import Model, model_of
from jaxtree.models.tables import check_probabilities
from jaxtree.results import Fitted
from jaxtree.results.fit import Fit
from jaxtree.results.posterior import Posterior
from jaxtree.storage.archive import Header, read_archive, write_archive


def save(stored: Fitted, path: Location) -> None:
    """Write a model, a fit or a posterior. If that fails, a file already at `path` stays whole."""
    if not isinstance(stored, Fitted):
        raise JaxtreeError(f"cannot save a {type(stored).__name__}: only a model or a fit's result")
    model = model_of(stored)
    try:
        model.replace()
    except JaxtreeError as error:
        raise JaxtreeError(f"cannot save this as a model: {error}") from error
    cls = model.component if isinstance(model, Mixture) else type(model)
    header: Header = {
        "kind": "model",
        "class": cls.__qualname__,
        "module": cls.__module__,
        "components": len(model.weights) if isinstance(model, Mixture) else None,
        "axes": _axes(cls),
        "vocabulary": model.vocabulary,
    }
    arrays = {f"model.{name}": table for name, table in model.tables._asdict().items()}
    if isinstance(stored, Fit):
        header |= {"kind": "fit", "stop_reason": stored.stop_reason}
        arrays |= {"history": stored.history, "restart_objectives": stored.restart_objectives}
    elif isinstance(stored, Posterior):
        header |= {"kind": "posterior", "num_chains": stored.num_chains, "elbo": stored.elbo}
        arrays |= {f"draws.{name}": table for name, table in stored.draws.tables._asdict().items()}
        extras = "history", "diverging", "log_likelihood", "weights"
        arrays |= {key: getattr(stored, key) for key in extras}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    write_archive(path, header["kind"], header, arrays)


def load(path: Location) -> Any:
    """Read what `save` wrote. No code runs: a model class of your own must be defined already."""
    with read_archive(path, "model", "fit", "posterior") as (header, arrays):
        return _restore(header, arrays)


def _restore(header: Header, arrays: dict[str, np.ndarray]) -> Fitted:
    cls = _find_class(header)
    if header["components"] is not None:
        cls = Mixture.of(cls, header["components"])
    model = cls(*(arrays.get(f"model.{name}") for name in cls.axes), header["vocabulary"])
    if header["kind"] == "model":
        return model
    if header["kind"] == "fit":
        return Fit(model, arrays["history"], header["stop_reason"], arrays["restart_objectives"])

    tables = [arrays.get(f"draws.{name}") for name in cls.axes]
    count = len(next(table for table in tables if table is not None))
    for name, table, own in zip(cls.axes, tables, model.tables, strict=True):
        if own is not None:
            if table is None or table.shape != (count, *own.shape) or count % header["num_chains"]:
                raise ValueError(f"the draws of {name} do not fit the model")
            check_probabilities(f"draws.{name}", table)
    return Posterior(
        model,
        cls.from_tables(jax.device_put(tables), model.vocabulary),
        header["num_chains"],
        arrays.get("history"),
        header["elbo"],
        arrays.get("diverging"),
        arrays.get("log_likelihood"),
        arrays.get("weights"),
    )


def _axes(cls: type[Model]) -> dict[str, list[str]]:
    return {name: list(axes.names) for name, axes in cls.axes.items()}


def _find_class(header: Header) -> type[Model]:
    """The class by name. Its module only breaks a tie, since a script's may differ between runs."""

    def descendants(cls: type[Model]) -> Iterator[type[Model]]:
        for subclass in cls.__subclasses__():
            yield subclass
            yield from descendants(subclass)

    wanted = header["class"], header["axes"]
    found = [cls for cls in descendants(Model) if (cls.__qualname__, _axes(cls)) == wanted]
    if not found:
        raise JaxtreeError(
            f"the file holds a {header['class']} with the tables {', '.join(header['axes'])}; "
            "define or import that class before loading it"
        )
    return ([cls for cls in found if cls.__module__ == header["module"]] or found)[-1]
