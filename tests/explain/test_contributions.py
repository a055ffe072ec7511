"""Contributions are the Shapley values of the trees that `trees_frame` describes."""

import itertools
import math
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, mixed_frame, numbers, shops, slanted
from scipy import sparse

import distmargin
from distmargin import LinearMultiSVC, MarginBoostClassifier

ROOT = Path(__file__).parents[2]
FRAME = mixed_frame(400)[["a", "b", "c", "colour", "label"]]


def goes_left(node, row):
    cell = row[node["feature"]]
    if pd.isna(cell):
        return node["missing_left"]
    return cell <= node["threshold"] if node["categories"] is None else cell in node["categories"]


def trees_of(model):
    frame = model.trees_frame()
    frame["value"] = list(frame.filter(like="value_").to_numpy())
    return [tree.to_dict("records") for _, tree in frame.groupby("tree")]


def expectation(tree, row, known, number=0):
    """At a split on a column that is not known, go both ways as the training rows did."""
    node = tree[number]
    if not pd.isna(node["leaf"]):
        return node["value"]
    if node["feature"] in known:
        return expectation(tree, row, known, node["left" if goes_left(node, row) else "right"])
    sides = node["left"], node["right"]
    parts = (tree[each]["weight"] * expectation(tree, row, known, each) for each in sides)
    return sum(parts) / node["weight"]


def brute_force(trees, row):
    """The definition, over all subsets of the row's columns: (columns + 1, classes)."""
    names, p = list(row), len(row)
    subsets = [frozenset(s) for k in range(p + 1) for s in itertools.combinations(names, k)]
    worth = {s: sum(expectation(tree, row, s) for tree in trees) for s in subsets}
    values = [
        sum((worth[s | {a}] - worth[s]) / math.comb(p - 1, len(s)) for s in subsets if a not in s)
        for a in names
    ]
    return np.array([*(each / p for each in values), worth[frozenset()]])


def as_decision(parts):
    return parts[..., 1] - parts[..., 0] if parts.shape[-1] == 2 else parts


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("booster", BOOSTERS)
def test_brute_force_with_categories_and_missing_values(booster, n_classes):
    frame = FRAME if n_classes == 3 else FRAME[FRAME["label"] != "oak"]
    weights = np.random.default_rng(0).uniform(0.1, 3, len(frame))
    model = booster(n_estimators=2, max_leaf_nodes=24, subsample=0.8, max_features=1.0)
    model.fit(frame, "label", weights)
    X = frame.drop(columns="label")
    rows = pd.concat([X[:15], X[X["b"].isna()][:2], X[X["colour"].isna()][:2]])
    found, trees = model.predict_contributions(rows), trees_of(model)
    expected = as_decision(np.array([brute_force(trees, r) for r in rows[12:].to_dict("records")]))
    assert (np.abs(expected).max(axis=0) > 0).all()
    np.testing.assert_allclose(found[12:], expected, atol=1e-11)
    np.testing.assert_allclose(found.sum(axis=1), model.decision_function(rows), atol=1e-11)
    # The base value is the mean over the training rows, which checks the leaves' weights.
    mean = np.average(model.decision_function(X), axis=0, weights=weights)
    np.testing.assert_allclose(found[0, -1], mean, atol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "n_classes"), [(0, 2), (1, 5), (2, 40)])
def test_deep_trees_a_prior_a_scale_and_sparse_leaves(seed, n_classes):
    X, y = numbers(800, n_classes, seed, noise=3)
    model = MarginBoostClassifier(max_leaf_nodes=150, learning_rate=0.5, n_iter_no_change=1)
    model.fit(X, y, eval_set=numbers(400, n_classes, seed, noise=3))
    model = model.truncated(min(model.n_estimators_, 2))
    assert model.trees_frame()["depth"].max() > 8
    expected = brute_force(trees_of(model), {f"x{i}": cell for i, cell in enumerate(X[0])})
    found = model.predict_contributions(X[:40])
    np.testing.assert_allclose(found[0], as_decision(expected), atol=1e-11)
    np.testing.assert_allclose(found.sum(axis=1), model.decision_function(X[:40]), atol=1e-11)
    np.testing.assert_array_equal(model.predict_contributions(sparse.csr_array(X[:40])), found)
    np.testing.assert_array_equal(
        model.set_params(n_jobs=1).predict_contributions(X[3:9]), found[3:9]
    )
    assert model.predict_contributions(X[:0]).shape == (0, *found.shape[1:])


