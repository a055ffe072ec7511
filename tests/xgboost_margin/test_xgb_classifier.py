"""XGBMarginClassifier's parameters, its stopping rules and the booster that it exports."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import distmargin
from distmargin.losses import LOSS_NAMES
from distmargin.xgboost import MarginObjective, XGBMarginClassifier


def classifier(**params):
    return XGBMarginClassifier(**{"n_estimators": 10, "n_jobs": 1, **params})


def leaves_by_round(model):
    counts = [tree.count("leaf=") for tree in model.get_booster().get_dump()]
    return np.reshape(counts, (-1, len(model.classes_))).max(axis=1)


def test_scikit_learn_accepts_it():
    # These want seven digits from 15 rows, where float32 rounding decides between equal splits.
    # test_xgb_data.py checks the same equivalence on more rows.
    inexact = {
        f"check_sample_weight_equivalence_on_{kind}_data": "float32" for kind in ("dense", "sparse")
    }
    results = check_estimator(
        classifier(n_estimators=5), expected_failed_checks=inexact, on_fail=None, on_skip=None
    )
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(
    ("loss", "margin"),
    [(loss, "absolute") for loss in LOSS_NAMES]
    + [(loss, "relative") for loss in ("exponential", "logit", "multinomial")],
)
def test_it_grows_the_trees_that_xgboost_train_grows(blobs, loss, margin):
    X, y, X_test, _ = blobs
    objective = MarginObjective(loss, margin)
    shared = {"colsample_bynode": 1, "lambda": 0.5, "min_child_weight": 1}
    model = classifier(
        loss=loss, margin=margin, learning_rate=0.1, max_leaf_nodes=6, booster_params=shared
    ).fit(X, y)
    params = {**objective.booster_params(3), **shared, "reg_lambda": 0.5, "nthread": 1}
    params |= {"eta": 0.1, "grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}
    rows = xgboost.QuantileDMatrix(X, y, weight=np.ones(len(y)))
    raw = xgboost.train(params, rows, 10, obj=objective).inplace_predict(
        X_test, predict_type="margin"
    )
    np.testing.assert_allclose(model.decision_function(X_test), objective.margins(raw), atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X_test), objective.probabilities(raw), atol=1e-5)


def test_the_margin_follows_the_loss(blobs):
    def trained(loss):
        return classifier(loss=loss, n_estimators=1).fit(*blobs[:2]).objective_.margin

    assert [trained("logit"), trained("squared_hinge")] == ["relative", "absolute"]


@pytest.fixture(scope="module")
def checkerboard():
    """Two classes in a fine pattern, and a third that is absent from all of it."""
    X = np.random.default_rng(0).random((1500, 2))
    pattern = (np.sin(25 * X[:, 0]) * np.sin(25 * X[:, 1]) > 0).astype(int)
    return X, np.where(X[:, 0] < 0.1, 2, pattern)


def test_small_trees_stall_with_a_warning(checkerboard):
    with pytest.warns(ConvergenceWarning, match="Raise max_leaf_nodes"):
        model = classifier(margin="absolute", max_leaf_nodes=3, n_estimators=40).fit(*checkerboard)
    assert model.score(*checkerboard) < 0.8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["exponential", "logit"])
def test_the_defaults_avoid_the_stall(checkerboard, loss):
    model = classifier(loss=loss, margin="absolute", n_estimators=40).fit(*checkerboard)
    assert model.score(*checkerboard) > 0.97


def test_trees_stay_smaller_on_noise_than_on_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 5))
    signal = np.digitize(X[:, :3].sum(axis=1), [-1, 1])
    noisy = np.where(rng.random(len(X)) < 0.9, rng.integers(3, size=len(X)), signal)
    assert leaves_by_round(classifier().fit(X, signal)).max() == len(X) / 150
    assert leaves_by_round(classifier().fit(X, noisy)).max() <= 16


def test_early_stopping_keeps_the_best_round(blobs):
    X, y, X_test, y_test = blobs
    model = classifier(n_estimators=200, n_iter_no_change=4).fit(X, y, eval_set=(X_test, y_test))
    scores = model.history_["validation_brier"]
    assert model.stop_reason_ == "early_stopping"
    best = max(scores.argmin(), model.history_["validation_error"].argmin())
    assert model.n_estimators_ == best + 1 == len(scores) - 4
    brier = ((model.predict_proba(X_test) - np.eye(3)[y_test]) ** 2).sum(axis=1).mean()
    assert brier == pytest.approx(scores[best])


def test_an_eval_set_can_be_only_watched(blobs):
    model = classifier(n_estimators=60, early_stopping=False).fit(*blobs[:2], eval_set=blobs[2:])
    assert (model.stop_reason_, model.n_estimators_) == ("max_rounds", 60)
    assert model.history_["validation_error"].iloc[-1] == pytest.approx(1 - model.score(*blobs[2:]))


def test_held_out_rows_are_not_trained_on():
    rng = np.random.default_rng(0)
    X, y = rng.random((400, 3)), rng.integers(3, size=400)
    model = classifier(early_stopping=True, validation_fraction=0.3, max_leaf_nodes=200).fit(X, y)
    last = model.history_.iloc[-1]
    assert last["train_error"] < 0.1
    assert last["validation_error"] > 0.5


def test_a_callback_ends_the_fit_at_its_round(blobs):
    X, y, X_test, _ = blobs
    model = classifier(callbacks=[lambda progress: progress.round == 3]).fit(X, y)
    assert (model.stop_reason_, model.n_estimators_, len(model.history_)) == ("callback", 3, 3)
    short = classifier(n_estimators=3).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X_test), short.predict_proba(X_test))


def test_a_warm_start_carries_on(blobs):
    X, y, X_test, _ = blobs
    params = {"booster_params": {"colsample_bynode": 1}}
    model = classifier(n_estimators=4, warm_start=True, **params).fit(X, y)
    model.set_params(n_estimators=10).fit(X, y).fit(X, y)
    whole = classifier(**params).fit(X, y)
    assert model.history_["round"].tolist() == list(range(1, 11))
    np.testing.assert_allclose(model.predict_proba(X_test), whole.predict_proba(X_test), atol=1e-5)
    with pytest.raises(ValueError, match="10 rounds already fitted"):
        model.set_params(n_estimators=2).fit(X, y)
    with pytest.raises(ValueError, match="cannot change the objective"):
        model.set_params(n_estimators=12, loss="logit").fit(X, y)


def test_a_warm_start_learns_changed_labels_however_sure_it_was():
    X, y = np.repeat(np.arange(3.0), 100)[:, None], np.repeat(np.arange(3), 100)
    model = classifier(n_estimators=60, margin="absolute", warm_start=True).fit(X, y)
    changed = (y + 1) % 3
    with pytest.raises(ValueError, match="leaves none to learn these rows"):
        model.set_params(n_estimators=model.n_estimators_).fit(X, changed)
    model.set_params(n_estimators=300).fit(X, changed, X_val=X, y_val=changed)
    assert model.score(X, changed) == 1


def test_a_warm_start_starts_from_the_true_scores_of_rows_in_a_new_range():
    old, new = np.linspace(0, 1, 200)[:, None], np.linspace(0, 3, 600)[:, None]
    model = classifier(warm_start=True).fit(old, old[:, 0] > 0.5)
    labels = (new[:, 0] > 0.5) ^ (new[:, 0] > 1.5)
    model.set_params(n_estimators=40, booster_params={"max_bin": 4}).fit(new, labels)
    assert model.history_["train_error"].iloc[-1] == pytest.approx(1 - model.score(new, labels))
    assert model.score(new, labels) > 0.95


@pytest.mark.filterwarnings("ignore:.*categor")
@pytest.mark.parametrize("missing_label", range(3))
def test_a_warm_start_learns_new_categories(missing_label, tmp_path):
    def shops(codes):
        frame = pd.DataFrame({"shop": [f"s{code}" if code else None for code in codes]})
        return frame, np.where(codes, codes % 3, missing_label)

    X, y = shops(np.arange(900) % 18)
    model = classifier(warm_start=True).fit(*shops(np.arange(600) % 9))
    before = model.predict_proba(X)
    model.set_params(n_estimators=50).fit(X, y).save(tmp_path / "model")
    model = distmargin.load(tmp_path / "model").fit(X, y)  # the same rows need no further round
    assert model.score(X, y) == 1
    np.testing.assert_allclose(list(model.staged_predict_proba(X))[9], before, atol=1e-5)
    served = model.get_booster().inplace_predict(X.astype("category"))
    np.testing.assert_allclose(served, model.predict_proba(X), atol=1e-5)


def test_stages_are_the_shorter_fits(blobs):
    X, y, X_test, _ = blobs
    model, shorter = (classifier(n_estimators=n).fit(X, y + 5) for n in (6, 2))
    stages = list(model.staged_predict(X_test))
    assert len(stages) == 6
    np.testing.assert_array_equal(stages[1], shorter.predict(X_test))
    np.testing.assert_array_equal(stages[5], model.predict(X_test))
    lazy = list(model.staged_predict_proba(da.from_array(X_test)))[1].compute(scheduler="sync")
    np.testing.assert_allclose(lazy, shorter.predict_proba(X_test), atol=1e-6)


def test_a_pipeline_transforms_the_validation_rows(blobs):
    X, y, X_test, y_test = blobs
    weights = 1.0 + y_test
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier().set_fit_request(X_val=True, y_val=True, sample_weight_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(X + 50, y, X_val=X_test + 50, y_val=y_test, sample_weight_val=weights)
    error = np.average(pipeline.predict(X_test + 50) != y_test, weights=weights)
    kept = model.history_.iloc[model.n_estimators_ - 1]
    assert kept["validation_error"] == pytest.approx(error, abs=1e-6)


def test_the_seed_decides_the_model(blobs):
    def scores(**params):
        return classifier(**params).fit(*blobs[:2]).decision_function(blobs[2])

    np.testing.assert_array_equal(scores(), scores())
    assert not np.array_equal(scores(), scores(random_state=1))
    assert not np.array_equal(scores(random_state=None), scores(random_state=None))


def test_importances_are_xgboosts_total_gains(blobs):
    model = classifier().fit(*blobs[:2])
    gains = model.get_booster().get_score(importance_type="total_gain")
    expected = np.array([gains.get(f"f{i}", 0) for i in range(4)])
    np.testing.assert_allclose(model.feature_importances_, expected / expected.sum(), rtol=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"subsampel": 0.5}, "Did you mean 'subsample'"),
        ({"eta": 0.1}, "Set the estimator's learning_rate"),
        ({"booster": "dart"}, "does not support booster='dart'"),
        ({"base_score": 0.5}, "does not support base_score"),
        ({"subsample": 2}, "subsample"),
    ],
)
def test_bad_booster_params_are_named(blobs, params, message):
    with pytest.raises(ValueError, match=message):
        classifier(booster_params=params).fit(*blobs[:2])


def test_several_eval_sets_are_refused(blobs):
    with pytest.raises(ValueError, match="one tuple"):
        classifier().fit(*blobs[:2], eval_set=[blobs[:2], blobs[2:]])


def test_constraints_may_name_columns(blobs):
    frame = pd.DataFrame(blobs[0], columns=list("abcd"))
    groups = {"interaction_constraints": [["a"], ["b"], ["c"], ["d"]]}
    model = classifier(booster_params=groups).fit(frame, blobs[1])
    splits = model.get_booster().trees_to_dataframe().query("Feature != 'Leaf'")
    assert splits.groupby("Tree")["Feature"].nunique().max() == 1


SERVE = """
import sys, numpy, pandas, xgboost
booster, frame = xgboost.Booster(model_file=sys.argv[1]), pandas.read_parquet(sys.argv[2])
frame = frame.astype({"size": "category"})
numpy.save(sys.argv[3], booster.predict(xgboost.DMatrix(frame, enable_categorical=True)))
assert "distmargin" not in sys.modules
"""


def test_stock_xgboost_serves_the_booster_from_a_frame(blobs, tmp_path):
    X, y, _, _ = blobs
    frame = pd.DataFrame({"x": X[:, 0], "colour": np.array(["red", "blue", "green"])[y]})
    frame["size"] = pd.Categorical(np.where(X[:, 1] > 1, 50, 7), [50, 7])
    model = classifier().fit(frame, np.array(["c", "a", "b"])[np.where(X[:, 1] > 1, 0, y)])
    booster = model.get_booster()
    assert json.loads(booster.attr("classes")) == ["a", "b", "c"]
    paths = [tmp_path / name for name in ("model.json", "rows.parquet", "out.npy")]
    booster.save_model(paths[0])
    # Codes in another order than ours, which XGBoost must match by value.
    served = frame.astype({"colour": pd.CategoricalDtype(["red", "green", "blue"])})
    np.testing.assert_allclose(
        booster.inplace_predict(served), model.predict_proba(frame), atol=1e-6
    )
    served.to_parquet(paths[1])
    subprocess.run([sys.executable, "-c", SERVE, *paths], check=True)
    np.testing.assert_allclose(np.load(paths[2]), model.predict_proba(frame), atol=1e-6)


def test_the_booster_explains_its_scores(blobs):
    model = classifier().fit(*blobs[:2])
    shares = model.get_booster().predict(xgboost.DMatrix(blobs[2]), pred_contribs=True)
    margins = model.objective_.margins(shares.sum(axis=2))
    np.testing.assert_allclose(margins, model.decision_function(blobs[2]), atol=1e-4)


def test_a_pickle_holds_no_booster(blobs):
    model = classifier().fit(*blobs[:2])
    expected = model.predict_proba(blobs[2])
    pickled = pickle.dumps(model)
    assert b"Booster" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(blobs[2]), expected)


@pytest.mark.parametrize(
    "values", [np.array([9, 3, 100], np.uint16), np.array(["é", "ñx", "a"]), np.array([0.5, 0, 2])]
)
def test_categories_that_xgboost_cannot_match_are_served_as_positions(values):
    column = values[np.arange(90) % 3][:, None]
    model = classifier(categorical_features=[0]).fit(column, np.arange(90) % 3)
    booster = model.get_booster()
    positions = np.searchsorted(json.loads(booster.attr("categories"))["0"], column)
    expected = model.predict_proba(column)
    np.testing.assert_allclose(booster.inplace_predict(positions), expected, atol=1e-6)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "xgboost.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    for example in examples:
        exec(example, {})
