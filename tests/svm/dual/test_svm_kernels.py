"""The SVMs' kernels, against NumPy twins that spell out every matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from svm_oracle import MACHINES, objective

from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.engines.local import LocalEngine
from distmargin.svm import machines
from distmargin.svm.dual import curvature, wide
from distmargin.svm.dual.exchange import pack, sum_sparse, unpack
from distmargin.svm.dual.problem import Iterate, Problem, as_vectors
from distmargin.svm.dual.rows import FeatureRows
from distmargin.svm.solvers import descent, smooth
from distmargin.svm.solvers.gram import GramDescent
from distmargin.svm.solvers.newton import Newton

pytestmark = pytest.mark.kernels
cases = given(
    name=st.sampled_from(MACHINES),
    m=st.sampled_from([2, 3, 8, 11, 35]),
    p=st.sampled_from([1, 8, 13]),
    dense=st.booleans(),
    seed=st.integers(0, 1000),
)


class Twin:
    def __init__(self, name, m, p, dense, seed, n=30):
        self.rng = rng = np.random.default_rng(seed)
        self.name, self.m, self.machine = name, m, machines.MACHINES[name](m, 1.5)
        self.X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.7)
        self.y = rng.integers(m, size=n).astype(np.int32)
        self.costs = rng.lognormal(size=n)
        rows = (
            FeatureRows.of_dense(self.X)
            if dense
            else FeatureRows.of_sparse([sparse.csr_array(self.X)], p)
        )
        self.problem = Problem(
            rows, self.y, self.costs, self.machine, m, Collective.alone(), Threads()
        )

    def row(self, i):
        """A_y, the targets and the box's upper corner."""
        m, y = self.m, self.y[i]
        terms = [self.machine.own if c == y else self.machine.others for c in range(m)]
        A = np.array(
            [t.slope * np.eye(m)[c] + t.own_slope * np.eye(m)[y] for c, t in enumerate(terms)]
        )
        A = A @ (np.eye(m) - self.machine.sum_to_zero / m)
        return A, np.array([t.target for t in terms]), np.array([t.weight for t in terms])

    def project(self, point, upper):
        clipped = np.clip(point, 0, np.where(upper, np.inf, 0) if self.machine.maximum else upper)
        if not self.machine.maximum or clipped.sum() <= 1:
            return clipped
        ranked = np.sort(clipped)[::-1]
        return np.maximum(clipped - ((ranked.cumsum() - 1) / np.arange(1, self.m + 1)).max(), 0)

    def random_start(self):
        return self.problem.start(self.rng.normal(size=(self.X.shape[1], self.m)))

    def check(self, iterate, bounds):
        """The duals are feasible, V is theirs, and the bounds follow from their definitions."""
        duals, V, gains = iterate.duals["lanes"], 0, 0
        assert not duals[:, self.m :].any()
        for i, block in enumerate(duals[:, : self.m]):
            A, targets, upper = self.row(i)
            np.testing.assert_allclose(self.project(block, upper), block, atol=1e-14)
            V = V + self.costs[i] * np.outer(self.X[i], A.T @ block)
            gains += self.costs[i] * targets @ block
        W = iterate.coef[:, : self.m]
        np.testing.assert_allclose(iterate.dual_coef[:, : self.m], V, atol=1e-10)
        primal = objective(self.name, W.T, self.X, self.y, self.costs, 1.5)
        assert bounds == pytest.approx([primal, gains - (V**2).sum() / 2, ((W - V) ** 2).sum() / 2])


@pytest.mark.parametrize("is_even", [True, False], ids=["one rate", "a rate for each feature"])
@settings(max_examples=40)
@cases
def test_a_sweep_solves_each_block_exactly(is_even, name, m, p, dense, seed):
    twin = Twin(name, m, p, dense, seed, n=6)
    problem, iterate = twin.problem, twin.random_start()
    duals, idle = iterate.duals["lanes"][:, :m], np.zeros(6, np.uint8)
    rates = (descent._EvenRates if is_even else descent._FeatureRates)(problem, n_copies=2)
    steps = rates.steps()
    for i in twin.rng.integers(6, size=15):
        A, targets, upper = twin.row(i)
        before, old = iterate.coef[:, :m].copy(), duals[i].copy()
        order, coef = np.array([i], np.int32), as_vectors(iterate.coef)
        descent._sweep(problem.examples, steps, order, coef, iterate.duals, idle)
        change = twin.costs[i] * np.outer(twin.X[i] / steps.undo, A.T @ (duals[i] - old))
        np.testing.assert_allclose(iterate.coef[:, :m], before + change, atol=1e-12)
        gradient = targets - A @ (twin.X[i] @ iterate.coef[:, :m])
        np.testing.assert_allclose(twin.project(duals[i] + gradient, upper), duals[i], atol=1e-6)
        assert (idle[i] == 0) == (duals[i] != old).any()


@settings(max_examples=40)
@cases
def test_both_solvers_keep_their_bounds_true(name, m, p, dense, seed):
    twin = Twin(name, m, p, dense, seed)
    iterate = twin.random_start()
    for make in (descent.Descent, Newton):
        rounds = make(twin.problem, iterate, 0).rounds()
        for _ in range(3):
            twin.check(iterate, next(rounds))


