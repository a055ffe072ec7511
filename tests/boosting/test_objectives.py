"""One battery for every loss but the classes': its derivatives, its minimiser and a naive twin."""

from typing import Any, NamedTuple

import naive
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn import metrics

from distmargin import AdaBoostMHClassifier, BoostedRegressor, MarginBoostClassifier
from distmargin.estimators.access import scorer_of
from distmargin.losses import Loss, RegressionLoss, get_loss

RNG = np.random.default_rng(0)
X = RNG.integers(12, size=(400, 3)).astype(float)
SIGNAL = (X[:, 0] - 6) / 6 + (X[:, 1] > 7)
AMOUNTS = RNG.gamma(2, 40 * np.exp(SIGNAL))
WEIGHTS = RNG.uniform(0.5, 2, len(X))
PLAIN = {"derived_features": False, "early_stopping": False, "max_features": 1.0}


class Huber(RegressionLoss):
    def value(self, y, scores):
        sizes = np.abs(y - scores)
        return np.where(sizes < 30, sizes**2 / 2, 30 * (sizes - 15))

    def derivative(self, y, scores):
        return (scores - y).clip(-30, 30)

    def second_derivative(self, y, scores):
        return 1.0 * (np.abs(y - scores) < 30)


class Case(NamedTuple):
    options: dict
    y: Any
    loss: Any  # of (y, predictions, sample_weight), written by others where they have it


def tweedie(power, y):
    def deviance(y, predicted, sample_weight):
        return metrics.mean_tweedie_deviance(y, predicted, sample_weight=sample_weight, power=power)

    options = {"loss": "poisson"} if power == 1 else {"loss": "tweedie", "power": power}
    return Case(options, y, deviance)


CASES = {
    "squared": Case({}, AMOUNTS, metrics.root_mean_squared_error),
    "poisson": tweedie(1, RNG.poisson(np.exp(SIGNAL - 1))),
    "tweedie": tweedie(1.3, AMOUNTS * (RNG.random(len(X)) < 0.4)),
    "gamma": tweedie(2, AMOUNTS),
    "quantile": Case(
        {"loss": "quantile", "quantile": 0.8},
        AMOUNTS,
        lambda y, f, sample_weight: metrics.mean_pinball_loss(
            y, f, sample_weight=sample_weight, alpha=0.8
        ),
    ),
    "own": Case(
        {"loss": Huber()},
        AMOUNTS,
        lambda y, f, sample_weight: np.average(Huber().value(y, f), weights=sample_weight),
    ),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@every_case
def test_derivatives_are_the_finite_differences(case):
    model = BoostedRegressor(n_estimators=1, **PLAIN, **case.options).fit(X, case.y)
    objective, y = scorer_of(model).objective, case.y[:, None].astype(float)
    sums, step = np.random.default_rng(1).normal(size=y.shape), 1e-6
    below, at, above = (objective.differentiate(y, sums + e, 1e9) for e in (-step, 0, step))
    factor = objective.coding[2][0]
    slopes = factor * (above.losses - below.losses) / (2 * step)
    np.testing.assert_allclose(-at.pulls, slopes, rtol=1e-5, atol=1e-5)
    if model.loss != "quantile":  # whose leaves take no Newton step
        curvatures = (below.pulls - above.pulls) / (2 * step)
        np.testing.assert_allclose(at.curvatures, curvatures, rtol=1e-5, atol=1e-5)


@every_case
def test_each_group_gets_its_own_minimiser(case):
    groups = X[:, :1] // 4
    model = BoostedRegressor(n_estimators=60, learning_rate=0.5, l2_regularization=0.0, **PLAIN)
    predicted = model.set_params(**case.options).fit(groups, case.y, WEIGHTS).predict(groups)
    for own in (groups[:, 0] == each for each in range(3)):
        y, weights = case.y[own], WEIGHTS[own]

        def loss(constant, y=y, weights=weights):
            return case.loss(y, np.full(len(y), constant), sample_weight=weights)

        best = minimize_scalar(loss, bounds=(1e-3, y.max()), options={"xatol": 1e-8})
        assert loss(predicted[own][0]) == pytest.approx(best.fun, rel=1e-5)
    assert np.ptp(predicted) > predicted.mean() / 2


@every_case
def test_the_history_has_the_loss_in_the_targets_own_units(case):
    model = BoostedRegressor(n_estimators=5, **PLAIN, **case.options)
    model.fit(X[:300], case.y[:300], eval_set=(X[300:], case.y[300:], WEIGHTS[300:]))
    _, train_loss, error, loss, _ = model.history_.iloc[-1]
    y, predicted, weights = case.y[300:], model.predict(X[300:]), WEIGHTS[300:]
    assert loss == pytest.approx(case.loss(y, predicted, sample_weight=weights))
    errors = y <= predicted if model.loss == "quantile" else np.abs(y - predicted)
    assert error == pytest.approx(np.average(errors, weights=weights))
    assert train_loss == pytest.approx(
        case.loss(case.y[:300], model.predict(X[:300]), sample_weight=None)
    )


def newton_boosting(first, derivatives, l2):
    """Four rounds of six leaves at a rate of 0.3."""
    f = np.tile(first, (len(X), 1))
    for _ in range(4):
        G, H = (each * WEIGHTS[:, None] for each in derivatives(f))
        leaves, _ = naive.grow(X, G, H.mean(axis=1), 6, l2)
        f = f + 0.3 * naive.leaf_totals(leaves, G) / (naive.leaf_totals(leaves, H) + l2)
    return f


TWIN = {"n_estimators": 4, "max_leaf_nodes": 6, "learning_rate": 0.3, "l2_regularization": 2.0}


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_squared_error_has_the_trees_of_a_naive_twin(n_outputs):
    Y = np.column_stack([AMOUNTS, 1e-3 * np.sin(X[:, 2])])[:, :n_outputs]
    means = np.average(Y, 0, WEIGHTS)
    deviations = np.sqrt(np.average((Y - means) ** 2, 0, WEIGHTS))
    Z = (Y - means) / deviations
    expected = newton_boosting(np.zeros(n_outputs), lambda f: (Z - f, np.ones_like(f)), 2.0)
    found = BoostedRegressor(**TWIN, **PLAIN).fit(X, Y, WEIGHTS).predict(X).reshape(Y.shape)
    np.testing.assert_allclose((found - means) / deviations, expected, atol=1e-5)


def test_poisson_with_an_exposure_has_the_trees_of_a_naive_twin():
    y, exposure = CASES["poisson"].y[:, None], np.linspace(0.2, 3, len(X))[:, None]
    mean = np.average(y, 0, WEIGHTS)
    dispersion = max(np.average((y - mean) ** 2, 0, WEIGHTS) / mean, mean)
    first = np.log(mean / np.average(exposure, 0, WEIGHTS))

    def derivatives(f):
        return y - exposure * np.exp(f), exposure * np.exp(f)

    expected = exposure * np.exp(newton_boosting(first, derivatives, 2.0 * dispersion.item()))
    model = BoostedRegressor(loss="poisson", **TWIN, **PLAIN)
    model.fit(X, y, WEIGHTS, init_score=np.log(exposure))
    found = model.predict(X, init_score=np.log(exposure))
    np.testing.assert_allclose(found, expected[:, 0], rtol=1e-5)


LABELS = RNG.random((len(X), 3)) < expit(np.column_stack([SIGNAL, -SIGNAL, X[:, 2] - 8]))


@pytest.mark.parametrize("n_labels", [2, 3])
def test_labels_have_the_trees_of_a_naive_twin(n_labels):
    Y = LABELS[:, :n_labels]
    model = MarginBoostClassifier(**TWIN, **PLAIN).fit(X, Y, WEIGHTS)
    shares = np.average(Y, 0, WEIGHTS)
    first = np.log(shares / (1 - shares))
    expected = newton_boosting(first, lambda f: (Y - expit(f), expit(f) * expit(-f)), 2.0)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3)
    np.testing.assert_allclose(model.predict_proba(X), expit(expected), atol=1e-3)


