"""Monotonic constraints hold exactly, and cost little."""

import numpy as np
import pandas as pd
import pytest
from samples import numbers, on_ranks
from sklearn.isotonic import isotonic_regression

import distmargin
from distmargin import MarginBoostClassifier

CONSTRAINTS = {"up": 1, "down": -1, "rare": 1}


def wavy(n_rows, seed):
    """The truth breaks every constraint in places. A pair and a large category both matter."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["up", "down", "gap"])
    frame["bottom"] = rng.uniform(0, 100, n_rows)
    frame["top"] = frame["bottom"] + 8 * (gap := frame.pop("gap"))
    frame["rare"] = (rng.random(n_rows) < 0.1) * rng.integers(-3, 4, n_rows)
    shop = rng.integers(0, 300, n_rows)
    frame["shop"] = [f"shop {each}" for each in shop]
    up, down = frame["up"], frame["down"]
    truth = up - down + 2 * np.sin(3 * up) * np.sign(down) + 4 * gap + shop % 3 - 1
    frame["label"] = truth + np.cos(frame["rare"]) + rng.logistic(size=n_rows) / 2 > 1
    for name in ("up", "down", "top"):
        frame.loc[rng.random(n_rows) < 0.03 * (1 + frame["label"]), name] = np.nan
    return frame


def slopes(model, frame, name):
    """The steps of 60 rows' scores, along a grid that is finer than the bins."""
    grid = np.r_[-np.inf, np.linspace(-4, 4, 401), np.inf]
    rows = frame.iloc[np.repeat(np.arange(60), len(grid))].assign(**{name: np.tile(grid, 60)})
    return np.diff(model.decision_function(rows).reshape(60, -1))


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_no_breach(seed):
    rng, frame = np.random.default_rng(seed), wavy(3000, seed)
    model = MarginBoostClassifier(
        n_estimators=15 if seed else "auto",
        learning_rate=rng.uniform(0.2, 0.5),
        max_leaf_nodes=int(rng.choice([6, 40, 300])),
        subsample=rng.choice([0.3, 0.7, 1.0]),
        l2_regularization=rng.choice([0.0, 1.0]),
        monotonic_cst=CONSTRAINTS,
        random_state=seed,
    ).fit(frame, "label", rng.uniform(0.1, 3, len(frame)))
    assert model.derived_features_
    assert not {c for _, *columns in model.plan_["derived_features"] for c in columns} & set(
        CONSTRAINTS
    )
    for name, sign in CONSTRAINTS.items():
        assert (sign * slopes(model, frame, name)).min() == 0
    assert slopes(model, frame, "up").max() > 0 > slopes(model, frame, "down").min()


def test_a_free_fit_breaches_and_pairs_stay_on_offer():
    frame = wavy(6000, 0)
    free = MarginBoostClassifier(n_estimators=15).fit(frame, "label")
    assert slopes(free, frame, "up").min() < 0
    bound = MarginBoostClassifier(n_estimators=15, monotonic_cst=CONSTRAINTS).fit(frame, "label")
    assert "bottom - top" in bound.derived_features_
    assert slopes(bound, frame, "up").min() == 0
    bound.set_params(monotonic_cst={"top": 1}).fit(frame, "label")
    assert not any("top" in each for each in bound.derived_features_)
    zeros = MarginBoostClassifier(n_estimators=15, monotonic_cst=[0] * 6).fit(frame, "label")
    np.testing.assert_array_equal(zeros.predict_proba(frame), free.predict_proba(frame))


def test_one_column_comes_to_isotonic_regression():
    rng = np.random.default_rng(0)
    x = np.repeat(np.arange(12.0), 200)
    y = rng.random(len(x)) < 0.2 + x / 20 + 0.15 * np.sin(2 * x)
    model = MarginBoostClassifier(
        n_estimators=60, learning_rate=0.3, monotonic_cst=[1], score_scale=1.0
    )
    found = model.fit(x[:, None], y).predict_proba(x[::200, None])[:, 1]
    np.testing.assert_allclose(found, isotonic_regression(y.reshape(12, -1).mean(1)), atol=0.01)


def test_missing_values_may_fall_on_either_side():
    x, y = np.tile([0, 1, np.nan], 50)[:, None], np.tile([1, 1, 0], 50)
    for sign in (1, -1):
        assert (
            MarginBoostClassifier(n_estimators=3, monotonic_cst=[sign]).fit(x, y).score(x, y) == 1
        )


def test_the_same_trees_on_any_layout():
    frame = wavy(3000, 1)
    model = MarginBoostClassifier(n_estimators=6, subsample=0.6, monotonic_cst=CONSTRAINTS)
    expected = model.fit(frame, "label").decision_function(frame)
    model.fit(on_ranks(frame.sort_values("label"), 3), "label")
    np.testing.assert_array_equal(model.decision_function(frame), expected)


def test_a_warm_start_cannot_add_a_constraint(tmp_path):
    X, y = numbers(n_classes=2)
    frame = pd.DataFrame(X, columns=range(2020, 2025))
    model = MarginBoostClassifier(n_estimators=2, monotonic_cst={2020: 1}, warm_start=True)
    model.fit(frame, y).save(tmp_path / "model")
    model = distmargin.load(tmp_path / "model").set_params(n_estimators=4).fit(frame, y)
    with pytest.raises(ValueError, match="need not obey"):
        model.set_params(monotonic_cst={2020: 1, 2021: -1}).fit(frame, y)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"height": 1}, "needs two classes, and y has 3"),
        ({"bark": 1}, "'bark', whose categories have no order"),
        ({"girth": 1}, "girth"),
        ([1, 0], "2 entries, but X has 3"),
        ([0, 2, 0], "2 for column 'rings'"),
    ],
)
def test_refusals(trees, constraints, message):
    frame = trees if "two classes" in message else trees[trees["species"] != "oak"]
    with pytest.raises(ValueError, match=message):
        MarginBoostClassifier(monotonic_cst=constraints).fit(frame, "species")
