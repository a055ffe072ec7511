"""Derived columns, and the statistics of large categorical ones."""

import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, on_ranks, shops, slanted
from scipy import sparse
from sklearn.base import clone

from distmargin import MarginBoostClassifier, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def error(model, frame):
    return 1 - model.score(frame, "label")


def test_a_hidden_difference_is_found_and_used():
    frame, new = slanted(4000), slanted(4000, seed=1)
    model = MarginBoostClassifier(n_estimators=30).fit(frame, "label")
    plain = clone(model).set_params(derived_features=False).fit(frame, "label")
    assert model.derived_features_ == ["top - bottom"]
    assert plain.derived_features_ == []
    assert error(model, new) < error(plain, new) / 3
    assert model.feature_importances_.shape == (5,)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:2].min() > 0.4


def test_a_number_is_the_most_pairs_and_arrays_get_positions_for_names():
    frame = slanted(1500)
    X, y = frame.drop(columns="label").to_numpy(), frame["label"]
    model = MarginBoostClassifier(n_estimators=3, derived_features=1)
    assert model.fit(X, y).derived_features_ == ["x0 - x1"]
    stored_sparsely = clone(model).fit(sparse.csr_array(X), y)
    assert np.array_equal(
        stored_sparsely.predict_proba(sparse.csr_array(X)), model.predict_proba(X)
    )


@pytest.mark.parametrize("seed", range(3))
def test_pairs_that_do_not_help_are_left_out(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4000, 5))
    steps = (X[:, 0] > 0).astype(int) + (X[:, 1] > 1)
    y = np.where(rng.random(4000) < 0.3, rng.integers(0, 3, 4000), steps)
    assert MarginBoostClassifier(n_estimators=1).fit(X, y).derived_features_ == []


def test_stumps_stay_additive():
    model = MarginBoostClassifier(n_estimators=1, max_depth=1).fit(slanted(4000), "label")
    assert model.derived_features_ == []


@pytest.mark.parametrize("booster", BOOSTERS)
def test_thousands_of_categories_keep_their_signal(booster):
    frame, new = shops(30_000, 1000), shops(10_000, 1000, seed=1)
    model = booster(n_estimators=20, max_leaf_nodes=8).fit(frame, "label")
    assert error(model, new) < 0.2 + 0.025


@pytest.mark.parametrize("form", ["alone", "ten rows each", "counted"])
def test_a_category_may_be_the_only_column(form):
    frame = shops(10_000 if form == "ten rows each" else 50_000, 1000)[["shop", "label"]]
    weights = None
    if form == "counted":
        frame, weights = frame.value_counts().reset_index(), "count"
    model = MarginBoostClassifier().fit(frame, "label", weights)
    assert error(model, shops(10_000, 1000, seed=1)) < 0.2 + 0.04


@pytest.mark.parametrize("n_classes", [2, 3, 12])
@pytest.mark.parametrize("copies", [1, 5])
def test_no_row_sees_its_own_label(n_classes, copies):
    # With a row or two in each category, a leak would give the label away.
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.integers(0, 3000, 4000).astype(str), "x": rng.random(4000)})
    frame["label"] = rng.integers(0, n_classes, 4000)
    model = MarginBoostClassifier(n_estimators=3, max_leaf_nodes=4, early_stopping=False)
    model.set_params(derived_features=[("statistics", "shop"), ("count", "shop")])
    model.fit(pd.concat([frame] * copies), "label")
    assert model.history_.train_loss.iloc[-1] > 0.95 * (n_classes - 1)  # as for even scores


@pytest.mark.parametrize("columns", [["shop"], ["shop", "till"]])
def test_statistics_are_shrunk_shares(columns):
    frame = shops(5000, 300).assign(till=np.arange(5000) % 3)
    frame.loc[::50, "shop"] = None
    recipes = [("statistics", *columns), ("count", *columns)]
    model = MarginBoostClassifier(n_estimators=1, derived_features=recipes).fit(frame, "label")
    table = model._schema.table(frame.drop(columns="label"))
    *shares, count = model._model.derived.compute(table, 0, len(frame))
    classes = pd.get_dummies(frame["label"]).astype(float)
    counts = classes.groupby([frame[e] for e in columns], dropna=False).transform("sum").to_numpy()
    sizes, prior = counts.sum(axis=1, keepdims=True), classes.mean().to_numpy()
    shrunk = [(counts + a * prior) / (sizes + a) for a in (0.25, 1, 4)]
    assert any(np.allclose(np.transpose(shares), each, atol=1e-6) for each in shrunk)
    np.testing.assert_allclose(count, 0.8 * sizes[:, 0], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"early_stopping": True, "validation_fraction": 0.2}])
