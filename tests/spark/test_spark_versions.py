"""The other Spark tests again under older versions, which are installed under build/."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from distmargin.engines.spark import versions

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ONCE = "not repeatedly"


def installed(version):
    folder = ROOT / "build" / f"pyspark-{version}"
    if not (folder / "installed").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
        subprocess.run([*pip, "--target", folder, f"pyspark=={version}"], check=True)
        (folder / "installed").touch()
    return folder


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("version", "file", "selection"),
    [
        ("3.5.10", "classic", ONCE),
        ("3.5.10", "test_spark_cluster.py", "separate_executors or from_no_executors"),
        ("4.0.5", "classic", ONCE),
        ("4.0.5", "test_spark_connect.py", "TestLocalServer or from_no_executors"),
    ],
)
def test_an_older_spark(spark_environment, version, file, selection):
    folder = installed(version)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]]),
        "SPARK_HOME": str(folder / "pyspark"),
    }
    script = (
        "import sys, pyspark, pytest; assert pyspark.__version__ == sys.argv[1];"
        "sys.exit(pytest.main(sys.argv[2:]))"
    )
    options = [HERE / file, "-m", "", "-k", selection, "-q", "-p", "no:cacheprovider"]
    subprocess.run([sys.executable, "-c", script, version, *options], env=environment, check=True)


def test_a_spark_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "3.4.4")
    with pytest.raises(
        ImportError, match=r"needs Spark 3\.5 or later, but this is PySpark 3\.4\.4"
    ):
        runpy.run_path(versions.__file__)


def test_connect_is_refused_before_spark_4(monkeypatch):
    from pyspark.sql.connect.dataframe import DataFrame

    monkeypatch.setattr(versions, "VERSION", (3, 5))
    with pytest.raises(TypeError, match=r"Spark 4\.0 or later for Spark Connect"):
        versions.is_connect(object.__new__(DataFrame))
