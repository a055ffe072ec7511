"""One rank's share of an SVM problem, and the certificate that all solvers work to tighten.

With a_i the dual block of row i, and `V(a) = sum_i cost_i A_y' a_i x_i'`:

    primal   P(W) = 0.5 |W|^2 + sum_i cost_i L_i(W)
    dual     D(a) = sum_i cost_i target_y . a_i - 0.5 |V(a)|^2

Any W and any feasible a give D(a) <= optimum <= P(W). W and V have one row for each feature and
one column for each class, padded to whole vectors, and every rank holds the same bits of both.

In this package's shapes n counts a rank's rows, p the features and m the classes. A *vector* has a
lane for each class, so W is (p,) vectors and the blocks are (n,) vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.svm.dual import blocks, wide
from distmargin.svm.dual.exchange import sum_sparse
from distmargin.svm.dual.rows import FeatureRows, scores_of, squared_norms
from distmargin.svm.machines import Machine, Margins, margins_of, padded_classes

MAX_COEFFICIENTS = 2**27  # 1 GiB for each of a solver's copies of W
MAX_DUALS_PER_RANK = 2**29  # Newton's method keeps 32 bytes for each: 16 GiB

# The products of two such numbers, summed over every row, must still be finite.
_MAX_MAGNITUDE = 1e100


class Examples(NamedTuple):
    """What kernels need of a problem."""

    rows: FeatureRows
    labels: Array  # (n,) int32
    costs: Array  # (n,): C times the row's weight
    margins: Margins


@dataclass
class Iterate:
    """Where a solver stands. Another solver can carry on from it."""

    coef: Array  # W
    duals: Array  # this rank's blocks a, as vectors
    dual_coef: Array  # V(a)


class Bounds(NamedTuple):
    """P(W) and D(a) of an iterate, and the two parts of the gap between them."""

    primal: float
    dual: float
    mismatch: float  # 0.5 |W - V|^2

    @property
    def gap(self) -> float:
        return self.primal - self.dual

    @property
    def slack(self) -> float:
        """`sum_i cost_i (L_i - a_i . g_i)`: how far the blocks are from the best for W."""
        return self.gap - self.mismatch


class Problem:
    """Every rank must construct this, and call its methods in the same order."""

    def __init__(
        self,
        rows: FeatureRows,
        labels: Array,
        costs: Array,
        machine: Machine,
        n_classes: int,
        collective: Collective,
        threads: Threads,
    ) -> None:
        self.examples = Examples(rows, labels, costs, margins_of(machine, n_classes))
        self.n_rows, self.n_features, self.n_classes = len(labels), rows.width, n_classes
        self.n_unknowns, self.lanes = rows.width * n_classes, padded_classes(n_classes)
        self.collective, self.threads = collective, threads
        # One row's work, in the light passes by which `Threads` sizes a job.
        self.row_cost = 1 + len(rows.values) * self.lanes // (256 * max(self.n_rows, 1))
        self.norms = np.empty(self.n_rows)  # |x|^2
        threads.over_rows(lambda a, b: squared_norms(rows, a, b, self.norms), self.n_rows)
        with np.errstate(over="ignore", invalid="ignore"):
            local = [costs.sum(), (costs * self.norms).sum(), self.n_rows]
        totals = collective.allreduce(np.array(local)).tolist()
        total_cost, total_curvature, self.total_rows = totals
        if not (total_cost < _MAX_MAGNITUDE and total_curvature < _MAX_MAGNITUDE):
            raise ValueError(
                "C, the weights and the features are so large that the objective would overflow. "
                "Lower C or the weights, or pass standardize=True."
            )
        if total_cost == 0:
            raise ValueError("C times the weight is zero for every row. Raise C or the weights.")
        margins = self.examples.margins
        terms = margins.targets["lanes"][0] * margins.weights["lanes"][0]
        self.objective_at_zero = total_cost * float(terms.max() if machine.maximum else terms.sum())

    def new_coef(self) -> Array:
        coef: Array = simd.zeros(self.n_features, np.float64, self.lanes)["lanes"]
        return coef

    def new_blocks(self) -> Array:
        return simd.zeros(self.n_rows, np.float64, self.lanes)

    def start(self, coef: Array | None = None) -> Iterate:
        """Zero duals, beside zero coefficients or those given, of shape (features, classes)."""
        start = self.new_coef() if coef is None else self.coef_from(coef)
        return Iterate(start, self.new_blocks(), self.new_coef())

    def coef_from(self, unpadded: Array) -> Array:
        coef = self.new_coef()
        coef[:, : self.n_classes] = unpadded
        self.centre(coef)
        return coef

    def centre(self, coef: Array) -> None:
        """Make the classes sum to zero if the machine demands it, which rounding erodes."""
        if self.examples.margins.centred:
            coef[:, : self.n_classes] -= coef.sum(axis=1, keepdims=True) / self.n_classes

    def total(self, shares: Sequence[Any]) -> Array:
        """Add up a few numbers from each thread, over all ranks."""
        return self.collective.allreduce(np.sum(shares, axis=0))

    def total_array(self, shares: Sequence[Array]) -> Array:
        """Add up an array from each thread, over all ranks. The arrays are overwritten."""
        for share in shares[1:]:
            np.add(shares[0], share, shares[0])
        return sum_sparse(shares[0], self.collective)

    def bounds(self, iterate: Iterate) -> Bounds:
        return bounds_from(iterate, *self.losses_and_gains(iterate.coef, iterate.duals))

    def losses_and_gains(self, coef: Array, duals: Array) -> list[float]:
        """The sums over all rows in P and in D."""
        sum_rows = wide.by_width(self.lanes, _losses_and_gains, wide.losses_and_gains)

        def measure(start: int, stop: int) -> tuple[float, float]:
            return sum_rows(self.examples, as_vectors(coef), duals, start, stop)

        sums = self.total(self.threads.over_rows(measure, self.n_rows, self.row_cost))
        return list(sums.tolist())


def check_size(n_rows: int, n_features: int, n_classes: int) -> None:
    """Refuse one rank's share of a problem before anything of its size is allocated."""
    if n_features * n_classes > MAX_COEFFICIENTS:
        raise ValueError(
            f"{n_features:,} features (after one-hot coding) times {n_classes:,} classes exceed "
            f"the limit of {MAX_COEFFICIENTS:,} coefficients. Drop id columns, or hash the "
            "features into fewer."
        )
    if n_rows * n_classes > MAX_DUALS_PER_RANK:
        raise ValueError(
            f"{n_rows:,} rows times {n_classes:,} classes exceed the limit of "
            f"{MAX_DUALS_PER_RANK:,} dual variables for one worker. Use more workers, or check "
            "that the label is not an id column."
        )


