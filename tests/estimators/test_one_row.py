"""A single row takes a short cut, which must give the very bits that a batch does."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, mixed_frame, numbers, shops, slanted

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.data.one_row import code_row


def assert_rows_equal_the_batch(model, frame):
    frame = frame.drop(columns="label")
    forms = {
        "frame": [frame[i : i + 1] for i in range(len(frame))],
        "reversed": [frame.iloc[i : i + 1, ::-1] for i in range(len(frame))],
        "dict": [{**row, "id": "x"} for row in frame.to_dict("records")],
        "array": frame.to_numpy()[:, None],
    }
    for method in (model.predict, model.predict_proba, model.decision_function):
        expected = method(frame)
        for rows in forms.values():
            assert all(code_row(model._schema, row) is not None for row in rows)
            np.testing.assert_array_equal(np.concatenate([*map(method, rows)]), expected)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_categories_and_missing_values(booster):
    frame = mixed_frame(600).iloc[:, [*range(8), -1]]
    model = booster(n_estimators=19, max_leaf_nodes=20).fit(frame, "label")
    assert_rows_equal_the_batch(model, frame[:20])


@pytest.mark.kernels
def test_added_columns():
    frame = slanted(2500).assign(shop=shops(2500, 400)["shop"].astype("category"))
    recipes = [("difference", "top", "bottom"), ("statistics", "shop")]
    model = MarginBoostClassifier(n_estimators=8, derived_features=recipes).fit(frame, "label")
    assert {"top - bottom", "statistics(shop) 1"} <= set(model.trees_frame()["feature"])
    frame.loc[1, ["top", "bottom"]], frame.loc[2, "shop"] = np.inf, None
    assert_rows_equal_the_batch(model, frame[:20])


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 40])
def test_plain_and_sparse_leaves(n_classes):
    X, y = numbers(900, n_classes, noise=3)
    frame = pd.DataFrame(X.astype(np.float32), columns=list("abcde")).assign(label=y)
    model = MarginBoostClassifier(n_estimators=5).fit(frame, "label")
    assert_rows_equal_the_batch(model, frame[:20])
    stump = MarginBoostClassifier(n_estimators=1).fit(frame.assign(a=0)[["a", "label"]], "label")
    assert_rows_equal_the_batch(stump, frame[["a", "label"]][:2])


def test_a_row_gets_a_batchs_errors_and_warnings(trees):
    model = MarginBoostClassifier(n_estimators=5).fit(trees, "species")
    row = {"height": 1.0, "rings": 7, "bark": "rough"}
    with pytest.warns(UserWarning, match="never saw"):
        unseen = model.predict_proba({**row, "bark": "mossy"})
    np.testing.assert_array_equal(unseen, model.predict_proba({**row, "bark": pd.NA}))
    for wrong, message in [
        ({"height": 1.0, "bark": "rough"}, "lacks the training columns"),
        ({**row, "rings": "7"}, "holds text"),
        ({**row, "bark": 1}, "in training it held"),
        ({**row, "rings": pd.Timestamp("2020")}, "no dates or times"),
        (np.zeros((1, 4)), "expecting 3 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(wrong)


def test_any_model_takes_a_dict(any_model, trees):
    frame = trees.dropna().assign(planted=lambda f: pd.to_datetime(f["rings"], unit="D"))
    expected = any_model.fit(frame, "species").decision_function(frame[:3])
    found = [any_model.decision_function(row)[0] for row in frame[:3].to_dict("records")]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_array_equal(any_model.decision_function(frame[:3].to_dict("list")), expected)


@pytest.mark.filterwarnings("ignore:.*(never saw|identifier|looks like)")
@pytest.mark.parametrize("model", [MarginBoostClassifier(n_estimators=2), LinearMultiSVC(tol=0.5)])
def test_many_categories_cost_a_row_nothing(model):
    frame = shops(30_000, 15_000)
    size = len(pickle.dumps(model.fit(frame, "label")))
    for row in (frame[:1], frame[:1].astype({"shop": "category"}), {"shop": "new", "x": 0.5}):
        peaks = []
        for _ in range(5):  # the threads of another test's cluster allocate too, now and then
            tracemalloc.start()
            model.predict(row)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert min(peaks) < 50_000  # a mere list of the categories would take twice that
    assert len(pickle.dumps(model)) < size + 1000


def test_many_threads_share_a_new_model():
    frame = mixed_frame(600).iloc[:, [*range(8), -1]]
    model = MarginBoostClassifier(n_estimators=40).fit(frame, "label")
    expected, model = model.predict_proba(frame), pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(model.predict_proba, frame.to_dict("records")))
    np.testing.assert_array_equal(np.concatenate(found), expected)


def test_a_linear_svm_names_numbered_columns():
    X, y = numbers()
    model = LinearMultiSVC(tol=0.5).fit(pd.DataFrame(X, columns=range(2020, 2025)), y)
    assert model.coef_names_[0] == "2020"
