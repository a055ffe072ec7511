"""The one rule for each "auto" that follows from the data's size alone.

`tree_size`, `pair_search` and `rehearsal` choose the rest, by trials on held-out rows.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.settings import BoostingParams, RoundParams
from distmargin.trees.binning.edges import MAX_BINS

USUAL_ROUNDS, MOST_ROUNDS = 200, 1000
_USUAL_RATE, _FEATURES_PER_NODE = 0.15, 0.4
_FIRST_L2, _ROWS_PER_L2, _LEAST_L2, _LEAST_CALIBRATED_L2 = 15.0, 100, 1.0, 0.03
_SUBSAMPLE, _ROWS_TO_SUBSAMPLE = 0.5, 20_000
_NARROW_CELLS = 64
_FEATURES_PER_NODE_OF_WIDE_DATA = 0.9
_CELLS_PER_ROOT = 3.5  # a tree of wide data gets this many times the square root of a row's cells
_FEW_ROWS, _BINS_FOR_FEW_ROWS, _COARSE_BINS = 10_000, 63, 15
_MANY_FEATURES, _ROWS_PER_BIN = 2**12, 8

_ROWS_TO_REHEARSE = 64
_ROWS_TO_SPARE = 1_000_000  # from which a second fit on all rows gains less than it costs
_ROWS_FOR_EARLY_STOPPING = 10_000  # with fewer, a validation split costs more than it saves
_REHEARSAL_ROWS = 4000  # held out, if that is a fair share

_TWIN_SHARES = 0.03, 0.1, 0.25, 0.35  # many more are a copied table, or weights
_ROWS_PER_RECALLING_LEAF, _MOST_RECALLING_LEAVES = 16, 256

# How the number of rounds is found: as given, by a rehearsal, or by watching validation rows.
Stopping: TypeAlias = Literal["never", "rehearsed", "validated"]


class DataSize(NamedTuple):
    """It does not depend on the rows' layout or storage, or on whether copies are weights."""

    n_rows: float
    n_classes: int
    n_features: int  # that are not all zero
    cells_per_row: float  # that are not zero, as `round_cells` gives them


def round_cells(cells_per_row: float) -> float:
    """To a power of two, because a row with a weight counts once here and its copies do not."""
    return float(2 ** round(math.log2(max(cells_per_row, 1))))


def is_like_text(size: DataSize) -> bool:
    return size.n_features > _MANY_FEATURES


def sampled_cells(params: BoostingParams, n_features: int) -> int:
    """The most non-zero cells on which bins are found. Wide rows' few bins need few rows."""
    return 2**19 if params.max_bins == "auto" and n_features <= _MANY_FEATURES else 2**24


def max_bins(params: BoostingParams, size: DataSize) -> tuple[int, int]:
    """For most numeric columns, and for the strongest.

    Few rows cannot place many cuts, and wide rows have many other cuts to offer.
    """
    if params.max_bins != "auto":
        return params.max_bins, params.max_bins
    fine = _BINS_FOR_FEW_ROWS if size.n_rows < _FEW_ROWS else MAX_BINS
    return (_COARSE_BINS if size.cells_per_row > _NARROW_CELLS else fine), fine


def least_bin_share(params: BoostingParams, size: DataSize) -> float:
    """Of the weight, for each edge of a feature. Most words of a text are too rare for any."""
    if params.max_bins != "auto" or not is_like_text(size):
        return 0.0
    return min(_ROWS_PER_BIN / size.n_rows, 1 / 1000)


def stops_early(early_stopping: bool | str, n_rows: float, has_eval_set: bool) -> bool:
    """Whether a fit with a given number of rounds may stop before."""
    if early_stopping != "auto":
        return bool(early_stopping)
    return has_eval_set or n_rows >= _ROWS_FOR_EARLY_STOPPING


def stopping(params: BoostingParams, size: DataSize, has_eval_set: bool) -> Stopping:
    if params.n_estimators != "auto" or params.early_stopping != "auto" or has_eval_set:
        # Naming a metric asks for rows to measure it on, as an `eval_set` does.
        is_asked = has_eval_set or params.eval_metric != "auto"
        is_watched = stops_early(params.early_stopping, size.n_rows, is_asked)
        return "validated" if is_watched else "never"
    if size.n_rows < _ROWS_TO_REHEARSE:
        return "never"
    return "rehearsed" if size.n_rows < _ROWS_TO_SPARE else "validated"


def validation_fraction(params: BoostingParams, size: DataSize, how: Stopping) -> float:
    """A rehearsal can afford more, since the fit that follows it trains on every row."""
    if params.validation_fraction != "auto":
        return params.validation_fraction
    return min(max(_REHEARSAL_ROWS / size.n_rows, 0.1), 0.2) if how == "rehearsed" else 0.1


def size_factor(params: RoundParams, size: DataSize) -> int:
    """A pilot that sees few of many dense columns finds too small a tree."""
    return 2 if params.features_per_tree < 1 and not is_like_text(size) else 1


def recall(twin_share: float) -> float:
    """From 0 to 1, how much it pays to learn rows by heart, since new rows will repeat some.

    No held-out score shows this, because equal rows stay on one side of a split.
    """
    return float(np.interp(twin_share, _TWIN_SHARES, (0, 1, 1, 0)))


def leaves_to_recall(recall: float, signal: float, size: DataSize) -> int:
    """On clean data, small trees already get the repeated rows right."""
    most = min(size.n_rows / _ROWS_PER_RECALLING_LEAF, _MOST_RECALLING_LEAVES)
    return round(most * recall * (1 - signal))


def chooses_its_rounds(params: BoostingParams, size: DataSize) -> bool:
    is_wanted = params.n_estimators == "auto" and params.early_stopping is not False
    return is_wanted and size.n_rows >= _ROWS_TO_REHEARSE


def subsample(params: BoostingParams, size: DataSize) -> float:
    if params.subsample != "auto":
        return params.subsample
    return (
        _SUBSAMPLE
        if chooses_its_rounds(params, size) and size.n_rows >= _ROWS_TO_SUBSAMPLE
        else 1.0
    )


def round_params(
    params: BoostingParams, objective: Objective, size: DataSize, max_leaves: int
) -> RoundParams:
    rate, per_node, per_tree = params.learning_rate, params.max_features, 1.0
    if per_node == "auto":
        per_node = _FEATURES_PER_NODE
        if size.cells_per_row > _NARROW_CELLS:
            per_tree = _CELLS_PER_ROOT / math.sqrt(size.cells_per_row)
            per_node = _FEATURES_PER_NODE_OF_WIDE_DATA
    is_default = chooses_its_rounds(params, size)
    l2 = least_l2 = params.l2_regularization
    if l2 == "auto" or least_l2 == "auto":
        # A low penalty lets the scores grow, which only a fit that calibrates them can afford.
        least_l2 = _LEAST_CALIBRATED_L2 if is_default else _LEAST_L2
        l2 = min(max(size.n_rows / _ROWS_PER_L2, 1), _FIRST_L2)
    return RoundParams(
        _USUAL_RATE * objective.rate_unit if rate == "auto" else rate,
        max_leaves,
        params.max_depth,
        params.min_leaf_weight,
        l2,
        per_node,
        per_tree,
        subsample(params, size),
        least_l2=least_l2,
        starts_at_prior=is_default,  # a few rounds from the prior would miss the rare classes
        random_state=params.random_state,
        directions=params.directions,
    )
