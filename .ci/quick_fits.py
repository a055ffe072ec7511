"""Fit, save and load each estimator, and use each extra, with the versions that are installed."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import deltalake
import numpy as np
import pandas as pd
from click.testing import CliRunner
from distributed import Client
from sklearn.base import BaseEstimator

import distmargin
from distmargin.cli.main import main as command
from distmargin.export import to_onnx
from distmargin.report import html_report
from distmargin.xgboost import XGBMarginClassifier


def table():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=300)
    frame = pd.DataFrame(random.normal(size=(300, 3)) + 4 * np.eye(3)[labels]).add_prefix("x")
    frame["shop"] = random.choice(["north", "south"], 300)
    frame["when"] = pd.date_range("2024-01-01", periods=300)
    return frame.assign(label=labels)


def check(model, training, frame, folder):
    model.fit(training, "label").save(folder / "model")
    score = distmargin.load(folder / "model").score(frame, "label")
    print(f"{type(model).__name__} on {type(training).__module__}: {score:.3f}", flush=True)
    assert score > 0.9


def run(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def main(folder):
    frame = table()
    public = [getattr(distmargin, name) for name in distmargin.__all__]
    kinds = [each for each in public if isinstance(each, type) and issubclass(each, BaseEstimator)]
    assert len(kinds) >= 8
    for kind in [*kinds, XGBMarginClassifier]:
        model = kind(verbose=False)
        if "standardize" in model.get_params():
            model.set_params(standardize=True)
        check(model, frame.drop(columns="when"), frame, folder)

    booster = distmargin.MarginBoostClassifier(n_estimators=5, verbose=False)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **loopback):
        for model in booster, XGBMarginClassifier(n_estimators=5, verbose=False):
            check(model, dd.from_pandas(frame, 2), frame, folder)

    assert to_onnx(booster).graph.node
    assert "<svg" in html_report({"booster": booster})

    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")
    deltalake.write_deltalake(folder / "delta", frame)
    for name in "rows.csv", "rows.parquet", "delta":
        run("train", folder / name, "--label", "label", "--output", folder / f"{name}.model")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