def bounds_from(iterate: Iterate, losses: float, gains: float) -> Bounds:
    """Complete the sums over rows in P and D with their quadratic terms."""
    primal, dual, mismatch = _half_squares(_flat(iterate.coef), _flat(iterate.dual_coef))
    return Bounds(losses + primal, gains - dual, mismatch)


def as_vectors(coef: Array) -> Array:
    """A view of a matrix with a vector for each row, as kernels take it."""
    return coef.view([("lanes", np.float64, (coef.shape[1],))])[:, 0]


def inner(left: Array, right: Array) -> float:
    """The inner product of two W. Unlike BLAS it rounds alike on every CPU, so ranks agree."""
    return _inner(_flat(left), _flat(right))


def _flat(coef: Array) -> Array:
    return as_vectors(coef.reshape(-1, 8))  # one width to compile


@kernel
def _inner(left: Array, right: Array) -> float:
    """The sum of the products of two equally long arrays of eight-lane vectors."""
    sums = simd.zero(left)
    for i in range(len(left)):
        sums += simd.load(left, i) * simd.load(right, i)
    result: float = simd.total(sums)
    return result


@kernel
def _half_squares(left: Array, right: Array) -> tuple[float, float, float]:
    """Half the squared norm of two arrays like `_inner`'s, and of their difference."""
    lefts = rights = differences = simd.zero(left)
    for i in range(len(left)):
        a, b = simd.load(left, i), simd.load(right, i)
        lefts, rights, differences = lefts + a * a, rights + b * b, differences + (a - b) * (a - b)
    return simd.total(lefts) / 2, simd.total(rights) / 2, simd.total(differences) / 2


@kernel
def _losses_and_gains(
    examples: Examples, coef: Array, duals: Array, start: int, stop: int
) -> tuple[float, float]:
    """The sums in P and D over rows `start:stop`. `coef` is (p,) vectors, `duals` (n,) vectors."""
    rows, labels, costs, margins = examples
    losses, gains = 0.0, simd.zero(duals)
    for i in range(start, stop):
        y = labels[i]
        targets = simd.load(margins.targets, y)
        violations = targets - blocks.margins_at(margins, y, scores_of(rows, i, coef))
        losses += costs[i] * blocks.loss(margins, y, violations)
        gains += targets * simd.load(duals, i) * costs[i]
    return losses, simd.total(gains)
