"""ONNX Runtime gives our predictions, from raw columns."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from samples import BOOSTERS, mixed_frame, numbers, slanted
from sklearn.exceptions import NotFittedError

import distmargin
from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.estimators.access import scorer_of
from distmargin.export import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROOT = Path(__file__).parents[2]


def open_session(model):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2  # which sum the trees in another order than we do
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def feed(session, X):
    if isinstance(X, np.ndarray):
        return {"X": X}
    kinds = {"tensor(string)": (object, ""), "tensor(double)": (float, np.nan)}
    inputs = {}
    for each, (_, column) in zip(session.get_inputs(), X.items(), strict=True):
        dtype, missing = kinds.get(each.type, (np.int64, -1))
        inputs[each.name] = column.astype(object).fillna(missing).to_numpy(dtype)
    return inputs


def assert_agrees(model, X, session=None):
    session = session or open_session(model)
    labels, scores, *probabilities = session.run(None, feed(session, X))
    assert labels.dtype == model.classes_.dtype
    np.testing.assert_array_equal(labels, model.predict(X), strict=True)
    np.testing.assert_allclose(scores, model.decision_function(X), 1e-9, 1e-9, strict=True)
    assert len(probabilities) == hasattr(model, "predict_proba")
    for found in probabilities:
        np.testing.assert_allclose(found, model.predict_proba(X), 1e-9, 1e-12, strict=True)
    return labels


def rich_frame(n_rows, seed):
    """Adds more categories than bins, and categories that are numbers and booleans."""
    frame, rng = mixed_frame(n_rows, seed), np.random.default_rng(seed)
    y = pd.factorize(frame.label, sort=True)[0]
    town = 3 * rng.integers(0, 150, n_rows) + np.where(rng.random(n_rows) < 0.7, y, 0)
    X = frame[[*"abcde", "colour", "soil0", "rare0"]].assign(
        town=[f"Zürich {each}" for each in town],
        ward=pd.Categorical(np.where(rng.random(n_rows) < 0.1, np.nan, (town % 6 - 2) / 2)),
        owner=pd.Categorical(2**60 + town % 9),
        wet=pd.Categorical(town % 3 == 0),
        empty=pd.Series([None] * n_rows, dtype="string"),
    )
    return X, frame.label


def with_new_categories(X):
    X = X.astype({"ward": float, "owner": np.int64})
    X.loc[::7, "town"], X.loc[::5, "colour"], X.loc[::9, "ward"] = "Bern", "pink", 77
    X.loc[::11, "owner"], X.loc[::13, "town"] = 2**60 + 10, None
    return X


@pytest.mark.parametrize("as_matrix", [False, True])
def test_derived_columns_and_the_scale(as_matrix):
    frame = slanted(2500)
    X, y = frame.drop(columns="label"), frame.label.where(np.arange(2500) % 40 > 0, 0)
    X = X.to_numpy() if as_matrix else X
    model = MarginBoostClassifier(learning_rate=0.8).fit(X, y)
    assert model.derived_features_
    assert scorer_of(model).scale < 1
    assert_agrees(model, X)


def test_leaves_that_hold_few_of_many_classes():
    X, y = numbers(900, 60)
    model = MarginBoostClassifier(n_estimators=20).fit(X, y)
    assert len(scorer_of(model).forest.sizes)
    assert_agrees(model, X)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_boosters_with_missing_values_and_categories(booster):
    X, y = rich_frame(1500, seed=0)
    model = booster(n_estimators=18, max_leaf_nodes=12, max_features=0.4).fit(X, y)
    assert model.feature_importances_[X.columns.get_loc("town")] > 0
    new = with_new_categories(rich_frame(600, seed=1)[0])
    new.loc[::4, "a"] = np.nan  # training saw none missing here
    session = open_session(model)
    assert len(set(assert_agrees(model, new, session))) == 3
    assert_agrees(model, new[:1], session)
    assert_agrees(model, new[:0], session)


@pytest.mark.parametrize("columns", [slice(None), ["a", "c"], ["town", "wet"]])
def test_linear_models(columns):
    X, y = rich_frame(300, seed=0)
    model = LinearMultiSVC(standardize=True, tol=0.1, text_features=False)
    model.fit(X.fillna({"b": 0}).loc[:, columns], y)
    new = with_new_categories(rich_frame(300, seed=1)[0]).fillna({"b": 0})
    assert len(set(assert_agrees(model, new.loc[:, columns]))) > 1


@pytest.mark.parametrize("estimator", [*BOOSTERS, LinearMultiSVC])
@pytest.mark.parametrize("classes", [[False, True], [-5, 9], [1.0, 2.0, 7.0]])
def test_matrices_and_kinds_of_label(estimator, classes):
    X, y = numbers(n_classes=len(classes))
    small = {} if estimator is LinearMultiSVC else {"n_estimators": 4, "max_leaf_nodes": 6}
    model = estimator(**small).fit(X, np.array(classes)[y])
    assert set(assert_agrees(model, X)) == set(classes)
    assert json.loads(to_onnx(model).metadata_props[0].value) == classes


@settings(max_examples=15)
@given(st.lists(st.floats(), min_size=3, max_size=8, unique_by=repr))
def test_numbers_beside_a_threshold_fall_on_our_side(values):
    with np.errstate(over="ignore"):
        near = np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])
    X, y = np.tile(near, 4)[:, None], np.tile(np.repeat([0, 1, 2], len(values)), 4)
    model = MarginBoostClassifier(n_estimators=3, max_leaf_nodes=32).fit(X, y)
    edges = scorer_of(model).forest.bins.edges
    assert_agrees(model, np.concatenate([near, edges, [np.nan, np.inf, -np.inf, -0.0]])[:, None])


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize("y", [[0, 1, 2] * 4, [0, 1, 1, 1, 1, 2] * 2])
def test_forests_without_splits(booster, y):
    X = pd.DataFrame({"kind": ["same"] * 12, "size": 1.0})
    assert_agrees(booster(n_estimators=2).fit(X, y), X)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_the_reference_evaluator_agrees_on_sets_and_lone_leaves(booster):
    X, y = rich_frame(600, seed=0)
    X = X[["town", "colour", "ward", "owner", "a"]]
    bushy = booster(n_estimators=2, max_leaf_nodes=16).fit(X, y)
    same = X.assign(town="Bern", colour="red")[["town", "colour"]]
    bare = booster(n_estimators=2).fit(same, y)
    for model, rows in [(bushy, with_new_categories(X[:40])), (bare, same[:2])]:
        cells = feed(open_session(model), rows)
        (found,) = ReferenceEvaluator(to_onnx(model)).run(["scores"], cells)
        np.testing.assert_allclose(found, model.decision_function(rows), 1e-9, 1e-9)


def test_columns_named_like_the_graph_s_own_values():
    X, y = numbers()
    X = pd.DataFrame(X, columns=["label", "label_", "", "v0", "<b>ünï cödé</b>"])
    model = MarginBoostClassifier(n_estimators=3).fit(X, y)
    session = open_session(model)
    assert [each.name for each in session.get_inputs()] == [
        "label__",
        "label_",
        "_",
        *X.columns[3:],
    ]
    assert_agrees(model, X, session)


def test_unnamed_columns_with_categories():
    X, y = numbers()
    model = MarginBoostClassifier(n_estimators=3, categorical_features=[1]).fit(X, y)
    session = open_session(model)
    assert [each.name for each in session.get_inputs()] == ["x0", "x1", "x2", "x3", "x4"]
    assert_agrees(model, pd.DataFrame(X), session)


def test_other_models_are_refused():
    with pytest.raises(ValueError, match="XGBMarginClassifier cannot be exported"):
        to_onnx(distmargin.load(ROOT / "tests/models/v1/xgb_margin.dmm"))
    with pytest.raises(ValueError, match="KernelMultiSVC cannot be exported"):
        to_onnx(distmargin.KernelMultiSVC())
    with pytest.raises(NotFittedError):
        to_onnx(MarginBoostClassifier())


def test_a_forest_past_the_format_s_limit_is_refused(monkeypatch):
    model = MarginBoostClassifier(n_estimators=20).fit(*numbers())
    monkeypatch.setattr("distmargin.export._graph._MAX_BYTES", to_onnx(model).ByteSize() - 1)
    with pytest.raises(ValueError, match="fewer or smaller trees"):
        to_onnx(model)


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['onnx'] = None; import distmargin.export"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[onnx]"' in result.stderr.splitlines()[-1]


@pytest.mark.acceptance
@pytest.mark.parametrize("estimator", [*BOOSTERS, LinearMultiSVC])
@pytest.mark.parametrize("name", ["covertype/covertype", "diabetes130/all"])
def test_full_data(data_dir, name, estimator):
    frame = pd.read_parquet(data_dir / f"{name}.parquet")
    is_test = frame.pop("test") if "test" in frame else np.arange(len(frame)) % 3 == 0
    y = frame.pop("label")
    if estimator is LinearMultiSVC:
        model = estimator(standardize=True, C=2.0**-11)
    else:
        model = estimator(n_estimators=20)
    model.fit(frame[~is_test], y[~is_test])
    assert np.mean(assert_agrees(model, frame[is_test]) == y[is_test]) > 0.5
