"""The report's trade between errors draws the true figures, in the label's order."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from samples import numbers
from sklearn import metrics as reference
from sklearn.pipeline import make_pipeline

import distmargin
from distmargin.cli.main import main
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks
from distmargin.metrics import Metrics, along_thresholds, evaluate
from distmargin.report import html_report
from distmargin.report._decisions import cost_curve, error_curves, precision_curves

SIZES = ["small", "$\\mid{", "_large"]


def sized(n_classes, n_rows=400):
    X, y = numbers(n_rows, n_classes)
    label = pd.Categorical.from_codes(y + 1, ["unused", *SIZES], ordered=True)
    return pd.DataFrame(X, columns=list("abcde")).assign(label=label)


def booster(**parameters):
    return distmargin.MarginBoostClassifier(n_estimators=6, derived_features=False, **parameters)


def lines(plot):
    return plot.on(Figure().add_subplot()).lines


def test_errors_and_costs_along_the_threshold_add_up_over_batches():
    frame, costs = sized(2), np.array([[0.5, 1], [6, -1]])
    model = booster(costs=pd.DataFrame(costs, SIZES[:2], SIZES[:2])).fit(frame, "label")
    metrics = evaluate(model, frame[:150], "label") + evaluate(model, frame[150:], "label")
    true, claims = (frame.label == SIZES[1]).to_numpy(int), model.predict_proba(frame)[:, 0]
    missed, false_alarms = lines(error_curves(metrics))
    said = (claims >= missed.get_xdata()[:, None]).astype(int)
    assert len(said) > 20
    assert missed.get_ydata() == pytest.approx(1 - said[:, true == 1].mean(axis=1))
    assert false_alarms.get_ydata() == pytest.approx(said[:, true == 0].mean(axis=1))
    curve, _ = lines(cost_curve(metrics, costs))
    assert curve.get_ydata() == pytest.approx(costs[true, said].mean(axis=1))
    mean = costs[true, (model.predict(frame) == SIZES[1]).astype(int)].mean()
    page = html_report({"a": model}, {"a": metrics})
    assert f"come to {mean:.4g} a row" in page
    assert "Cost by threshold" in page


def test_rounded_thresholds_still_count_exactly():
    class Given:
        classes_ = np.arange(2)

        def predict(self, X):
            return X[:, 0].round().astype(int)

        def predict_proba(self, X):
            return np.c_[1 - X, X]

    rng = np.random.default_rng(0)
    claims = rng.random(20_000)
    true = (rng.random(20_000) < claims).astype(int)
    thresholds, _, found = along_thresholds(evaluate(Given(), claims[:, None], true), 1)
    assert 1000 < len(thresholds) < 10_000
    assert np.array_equal(found, true.sum() - np.sort(claims[true == 1]).searchsorted(thresholds))


def test_precision_curves_are_scikit_learns():
    frame = sized(3)
    model = booster().fit(frame, "label")
    drawn = lines(precision_curves(evaluate(model, frame, "label")))
    for name, line in zip(SIZES, drawn, strict=False):
        claims = model.predict_proba(frame)[:, model.classes_.searchsorted(name)]
        precision, recall, _ = reference.precision_recall_curve(frame.label == name, claims)
        assert line.get_xydata() == pytest.approx(np.c_[recall, precision][:-1])


def test_an_ordered_label_keeps_its_order(any_model, tmp_path):
    frame = sized(3)
    lazy = dd.from_pandas(frame, 3)
    any_model.fit(lazy, "label").save(tmp_path / "model")
    model = distmargin.load(tmp_path / "model")
    assert model.classes_.tolist() == sorted(SIZES)
    wanted = reference.confusion_matrix(frame.label, model.predict(frame), labels=SIZES)
    for metrics in (
        Metrics.empty(model.classes_) + evaluate(model, frame, "label"),
        evaluate(model, lazy, "label"),
        evaluate(make_pipeline(model), frame, "label"),
    ):
        assert metrics.classes.tolist() == SIZES
        assert np.array_equal(metrics.confusion, wanted)


def test_ranks_piece_the_order_together_and_the_report_follows_it():
    frame = sized(3)
    pieces = (frame[frame.label != absent] for absent in (SIZES[0], SIZES[2]))
    pieces = (each.assign(label=each.label.cat.remove_unused_categories()) for each in pieces)
    ranks = InProcessRanks([RankData([Part(each, "label")]) for each in pieces])
    model = booster().fit(ranks, "label")
    page = html_report({"a": model}, {"a": evaluate(model, frame, "label")}, X=frame[:40])
    for heading in ("Confusion matrix", "Precision against recall", "Mean contributions"):
        rest = page[page.index(heading) :]
        assert sorted(SIZES, key=rest.index) == SIZES


def test_the_command_reads_the_order_from_parquet_and_takes_costs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sized(3).to_parquet("rows.parquet")
    settings = "--set n_estimators=3 --set costs=[[0,1,1],[99,0,99],[1,1,0]]"
    for line in (
        f"train rows.parquet --label label --output model {settings}",
        "evaluate model rows.parquet --json",
    ):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    assert found["classes"] == SIZES
    assert np.sum(found["confusion"], axis=0).tolist() == [0, 0, 400]
