import importlib.util
import os

import numpy as np
import pytest

# Only a user's machine may lack the extra.
if importlib.util.find_spec("xgboost") is None and not os.environ.get("CI"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def one_thread():
    """OpenMP's threads spin, which makes small fits crawl when tests share the cores."""
    import xgboost

    with xgboost.config_context(nthread=1):
        yield


@pytest.fixture(scope="session")
def blobs():
    """Overlapping classes 0 to 2, as training and test arrays."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=2600)
    X = rng.normal(size=(2600, 4)) + 2.5 * np.eye(3, 4)[y]
    return X[:600], y[:600], X[600:], y[600:]