@settings(max_examples=15)
@cases
def test_newtons_history_rebuilds_its_blocks(name, m, p, dense, seed):
    problem = Twin(name, m, p, dense, seed).problem
    iterate, rebuilt = problem.start(), problem.start()
    newton = Newton(problem, iterate, 0)
    for _ in zip(range(8), newton.rounds(), strict=False):
        pass
    Newton(problem, rebuilt, 0)._follow(newton.history())
    assert iterate.duals["lanes"].any()
    np.testing.assert_allclose(rebuilt.duals["lanes"], iterate.duals["lanes"], atol=1e-9)
    np.testing.assert_allclose(rebuilt.dual_coef, iterate.dual_coef, atol=1e-8)


@settings(max_examples=20)
@given(name=st.sampled_from(MACHINES), m=st.sampled_from([2, 3, 8, 35]), seed=st.integers(0, 1000))
def test_descent_on_a_kernel_matrix_keeps_its_bounds_true(name, m, seed):
    twin = Twin(name, m, 8, True, seed)
    identity = FeatureRows.of_sparse([sparse.eye_array(30, format="csr")], 30)
    problem = Problem(identity, twin.y, twin.costs, twin.machine, m, Collective.alone(), Threads())
    solver = GramDescent(twin.X @ twin.X.T, problem, 0, twin.rng.normal(size=(30, m)))
    rounds = solver.rounds()
    for advance in (solver.bounds, rounds.__next__, rounds.__next__):
        bounds = advance()
        of_rows = solver.coef(), solver._centred(solver._dual)[0].T
        coef, dual_coef = (twin.problem.coef_from(twin.X.T @ each) for each in of_rows)
        twin.check(Iterate(coef, solver.duals, dual_coef), bounds)


@settings(max_examples=15)
@cases
def test_products_with_each_rows_own_class(name, m, p, dense, seed):
    twin = Twin(name, m, p, dense, seed)
    rows, coef, margins = twin.problem.examples.rows, twin.rng.normal(size=(m, p)), np.empty(30)
    smooth._own_margins(rows, twin.y, coef, 0, 30, margins)
    np.testing.assert_allclose(margins, (twin.X * coef[twin.y]).sum(axis=1), atol=1e-12)
    for power in (1, 2):
        sums = np.zeros((m, p))
        smooth._add_to_own(rows, twin.y, twin.costs, power == 2, 0, 30, sums)
        expected = np.eye(m)[twin.y].T @ (twin.costs[:, None] * twin.X**power)
        np.testing.assert_allclose(sums, expected, atol=1e-12)


@settings(max_examples=60)
@cases
def test_the_curvature_is_the_derivative_of_the_blocks(name, m, p, dense, seed):
    twin = Twin(name, m, p, dense, seed)
    problem, duals, tied = twin.problem, twin.problem.new_blocks(), np.zeros(30, bool)
    expected = np.zeros((m * p, m * p))
    for i in range(30):
        A, _, upper = twin.row(i)
        point = twin.rng.normal(size=m) * 0.6 + 0.2
        duals["lanes"][i, :m] = block = twin.project(point, upper)
        tied[i] = twin.machine.maximum and block.sum() > 1 - 1e-12
        J = (
            np.array([twin.project(point + step, upper) - block for step in 1e-7 * np.eye(m)])
            / 1e-7
        )
        expected += twin.costs[i] * np.kron(A.T @ J @ A, np.outer(twin.X[i], twin.X[i]))
    free = curvature.FreeRows(np.arange(30), tied, duals)
    matrix = curvature.assemble(problem, curvature.by_pair_of_classes(problem, free))
    np.testing.assert_allclose(matrix, expected, atol=1e-5)
    vector = twin.random_start().coef
    product = curvature.times(problem, free, vector)[:, :m].T.ravel()
    np.testing.assert_allclose(product, matrix @ vector[:, :m].T.ravel(), atol=1e-9)
    gram = twin.X.T @ (twin.costs[:, None] * twin.X)
    assert linalg.norm(np.tril(curvature.gram(problem) - gram)) < 1e-10
    np.testing.assert_allclose(curvature.gram_diagonal(problem), gram.diagonal())


@pytest.mark.parametrize("density", [0, 0.02, 1])
@pytest.mark.parametrize("n_ranks", [2, 3])
def test_sums_are_exact_and_zeros_do_not_travel(n_ranks, density):
    arrays = [
        sparse.random_array((4001, 8), density=density, rng=r).toarray() for r in range(n_ranks)
    ]

    def program(data, collective, threads):
        assert np.array_equal(sum_sparse(arrays[collective.rank].copy(), collective), sum(arrays))
        yield collective.bytes_sent

    [sent] = LocalEngine([RankData([])] * n_ranks).attempt(program)
    assert sent < arrays[0].nbytes * (0.03 + 3 * density)
    assert np.array_equal(unpack(pack(arrays[0].ravel())), arrays[0].ravel())


def test_all_large_class_counts_share_their_kernels():
    for m in 33, 70, 200:
        twin = Twin("ww", m, 3, True, 0)
        twin.problem.bounds(twin.random_start())
    doubles = [s for s in wide.losses_and_gains.signatures if s[0][0][2].dtype.bitwidth == 64]
    assert len(doubles) == 1
