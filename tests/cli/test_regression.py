"""The command trains, measures, explains and reports on a label of numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import distmargin
from distmargin.metrics import evaluate


def test_a_label_of_numbers(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.integers(99, size=500), "town": rng.choice([*"ab"], 500)})
    frame["price"] = (frame["size"] + 9 * (frame.town == "a") + rng.random(500)).round(2)
    frame[:300].to_csv("train.csv", index=False)
    (test := frame[300:]).to_csv("test.csv", index=False)
    train = "train train.csv --output m.dmm --label"
    assert "--task regression" in run.refuses(f"{train} price")
    assert "holds no numbers" in run.refuses(f"{train} town --task regression")
    assert "does no regression" in run.refuses(
        f"{train} price --task regression --algorithm xgboost"
    )

    printed = run(f"{train} price --task regression --test test.csv --report r.html").stdout
    assert "RMSE" in printed
    assert "RMSE" in Path("r.html").read_text("utf-8")
    expected = distmargin.load("m.dmm").predict(test)
    run("predict m.dmm test.csv --output p.csv --explain 1")
    found = pd.read_csv("p.csv")
    np.testing.assert_allclose(found.prediction, expected)
    assert found.reason_1.mode().item() == "size"
    measures = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
    figures = json.loads(run("evaluate m.dmm test.csv --json").stdout)
    assert figures == pytest.approx(
        {"rows": 200} | {k: f(test.price, expected) for k, f in measures.items()}
    )
    assert figures["r2"] > 0.98
    assert f"r2={figures['r2']:.4f}" in repr(evaluate(distmargin.load("m.dmm"), test, "price"))
    assert "1 output in price" in run("inspect m.dmm").stdout

    test.to_csv("bare.csv", index=False, header=False)
    assert json.loads(run("evaluate m.dmm bare.csv --json").stdout) == figures
