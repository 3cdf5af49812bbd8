"""Estimators that 0.2.0 pickled."""

import json
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from sklearn.base import clone

import jaxtree as jt

RELEASED = Path(__file__).parents[1] / "released"
RESULTS = json.loads((RELEASED / "v1-results.json").read_text())
TREES = jt.parse(RESULTS["trees"], "sexpr")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", RESULTS["estimators"])
def test_a_pickle_gives_the_same_results(name):
    estimator, expected = pickle.loads((RELEASED / name).read_bytes()), RESULTS["estimators"][name]
    for each in [estimator, pickle.loads(pickle.dumps(estimator))]:
        values = getattr(each, expected["method"])(TREES)
        assert_allclose(
            values.toarray() if issparse(values) else values, expected["values"], atol=2e-6
        )
    assert repr(clone(estimator)) == repr(estimator)
