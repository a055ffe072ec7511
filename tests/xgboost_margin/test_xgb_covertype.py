"""The figures on real data, and the job."""

import json
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

from distmargin import load
from distmargin.xgboost import XGBMarginClassifier

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture(scope="module")
def covertype():
    frame = pd.read_parquet(JOBS / "data" / "covertype.parquet")
    is_test = frame.pop("test")
    return frame[~is_test], frame[is_test]


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("loss", "margin", "limit"),
    [
        ("exponential", "absolute", 0.042),
        ("logit", "absolute", 0.042),
        ("exponential", "relative", 0.031),
    ],
)
def test_covertype_error(covertype, loss, margin, limit):
    rounds = 50 if margin == "absolute" else 100  # the absolute margin goes on improving, slowly
    model = XGBMarginClassifier(loss=loss, margin=margin, n_estimators=rounds, verbose=False)
    model.fit(covertype[0], "label")
    error = 1 - model.score(covertype[1], "label")
    print(
        f"{error:.2%} after {model.n_estimators_} rounds, {model.history_['seconds'].max():.0f} s"
    )
    assert error <= limit


@pytest.mark.acceptance
def test_covertype_sorted_by_class_on_dask_matches_the_local_fit(covertype, client):
    train, test = covertype[0][::20].sort_values("label").reset_index(drop=True), covertype[1][::2]
    lazy = dd.from_pandas(train.assign(kept=True), npartitions=6)
    padding = dd.from_pandas(train[:10].assign(kept=False), npartitions=2)
    lazy = dd.concat([padding, lazy]).query("kept").drop(columns="kept")
    model = XGBMarginClassifier(margin="absolute", n_estimators=30)
    local, spread = (1 - model.fit(rows, "label").score(test, "label") for rows in (train, lazy))
    print(f"{local:.2%} in one process, {spread:.2%} on two workers")
    assert spread == pytest.approx(local, abs=0.003)


@pytest.mark.acceptance
def test_the_defaults_keep_up_with_xgboosts_own_on_small_and_noisy_data(data_dir):
    ratios = []
    for name in ["waveform", "vowel", "sat", "pendigits", "letter", "dry_bean", "diabetes130"]:
        files = sorted((data_dir / name).glob("*.parquet"), reverse=True)  # train before test
        parts = [pd.read_parquet(file) for file in files]
        frame = pd.concat(parts) if len(parts) == 2 else parts[0].sample(frac=1, random_state=0)
        cut = len(parts[0]) if len(parts) == 2 else len(frame) * 4 // 5
        y = pd.factorize(frame.pop("label"))[0]
        X = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
        ours, stock = (
            1 - model.fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])
            for model in (XGBMarginClassifier(), xgboost.XGBClassifier(enable_categorical=True))
        )
        print(f"{name}: {ours:.2%} against {stock:.2%}")
        ratios.append(ours / stock)
    assert max(ratios) < 1.1
    assert np.mean(ratios) < 1.01


@pytest.mark.acceptance
def test_the_job_trains_and_saves_it(covertype, cluster, tmp_path):
    rows = pd.concat(
        [covertype[0][::200].assign(test=False), covertype[1][::200].assign(test=True)]
    )
    rows.to_parquet(tmp_path / "sample.parquet")
    submit = "from distmargin.cli.submit import submit; submit()"
    options = [
        "--algorithms",
        "xgboost",
        "--data",
        tmp_path / "sample.parquet",
        "--output",
        tmp_path,
    ]
    command = [sys.executable, "-c", submit, "--scheduler", cluster.scheduler_address]
    subprocess.run([*command, JOBS / "covertype.py", *options], check=True)
    error = json.loads((tmp_path / "metrics.json").read_text())["xgboost"]["test_error"]
    assert error < 0.35  # the commonest class alone gives 0.51
    assert 1 - load(tmp_path / "xgboost.dmm").score(rows[rows["test"]], "label") == error


def test_without_xgboost_the_job_gives_the_install_command_before_training():
    code = (
        "import runpy, sys; sys.modules['xgboost'] = None; "
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    command = [sys.executable, "-c", code, JOBS / "covertype.py", "--algorithms", "all"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert 'pip install ".[xgboost]"' in result.stderr
