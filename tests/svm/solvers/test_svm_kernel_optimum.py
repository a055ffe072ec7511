"""The kernel machines' answers and certificates, against CVXPY and scikit-learn."""

import functools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import numbers, on_ranks
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import LinearSVC
from svm_oracle import MACHINES, losses, optimum

from distmargin import KernelMarginClassifier, KernelMultiSVC, LinearMultiSVC
from distmargin.losses import LOSS_NAMES
from distmargin.svm.features import basis

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:.*has collapsed"
)
X, y = numbers(40, n_classes=4)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(y))
KERNELS = {
    "rbf": {"gamma": 0.2},
    "poly": {"gamma": 0.3, "degree": 3, "coef0": 1.0},
    "linear": {},
}
PHI = {
    "exponential": lambda t: cp.exp(-t),
    "logit": lambda t: cp.logistic(-t),
    "least_squares": lambda t: cp.square(1 - t),
    "squared_hinge": lambda t: cp.square(cp.pos(1 - t)),
    "modified_huber": lambda t: cp.huber(cp.pos(1 - t), 2),
}


def gram(kernel, left, right):
    return pairwise_kernels(left, right, kernel, **KERNELS[kernel])


def features(kernel, rows, landmarks):
    """Coordinates in the span of the landmarks, from an eigendecomposition."""
    values, vectors = np.linalg.eigh(gram(kernel, landmarks, landmarks))
    kept = values > 1e-11 * values[-1]
    return gram(kernel, rows, landmarks) @ (vectors[:, kept] / np.sqrt(values[kept]))


def squared_norm(model):
    if model.kernel == "linear":
        return (model.coef_**2).sum()
    points = model.support_vectors_.toarray()
    return np.vdot(model.dual_coef_ @ gram(model.kernel, points, points), model.dual_coef_)


def hinge_objective(model, rows=X, labels=y, weights=WEIGHTS):
    each = losses(model.machine, cp.Constant(model.decision_function(rows)), labels, 1.5).value
    penalty = squared_norm(model) + (model.intercept_**2).sum() / model.intercept_scaling**2
    return penalty / 2 + model.C * (weights * each).sum()


@functools.cache
def hinge_optimum(machine, kernel):
    columns = np.column_stack([features(kernel, X, X), np.full(len(X), 2)])
    least, coef = optimum(machine, columns, y, 3 * WEIGHTS, d=1.5)
    return least, columns @ coef.T


def svc(machine, kernel="rbf", **options):
    fixed = {"C": 3, "ehl_d": 1.5, "intercept_scaling": 2, **KERNELS[kernel]}
    return KernelMultiSVC(machine=machine, kernel=kernel, **fixed, **options)


def smooth_optimum(loss, columns, alpha, fit_intercept=True):
    """Equation 15."""
    coef, intercept = cp.Variable((columns.shape[1], 4)), cp.Variable((1, 4))
    scores = columns @ coef + np.full((len(y), 1), float(fit_intercept)) @ intercept
    own = cp.sum(cp.multiply(np.eye(4)[y], scores), axis=1)
    total = WEIGHTS / WEIGHTS.sum() @ PHI[loss](own) + alpha * cp.sum_squares(coef)
    constraints = [cp.sum(coef, axis=1) == 0, cp.sum(intercept) == 0]
    return cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL), scores.value


def smooth_objective(model):
    own = model.decision_function(X)[np.arange(len(y)), y]
    risk = np.average(PHI[model.loss](cp.Constant(own)).value, weights=WEIGHTS)
    return risk + model.alpha * squared_norm(model)


def assert_sums_to_zero(model):
    """Lemma 1."""
    coef = model.coef_ if model.kernel == "linear" else model.dual_coef_
    assert np.abs(coef.sum(axis=0)).max() < 1e-9 * np.abs(coef).max()
    assert abs(model.intercept_.sum()) < 1e-9


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("kernel", "solver"), [("rbf", "bcd"), ("rbf", "newton"), ("poly", "auto")]
)
def test_every_machine_matches_cvxpy(machine, kernel, solver):
    least, scores = hinge_optimum(machine, kernel)
    assert np.abs(scores).max() > 0.9
    model = svc(machine, kernel, solver=solver, tol=1e-8).fit(X, y, WEIGHTS)
    assert (model.exact_, model.n_components_) == (True, len(X))
    assert model.objective_ == pytest.approx(least, rel=1e-7)
    assert model.objective_ == pytest.approx(hinge_objective(model), rel=1e-9)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=0.02)
    if machine != "ova":
        assert_sums_to_zero(model)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_gap_bounds_the_error_of_a_machine_that_is_cut_short(machine):
    with pytest.warns(ConvergenceWarning, match="gap of .* raise max_iter"):
        model = svc(machine, "poly", tol=1e-12, max_iter=1).fit(X, y, WEIGHTS)
    assert model.objective_ == pytest.approx(hinge_objective(model), rel=1e-10)
    least, _ = hinge_optimum(machine, "poly")
    assert model.objective_ * (1 - model.duality_gap_) <= least <= model.objective_


