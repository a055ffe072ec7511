"""`max_leaf_nodes="auto"`: a size that follows the data's signal, not only its row count.

One pilot classification tree is grown on four folds until it fits them. Each first part of it is a
smaller tree, so scoring it on the fifth fold is a trial of every size at the price of one tree.
Each booster derives its own size from what that shows.
"""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import RawRows
from distmargin.boosting.learners.rounding import Rounding
from distmargin.boosting.rows import LabelledRows, RowSet
from distmargin.boosting.settings import Pilot
from distmargin.compute import blocks
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import draw, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.trees.arrays import Labels, RowIndices, Weights
from distmargin.trees.binning.selection import Selector
from distmargin.trees.forest import TreeStructure, find_leaves
from distmargin.trees.growing.grower import Grower, TreeParams
from distmargin.trees.growing.histograms import CLASS_BITS, sum_by_leaf

_MAX_PILOT_LEAVES = 2**14
_MAX_PILOT_SUMS = 2**21  # leaves times classes
_MOST_ROWS = 2**20  # of which it takes a sample, or it would be the peak of a fit's memory
_GROWTH = 0.8  # the power of the rows with which its sizes grow


def size_for_fit(raw: RawRows, rows: LabelledRows, is_held_out: Array) -> tuple[int, str]:
    """`tree_size` for all of a fit's rows. Every rank must call this."""
    known, n_rows = raw.observations, raw.size.n_rows
    share = min(_MOST_ROWS / (n_rows * known.rows_per_observation), 1)
    if share < 1:
        is_drawn = draw(rows.hashes, seed_for("pilot's rows"), share) | known.is_heavy
        is_drawn &= rows.weights > 0
        rows, is_held_out = rows.where(is_drawn), is_held_out[is_drawn]
        rows = replace(rows, weights=rows.weights * np.where(known.is_heavy[is_drawn], share, 1))
    return tree_size(raw, raw.row_set(rows), is_held_out, n_rows, share)


def tree_size(
    raw: RawRows, row_set: RowSet, is_held_out: Array, n_rows: float, share: float = 1
) -> tuple[int, str]:
    """The leaves for `n_rows`, of which these are a `share`, and the reason.

    Every rank must call this.
    """
    size, n_distinct = raw.size, n_rows * share * raw.observations.rows_per_observation
    per_tree, _ = automatic.feature_shares(raw.params, size, raw.objective.feature_share)
    codes, salt = (
        raw.algorithm.class_codes(row_set.n_classes),
        seed_for(raw.params.random_state, "pilot"),
    )
    pilot = grow_pilot(row_set, is_held_out, codes, per_tree, salt, n_distinct)
    reason = (
        f"a pilot tree fits its rows with {pilot.full_size:,} leaves, and best predicts the "
        f"held-out ones with {pilot.best_size:,}"
    )
    full_size, best_size = (min(round(n / share**_GROWTH), _MAX_PILOT_LEAVES) for n in pilot[:2])
    pilot = pilot._replace(full_size=full_size, best_size=best_size, n_rows=n_rows)
    if (
        per_tree < 1 and not size.is_like_text
    ):  # it saw few of many dense columns, so it is too small
        pilot = pilot._replace(best_size=round(pilot.best_size * (1 + size.width)))
    return raw.algorithm.automatic_leaves(pilot, row_set.n_classes), reason


def grow_pilot(
    rows: RowSet,
    is_held_out: Array,
    codes: Array | None,
    feature_share: float,
    salt: np.uint64,
    n_distinct: float,
) -> Pilot:
    """With `codes` (classes, k), it is a regression tree on those. Every rank must call this."""
    data, n_classes, collective, threads = rows.local, rows.n_classes, rows.collective, rows.threads
    grown = np.flatnonzero(~is_held_out).astype(np.uint32)
    structure = _grow(rows, grown, codes, feature_share, salt, n_distinct)
    leaves, n_leaves = np.empty(len(data), np.int32), len(structure.splits) + 1
    find_leaves(structure, data.layout, data.binned, leaves, threads)
    leaves *= 2
    leaves += is_held_out
    lanes = blocks.width_for(n_classes + 1)
    local = sum_by_leaf(_packed(rows)[0], leaves, 2 * n_leaves, lanes, threads)[:, :n_classes]
    sums = collective.allreduce(np.ascontiguousarray(local)).reshape(n_leaves, 2, n_classes)
    return _judge(np.ascontiguousarray(structure.splits["children"]), sums, n_distinct)


def _grow(
    rows: RowSet,
    grown: RowIndices,
    codes: Array | None,
    feature_share: float,
    salt: np.uint64,
    n_distinct: float,
) -> TreeStructure:
    """With the types of the booster's own trees, so that it needs no other kernels."""
    data, sum_type = rows.local, cast(DTypeLike, np.int64)
    if codes is None:
        statistics, unit = _packed(rows)
        statistics, lanes = statistics[grown], blocks.width_for(rows.n_classes + 1)
    else:
        rounding, lanes = Rounding(rows, n_distinct), blocks.width_for(codes.shape[1] + 1)
        scale, statistics = rounding.scale(1, 1), blocks.zeros(len(grown), np.int32, lanes)
        unit, sum_type = scale.unit, rounding.sum_type
        _weigh_codes(codes, data.labels, data.weights, grown, unit, blocks.as_matrix(statistics))
    is_chosen = None
    if feature_share < 1:
        is_chosen = draw(np.arange(len(data.layout.features), dtype=np.uint64), salt, feature_share)
    grower = Grower(data.layout, data.binned, lanes, sum_type, rows.collective, rows.threads)
    grower.use(*Selector(data.layout, data.binned, rows.threads).select(grown, is_chosen))
    limits = TreeParams(min(_MAX_PILOT_LEAVES, _MAX_PILOT_SUMS // rows.n_classes))
    return grower.grow(statistics, unit, limits, salt, math.inf, None)


def _packed(rows: RowSet) -> tuple[Array, float]:
    """Each row's weight and class in one word, and the weights' unit."""
    integers, exponent = to_fixed_point(rows.local.weights, rows.n_rows, rows.collective)
    integers <<= CLASS_BITS
    integers |= rows.local.labels
    return integers, 2.0**exponent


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
def _weigh_codes(
    codes: Array, labels: Labels, weights: Weights, rows: RowIndices, unit: float, out: Array
) -> None:
    """Set `out` (rows, lanes) to each row's code times its weight, and its weight in the last."""
    for i in range(len(rows)):
        code, weight = codes[labels[rows[i]]], np.ceil(weights[rows[i]] / unit)
        for lane in range(len(code)):
            out[i, lane] = np.int32(code[lane] * weight)
        out[i, -1] = np.int32(weight)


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