def test_adaboost_mh_learns_each_label_as_two_classes():
    model = AdaBoostMHClassifier(n_estimators=5, max_leaf_nodes=3, **PLAIN)
    together = model.fit(X, LABELS[:, 1:]).predict_proba(X)
    for j, labels in enumerate(LABELS[:, 1:].T):
        np.testing.assert_allclose(together[:, j], model.fit(X, labels).predict_proba(X)[:, 1])


class Logit(Loss):
    def value(self, margins):
        return np.logaddexp(0, -margins)

    def derivative(self, margins):
        return -expit(-margins)

    def second_derivative(self, margins):
        return expit(margins) * expit(-margins)


@pytest.mark.parametrize("n_classes", [2, pytest.param(12, marks=pytest.mark.kernels)])
def test_an_own_logit_loss_gives_the_built_in_ones_model(n_classes):
    y = AMOUNTS.argsort().argsort() * n_classes // len(X)
    own, built_in = (
        MarginBoostClassifier(loss=loss, **TWIN, **PLAIN).fit(X, y, WEIGHTS).predict_proba(X)
        for loss in (Logit(), "logit")
    )
    np.testing.assert_allclose(own, built_in, atol=1e-4)


@pytest.mark.parametrize("name", ["exponential", "least_squares", "modified_huber"])
def test_an_own_margin_loss_recovers_the_probabilities(name):
    groups, y = X[:, 2:] // 4, LABELS[:, 2]
    model = MarginBoostClassifier(loss=get_loss(name), n_estimators=60, l2_regularization=0.0)
    found = model.set_params(learning_rate=0.25, **PLAIN).fit(groups, y).predict_proba(groups)
    shares = naive.leaf_totals(groups[:, 0].astype(int), np.column_stack([y, np.ones(len(y))]))
    np.testing.assert_allclose(found[:, 1], shares[:, 0] / shares[:, 1], atol=5e-3)


def altered(loss, **methods):
    return type("Altered", (loss,), methods)()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (altered(Logit, derivative=lambda _, f: -2 * expit(-f)), "not the slope of its value"),
        (
            altered(
                Logit,
                value=lambda _, f: np.maximum(1 - f, 0),
                derivative=lambda _, f: -1.0 * (f < 1),
                second_derivative=lambda _, f: 0 * f,
            ),
            "not admissible",
        ),
        (altered(Huber, derivative=lambda _, y, f: (y - f).clip(-30, 30)), "no lowest point"),
        (altered(Huber, derivative=lambda _, y, f: f - y), "not the slope of its value"),
        (altered(Huber, second_derivative=lambda _, y, f: 1), "must return a NumPy array"),
        (altered(Huber, value=lambda _, y, f: Huber().value(y, f) - 5), "negative values"),
    ],
)
def test_a_faulty_loss_is_refused(loss, message):
    estimator = MarginBoostClassifier if isinstance(loss, Loss) else BoostedRegressor
    with pytest.raises(ValueError, match=message):
        estimator(loss=loss).fit(X, AMOUNTS > 80 if isinstance(loss, Loss) else AMOUNTS)
