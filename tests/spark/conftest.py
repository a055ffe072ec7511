import importlib.util
import os

import pytest

# Only a user's machine may lack the extra.
if importlib.util.find_spec("pyspark") is None and not os.environ.get("CI"):
    collect_ignore_glob = ["test_*.py", "classic"]


@pytest.fixture(scope="module")
def spark_environment():
    from spark_samples import environment  # which needs PySpark

    with environment():
        yield
