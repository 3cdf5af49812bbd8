"""The model file: a NumPy archive of arrays with a JSON header. docs/models.md gives the format."""

import json
import os
import tokenize
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtree.errors import JaxtreeError
from jaxtree.files import atomic_write
from jaxtree.models import markov, stateless  # noqa: F401  (defines the classes that files name)
from jaxtree.models.mixture import Mixture
from jaxtree.models.model import Model
from jaxtree.models.tables import check_probabilities
from jaxtree.results.fit import Fit
from jaxtree.results.posterior import Posterior

VERSION = 1

Stored = Model | Fit | Posterior


def save(stored: Stored, path: str | os.PathLike[str]) -> None:
    """Write a model, a fit or a posterior. If that fails, a file already at `path` stays whole."""
    if not isinstance(stored, Stored):
        raise JaxtreeError(f"cannot save a {type(stored).__name__}: only a model or a fit's result")
    model = stored if isinstance(stored, Model) else stored.model
    try:
        model.replace()
    except JaxtreeError as error:
        raise JaxtreeError(f"cannot save this as a model: {error}") from error
    cls = model.component if isinstance(model, Mixture) else type(model)
    header: dict[str, Any] = {
        "format": "jaxtree",
        "version": VERSION,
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
        arrays |= {key: getattr(stored, key) for key in ("history", "diverging", "log_likelihood")}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    text = json.dumps(header | {"arrays": list(arrays)}).encode()
    with atomic_write(path) as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code runs: a model class of your own must be defined already."""
    try:
        with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            return _restore(archive)
    except JaxtreeError as error:
        raise JaxtreeError(f"{path}: {error}") from error
    except OSError as error:
        raise JaxtreeError(f"{path}: cannot read: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise JaxtreeError(f"{path}: not a jaxtree model file, or damaged ({error!r})") from error


_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, RuntimeError),  # from the archive
    *(SyntaxError, tokenize.TokenError, MemoryError, OverflowError),  # from an array's header
    *(ValueError, LookupError, TypeError, AttributeError),  # from ours
)


def _restore(archive: zipfile.ZipFile) -> Stored:
    def array(name: str) -> np.ndarray:
        member = archive.getinfo(f"{name}.npy")
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        with archive.open(member) as file:
            values = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # reaching the end is what checks the checksum
                raise ValueError(f"{name} is longer than its shape")
        return values

    header = json.loads(array("header").tobytes())
    if header["format"] != "jaxtree":
        raise ValueError("another program's header")
    if header["version"] != VERSION:
        raise JaxtreeError(f"the file has format version {header['version']}; upgrade jaxtree")
    arrays, cls = {name: array(name) for name in header["arrays"]}, _find_class(header)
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
    )


def _axes(cls: type[Model]) -> dict[str, list[str]]:
    return {name: list(axes.names) for name, axes in cls.axes.items()}


def _find_class(header: dict[str, Any]) -> type[Model]:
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
