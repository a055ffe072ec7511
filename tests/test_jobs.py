"""The jobs, run as users run them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distmargin

JOBS = Path(__file__).parents[1] / "jobs"
SUBMIT = Path(sys.executable).with_name("dask-submit")

# For MH, ME, ML and GentleBoost: the larger of the paper's test error and that of a plain
# implementation on scikit-learn's exact trees; then a slack of two standard errors.
TABLE_2 = {
    "waveform": ((19.34, 18.82, 19.48, 19.10), 1.1),
    "vowel": ((53.68, 47.62, 51.73, 52.16), 4.6),
    "optdigits": ((5.40, 5.56, 5.40, 5.62), 1.05),
    "segmentation": ((5.57, 5.95, 6.05, 5.38), 1.0),
    "pendigits": ((6.09, 4.95, 5.55, 4.26), 0.7),
}
COVERTYPE_LIMITS = {
    "gentleboost": 0.039,
    "adaboost-me": 0.035,
    "adaboost-ml": 0.035,
    "marginboost": 0.03,
}


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def small_covertype(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "small.parquet"
    pd.read_parquet(JOBS / "data" / "covertype.parquet").sample(3000, random_state=0).to_parquet(
        path
    )
    return path


def assert_reports_its_model(folder, name, data):
    frame = pd.read_parquet(data)
    test = frame[frame.test]
    error = np.mean(distmargin.load(folder / f"{name}.dmm").predict(test) != test.label)
    metrics = json.loads((folder / "metrics.json").read_text())[name]
    assert metrics["test_error"] == pytest.approx(error)
    assert (metrics["train_rows"], metrics["test_rows"]) == (len(frame) - len(test), len(test))
    return error


def test_covertype_job(small_covertype, tmp_path):
    options = [
        "--data",
        small_covertype,
        "--output",
        tmp_path,
        "--algorithms",
        "AdaBoost-ME, marginboost",
    ]
    result = run(SUBMIT, "--workers", 2, JOBS / "covertype.py", *options)
    assert result.returncode == 0, result.stderr
    for name in ("adaboost-me", "marginboost"):
        error = assert_reports_its_model(tmp_path, name, small_covertype)
        assert error < 0.35
        assert re.search(rf"{name} +{error:.2%}", result.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_covertype_job_with_data_that_only_the_driver_sees(small_covertype, cluster, tmp_path):
    # This path names a file in the driver's folder, and nothing in the workers'.
    private = f"/proc/self/cwd/{small_covertype.name}"
    command = [SUBMIT, "--scheduler", cluster.scheduler_address, JOBS / "covertype.py"]
    options = ["--data", private, "--output", tmp_path, "--algorithms", "marginboost"]
    subprocess.run([*command, *options], cwd=small_covertype.parent, check=True)
    assert assert_reports_its_model(tmp_path, "marginboost", small_covertype) < 0.35


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--algorithms", "forest"], "any of"), (["--data", "absent"], "no data at")],
)
def test_covertype_job_names_a_bad_option(cluster, tmp_path, options, message):
    command = [SUBMIT, "--scheduler", cluster.scheduler_address, JOBS / "covertype.py"]
    result = run(*command, "--output", tmp_path, *options)
    assert result.returncode != 0
    assert message in result.stderr


def test_table_2_is_reproduced(data_dir, tmp_path):
    result = run(
        sys.executable, JOBS / "boosting_table.py", "--data", data_dir, "--output", tmp_path
    )
    assert result.returncode == 0, result.stderr
    for name, (references, slack) in TABLE_2.items():
        line = re.search(rf"^{name} .*", result.stdout, re.MULTILINE).group()
        _, *errors = map(float, re.findall(r"([\d.]+) \(", line))
        assert all(e <= r + slack for e, r in zip(errors, references, strict=True)), line
    assert (tmp_path / "boosting_curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.acceptance
def test_covertype_accuracy(tmp_path):
    result = run(SUBMIT, "--workers", 2, JOBS / "covertype.py", "--output", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "406,707 training rows, 174,305 test rows, 2 workers" in result.stdout
    for name, limit in COVERTYPE_LIMITS.items():
        assert (
            assert_reports_its_model(tmp_path, name, JOBS / "data" / "covertype.parquet") <= limit
        )
