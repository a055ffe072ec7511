"""Files as their publishers wrote them, and the package as users install it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distmargin
from distmargin import MarginBoostClassifier

ROOT = Path(__file__).parents[2]

# Rows, features and classes
RAW = {
    "covtype.first2000.data": (2000, 54, 7),
    "pendigits.tra": (7494, 16, 10),
    "sector.scale.first200.svm": (200, 55172, 70),
    "segmentation.data": (210, 19, 7),
    "soybean-large.data": (307, 35, 19),
    "vowel.train": (528, 11, 11),
    "winequality-red.csv": (1599, 11, 6),
}


def following_advice(run, command):
    result = run.attempt(command)
    if result.exit_code:
        result = run(f"{command} {re.search(r'as in (--label .*?)[.] ', result.stderr)[1]}")
    return result


@pytest.mark.parametrize("name", RAW)
def test_raw_files_are_read_whole(run, data_dir, monkeypatch, name):
    """The fits are left to the next test, since each number of classes compiles more kernels."""
    seen = []
    fitted = MarginBoostClassifier(n_estimators=1).fit([[0], [1], [2]], [0, 1, 2])

    def fit(self, X, y, sample_weight):
        seen.append(X.blocks[0].compute() if hasattr(X, "blocks") else X.compute().drop(columns=y))
        vars(self).update(vars(fitted))

    monkeypatch.setattr(MarginBoostClassifier, "fit", fit)
    path = shlex.quote(str(data_dir / "raw" / name))
    result = following_advice(run, f"train {path} --output model.dmm")
    assert seen[0].shape == RAW[name][:2]
    assert f" {RAW[name][2]} classes" in result.stdout


@pytest.mark.acceptance
@pytest.mark.parametrize("name", RAW)
def test_raw_files_train(run, data_dir, name):
    path = shlex.quote(str(data_dir / "raw" / name))
    following_advice(run, f"train {path} --output model.dmm")
    model = distmargin.load("model.dmm")
    assert (model.n_features_in_, len(model.classes_)) == RAW[name][1:]
    accuracy = re.search(r"Accuracy ([\d.]+)%", run(f"evaluate model.dmm {path}").stdout)[1]
    assert float(accuracy) > 80


@pytest.mark.acceptance
def test_diabetes_as_csv_gives_the_model_of_its_parquet(run, data_dir):
    frame = pd.read_parquet(data_dir / "diabetes130/all.parquet")
    frame.to_csv("diabetes.csv", index=False)
    printed = run("train diabetes.csv --label label --output model.dmm").stdout
    assert "36 string columns" in printed
    assert "192,849 missing cells" in printed
    expected = MarginBoostClassifier().fit(frame, "label").decision_function(frame)
    np.testing.assert_array_equal(distmargin.load("model.dmm").decision_function(frame), expected)


@pytest.mark.acceptance
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_without_extras(trees, source):
    """The git URL installs the last commit. Nothing of the checkout is on the import path."""
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def call(*command, status=0):
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    call(sys.executable, "-m", "venv", "env")
    pip = ["env/bin/python", "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        [package] = Path("dist").glob("*.whl")
    call(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    assert "site-packages" in call("env/bin/python", "-c", "import distmargin; print(distmargin)")

    trees.to_csv("trees.csv", index=False)
    train = ["env/bin/distmargin", "train", "trees.csv", "--label", "species", "--output", "m.dmm"]
    assert "Accuracy" in call(*train, "--test", "trees.csv")
    assert "[report]" in call(*train, "--report", "report.html", status=1)
    assert "[xgboost]" in call(*train, "--algorithm", "xgboost", status=1)
    assert "[onnx]" in call("env/bin/distmargin", "export", "m.dmm", "--onnx", "m.onnx", status=1)

    job = ROOT / "jobs/covertype.py"
    printed = call("env/bin/dask-submit", "--workers", "2", job, "--output", "results")
    assert "[report]" in printed
    assert list(Path("results").glob("*.dmm"))
    assert not Path("results/report.html").exists()