def test_a_derived_columns_part_goes_in_halves_to_its_sources():
    frame = slanted(2500)[["top", "bottom", "u", "label"]]
    model = MarginBoostClassifier(n_estimators=2, derived_features=1).fit(frame, "label")
    assert model.derived_features_ == ["top - bottom"]
    row = frame.drop(columns="label").iloc[1].to_dict()
    top, bottom, u, pair, base = brute_force(
        trees_of(model), {**row, "top - bottom": row["top"] - row["bottom"]}
    )
    expected = [top + pair / 2, bottom + pair / 2, u, base]
    np.testing.assert_allclose(model.predict_contributions(row)[0], expected, atol=1e-11)


def test_a_large_category_gets_its_statistics_part():
    frame = shops(4000, 400)
    model = MarginBoostClassifier(n_estimators=5).fit(frame, "label")
    assert "statistics(shop) 1" in set(model.trees_frame()["feature"])
    parts = model.predict_contributions(frame[:50])
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(frame[:50]), atol=1e-11)
    assert np.abs(parts[:, 0]).mean() > 5 * np.abs(parts[:, 1]).mean()


def test_a_model_without_splits_has_only_a_base_value():
    X, y = np.zeros((30, 2)), np.arange(30) % 4 % 3
    model = MarginBoostClassifier(n_estimators=2).fit(X, y)
    parts = model.predict_contributions(X)
    assert not parts[:, :2].any()
    np.testing.assert_allclose(parts[:, 2], model.decision_function(X))
    assert not model.apply(X).any()
    assert model.trees_frame()["feature"].isna().all()


@pytest.mark.parametrize("booster", BOOSTERS)
def test_apply_finds_the_leaves_of_trees_frame(booster):
    model = booster(n_estimators=3, max_leaf_nodes=9).fit(FRAME, "label")
    leaves, trees = model.apply(FRAME[:60]), trees_of(model)
    assert leaves.shape == (60, len(trees))
    assert [trees[0][0]["round"], trees[-1][0]["round"]] == [1, 3]
    for row, found in zip(FRAME[:60].to_dict("records"), leaves, strict=True):
        for tree, leaf in zip(trees, found, strict=True):
            node, depth = tree[0], 0
            while pd.isna(node["leaf"]):
                node, depth = tree[node["left" if goes_left(node, row) else "right"]], depth + 1
            assert (node["leaf"], node["depth"]) == (leaf, depth)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_svm(n_classes):
    frame = (FRAME if n_classes == 3 else FRAME[FRAME["label"] != "oak"]).fillna({"b": 0})
    frame = frame[["a", "colour", "b", "label"]]
    model = LinearMultiSVC(tol=0.1, standardize=True).fit(frame, "label")
    parts, coef = (
        model.predict_contributions(frame),
        dict(zip(model.coef_names_, model.coef_.T, strict=True)),
    )
    expected = [
        [
            r.a * coef["a"],
            coef.get(f"colour={r.colour}", 0 * coef["a"]),
            r.b * coef["b"],
            model.intercept_,
        ]
        for r in frame.itertuples()
    ]
    np.testing.assert_allclose(parts, as_decision(np.array(expected)), atol=1e-12)
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(frame), atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_lazy_on_dask(n_classes):
    X, y = numbers(100, n_classes)
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(100) * 2)
    model = MarginBoostClassifier(n_estimators=3).fit(frame, y)
    expected, lazy = model.predict_contributions(X), dd.from_pandas(frame, npartitions=3)
    for array in (da.from_array(X, chunks=(30, 2)), lazy.to_dask_array()):
        found = model.predict_contributions(array)
        assert found.shape[1:] == expected.shape[1:]
        np.testing.assert_array_equal(found.compute(), expected)
    found = model.predict_contributions(lazy).compute()
    assert found.index.equals(frame.index)
    assert found.columns[-1] == ("(base)" if n_classes == 2 else "(base):2")
    np.testing.assert_array_equal(found, expected.reshape(100, -1))
    np.testing.assert_array_equal(model.apply(lazy).compute(), model.apply(X))
    with pytest.raises(ValueError, match="lacks the training columns"):
        model.predict_contributions(lazy[["a"]])


def test_an_older_model_says_how_to_get_them():
    model = distmargin.load(ROOT / "tests/models/v2/boosters/marginboost.dmm")
    with pytest.raises(ValueError, match="Fit the model again"):
        model.predict_contributions(np.zeros((1, model.n_features_in_)))
    assert model.trees_frame()["weight"].isna().all()


@pytest.mark.acceptance
def test_they_add_up_on_covertype():
    frame = pd.read_parquet(ROOT / "jobs/data/covertype.parquet")
    is_test = frame.pop("test")
    model = MarginBoostClassifier(n_estimators=20, max_leaf_nodes=6500, verbose=False)
    model.fit(frame[~is_test], "label")
    rows = frame[is_test].sample(500, random_state=0)
    parts = model.predict_contributions(rows)
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(rows), atol=1e-10)
