"""The SVMs' answers and certificates, against CVXPY, LIBLINEAR and the papers' theorems."""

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
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC
from svm_oracle import (
    MACHINES,
    SUM_TO_ZERO,
    assert_same_optimum,
    objective,
    optimum,
    solved_coef,
    with_ones,
)

from distmargin import LinearMultiSVC
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:.*has collapsed"
)
SOLVERS = ["bcd", "newton"]


@functools.cache
def read(data_dir, name):
    frame = pd.read_parquet(data_dir / name / "all.parquet")
    y = np.unique(frame.pop("label"), return_inverse=True)[1]
    return scale(frame.to_numpy(float)), y


@functools.cache
def reference(data_dir, name, machine, C):
    X, y = read(data_dir, name)
    return optimum(machine, with_ones(X), y, C, d=1.5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("name", "C"), [("iris", 4.0), ("glass", 0.5)])
def test_every_machine_matches_cvxpy(data_dir, name, C, machine, solver):
    X, y = read(data_dir, name)
    least, best = reference(data_dir, name, machine, C)
    if name == "iris":  # on Glass, amo and atm rightly collapse
        assert np.linalg.norm(best) > 1
    model = LinearMultiSVC(machine=machine, C=C, ehl_d=1.5, solver=solver, tol=1e-7, max_iter=5000)
    coef = solved_coef(model.fit(X, y))
    assert model.objective_ == pytest.approx(least, rel=2e-7)
    assert model.objective_ == pytest.approx(objective(machine, coef, with_ones(X), y, C, 1.5))
    assert np.linalg.norm(coef - best) < np.sqrt(4e-7 * least)
    assert machine == "ova" or np.abs(coef.sum(axis=0)).max() < 1e-10


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("machine", MACHINES)
def test_the_gap_bounds_the_error_of_a_fit_that_is_cut_short(data_dir, machine, solver):
    X, y = read(data_dir, "iris")
    least, _ = reference(data_dir, "iris", machine, 4.0)
    for max_iter in (1, 2, 4):
        model = LinearMultiSVC(
            machine=machine, C=4, ehl_d=1.5, solver=solver, tol=1e-12, max_iter=max_iter
        )
        with pytest.warns(ConvergenceWarning, match="gap of .* raise max_iter") as caught:
            model.fit(X, y)
        assert f"{model.duality_gap_:.3g}" in str(caught[0].message)
        recomputed = objective(machine, solved_coef(model), with_ones(X), y, 4, 1.5)
        assert model.objective_ == pytest.approx(recomputed, rel=1e-12)
        assert model.objective_ * (1 - model.duality_gap_) <= least <= model.objective_
        assert model.n_iter_ == len(model.history_) == max_iter


