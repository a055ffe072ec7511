"""The curvature of the smoothed loss: `sum_i cost_i (A_y' J_i A_y) kron (x_i x_i')`.

J_i is the Jacobian of row i's projection. It is zero at a corner of the feasible set, so only the
other rows, the free ones, are read. `problem.py` defines the remaining symbols. Every rank
must call the public functions here.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline, kernel, subroutine
from distmargin.svm.dual import blocks, wide
from distmargin.svm.dual import wide_rows as strips
from distmargin.svm.dual.problem import Examples, Problem, as_vectors
from distmargin.svm.dual.rows import FeatureRows, add_row, prefetch_row, scores_of, span
from distmargin.svm.machines import Margins

_WIDTH = 8  # features in a vector
_PANEL = 4  # rows added to a Gram matrix in one visit
_LOOKAHEAD = 8
_ROWS_PER_THREAD = 1024
_SCRATCH_BYTES = 2**28  # for all threads' matrices


class FreeRows(NamedTuple):
    rows: Array  # int64
    tied: Array  # of every row: whether the block's sum is held at 1
    duals: Array  # of every row


class _Gram(NamedTuple):
    """A sum of `cost x x'` in the making, as a lower triangle of vectors of features."""

    matrix: Array  # p rows of ceil(p / 8) vectors, end to end
    panel: Array  # the next four rows to add, each times the root of its cost
    panel_cells: Array  # the same memory, as four rows of numbers

    @classmethod
    def of_zeros(cls, n_features: int) -> "_Gram":
        panel = _zero_rows(_PANEL, n_features)
        return cls(_zero_rows(n_features, n_features), panel, panel["lanes"].reshape(_PANEL, -1))


def _zero_rows(n_rows: int, n_features: int) -> Array:
    return simd.zeros(n_rows * -(-n_features // _WIDTH), np.float64, _WIDTH)


def times(problem: Problem, free: FreeRows, vector: Array) -> Array:
    """The curvature's product with an array shaped like W."""

    def multiply(start: int, stop: int) -> Array:
        product, share = problem.new_coef(), free._replace(rows=free.rows[start:stop])
        run = wide.by_width(problem.lanes, _multiply, wide.multiply)
        run(problem.examples, share, as_vectors(vector), as_vectors(product))
        return product

    shares = problem.threads.over_rows(multiply, len(free.rows), problem.row_cost)
    return problem.total_array(shares)


