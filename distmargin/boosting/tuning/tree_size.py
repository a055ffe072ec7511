"""`max_leaf_nodes="auto"`: a size that follows the data's signal, not only its row count.

One pilot classification tree is grown on four folds until it fits them. Each first part of it is a
smaller tree, so scoring it on the fifth fold is a trial of every size at the price of one tree.
Each booster derives its own size from what that shows.
"""

import math

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import RawRows
from distmargin.boosting.rows import LabelledRows, RowSet
from distmargin.boosting.settings import Pilot
from distmargin.compute import blocks
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import draw, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.data.memory import give_back_freed
from distmargin.trees.arrays import Labels, Weights
from distmargin.trees.binning.selection import FeatureSelector
from distmargin.trees.forest import find_leaves
from distmargin.trees.growing.grower import Grower, TreeParams
from distmargin.trees.growing.histograms import CLASS_BITS, sum_by_leaf

_CODE_BITS = 30
_MAX_PILOT_LEAVES = 2**14
_MAX_PILOT_SUMS = 2**21  # leaves times classes
_MANY_ROWS = 2**21


def tree_size(
    raw: RawRows, rows: LabelledRows, is_held_out: Array, n_rows: float
) -> tuple[int, str]:
    """The leaves for the fit's algorithm, and the reason. Every rank must call this."""
    row_set, size = raw.row_set(rows), raw.size
    per_tree, _ = automatic.feature_shares(raw.params, size, raw.objective.feature_share)
    codes, salt = (
        raw.algorithm.class_codes(row_set.n_classes),
        seed_for(raw.params.random_state, "pilot"),
    )
    pilot = grow_pilot(row_set, is_held_out, codes, per_tree, salt)._replace(n_rows=n_rows)
    reason = (
        f"a pilot tree fits its rows with {pilot.full_size:,} leaves, and best predicts the "
        f"held-out ones with {pilot.best_size:,}"
    )
    if (
        per_tree < 1 and not size.is_like_text
    ):  # it saw few of many dense columns, so it is too small
        pilot = pilot._replace(best_size=round(pilot.best_size * (1 + size.width)))
    return raw.algorithm.automatic_leaves(pilot, row_set.n_classes), reason