@pytest.mark.parametrize("solver", SOLVERS)
def test_crammer_singer_matches_liblinear(data_dir, solver):
    X, y = read(data_dir, "vehicle")
    peer = LinearSVC(
        C=0.25, multi_class="crammer_singer", tol=1e-5, max_iter=10**6, random_state=0
    ).fit(X, y)
    model = LinearMultiSVC(machine="cs", C=1, solver=solver, tol=1e-9).fit(X, y)
    assert np.abs(peer.coef_).max() > 0.5
    np.testing.assert_allclose(solved_coef(model), 2 * solved_coef(peer), atol=2e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("machine", ["ova", "cs", "atm", "rm"])
def test_class_sorted_partitions_have_the_same_optimum(data_dir, machine, solver):
    X, y = read(data_dir, "iris")
    assert (np.diff(y) >= 0).all()
    frame = pd.DataFrame(X).assign(label=y)
    model = LinearMultiSVC(machine=machine, C=4, solver=solver, tol=1e-5).fit(
        on_ranks(frame, 5), "label"
    )
    assert model.objective_ == pytest.approx(reference(data_dir, "iris", machine, 4.0)[0], rel=1e-5)
    recomputed = objective(machine, solved_coef(model), with_ones(X), y, 4)
    assert model.objective_ == pytest.approx(recomputed, rel=1e-12)


@settings(max_examples=40)
@given(
    machine=st.sampled_from(MACHINES),
    solver=st.sampled_from(SOLVERS),
    n_classes=st.integers(2, 8),
    log2_c=st.integers(-8, 5),
    n_ranks=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_random_weighted_problems_are_certified(machine, solver, n_classes, log2_c, n_ranks, seed):
    rng = np.random.default_rng(seed)
    y = np.sort(np.r_[np.arange(n_classes), rng.integers(n_classes, size=25)])
    X = (rng.normal(size=(len(y), 4)) + rng.normal(size=(n_classes, 4))[y]) * 2
    X[rng.random(X.shape) < 0.4] = 0
    X[1], X[-1] = X[0], 0
    weights, C = rng.lognormal(size=len(y)), 2.0**log2_c
    storage = [np.asarray, sparse.csr_array]
    ranks = [
        RankData([Part(storage[rng.integers(2)](X[rows]), y[rows], weights[rows])])
        for rows in np.array_split(np.arange(len(y)), n_ranks)
    ]
    model = LinearMultiSVC(
        machine=machine, C=C, ehl_d=2, solver=solver, fit_intercept=False, tol=1e-4
    )
    model.fit(InProcessRanks(ranks), "")
    least, _ = optimum(machine, X, y, C * weights, d=2)
    assert model.objective_ * (1 - model.duality_gap_) <= least * (1 + 1e-7)
    assert model.objective_ == pytest.approx(objective(machine, model.coef_, X, y, C * weights, 2))
    assert machine not in SUM_TO_ZERO or np.abs(model.coef_.sum(axis=0)).max() < 1e-10


def wide_rows(n_rows, n_features, n_classes):
    X = sparse.random_array((n_rows, n_features), density=0.01, format="csr", rng=0)
    return X, (X @ np.random.default_rng(0).normal(size=(n_features, n_classes))).argmax(axis=1)


@pytest.mark.parametrize("machine", ["cs", "llw"])
def test_conjugate_gradients_and_descent_agree_on_wide_sparse_rows(machine):
    X, y = wide_rows(300, 2000, 11)
    ranks = InProcessRanks([RankData([Part(X[rank::3], y[rank::3])]) for rank in range(3)])
    newton = LinearMultiSVC(machine=machine, solver="newton", tol=1e-5).fit(ranks, "")
    descent = LinearMultiSVC(machine=machine, solver="bcd", tol=1e-5).fit(ranks, "")
    assert_same_optimum(newton, descent)
    recomputed = objective(machine, solved_coef(newton), with_ones(X.toarray()), y, 1)
    assert newton.objective_ == pytest.approx(recomputed, rel=1e-10)


def test_auto_finishes_what_descent_cannot():
    X, y = numbers(400, n_classes=4)
    X = np.column_stack([X * [1e4, 1e2, 1, 1, 1], np.zeros((400, 260))])
    with pytest.warns(ConvergenceWarning, match='standardize=True, use solver="auto"'):
        LinearMultiSVC(solver="bcd", max_iter=200).fit(X, y)
    assert_same_optimum(
        LinearMultiSVC(max_iter=200).fit(X, y), LinearMultiSVC(solver="newton").fit(X, y)
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_threads_reach_the_same_optimum_every_time(solver):
    X, y = numbers(150_000)
    one, three, again = (
        LinearMultiSVC(machine="cs", C=0.01, solver=solver, n_jobs=n_jobs).fit(X, y)
        for n_jobs in (1, 3, 3)
    )
    assert one.objective_ != three.objective_
    assert np.array_equal(three.coef_, again.coef_)
    assert_same_optimum(one, three)


def risk_minimiser(machine, probabilities, **options):
    """The scores at a single point, where a large C leaves the penalty no say."""
    m = len(probabilities)
    model = LinearMultiSVC(machine=machine, C=1e4, fit_intercept=False, tol=1e-12, **options)
    return model.fit(np.ones((m, 1)), np.arange(m), probabilities).coef_[:, 0]


def test_theorem_3_the_plain_hinge_singles_out_the_rarest_class():
    assert risk_minimiser("mmr", [0.4, 0.3, 0.2, 0.1]) == pytest.approx([1, 1, 1, -3], abs=1e-4)


@pytest.mark.parametrize("d", [1, 2.5])
def test_theorem_4_the_weighted_hinge_gives_the_bayes_rule_without_a_majority(d):
    scores = risk_minimiser("ehl", [0.3, 0.4, 0.2, 0.1], ehl_d=d)
    assert -scores == pytest.approx([1, -3, 1, 1], abs=1e-4)


@pytest.mark.parametrize("machine", ["amo", "atm"])
def test_theorem_5_maxima_collapse_without_a_large_majority(machine):
    assert risk_minimiser(machine, [0.8, 0.1, 0.06, 0.04]) == pytest.approx(
        [3, -1, -1, -1], abs=1e-4
    )
    with pytest.warns(UserWarning, match="collapsed.*above 3/4"):
        assert risk_minimiser(machine, [0.7, 0.2, 0.06, 0.04]) == pytest.approx([0] * 4, abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_only_a_collapsed_maximum_warns(data_dir):
    LinearMultiSVC(machine="amo", C=4).fit(*read(data_dir, "iris"))
    LinearMultiSVC(machine="llw", C=1e-6).fit(*read(data_dir, "iris"))


def test_lemma_2_ehl_reproduces_the_machine_of_lee_lin_and_wahba(data_dir):
    X, y = read(data_dir, "iris")
    m, is_own = 3, np.eye(3)[y]
    codes = np.where(is_own, 1, -1 / (m - 1))
    coef = cp.Variable((m, 5))
    loss = cp.sum(cp.multiply(1 - is_own, cp.pos(with_ones(X) @ coef.T - codes)))
    total = cp.sum_squares(coef) / 2 + loss / (m - 1)
    cp.Problem(cp.Minimize(total), [cp.sum(coef, axis=0) == 0]).solve(cp.CLARABEL)
    model = LinearMultiSVC(machine="ehl", ehl_d=1, tol=1e-10).fit(X, y)
    assert np.abs(coef.value).max() > 0.3
    np.testing.assert_allclose(solved_coef(model), (m - 1) * coef.value, atol=1e-3)