def by_pair_of_classes(problem: Problem, free: FreeRows) -> Array:
    """The curvature before centring: a lower triangle for each of `np.tril_indices(m)`.

    Rows with the same label and free lanes have the same `A_y' J A_y`. They are brought together
    and summed into one Gram matrix, so a row costs the same however many pairs it touches.
    """
    m, p = problem.n_classes, problem.n_features
    examples = problem.examples._replace(margins=problem.examples.margins._replace(centred=False))
    tags = simd.pad(np.random.default_rng(0).random((m, m)) / m, np.float64, problem.lanes)
    order = np.empty_like(free.rows)
    wide.by_width(problem.lanes, _tag_patterns, wide.tag_patterns)(examples, free, tags, order)
    order.sort()
    order &= 2**32 - 1
    n_pairs = m * (m + 1) // 2
    most = min(len(order) // _ROWS_PER_THREAD, _SCRATCH_BYTES // (8 * n_pairs * p * p))
    shares = np.array_split(order, max(1, min(problem.threads.count, most)))

    def add(thread: int) -> Array:
        pairs, column = _zero_rows(n_pairs * p, p), np.empty((1, problem.lanes))
        share = free._replace(rows=shares[thread])
        run = wide.by_width(problem.lanes, _add_groups, _add_wide_groups)
        run(examples, share, _Gram.of_zeros(p), as_vectors(column), column[0, :m], pairs)
        return pairs["lanes"].reshape(n_pairs, p, -1)

    return problem.total_array(problem.threads.run(add, len(shares)))[:, :, :p]


def assemble(problem: Problem, pairs: Array) -> Array:
    """The whole matrix, ordered by class and then by feature. It needs no other rank."""
    m, p = problem.n_classes, problem.n_features
    first, second = np.tril_indices(m)
    pairs = np.where(np.tri(p, dtype=bool), pairs, pairs.transpose(0, 2, 1))
    matrix = np.empty((m, p, m, p))
    matrix[first, :, second] = matrix[second, :, first] = pairs
    if problem.examples.margins.centred:
        matrix -= matrix.mean(axis=0, keepdims=True)
        matrix -= matrix.mean(axis=2, keepdims=True)
    return matrix.reshape(m * p, m * p)


def gram(problem: Problem) -> Array:
    """The lower triangle of `sum_i cost_i x_i x_i'` over all rows."""
    p, examples = problem.n_features, problem.examples

    def add(start: int, stop: int) -> Array:
        total = _Gram.of_zeros(p)
        _add_rows(examples.rows, examples.costs, start, stop, total)
        return total.matrix["lanes"].reshape(p, -1)

    shares = problem.threads.over_rows(add, problem.n_rows, problem.row_cost)
    return problem.total_array(shares)[:, :p]


def gram_diagonal(problem: Problem) -> Array:
    return problem.total_array([own_gram_diagonal(problem)])


def own_gram_diagonal(problem: Problem) -> Array:
    """`sum_i cost_i x_i^2` over this rank's rows. It needs no other rank."""

    def add(start: int, stop: int) -> Array:
        total = np.zeros(problem.n_features)
        _add_squares(problem.examples.rows, problem.examples.costs, start, stop, total)
        return total

    return np.asarray(functools.reduce(np.add, problem.threads.over_rows(add, problem.n_rows)))


@inline
def _response(
    margins: Margins, y: int, block: simd.Vector, tied: bool, scores: simd.Vector
) -> simd.Vector:
    """`A_y' J A_y scores`."""
    change = blocks.jacobian(margins, y, block, tied, blocks.margins_at(margins, y, scores))
    return blocks.pull(margins, y, change)


@kernel
def _multiply(examples: Examples, free: FreeRows, vector: Array, product: Array) -> None:
    """Add the free rows' curvature times `vector` to `product`. Both are (p,) vectors."""
    rows, labels, costs, margins = examples
    for i in free.rows:
        scores = scores_of(rows, i, vector)
        response = _response(margins, labels[i], simd.load(free.duals, i), free.tied[i], scores)
        add_row(rows, i, response * costs[i], product)


@kernel
def _tag_patterns(examples: Examples, free: FreeRows, tags: Array, keys: Array) -> None:
    """Put a hash of each free row's label and free lanes above its number.

    `tags` is (m,) vectors of random numbers below 1 / m. `keys` has an int64 for each free row.
    """
    for k in range(len(keys)):
        i = free.rows[k]
        y = examples.labels[i]
        lanes = blocks.free_lanes(examples.margins, y, simd.load(free.duals, i))
        tag = np.int64(simd.total(lanes * simd.load(tags, y)) * 2**30)
        keys[k] = (2 * tag + free.tied[i]) << 32 | i


@kernel
def _add_groups(
    examples: Examples,
    free: FreeRows,
    group: _Gram,
    column: Array,
    column_cells: Array,
    pairs: Array,
) -> None:
    """Add the free rows, sorted by pattern, to `pairs`: m (m + 1) / 2 matrices like `group`'s.

    `group` is zero before and after. `column`, (1,) vectors, is room for one column of
    `A_y' J A_y`, and `column_cells`, (m,), is the same memory.
    """
    rows, labels, costs, margins = examples
    last, waiting = len(free.rows) - 1, np.int64(0)
    for position in range(last + 1):
        ahead = free.rows[min(position + _LOOKAHEAD, last)]
        prefetch_row(rows, ahead)
        simd.prefetch(free.duals, ahead)
        i, following = free.rows[position], free.rows[min(position + 1, last)]
        y, block, tied = labels[i], simd.load(free.duals, i), free.tied[i]
        lanes_after = blocks.free_lanes(margins, y, simd.load(free.duals, following))
        ends = position == last or labels[following] != y or free.tied[following] != tied
        ends = ends or simd.any_nonzero(blocks.free_lanes(margins, y, block) - lanes_after)
        waiting = _add_row(rows, i, costs[i], group, waiting, ends)
        if not ends:
            continue
        for c in range(len(column_cells)):
            unit = simd.where_lane_is(c, 1.0, simd.zero(column))
            simd.store(column, 0, _response(margins, y, block, tied, unit))
            for d in range(c + 1):
                if column_cells[d] != 0:
                    pair = c * (c + 1) // 2 + d
                    _add_multiple(group.matrix, rows.width, column_cells[d], pairs, pair)
        _clear(group.matrix)


@kernel
def _add_wide_groups(
    examples: Examples,
    free: FreeRows,
    group: _Gram,
    column: Array,
    column_cells: Array,
    pairs: Array,
    room: Array,
) -> None:
    """The twin of `_add_groups`, like those of `wide.py`."""
    rows, labels, costs, margins = examples
    last, waiting, lanes, difference = len(free.rows) - 1, np.int64(0), room[0], room[1]
    for position in range(last + 1):
        i, following = free.rows[position], free.rows[min(position + 1, last)]
        y, tied = labels[i], free.tied[i]
        strips.free_lanes(margins, y, free.duals[i], lanes)
        strips.free_lanes(margins, y, free.duals[following], difference)
        strips.combine(difference, -1.0, lanes, difference)
        ends = position == last or labels[following] != y or free.tied[following] != tied
        ends = ends or strips.any_nonzero(difference)
        waiting = _add_row(rows, i, costs[i], group, waiting, ends)
        if not ends:
            continue
        for c in range(len(column_cells)):
            strips.clear(column[0])
            column_cells[c] = 1.0
            strips.response(margins, y, lanes, tied, column[0])
            for d in range(c + 1):
                if column_cells[d] != 0:
                    pair = c * (c + 1) // 2 + d
                    _add_multiple(group.matrix, rows.width, column_cells[d], pairs, pair)
        _clear(group.matrix)


@kernel
def _add_rows(rows: FeatureRows, costs: Array, start: int, stop: int, total: _Gram) -> None:
    """Add `cost x x'` of rows `start:stop` to `total`. `costs` is (n,)."""
    waiting = np.int64(0)
    for i in range(start, stop):
        waiting = _add_row(rows, i, costs[i], total, waiting, i == stop - 1)


@kernel
def _add_squares(rows: FeatureRows, costs: Array, start: int, stop: int, total: Array) -> None:
    """Add `cost x^2` of rows `start:stop` to `total`, (p,). `costs` is (n,)."""
    for i in range(start, stop):
        value, feature, count = span(rows, i)
        for k in range(count):
            total[rows.features[feature + k]] += costs[i] * rows.values[value + k] ** 2


@subroutine
def _add_row(
    rows: FeatureRows, row: int, cost: float, total: _Gram, waiting: Any, ends: bool
) -> Any:
    """Put a row behind the `waiting` ones in the panel, and return how many wait now."""
    matrix, panel, cells = total
    value, feature, count = span(rows, row)
    root = np.sqrt(cost)
    for k in range(count):
        cells[waiting, np.uint32(rows.features[feature + k])] = root * rows.values[value + k]
    if waiting + 1 < _PANEL and not ends:
        return waiting + 1
    step = len(panel) // _PANEL
    for k in range(step):
        x0, x1 = simd.load(panel, k), simd.load(panel, step + k)
        x2, x3 = simd.load(panel, 2 * step + k), simd.load(panel, 3 * step + k)
        for j in range(np.uint64(k * _WIDTH), np.uint64(rows.width)):
            outer = (x0 * cells[0, j] + x1 * cells[1, j]) + (x2 * cells[2, j] + x3 * cells[3, j])
            place = np.int64(j) * step + k
            simd.store(matrix, place, simd.load(matrix, place) + outer)
    _clear(panel)
    return 0


@subroutine
def _add_multiple(matrix: Array, n_features: int, factor: float, pairs: Array, pair: int) -> None:
    """Add `factor` times a `_Gram.matrix` to matrix number `pair` of those that fill `pairs`."""
    step, offset = len(matrix) // n_features, pair * len(matrix)
    for j in range(n_features):
        for k in range(j * step, j * step + j // _WIDTH + 1):
            added = simd.load(pairs, offset + k) + simd.load(matrix, k) * factor
            simd.store(pairs, offset + k, added)


@inline
def _clear(vectors: Array) -> None:
    """Set a one-dimensional array of vectors to zero."""
    for k in range(len(vectors)):
        simd.store(vectors, k, simd.zero(vectors))
