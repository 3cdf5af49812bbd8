"""`save` and `load`, for models, fits, posteriors and estimators."""

from typing import Any

from jaxtree.errors import JaxtreeError
from jaxtree.files import Location
from jaxtree.models.spec import Spec, spec_of
from jaxtree.results import Fitted
from jaxtree.storage.archive import read_archive, write_archive
from jaxtree.storage.model_file import read_fitted, write_fitted


def save(stored: Any, path: Location) -> None:
    """Write a file with no pickle in it. If that fails, a file already at `path` stays whole.

    Args:
        stored: A model, a fit, a posterior, or a fitted estimator of `jaxtree.sklearn`.
        path: The file.
    """
    if isinstance(stored, Fitted):
        write_fitted(stored, path)
    elif hasattr(stored, "__sklearn_tags__"):
        from jaxtree.sklearn.estimator_file import estimator_to_arrays  # An optional extra.

        write_archive(path, "estimator", *estimator_to_arrays(stored))
    else:
        raise JaxtreeError(
            f"cannot save a {type(stored).__name__}: only a model, a fit's result or an estimator"
        )


def load(path: Location, spec: Spec | None = None) -> Any:
    """Read what `save` wrote. No code runs: a class of your own must be defined already.

    Args:
        path: The file.
        spec: For a model with an `emissions.Function`, the description that was fitted, from which
            the functions are taken.

    Returns:
        The model, the fit, the posterior or the estimator.
    """
    given = None if spec is None else spec_of(spec)
    with read_archive(path, "model", "fit", "posterior", "estimator") as (header, arrays):
        if header["kind"] != "estimator":
            return read_fitted(header, arrays, given)
        from jaxtree.sklearn.estimator_file import estimator_from_arrays

        return estimator_from_arrays(header, arrays, given)