def grow_pilot(
    rows: RowSet, is_held_out: Array, codes: Array | None, feature_share: float, salt: np.uint64
) -> Pilot:
    """With `codes` (classes, k), it is a regression tree on those. Every rank must call this."""
    data, n_classes, collective, threads = rows.local, rows.n_classes, rows.collective, rows.threads
    sides, exponent = _sides(rows, is_held_out)
    row_indices = [np.flatnonzero(side).astype(np.uint32) for side in sides]

    lanes = blocks.width_for(n_classes + 1)
    limits = TreeParams(min(_MAX_PILOT_LEAVES, _MAX_PILOT_SUMS // n_classes))
    if codes is None:
        grown_on, unit, grown_lanes = (sides[0] << CLASS_BITS) | data.labels, 2.0**exponent, lanes
    elif rows.n_rows >= _MANY_ROWS and np.array_equal(codes, np.eye(n_classes)):
        # The same sums as below from a quarter of the bytes, which is worth other kernels.
        unit, grown_lanes = 2.0**-_CODE_BITS, lanes
        grown_on = np.ceil(np.ldexp(sides[0], exponent + _CODE_BITS)).astype(np.int64)
        grown_on = (grown_on << CLASS_BITS) | data.labels
    else:
        unit, grown_lanes = 2.0**-_CODE_BITS, blocks.width_for(codes.shape[1] + 1)
        grown_on = blocks.zeros(len(data), np.int32, grown_lanes)
        _weigh_codes(
            codes,
            data.labels,
            np.ldexp(sides[0], exponent + _CODE_BITS),
            blocks.as_matrix(grown_on),
        )
    del sides  # to be found again, because growing is the peak of a fit's memory
    give_back_freed(len(data))
    grower = Grower(data.layout, data.binned, grown_lanes, collective, threads)
    if feature_share < 1:
        is_chosen = draw(np.arange(len(data.layout.features), dtype=np.uint64), salt, feature_share)
        selector = FeatureSelector(data.layout, data.binned, threads)
        grower.narrow_to(*selector.select(is_chosen, row_indices[0]))
    leaves = np.zeros(len(data), np.int32)
    structure = grower.grow(grown_on, unit, row_indices[0], limits, salt, math.inf, leaves)
    del grower, grown_on
    find_leaves(structure, data.layout, data.binned, row_indices[1], leaves, threads)

    n_leaves = len(structure.splits) + 1
    statistics = [(side << CLASS_BITS) | data.labels for side in _sides(rows, is_held_out)[0]]
    local = [
        sum_by_leaf(*side, leaves, n_leaves, lanes, threads)[:, :n_classes]
        for side in zip(statistics, row_indices, strict=True)
    ]
    sums = collective.allreduce(np.stack(local, axis=1))
    return _judge(np.ascontiguousarray(structure.splits["children"]), sums, rows.n_rows)


def _sides(rows: RowSet, is_held_out: Array) -> tuple[list[Array], int]:
    """The rows' fixed-point weights in growing and in scoring, and the exponent of those."""
    integers, exponent = to_fixed_point(rows.local.weights, rows.n_rows, rows.collective)
    return [integers * ~is_held_out, integers * is_held_out], exponent


def _judge(children: Array, sums: Array, n_rows: float) -> Pilot:
    """`sums` (leaves, 2, classes) are the weights of the grown and of the held-out rows."""
    n_leaves = len(sums)
    claimed, hits = np.empty((2, 2 * n_leaves - 1))
    _score_nodes(children, sums, np.empty(n_leaves - 1, np.int64), claimed, hits)
    claims, gains = (each[children].sum(axis=1) - each[: n_leaves - 1] for each in (claimed, hits))
    brier_scores = np.cumsum(np.append(0, claims - 2 * gains))
    signal = gains.sum() / claims.sum() if claims.sum() > 0 else 1.0
    return Pilot(n_leaves, int(np.argmin(brier_scores)) + 1, float(np.clip(signal, 0, 1)), n_rows)


@kernel
def _weigh_codes(codes: Array, labels: Labels, weights: Weights, out: Array) -> None:
    """Set `out` (rows, lanes) to each row's code times its weight, and its weight in the last."""
    for row in range(len(labels)):
        weight = np.ceil(weights[row])
        for i in range(codes.shape[1]):
            out[row, i] = np.int32(codes[labels[row], i] * weight)
        out[row, -1] = np.int32(weight)


@kernel
def _score_nodes(children: Array, sums: Array, homes: Array, claimed: Array, hits: Array) -> None:
    """Were a node to answer with a class drawn by its shares: the hits it expects, and gets.

    Node i is split i, and leaf i is node ~i, counted from the end. A split's sums replace those of
    its leftmost leaf, which `homes` (splits,) records.
    """
    for node in range(2 * len(sums) - 2, -1, -1):
        home = 2 * len(sums) - 2 - node
        if node < len(children):
            left, right = children[node, 0], children[node, 1]
            home = homes[node] = ~left if left < 0 else homes[left]
            other = ~right if right < 0 else homes[right]
            for side in range(2):
                for c in range(sums.shape[2]):
                    sums[home, side, c] += sums[other, side, c]
        grown = held = 0
        squares = products = 0.0
        for c in range(sums.shape[2]):
            grown, held = grown + sums[home, 0, c], held + sums[home, 1, c]
            squares += float(sums[home, 0, c]) ** 2
            products += float(sums[home, 0, c]) * sums[home, 1, c]
        claimed[node] = squares / float(max(grown, 1)) ** 2 * held
        hits[node] = products / max(grown, 1)
