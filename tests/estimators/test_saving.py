import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import jaxtree as jt
from jaxtree.sklearn import KernelClassifier, KernelRegressor, MarkovClassifier, SubpathVectorizer

GLYCANS = jt.concatenate([jt.datasets.glycans(kind)[:20] for kind in "NO"])
VECTORS = np.random.default_rng(0).normal(size=(GLYCANS.num_nodes, 2))
TREES = replace(GLYCANS, node_columns={**GLYCANS.node_columns, "mass": VECTORS})
CODES = np.arange(40) // 14
NAMES = np.array(["x", "y", "z"], object)[CODES]


def results(estimator):
    if hasattr(estimator, "transform"):
        return estimator.transform(TREES).toarray()
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(TREES)
    return estimator.predict(TREES, return_std=True)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (KernelClassifier(), NAMES),
        (KernelClassifier("partial_tree", C=np.float32(2), class_weight={0: 2}), CODES),
        (KernelClassifier(rank=10), np.c_[CODES == 0, CODES < 2]),
        (KernelRegressor(), TREES.sizes),
        (SubpathVectorizer(presence=True), CODES),
        (MarkovClassifier(model=jt.LabelModel), NAMES),
        (
            MarkovClassifier(2, model=jt.PTMM.using(shape=True), tol=1e-2, calibrate=False),
            CODES > 0,
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_saved_estimator_is_the_same_one(estimator, y, tmp_path):
    expected = results(estimator.fit(TREES[::2], y[::2]))
    jt.save(estimator, tmp_path / "file")
    loaded = jt.load(tmp_path / "file")
    assert_allclose(results(loaded), expected, atol=1e-6)
    assert loaded.get_params() == estimator.get_params() == clone(loaded).get_params()
    if hasattr(loaded, "classes_"):
        assert loaded.predict(TREES).tolist() == estimator.predict(TREES).tolist()
    with np.load(tmp_path / "file", allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (KernelRegressor, "has not been fitted"),
        (lambda: KernelClassifier(jt.kernels.subtree).fit(TREES, CODES), "holds a function"),
        (lambda: make_pipeline(SubpathVectorizer()).fit(TREES), "cannot save a Pipeline"),
    ],
)
def test_what_cannot_be_saved_is_named(make, message, tmp_path):
    with pytest.raises(jt.JaxtreeError, match=message):
        jt.save(make(), tmp_path / "file")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["KernelRegressor", "Ridge"])
def test_a_file_that_names_another_type_is_refused(name, tmp_path):
    jt.save(KernelRegressor().fit(TREES[:5], CODES[:5]), path := tmp_path / "file.npz")
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes().decode().replace(name, "pathlib.Path"))
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(jt.JaxtreeError, match="damaged"):
        jt.load(path)
