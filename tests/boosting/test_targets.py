"""Numbers, sets of labels and `init_score` get all that classes have."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from test_objectives import Huber, Logit

import distmargin
from distmargin import AdaBoostMHClassifier, BoostedRegressor, MarginBoostClassifier
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks


def policies(n_rows=700):
    rng = np.random.default_rng(0)
    age, power = rng.normal(size=(2, n_rows))
    town, start = rng.integers(30, size=n_rows), np.log(rng.uniform(0.1, 2, n_rows))
    risk = 0.6 * age + np.sin(town) + 0.3 * np.sin(3 * power)
    frame = pd.DataFrame({"age": age, "power": power, "town": [f"t{each}" for each in town]})
    return frame.assign(
        start=start,
        cost=100 * (risk + rng.normal(size=n_rows) / 4),
        size=power**2,
        claims=rng.poisson(np.exp(risk + start)),
        young=age < 0,
        risky=risk + start > 0.5,
    )


FRAME, FEATURES = policies(), ["age", "power", "town"]
X = FRAME[FEATURES]
SHORT = {"n_estimators": 12, "subsample": 0.7, "derived_features": [("statistics", "town")]}
FITS = {
    "tuned": (BoostedRegressor(), "cost", None),
    "outputs": (BoostedRegressor(**SHORT), ["size", "cost"], None),
    "poisson": (BoostedRegressor(loss="poisson", **SHORT), "claims", "start"),
    "quantile": (BoostedRegressor(loss="quantile", early_stopping=True, **SHORT), "cost", None),
    "own": (BoostedRegressor(loss=Huber(), **SHORT), "cost", None),
    "labels": (MarginBoostClassifier(**SHORT), ["young", "risky"], None),
    "mh": (AdaBoostMHClassifier(**SHORT), ["young", "risky"], None),
    "own margin": (MarginBoostClassifier(loss=Logit(), **SHORT), "risky", "start"),
}
every_fit = pytest.mark.parametrize("name", FITS)


def columns(name):
    _, y, start = FITS[name]
    return [*FEATURES, *np.ravel(y).tolist(), *([start] if start else [])]


def fit(name, rows=None, **options):
    model, y, start = FITS[name]
    rows = FRAME[columns(name)] if rows is None else rows
    return clone(model).set_params(**options).fit(rows, y, init_score=start)


def answers(model, rows=FRAME):
    return getattr(model, "decision_function", model.predict)(rows)


@every_fit
def test_the_same_trees_on_ranks(name):
    (_, y, start), rows = FITS[name], FRAME[columns(name)].sort_values("age")
    parts = [Part(rows[a:b], y, init_score=start) for a, b in ((0, 9), (9, 400), (400, None))]
    ranks = InProcessRanks([RankData(parts[1:2]), RankData([]), RankData(parts[::2])])
    alone, spread = fit(name), fit(name, ranks)
    assert np.array_equal(answers(spread), answers(alone))
    assert spread.validation_ == alone.validation_
    assert alone.score(FRAME, y) > 0.3


@pytest.mark.parametrize("name", ["outputs", "poisson", "labels", "own margin"])
def test_the_same_trees_and_predictions_on_dask(client, name):
    rows = dd.from_pandas(FRAME[columns(name)], npartitions=3)
    # Workers cannot import this file, so the loss is one that they know.
    own = {"loss": distmargin.losses.get_loss("least_squares")} if name == "own margin" else {}
    alone, spread = fit(name, **own), fit(name, rows, **own)
    assert np.array_equal(answers(spread, rows).compute(), answers(alone))
    assert spread.score(rows, FITS[name][1]) == pytest.approx(alone.score(FRAME, FITS[name][1]))


@every_fit
def test_files_single_rows_and_contributions_agree(name, tmp_path):
    (model := fit(name)).save(tmp_path / "model.dmm")
    loaded, expected = distmargin.load(tmp_path / "model.dmm"), answers(model)
    assert np.array_equal(answers(loaded), expected)
    assert np.array_equal(answers(loaded, FRAME.iloc[5].to_dict()), expected[5:6])
    assert np.array_equal([*loaded.staged_predict(FRAME)][-1], model.predict(FRAME))
    scores = np.log(expected) if name == "poisson" else expected
    np.testing.assert_allclose(loaded.predict_contributions(FRAME).sum(axis=1), scores, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "fitted", "later"),
    [
        ("poisson", "poisson", "squared_error"),
        ("own margin", distmargin.losses.get_loss("least_squares"), Logit()),
    ],
)
def test_a_model_keeps_the_loss_that_it_was_fitted_with(name, fitted, later, tmp_path):
    model = fit(name, loss=fitted)
    method = "predict" if name == "poisson" else "predict_proba"
    expected = getattr(model, method)(FRAME)
    for loss in (fitted, later):
        model.set_params(loss=loss).save(tmp_path / "model.dmm")
        loaded = distmargin.load(tmp_path / "model.dmm")
        assert np.array_equal(getattr(loaded, method)(FRAME), expected)
    with pytest.raises(ValueError, match="Keep the loss"):
        loaded.set_params(loss=later, warm_start=True).fit(FRAME, FITS[name][1], init_score="start")


def test_targets_that_are_also_features_are_pointed_out():
    with pytest.warns(UserWarning, match="y is named 'age'"):
        BoostedRegressor(**SHORT).fit(X, FRAME[["cost", "age"]])


def test_the_leaves_of_a_regressor_add_up():
    model = fit("own")
    values = model.trees_frame().dropna(subset="leaf").set_index(["tree", "leaf"])["value"]
    reached = [values[tree, leaf] for tree, leaf in enumerate(model.apply(X[:1])[0])]
    assert sum(reached) == pytest.approx(model.predict(X[:1]).item())


@pytest.mark.parametrize("name", ["poisson", "quantile", "own", "labels"])
def test_a_checkpoint_resumes_and_knows_its_targets(name, tmp_path):
    path, rows = tmp_path / "fit.ckpt", FRAME[columns(name)]
    fit(name, checkpoint=path, callbacks=[lambda progress: progress.round == 4])
    changed = rows.copy()
    changed.iloc[0, 3] = not rows.iloc[0, 3] if name == "labels" else rows.iloc[0, 3] + 1
    with pytest.raises(ValueError, match="other data"):
        fit(name, changed, checkpoint=path)
    assert np.array_equal(answers(fit(name, checkpoint=path)), answers(fit(name)))


def test_a_warm_start_goes_on_and_learns_new_targets():
    model = BoostedRegressor(n_estimators=5, warm_start=True).fit(X, FRAME.cost)
    whole = BoostedRegressor(n_estimators=20).fit(X, FRAME.cost)
    model.set_params(n_estimators=20).fit(X, FRAME.cost)
    assert np.array_equal(model.predict(X), whole.predict(X))
    assert (
        model.set_params(n_estimators=70).fit(X, FRAME.cost + 500).score(X, FRAME.cost + 500) > 0.9
    )


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "tweedie"])
def test_huge_and_tiny_targets_give_the_same_model(loss):
    model, y = BoostedRegressor(loss=loss, **SHORT), FRAME.cost.abs()
    expected = model.fit(X, y).predict(X)
    for factor in (2.0**900, 2.0**-900):
        np.testing.assert_allclose(model.fit(X, y * factor).predict(X) / factor, expected, 1e-5)
        assert model.score(X, y * factor) == pytest.approx(r2_score(y, expected), abs=1e-5)


def test_small_effects_are_learnt_beside_a_vast_one():
    small, vast = np.sign(X.age), 1e12 + 1e9 * (X.town == "t3")
    model = BoostedRegressor(n_estimators=100, learning_rate=1.0, max_features=1.0)
    np.testing.assert_allclose(model.fit(X, vast + small).predict(X) - vast, small, atol=0.05)


def test_quantiles_cover_new_rows_whatever_an_outlier_does():
    rows, new = policies(2000), policies(4000)
    rows.loc[0, "cost"] = 1e18
    for quantile in (0.1, 0.9):
        model = BoostedRegressor(loss="quantile", quantile=quantile).fit(rows[FEATURES], rows.cost)
        predicted = model.predict(new)
        assert np.mean(new.cost <= predicted) == pytest.approx(quantile, abs=0.04)
        assert np.corrcoef(predicted, new.cost)[0, 1] > 0.9


@pytest.mark.parametrize(("loss", "sign"), [("squared_error", 1), ("poisson", -1)])
def test_monotonic_constraints_hold(loss, sign):
    model = BoostedRegressor(loss=loss, monotonic_cst={"power": sign}, **SHORT)
    model.fit(X, FRAME["size"])
    curves = np.array([model.predict(X[:40].assign(power=each)) for each in np.linspace(-3, 3, 25)])
    assert (sign * np.diff(curves, axis=0) >= 0).all()
    assert np.ptp(curves, axis=0).min() > 0.5


def test_words_predict_numbers_and_labels():
    rng, text = np.random.default_rng(0), "note"
    words = rng.choice(["red", "green", "blue", *(f"w{i}" for i in range(9))], (900, 4))
    rows = pd.DataFrame({text: [" ".join(each) for each in words]})
    kinds = np.column_stack([(words == each).any(axis=1) for each in ("red", "green")])
    options = {"n_estimators": 30, "derived_features": [("words", text)]}
    for model, y in (
        (BoostedRegressor, kinds @ np.arange(kinds.shape[1])),
        (MarginBoostClassifier, kinds),
    ):
        fitted = model(**options).fit(rows[[text]][:600], y[:600])
        assert fitted.score(rows[600:], y[600:]) > 0.9
        assert fitted.trees_frame().feature.str.startswith("words").any()


def test_init_score_is_added_however_it_is_given():
    model, start = MarginBoostClassifier(**SHORT), 3 * FRAME.start.to_numpy()
    numbers = X.assign(town=X.town.str[1:].astype(float))
    expected = model.fit(numbers, FRAME.risky, init_score=start).decision_function(
        numbers, init_score=0
    )
    frame, array = (
        dd.from_pandas(numbers.assign(s=start), npartitions=2),
        da.from_array(numbers.to_numpy(), 300),
    )
    for rows, given in ((numbers, start), (frame, "s"), (frame, frame.s), (array, start)):
        found = model.decision_function(rows, init_score=given)
        np.testing.assert_allclose(np.asarray(found), expected + start, atol=1e-12)
    with pytest.raises(ValueError, match="fitted with init_score"):
        model.predict(numbers)
    with pytest.raises(ValueError, match="validation rows need their init_score"):
        model.fit(X, FRAME.risky, init_score=start, eval_set=(X, FRAME.risky))
    model.fit(X, FRAME.risky, init_score=start, eval_set=(X, FRAME.risky, None, start))
    accuracy = model.score(X, FRAME.risky, init_score=start)
    assert model.validation_["error"] == pytest.approx(1 - accuracy)


def test_labels_are_matched_by_name():
    model = fit("labels")
    assert model.classes_.tolist() == ["young", "risky"]
    right = (model.predict(X) == FRAME[["young", "risky"]]).all(axis=1).mean()
    assert model.score(X, FRAME[["risky", "young"]]) == right > 0.5


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (BoostedRegressor(loss="poisson"), FRAME.claims - 1, "y holds -1, but the Poisson"),
        (BoostedRegressor(loss="poisson"), FRAME.claims * 0, "y is 0 in every row"),
        (BoostedRegressor(loss="tweedie", power=2), FRAME.claims, "needs positive targets"),
        (BoostedRegressor(), FRAME.cost.mask(FRAME.young, np.inf), "y holds inf"),
        (BoostedRegressor(), FRAME.cost.mask(FRAME.young), "y is missing"),
        (BoostedRegressor(), FRAME.town.to_numpy(), "for classes use MarginBoostClassifier"),
        (BoostedRegressor(quantile=0.9), FRAME.cost, 'only loss="quantile" reads it'),
        (BoostedRegressor(eval_metric="deviance"), FRAME.cost, r"one of \['mae', 'rmse'\]"),
        (BoostedRegressor(monotonic_cst={"age": 1}), FRAME[["cost", "size"]], "needs one output"),
        (MarginBoostClassifier(), FRAME.cost, "use BoostedRegressor"),
        (MarginBoostClassifier(), FRAME[["young", "claims"]], "holds only 0 and 1"),
        (MarginBoostClassifier(class_weight="balanced"), FRAME[["young", "risky"]], "one class"),
        (distmargin.GentleBoostClassifier(), FRAME[["young", "risky"]], "Only MarginBoost and"),
    ],
)
def test_a_target_that_does_not_suit_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_counts_that_are_trained_as_classes_say_so():
    model = distmargin.AdaBoostMHClassifier(n_estimators=1, max_leaf_nodes=2)
    with pytest.warns(UserWarning, match="classes without any order.*BoostedRegressor"):
        model.fit(X, FRAME.cost.abs().round())


def test_a_level_that_moved_in_the_latest_rows_is_kept():
    rng = np.random.default_rng(0)
    days, x = np.arange(3000) / 10, rng.normal(size=3000)
    frame = pd.DataFrame({"day": pd.Timestamp("2022") + pd.to_timedelta(days, "D"), "x": x})
    y = x + 3 * (days > 220) + rng.normal(size=3000)
    model = BoostedRegressor().fit(frame[:2500], y[:2500], times="day")
    assert abs(np.mean(model.predict(frame[2500:]) - y[2500:])) < 1


def test_a_quantile_is_split_where_its_steps_can_be_long():
    """Both halves err in sign alike, but only one errs by much."""
    X = np.random.default_rng(0).random((4000, 3))
    y = np.where(X[:, 0] > 0.5, 50 + 100 * X[:, 1], X[:, 2])
    options = {"n_estimators": 60, "max_leaf_nodes": 4, "derived_features": False}
    model = BoostedRegressor(loss="quantile", quantile=0.5, **options).fit(X, y)
    assert abs(model.predict(X) - y).mean() < 1.1  # splits by the signs alone leave 1.3 to 2.3
