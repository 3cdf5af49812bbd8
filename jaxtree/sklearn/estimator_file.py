"""A fitted estimator as JSON and arrays. docs/classifiers.md gives the format.

A file can name only the types that are listed here, so loading one imports and runs nothing.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from jaxtree.errors import JaxtreeError
from jaxtree.kernels.index import SubpathIndex
from jaxtree.models.model import Model
from jaxtree.models.spec import Spec, spec_of
from jaxtree.sklearn.calibration import Tempering, VectorScaling
from jaxtree.sklearn.encoding import Encoding
from jaxtree.sklearn.kernel_classifier import KernelClassifier
from jaxtree.sklearn.kernel_regressor import KernelRegressor
from jaxtree.sklearn.markov_classifier import MarkovClassifier
from jaxtree.sklearn.mean_kernel import MeanKernel
from jaxtree.sklearn.ridge import Ridge
from jaxtree.sklearn.svm import SupportVectors
from jaxtree.sklearn.vectorizer import SubpathVectorizer
from jaxtree.storage.archive import Header
from jaxtree.storage.model_file import model_from_arrays, model_to_arrays
from jaxtree.storage.specs import spec_from_header, spec_to_header
from jaxtree.trees.forest import Forest

Arrays = dict[str, np.ndarray]

ESTIMATORS: dict[str, Any] = {
    cls.__name__: cls
    for cls in [KernelClassifier, KernelRegressor, MarkovClassifier, SubpathVectorizer]
}
RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in [Encoding, MeanKernel, Ridge, SupportVectors, Tempering, VectorScaling]
}


def estimator_to_arrays(estimator: Any) -> tuple[Header, Arrays]:
    name = type(estimator).__name__
    if ESTIMATORS.get(name) is not type(estimator):
        raise JaxtreeError(f"cannot save a {name}: of estimators, only {', '.join(ESTIMATORS)}")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise JaxtreeError(f"cannot save a {name} that has not been fitted") from None
    state = {key: value for key, value in estimator.__getstate__().items() if key != "svc_"}
    arrays: Arrays = {}
    return {"estimator": name, "state": _encode(state, arrays)}, arrays


def estimator_from_arrays(header: Header, arrays: Arrays, given: Spec | None) -> Any:
    estimator = ESTIMATORS[header["estimator"]]()
    vars(estimator).update(_decode(header["state"], arrays, given))
    return estimator


def _encode(value: Any, arrays: Arrays) -> Any:
    """JSON, in which anything but a plain value or a list is `{its kind: its contents}`."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays[key := f"array{len(arrays)}"] = value
        return {"array": key}
    if RECORDS.get(name := type(value).__name__) is type(value):
        names = [each.name for each in fields(value)] if is_dataclass(value) else value._fields
        return {name: _encode({key: getattr(value, key) for key in names}, arrays)}
    if isinstance(value, list | tuple):
        return [_encode(each, arrays) for each in value]
    if isinstance(value, dict):  # As pairs, since the keys of `class_weight` need not be text.
        return {"dict": _encode(list(value.items()), arrays)}
    if isinstance(value, Forest):
        names = ["parents", "labels", "vocabulary", "ids", "node_columns"]
        return {"Forest": _encode({key: getattr(value, key) for key in names}, arrays)}
    if isinstance(value, SubpathIndex):
        make, (trees,) = value.__reduce__()
        return {"SubpathIndex": _encode({"trees": trees, **make.keywords}, arrays)}
    if isinstance(value, Model):
        header, parameters = model_to_arrays(value)
        return {"Model": [header, _encode(parameters, arrays)]}
    if isinstance(value, type | Spec):
        return {"Spec" if isinstance(value, Spec) else "class": spec_to_header(spec_of(value))}
    what = "a function" if callable(value) else f"a {name}"
    raise JaxtreeError(f"cannot save an estimator that holds {what}, since a file holds no code")


def _decode(value: Any, arrays: Arrays, given: Spec | None) -> Any:
    if isinstance(value, list):
        return [_decode(each, arrays, given) for each in value]
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind == "Model":
        return model_from_arrays(contents[0], _decode(contents[1], arrays, given), given)
    if kind in ("Spec", "class"):
        spec = spec_from_header(contents, given)
        return spec if kind == "Spec" else spec.cls
    contents = _decode(contents, arrays, given)
    if kind == "array":
        return arrays[contents]
    if kind == "objects":
        return np.array(contents, object)
    if kind == "dict":
        return dict(contents)
    makers: dict[str, Any] = RECORDS | {"Forest": Forest.from_arrays, "SubpathIndex": SubpathIndex}
    return makers[kind](**contents)
