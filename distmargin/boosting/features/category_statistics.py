"""Class statistics for columns that have more categories than bins.

A category's statistic is the share of a class among its rows, shrunk towards the share among all
rows. A training row gets one that leaves out its own fold, and so its own label.
"""

import itertools

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.added_columns import (
    ALL_FOLDS,
    MAX_STATISTICS,
    N_FOLDS,
    CategoryStatistics,
)
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.data.holdout import RowIdentity
from distmargin.data.shard import Shard
from distmargin.data.table import batches_of
from distmargin.trees.arrays import Labels
from distmargin.trees.binning.edges import MAX_BINS

_CODE_LEVELS = 16
_PRIOR_ROWS = (0.25, 1, 4, 16, 64, 256)  # the strengths of shrinking that are tried


def large_features(shard: Shard) -> list[int]:
    return [f for f, values in sorted(shard.schema.categories.items()) if len(values) >= MAX_BINS]


def assign_folds(identity: RowIdentity) -> Array:
    """Each row's fold. Every rank must call this.

    No seed enters, so a warm start finds an earlier row in the fold that it had.
    """
    keys = mix_each(identity.division().keys, seed_for("folds"))
    folds = (keys % np.uint64(N_FOLDS)).astype(np.uint8)
    # Without one label's whole count, the statistics would betray that label by its absence.
    folds[identity.is_count()] = ALL_FOLDS
    return folds


def fit_statistics(
    shard: Shard, folds: Array, n_copies: float, collective: Collective
) -> tuple[CategoryStatistics, ...]:
    """Every rank must call this."""
    codes = _class_codes(len(shard.schema.classes))
    weights, _ = to_fixed_point(shard.weights, shard.total_rows * _CODE_LEVELS, collective)
    sums = {
        f: np.zeros((N_FOLDS + 1, len(shard.schema.categories[f]) + 1, codes.shape[1]), np.int64)
        for f in large_features(shard)
    }
    for table, start, stop, rows in itertools.chain.from_iterable(batches_of(shard.tables)):
        for feature, own in sums.items():
            (cells,) = table.columns(np.array([feature]), start, stop)
            _sum_codes(cells, folds[rows], shard.labels[rows], weights[rows], codes, own)
    return tuple(
        CategoryStatistics(feature, _means(collective.allreduce(own), n_copies))
        for feature, own in sums.items()
    )


def _class_codes(n_classes: int) -> Array:
    """What each class adds to each column, and then 1 for its weight: (classes, columns + 1)."""
    if n_classes <= MAX_STATISTICS:
        codes = np.eye(n_classes)[:, n_classes == 2 :]
    else:  # a random point for each class, which a few columns tell apart
        numbers = np.arange(n_classes * MAX_STATISTICS, dtype=np.uint64)
        codes = (mix_each(numbers, seed_for("codes")) % _CODE_LEVELS).reshape(n_classes, -1)
    return np.column_stack([codes, np.ones(n_classes)]).astype(np.int64)


def _means(sums: Array, n_copies: float) -> Array:
    """`CategoryStatistics.values`, shrunk as much as best predicts each fold from the others."""
    whole = sums.sum(axis=0)
    overall = whole.sum(axis=0)
    prior, row_weight = overall[:-1] / overall[-1], overall[-1] / n_copies
    folds = sums[:N_FOLDS]
    rest = np.concatenate([whole - folds, whole[None]]) / row_weight

    def shrunk(prior_rows: float) -> Array:
        return np.asarray((rest[..., :-1] + prior_rows * prior) / (rest[..., -1:] + prior_rows))

    def squared_error(prior_rows: float) -> float:
        """Less a constant."""
        means = shrunk(prior_rows)[:N_FOLDS]
        return float((means * (means * folds[..., -1:] - 2.0 * folds[..., :-1])).sum())

    return shrunk(min(_PRIOR_ROWS, key=squared_error)).astype(np.float32)


@kernel
def _sum_codes(
    cells: Array, folds: Array, labels: Labels, weights: Array, codes: Array, sums: Array
) -> None:
    """Add each row's weighted `codes` (classes, k) to `sums` (folds + 1, categories + 1, k)."""
    for row in range(len(cells)):
        category = sums.shape[1] - 1 if np.isnan(cells[row]) else np.int64(cells[row])
        for i in range(codes.shape[1]):
            sums[folds[row], category, i] += weights[row] * codes[labels[row], i]
