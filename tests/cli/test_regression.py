"""The command trains, measures, explains and reports on targets that are not one class."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import (
    log_loss,
    mean_absolute_error,
    mean_pinball_loss,
    mean_tweedie_deviance,
    r2_score,
    root_mean_squared_error,
)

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


@pytest.fixture
def policies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)).round(2), columns=["start", "age", "power"])
    frame["claims"] = rng.poisson(np.exp(frame.age + frame.start))
    frame = frame.assign(young=frame.age < 0, fast=(frame.power > 0) * 1, cost=frame.power * 9)
    frame.to_csv("rows.csv", index=False)
    frame.to_csv("bare.csv", index=False, header=False)
    return frame


@pytest.mark.parametrize("labels", [["young", "fast"], ["cost", "claims"]])
def test_several_labels_or_outputs(run, policies, labels):
    is_labels, features = "young" in labels, ["age", "power"]
    others = ",".join(policies.columns.drop([*labels, *features]))
    train = f"train rows.csv --label {','.join(labels)} --ignore {others} -o m.dmm"
    assert "takes one --label" in run.refuses(f"{train} --algorithm linear-svm")
    if not is_labels:
        assert "--task regression" in run.refuses(train)
    train += " --task regression" * (not is_labels)
    printed = run(f"{train} --set n_estimators=9 --test bare.csv --report r.html").stdout
    figure = re.search(r"(?:Accuracy|RMSE) ([\d.]+)", printed)[1]
    assert figure in Path("r.html").read_text("utf-8")
    assert f" in {', '.join(labels)}" in run("inspect m.dmm").stdout

    kind = distmargin.MarginBoostClassifier if is_labels else distmargin.BoostedRegressor
    model = kind(n_estimators=9).fit(policies[features], policies[labels])
    run(f"predict m.dmm rows.csv -o p.parquet --explain 2 {'--proba' * is_labels}")
    found, parts = pd.read_parquet("p.parquet"), model.predict_contributions(policies)[:, :-1]
    for i, name in enumerate(labels):
        predicted = model.predict(policies)[:, i]
        np.testing.assert_array_equal(found[f"prediction_{name}"], predicted)
        own = parts[:, :, i] * (2 * predicted[:, None] - 1 if is_labels else 1)
        best = (own if is_labels else abs(own)).argmax(axis=1)
        assert found[f"reason_1_{name}"].tolist() == [features[each] for each in best]
        np.testing.assert_array_equal(found[f"contribution_1_{name}"], own[range(200), best])

    figures = json.loads(run("evaluate m.dmm rows.csv --json").stdout)
    if is_labels:
        losses = [log_loss(policies[name], found[f"probability_{name}"]) for name in labels]
        assert figures["log_loss"] == pytest.approx(np.mean(losses))
        assert figures["accuracy"] == np.mean(model.predict(policies) == policies[labels])
    else:
        assert figures["r2"] == pytest.approx(r2_score(policies[labels], model.predict(policies)))
    for data in ("bare.csv", f"rows.csv --label {labels[1]} --label {labels[0]}"):
        assert json.loads(run(f"evaluate m.dmm {data} --json").stdout) == figures
    policies.drop(columns=labels[1]).to_csv("short.csv", index=False)
    assert "Name them with --label" in run.refuses("evaluate m.dmm short.csv")


@pytest.mark.parametrize("label", ["claims", "young"])
def test_scores_to_start_from(run, policies, label):
    model, options = distmargin.MarginBoostClassifier(n_estimators=5), "--set n_estimators=5"
    if label == "claims":
        model = distmargin.BoostedRegressor(loss="poisson", n_estimators=5)
        options += " --task regression --set loss=poisson"
    model.fit(policies[["power"]], policies[label], init_score=policies.start)
    expected = model.predict(policies, init_score=policies.start).tolist()
    score = model.score(policies, policies[label], init_score=policies.start)

    def check(data):
        run(f"predict m.dmm {data} -o p.parquet --explain 1")
        assert pd.read_parquet("p.parquet").prediction.tolist() == expected
        figures = json.loads(run(f"evaluate m.dmm {data} --label {place} --json").stdout)
        assert figures.get("r2", figures.get("accuracy")) == pytest.approx(score)

    place = policies.columns.get_loc(label)
    others = ",".join(policies.columns.drop([label, "power", "start"]))
    train = f"train rows.csv --label {label} --ignore {others} -o m.dmm {options}"
    run(train)
    assert "without --init-score" in run.refuses("evaluate m.dmm rows.csv --init-score age")
    run(f"{train} --init-score start --test rows.csv --report r.html")
    policies.rename(columns={"start": "offset"}).to_csv("renamed.csv", index=False)
    assert "lacks the model's columns 'start'" in run.refuses("evaluate m.dmm renamed.csv")
    for data in ("rows.csv", "bare.csv", "renamed.csv --init-score offset"):
        check(data)
    assert "no position" in run.refuses(f"{train} --init-score 0")
    assert "write 0.0" in run.refuses("predict m.dmm bare.csv -o p.csv --init-score 0")
    policies.rename(columns={"start": "0"}).to_csv("zero.csv", index=False)
    assert "write 0.0" in run.refuses("evaluate m.dmm zero.csv --init-score 0")
    spare = ",".join(str(policies.columns.get_loc(each)) for each in others.split(","))
    check(f"bare.csv --init-score column0 --ignore {spare} --label {place}")
    by_column = expected, score
    for data, start in (("rows.csv", 0), ("renamed.csv", -1.5), ("bare.csv", 0.0)):
        expected = model.predict(policies, init_score=start).tolist()
        score = model.score(policies, policies[label], init_score=start)
        check(f"{data} --init-score {start}")
    expected, score = by_column
    model.save("m.dmm")
    assert "Name them with --init-score" in run.refuses("predict m.dmm rows.csv -o p.csv")
    check("rows.csv --init-score start")


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "quantile --set quantile=0.8"])
def test_a_regressor_is_judged_by_its_own_loss(run, policies, loss):
    printed = run(
        f"train rows.csv --label claims --task regression --set loss={loss} --set n_estimators=5 "
        "--init-score start -o m.dmm --test rows.csv" + " --report r.html" * (loss == "poisson")
    ).stdout
    model, y = distmargin.load("m.dmm"), policies.claims
    predicted = model.predict(policies)
    if model.loss == "quantile":
        pinball = mean_pinball_loss(y, predicted, alpha=0.8)
        expected = {"coverage": np.mean(y <= predicted), "pinball_loss": pinball}
    else:
        power = 1 if loss == "poisson" else 1.5
        expected = {"deviance": mean_tweedie_deviance(y, predicted, power=power)}
        assert np.isnan(evaluate(model, policies, y - 1).of_loss["deviance"])
    pooled = evaluate(model, policies[:30], y[:30]) + evaluate(model, policies[30:], y[30:])
    assert pooled.of_loss == pytest.approx(expected)
    figures = json.loads(run("evaluate m.dmm rows.csv --json").stdout)
    for name, value in expected.items():
        assert figures[name] == pytest.approx(value)
        assert f"{name.replace('_', ' ')} {value:.5g}" in printed
    if loss == "poisson":
        page = Path("r.html").read_text("utf-8")
        assert "Deviance" in page
        assert "the classes" not in page


def test_a_loss_of_numbers_points_to_the_task(run, policies):
    refusal = run.refuses("train rows.csv --label claims -o m.dmm --set loss=poisson")
    assert "--task regression" in refusal
