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
from distmargin.estimators.access import amend_schema, schema_of, scorer_of
from distmargin.export import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROOT = Path(__file__).parents[2]
UNTUNED = {"n_estimators": 6, "max_leaf_nodes": 64, "max_bins": 63, "category_penalty": 1}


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
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz=column.dt.tz and "UTC")) / pd.Timedelta(days=1)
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


def assert_both_runtimes_agree(model, X):
    session = open_session(model)
    assert_agrees(model, X, session)
    assert_agrees(model, X[:0], session)
    with np.errstate(all="ignore"):
        (found,) = ReferenceEvaluator(to_onnx(model)).run(["scores"], feed(session, X[:60]))
    np.testing.assert_allclose(found, model.decision_function(X[:60]), 1e-9, 1e-9)


def splits_on_every_derived_column(model):
    used = set(model.trees_frame().feature.dropna())
    return all(any(e.startswith(name) for e in used) for name in model.derived_features_)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe"])
def test_the_calendar(zone):
    def moments(seconds):
        when = pd.Series(pd.to_datetime(seconds, unit="s")).mask(np.arange(len(seconds)) % 17 == 0)
        return pd.DataFrame({"when": when.dt.tz_localize("UTC").dt.tz_convert(zone)})

    rng = np.random.default_rng(0)
    X = moments(rng.integers(-3 * 10**9, 5 * 10**9, 1000))
    kinds = "time of day", "weekday", "month", "day of month", "minute"
    model = MarginBoostClassifier(**UNTUNED, derived_features=[(each, "when") for each in kinds])
    model.fit(X, rng.integers(0, 3, len(X)))
    assert splits_on_every_derived_column(model)
    changes = scorer_of(model).derived.parts[0].changes
    assert (len(changes) > 100) == bool(zone)
    assert_both_runtimes_agree(model, pd.concat([X, moments(changes), moments(changes - 1)]))


@pytest.mark.parametrize("n_classes", [2, 12])
def test_statistics_and_counts_of_one_column_or_two(n_classes):
    def rows(seed, n_codes):
        X, rng = rich_frame(1500, seed)[0], np.random.default_rng(seed)
        code = rng.integers(-2, n_codes, len(X)) * rng.choice([1, -1.0, np.nan], len(X))
        return X[["town", "colour", "ward", "owner"]].assign(code=code)

    sources = [["town"], ["code"], ["colour", "code"], ["ward", "town"], ["owner", "colour"]]
    recipes = [(kind, *each) for each in sources for kind in ("statistics", "count")]
    model = MarginBoostClassifier(**UNTUNED, derived_features=recipes)
    model.fit(rows(0, 30), np.random.default_rng(2).integers(0, n_classes, 1500))
    assert splits_on_every_derived_column(model)
    assert_both_runtimes_agree(model, with_new_categories(rows(1, 40)))


def test_a_warm_start_s_new_categories_statistics_and_copies():
    def month(number):
        rng = np.random.default_rng(number)
        shop, size = rng.integers(0, 20, 2000) - 10 * number, rng.random(2000)
        X = pd.DataFrame({"shop": [f"shop {each}" for each in shop], "size": size + number})
        return X, (shop + (size * 300).astype(int) * (rng.random(2000) < 0.7)) % 3

    recipes = [("statistics", "shop"), ("copy", "size")]
    model = MarginBoostClassifier(**UNTUNED, derived_features=recipes)
    model.fit(*month(0)).set_params(warm_start=True, n_estimators=10).fit(*month(1))
    kinds = [each.recipe.kind for each in scorer_of(model).derived.parts]
    assert kinds == ["statistics", "copy", "statistics"]
    assert schema_of(model).categories[0][-1] == "shop -9"
    X = pd.concat([month(number)[0] for number in range(3)]).sample(frac=1, random_state=0)
    assert_both_runtimes_agree(model, X)


@pytest.fixture
def notes():
    X, y = numbers()
    X = pd.DataFrame(X, columns=[*"abcde"]).assign(id=np.arange(len(y)))
    return X.assign(note=[f"note {i} of kind{each}" for i, each in enumerate(y)]), y


def test_free_text_and_ids_that_nothing_uses(notes):
    model = MarginBoostClassifier(**UNTUNED, derived_features=False).fit(*notes)
    assert schema_of(model).texts
    assert_both_runtimes_agree(model, notes[0])


@pytest.mark.parametrize("kind", ["words", "word scores", "statistics"])
def test_text_is_refused_with_a_cure(notes, kind):
    model = MarginBoostClassifier(**UNTUNED, derived_features=[(kind, "note"), ("sum", "a", "b")])
    cure = rf"uses {kind}\(note\), .* derived_features=\[\('sum', 'a', 'b'\)\]"
    with pytest.raises(ValueError, match=cure):
        to_onnx(model.fit(*notes))


def test_numbers_that_mark_a_missing_cell():
    X, y = numbers()
    X[y == 0, 0] = np.nan
    model = MarginBoostClassifier(**UNTUNED, derived_features=[("sum", 0, 1)]).fit(X, y)
    amend_schema(model, missing=("-999", "n/a"))
    assert_agrees(model, np.nan_to_num(X, nan=-999))


def test_leaves_that_hold_few_of_many_classes():
    X, y = numbers(900, 60)
    model = MarginBoostClassifier(n_estimators=20).fit(X, y)
    assert len(scorer_of(model).forest.sizes)
    assert_agrees(model, X)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_boosters_with_missing_values_and_categories(booster):
    X, y = rich_frame(1500, seed=0)
    model = booster(n_estimators=18, max_leaf_nodes=12, max_features=0.4, text_features=False)
    model.fit(X, y)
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
    bushy = booster(n_estimators=2, max_leaf_nodes=16, text_features=False).fit(X, y)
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


@pytest.mark.parametrize("estimator", BOOSTERS)
def test_splits_in_a_row_on_one_column_of_categories(estimator):
    rng = np.random.default_rng(0)
    X, y = (
        pd.DataFrame({"shop": pd.Categorical(rng.integers(12, size=400))}),
        rng.integers(4, size=400),
    )
    model = estimator(n_estimators=10, max_leaf_nodes=8, early_stopping=False).fit(X, y)
    assert len(set(assert_agrees(model, X))) > 2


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


@pytest.mark.parametrize(
    ("model", "target", "width"),
    [
        (distmargin.BoostedRegressor(), lambda X: 1e6 * X[:, :2], 0),
        (distmargin.BoostedRegressor(loss="poisson"), lambda X: np.exp(X[:, 0]), 1),
        (MarginBoostClassifier(), lambda X: X[:, :2] > 0, 2),
        (MarginBoostClassifier(), lambda X: X[:, 0] > 0, 1),
        (distmargin.AdaBoostMHClassifier(), lambda X: X[:, :2] > 0, 0),
    ],
)
def test_other_targets_and_init_score(model, target, width):
    X = np.random.default_rng(0).normal(size=(200, 3))
    start = {"init_score": X[:, 3 - width :].copy()} if width else {}
    model.set_params(derived_features=False, **UNTUNED).fit(X, target(X), **start)
    found = open_session(model).run(None, {"X": X, **start})
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(model, m)]
    for values, method in zip(found, methods, strict=True):
        expected = getattr(model, method)(X, **start)
        np.testing.assert_allclose(values * 1.0, expected * 1.0, 1e-9, 1e-9, strict=True)
