"""The jobs, run as users run them."""

import functools
import json
import re
import runpy
import subprocess
import sys
import uuid
from pathlib import Path

import fsspec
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
    "marginboost": 0.023,
}


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def run_here(monkeypatch, name, *options):
    """Saves the start of a new Python, which takes longer than these small jobs."""
    monkeypatch.syspath_prepend(JOBS)
    monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
    runpy.run_path(JOBS / name, run_name="__main__")


@pytest.fixture
def job(client, monkeypatch):
    return functools.partial(run_here, monkeypatch)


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
    error = np.mean(distmargin.load(f"{folder}/{name}.dmm").predict(test) != test.label)
    with fsspec.open(f"{folder}/metrics.json") as file:
        metrics = json.load(file)[name]
    assert metrics["test_error"] == pytest.approx(error)
    assert (metrics["train_rows"], metrics["test_rows"]) == (len(frame) - len(test), len(test))
    return error


def test_covertype_job(small_covertype, tmp_path):
    options = ["--data", small_covertype, "--output", tmp_path]
    options += ["--algorithms", "SVM, marginboost"]
    result = run(SUBMIT, "--workers", 2, JOBS / "covertype.py", *options)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "report.html").read_text("utf-8")
    for name in ("svm", "marginboost"):
        error = assert_reports_its_model(tmp_path, name, small_covertype)
        assert error < 0.35
        assert re.search(rf"{name} +{error:.2%}", result.stdout)
        assert re.search(rf">{name}</a>((?!</tr>).)*>{error:.2%}<", page)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.acceptance
def test_covertype_job_resumes_where_only_the_driver_sees_the_files(
    job, small_covertype, monkeypatch, capsys
):
    # This path names a file in the driver's folder, and nothing in the workers'.
    monkeypatch.chdir(small_covertype.parent)
    options = ["--data", f"/proc/self/cwd/{small_covertype.name}", "--algorithms", "AdaBoost-ME"]
    folder = f"memory://{uuid.uuid4().hex}"
    options += ["--checkpoint", f"{folder}/checkpoints/"]
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "distmargin.report", raising=False)

    job("covertype.py", *options, "--output", f"{folder}/first/")
    assert assert_reports_its_model(f"{folder}/first", "adaboost-me", small_covertype) < 0.35
    assert re.search(r'Skipped the report.*pip install "\.\[report\]"', capsys.readouterr().out)

    job("covertype.py", *options, "--output", f"{folder}/second")
    first, second = (distmargin.load(f"{folder}/{n}/adaboost-me.dmm") for n in ("first", "second"))
    assert second.history_.equals(first.history_)  # down to the seconds, so no round ran again
    assert fsspec.filesystem("memory").exists(f"{folder}/checkpoints/adaboost-me.checkpoint")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("covertype.py", ["--algorithms", "forest"], "any of"),
        ("covertype.py", ["--data", "absent"], "no data at"),
        ("covertype.py", ["--output", __file__], "Check --output"),
        ("covertype.py", ["--checkpoint", "nowhere://bucket"], "Check --checkpoint"),
        ("model_selection.py", ["--machines", "forest"], "invalid choice"),
        ("model_selection.py", ["--fraction", "2"], "between 0 and 1"),
    ],
)
def test_a_job_names_a_bad_option(job, tmp_path, capsys, name, options, message):
    with pytest.raises(SystemExit) as ending:
        job(name, "--output", tmp_path, *options)
    assert ending.value.code
    assert message in f"{ending.value} {capsys.readouterr().err}"


def test_model_selection_job(job, small_covertype, tmp_path, capsys):
    grid = ["--machines", "mmr", "ww", "--log2-c", -20, -2, "--fraction", 0.5]
    job("model_selection.py", "--data", small_covertype, "--output", tmp_path, *grid)
    printed, model = capsys.readouterr().out, distmargin.load(tmp_path / "best_svm.dmm")
    assert (model.machine, model.C) == ("ww", 0.25)
    rows = re.findall(r"^(?:mmr|ww) +([\d.]+)% +([\d.]+)%$", printed, re.MULTILINE)
    (mmr_tiny, mmr), (ww_tiny, ww) = np.array(rows, float) / 100
    test = pd.read_parquet(small_covertype).query("test")
    accuracy = np.mean(model.predict(test) == test.label)
    assert f"test accuracy {accuracy:.1%}" in printed
    assert max(mmr, ww_tiny) < ww == pytest.approx(accuracy, abs=0.06)
    # With a tiny C both give each class the sum of its rows, unless they see different folds.
    assert mmr_tiny == ww_tiny > 0.55


@pytest.mark.parametrize(
    "names",
    [
        ["waveform", "segmentation"],
        pytest.param(["vowel", "optdigits", "pendigits"], marks=pytest.mark.acceptance),
    ],
)
def test_table_2_is_reproduced(data_dir, tmp_path, monkeypatch, capsys, names):
    options = ["--data", data_dir, "--output", tmp_path, "--sets", *names]
    run_here(monkeypatch, "boosting_table.py", *options)
    printed = capsys.readouterr().out
    for name in names:
        references, slack = TABLE_2[name]
        line = re.search(rf"^{name} .*", printed, re.MULTILINE).group()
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
