import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import jaxtree as jt

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Workers and subprocesses inherit one compilation cache, which lasts for this run."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxtree-tests-")
    config.add_cleanup(folder.cleanup)
    jt.cache_compiled_code(folder.name)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets; docs/data.md says where each comes from."""
    if "JAXTREE_DATA" not in os.environ:
        pytest.skip("set JAXTREE_DATA to the folder of public data sets")
    return Path(os.environ["JAXTREE_DATA"])


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
