"""`KernelMarginClassifier` with a user's `Loss` object."""

import zipfile

import dask.array as da
import numpy as np
import pytest
from samples import numbers
from scipy.optimize import minimize
from sklearn.base import clone

from distmargin import KernelMarginClassifier, load
from distmargin.losses import LOSS_NAMES, Loss, get_loss
from distmargin.losses.checking import check_loss
from distmargin.metrics import evaluate

X, y = numbers(150)


def cosh(centre=1.0, offset=0.0, **overrides):
    """Of a local class, which reaches a worker only by value, as one from a notebook does."""

    class Cosh(Loss):
        def value(self, margins):
            return np.cosh(np.subtract(margins, centre)) + offset

        def derivative(self, margins):
            return np.sinh(np.subtract(margins, centre))

        def second_derivative(self, margins):
            return np.cosh(np.subtract(margins, centre))

    for name, function in overrides.items():
        setattr(Cosh, name, staticmethod(function))
    return Cosh()


def machine(loss, **options):
    return KernelMarginClassifier(loss=loss, alpha=1e-2, tol=1e-9, **options)


def test_it_reaches_the_optimum_that_scipy_finds():
    model = clone(machine(cosh(), kernel="linear")).fit(X, y)
    m, labels = len(model.classes_), np.searchsorted(model.classes_, y)

    def objective(flat):
        coef = flat.reshape(-1, m) - flat.reshape(-1, m).mean(axis=1, keepdims=True)
        own = (X @ coef[1:] + coef[0])[np.arange(len(X)), labels]
        return np.cosh(own - 1).mean() + 1e-2 * (coef[1:] ** 2).sum()

    best = minimize(objective, np.zeros((X.shape[1] + 1) * m))
    assert best.fun < 0.9 * np.cosh(1)
    assert model.objective_ == pytest.approx(best.fun, rel=1e-6)
    scores = model.decision_function(X)
    inside = scores.max(axis=1) < 1
    link = -1 / np.sinh(scores[inside] - 1)
    assert inside.sum() > 10
    np.testing.assert_allclose(model.predict_proba(X)[inside], link / link.sum(1, keepdims=True))


def test_workers_train_and_predict_with_it(client):
    loss, rows = cosh().linearized(below=-2), da.from_array(X, (40, -1))
    local = machine(loss, n_components=30).fit(X, y)
    spread = machine(loss, n_components=30).fit(rows, da.from_array(y, 40))
    lazy = spread.predict_proba(rows)
    np.testing.assert_allclose(lazy.compute(), local.predict_proba(X), atol=1e-3)


def test_a_file_keeps_the_scores_and_asks_for_the_loss(tmp_path):
    model = machine(cosh().linearized(below=-2)).fit(X, y)
    model.save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    with zipfile.ZipFile(tmp_path / "second") as archive:
        assert all(name.endswith((".json", ".npy")) for name in archive.namelist())
    loaded = load(tmp_path / "second")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert evaluate(loaded, X, y).accuracy == model.score(X, y)
    cure = r"your own Cosh\(\).linearized\(below=-2.0\).*set_params\(loss="
    with pytest.raises(AttributeError, match=cure):
        loaded.predict_proba(X)
    with pytest.raises(ValueError, match=cure):
        loaded.fit(X, y)
    loaded.set_params(loss=model.loss)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "loss",
    [get_loss("logit"), get_loss("squared_hinge"), get_loss("exponential").linearized(-0.5)],
    ids=repr,
)
def test_a_loss_from_the_table_is_saved_whole(loss, tmp_path):
    model = clone(machine(loss)).fit(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_a_checkpoint_resumes_only_with_the_same_loss(tmp_path):
    path, seen = tmp_path / "fit.ckpt", []
    machine(cosh(), checkpoint=path, callbacks=[lambda each: True]).fit(X, y)
    resumed = machine(cosh(), checkpoint=path, callbacks=[lambda each: seen.append(each.round)])
    assert resumed.fit(X, y).duality_gap_ <= 1e-9
    assert seen[0] == 2
    with pytest.raises(ValueError, match="other parameters: loss"):
        machine(cosh(centre=1.001), checkpoint=path).fit(X, y)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (
            cosh(derivative=lambda t: 1.01 * np.sinh(t - 1)),
            "derivative is not the slope of its val",
        ),
        (cosh(second_derivative=np.ones_like), "second_derivative is not the slope"),
        (cosh(second_derivative=lambda t: 2.0), "one finite number for each margin"),
        (cosh(centre=-1), "does not fall at the margin 0"),
        (cosh(offset=-1.2), "Add a constant"),
        (cosh(centre=9, offset=-2), "Add a constant"),  # negative only where the fit goes
        (
            cosh(
                value=lambda t: 1 - np.tanh(t),
                derivative=lambda t: -1 / np.cosh(t) ** 2,
                second_derivative=lambda t: 2 * np.tanh(t) / np.cosh(t) ** 2,
            ),
            "not convex",
        ),
        (type(cosh()), "'loss' parameter"),
    ],
)
def test_a_loss_that_would_give_a_false_certificate_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        machine(loss, gamma=100.0).set_params(alpha=1e-7).fit(X, y)


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_the_check_passes_every_loss_of_the_table(name):
    check_loss(get_loss(name))
    for below in np.random.default_rng(0).uniform(-6, 0, 20):
        check_loss(get_loss(name).linearized(below))