@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize(
    ("kernel", "fit_intercept"), [("rbf", True), ("poly", False), ("linear", True)]
)
def test_every_loss_matches_cvxpy(loss, kernel, fit_intercept):
    least, scores = smooth_optimum(loss, features(kernel, X, X), 0.003, fit_intercept)
    assert np.abs(scores).max() > 0.9
    options = {"kernel": kernel, "fit_intercept": fit_intercept, **KERNELS[kernel]}
    model = KernelMarginClassifier(loss=loss, alpha=0.003, tol=1e-10, **options).fit(X, y, WEIGHTS)
    assert model.objective_ == pytest.approx(least, rel=1e-6)
    assert model.objective_ == pytest.approx(smooth_objective(model), rel=1e-9)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=0.01)
    assert_sums_to_zero(model)
    with pytest.warns(ConvergenceWarning, match="raise alpha"):
        model.set_params(max_iter=2, tol=1e-14).fit(X, y, WEIGHTS)
    assert model.objective_ * (1 - model.duality_gap_) <= least * (1 + 1e-7)


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_corollary_1_gives_back_the_probabilities(loss):
    points, shares = np.repeat([[0.0], [1.0]], 3, 0), np.array([[0.5, 0.3, 0.2], [0.25, 0.35, 0.4]])
    model = KernelMarginClassifier(loss=loss, alpha=1e-8, tol=1e-10)
    model.fit(points, [0, 1, 2] * 2, shares.ravel())
    np.testing.assert_allclose(model.predict_proba([[0], [1]]), shares, atol=1e-4)


@pytest.mark.parametrize("machine", MACHINES[:9])
def test_two_classes_give_the_binary_svm(machine):
    """With f_1 = -f_0 = f the penalty is |f|^2, and three machines count the hinge twice."""
    labels, columns = y % 2, features("rbf", X, X)
    C = 4.0 if machine in ("ova", "ats", "rm") else 2.0
    peer = LinearSVC(C=C, loss="hinge", fit_intercept=False, tol=1e-9, max_iter=10**6)
    expected = peer.fit(columns, labels).decision_function(columns)
    assert (np.abs(expected) < 0.9).any(), "C must matter"
    model = KernelMultiSVC(machine=machine, C=4, gamma=0.2, fit_intercept=False, tol=1e-11)
    np.testing.assert_allclose(model.fit(X, labels).decision_function(X) / 2, expected, atol=1e-3)


def test_the_linear_kernel_is_the_linear_machine_at_any_size():
    rows, labels = numbers(9000)
    model = KernelMultiSVC(kernel="linear", n_components=2, standardize=True).fit(rows, labels)
    assert (model.exact_, model.n_components_) == (True, 0)
    assert np.array_equal(model.coef_, LinearMultiSVC(standardize=True).fit(rows, labels).coef_)
    assert not hasattr(model, "dual_coef_")


@settings(max_examples=12)
@given(
    name=st.sampled_from([*MACHINES, *LOSS_NAMES]),
    kernel=st.sampled_from(["rbf", "poly"]),
    count=st.integers(5, 25),
    n_ranks=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_with_landmarks_the_gap_certifies_the_best_sum_over_them(
    name, kernel, count, n_ranks, seed
):
    options = {"n_components": count, "tol": 1e-6, "random_state": seed}
    model = svc(name, kernel, **options)
    if name in PHI:
        options |= {"kernel": kernel, **KERNELS[kernel]}
        model = KernelMarginClassifier(loss=name, alpha=0.003, **options)
    frame = pd.DataFrame(X).assign(label=y, weight=WEIGHTS).sort_values("label")
    model.fit(on_ranks(frame, n_ranks, seed, "weight"), "label")
    assert (model.exact_, model.n_components_) == (False, count)
    columns = features(kernel, X, model.support_vectors_.toarray())
    if name in PHI:
        least, recomputed = smooth_optimum(name, columns, 0.003)[0], smooth_objective(model)
    else:
        columns = np.column_stack([columns, np.full(len(X), 2)])
        least, recomputed = optimum(name, columns, y, 3 * WEIGHTS, 1.5)[0], hinge_objective(model)
    assert model.objective_ == pytest.approx(recomputed, rel=1e-9)
    assert model.objective_ == pytest.approx(least, rel=2e-6)


def test_float32_features_change_the_optimum_only_by_rounding(monkeypatch):
    models = svc("ww", solver="bcd", tol=1e-7), KernelMarginClassifier(tol=1e-9)
    exact = [model.set_params(n_components=20).fit(X, y).objective_ for model in models]
    monkeypatch.setattr(basis, "MAX_FLOAT64_CELLS", 0)
    rounded = [model.fit(X, y).objective_ for model in models]
    assert all(a != b for a, b in zip(exact, rounded, strict=True))
    assert rounded == pytest.approx(exact, rel=1e-6)


def test_wide_sparse_rows_give_the_kernel_of_their_dense_twin():
    rows = sparse.random_array((40, 3000), density=0.01, format="csr", rng=0)
    for kernel in ("rbf", "poly"):
        model = svc("cs", kernel, tol=1e-8).fit(rows, y, WEIGHTS)
        expected = gram(kernel, rows, model.support_vectors_) @ model.dual_coef_.T
        for storage in (rows, rows.toarray()):
            scores = model.decision_function(storage)
            np.testing.assert_allclose(scores, expected + model.intercept_, atol=1e-12)
        assert model.objective_ == pytest.approx(hinge_objective(model, rows))