def test_held_out_labels_do_not_reach_the_trees_through_statistics(options):
    """Trees that also split on the category itself could read them from the other folds' rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": rng.integers(200, size=12_000).astype(str), "x": rng.random(12_000)}
    )
    frame["label"] = rng.integers(2, size=12_000)
    model = MarginBoostClassifier(
        derived_features=[("statistics", "shop")], category_penalty=0, max_leaf_nodes=300, **options
    )
    assert model.fit(frame[:2000], "label").validation_["log_loss"] > 0.685


def test_a_cross_of_two_id_columns_is_found():
    def draw(n_rows, seed):
        cells = np.random.default_rng(seed).integers(40, size=(n_rows, 2))
        truth = np.random.default_rng(9).integers(2, size=(40, 40))[*cells.T]
        return pd.DataFrame(cells.astype(str), columns=["user", "item"]).assign(
            x=np.arange(n_rows) / 7 % 1, label=truth
        )

    model = MarginBoostClassifier(n_estimators=20).fit(draw(12_000, 0), "label")
    assert "statistics(user, item)" in model.derived_features_
    assert error(model, draw(3000, 1)) < 0.02


def test_only_the_sum_that_matters_is_kept_and_no_date_is_paired_with_a_number():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 6)), columns=list("abcdef"))
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(999, size=5000), "D")
    frame["label"] = frame.a + frame.b + rng.normal(size=5000) / 10 > 0
    for seed in range(3):
        model = MarginBoostClassifier(n_estimators=1, random_state=seed).fit(frame, "label")
        assert model.derived_features_ == ["a + b"]
        assert not model.trials_["choice"].str.contains("[+-] day|day [+-]").any()


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("sum", "tuples"),
        (("product", "x"), "kinds are"),
        (("sum", "x", "shop"), "type of"),
        (("count", "y"), "not a column"),
    ],
)
def test_a_wrong_recipe_is_named(recipe, message):
    with pytest.raises(ValueError, match=message):
        MarginBoostClassifier(derived_features=[recipe]).fit(shops(50, 5), "label")


@pytest.mark.kernels
def test_added_columns_survive_any_layout_and_any_pause(tmp_path):
    frame = slanted(3000).assign(shop=shops(3000, 300)["shop"])
    frame.loc[frame["shop"] < "shop 2", "label"] = 0
    frame = frame.iloc[np.r_[:3000, np.arange(600) % 40]]  # and some rows repeat
    whole = MarginBoostClassifier(n_estimators=8, subsample=0.7).fit(frame, "label")
    assert whole.derived_features_
    assert whole.feature_importances_[-1] > 0.1

    spread = clone(whole).fit(on_ranks(frame.sample(frac=1, random_state=0), 3), "label")
    resumed = clone(whole).set_params(checkpoint=tmp_path / "fit.ckpt")
    resumed.set_params(callbacks=[lambda progress: progress.round == 3]).fit(frame, "label")
    resumed.save(tmp_path / "half.dmm")
    resumed.set_params(callbacks=None).fit(frame, "label")
    warmed = load(tmp_path / "half.dmm").set_params(warm_start=True).fit(frame, "label")
    for model in (spread, resumed, warmed):
        assert model.derived_features_ == whole.derived_features_
        assert np.array_equal(model.predict_proba(frame), whole.predict_proba(frame))
        np.testing.assert_allclose(model.feature_importances_, whole.feature_importances_)


def test_an_eval_set_gets_the_added_columns():
    frame, new = (slanted(3000, seed).assign(shop=shops(3000, 300)["shop"]) for seed in (0, 1))
    model = MarginBoostClassifier(n_estimators=5).fit(frame, "label", eval_set=(new, "label"))
    assert model.derived_features_
    assert model.history_.validation_error.iloc[-1] == pytest.approx(error(model, new))
