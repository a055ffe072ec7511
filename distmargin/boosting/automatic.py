"""The settings that follow from the data's size alone, and only set what a fit may cost.

Each moves smoothly with the size, so that one more row or column changes little.
"""

import math
from typing import NamedTuple

import numpy as np

from distmargin.boosting.settings import BoostingParams
from distmargin.trees.binning.edges import MAX_BINS

USUAL_RATE = 0.15
USUAL_ROUNDS, MOST_ROUNDS = 200, 1000
FEWEST_ROWS = 20  # observations, of which any can be held out for a trial
MOST_PENALISED_IN_TRIALS = 10_000  # rows
LEAST_ROWS_IN_TIME = 20  # of a leaf, since neighbours in time share their noise

_MANY_FEATURES, _ROWS_PER_BIN = 2**12, 8
_ROWS_TO_SPARE = 1_000_000  # from which a second fit on all rows gains less than it costs
_ROWS_FOR_EARLY_STOPPING = 10_000  # with fewer, a validation split costs more than it saves
_HELD_OUT_ROWS = 4000  # for the trial of the rounds, if that is a fair share
_ENOUGH_TO_VALIDATE = 250_000  # rows, on which an error is known to a tenth of a point


class DataSize(NamedTuple):
    """It does not depend on the rows' layout or storage."""

    n_rows: float  # separate observations
    mean_weight: float  # of those
    n_features: int  # that are not all zero
    cells_per_row: float  # that are not zero

    @property
    def width(self) -> float:
        """From 0 for rows of up to 64 cells, to 1 from 128 on."""
        return float(np.interp(math.log2(max(self.cells_per_row, 1)), (6, 7), (0, 1)))

    @property
    def is_like_text(self) -> bool:
        return self.n_features > _MANY_FEATURES


def sampled_cells(params: BoostingParams, n_features: int) -> int:
    """The most non-zero cells on which bins are found. Wide rows' few bins need few rows."""
    is_coarse = params.max_bins == "auto" or params.max_bins < MAX_BINS
    return 2**19 if is_coarse and n_features <= _MANY_FEATURES else 2**24


def first_bins(size: DataSize) -> int:
    """Few rows cannot place many cuts, and wide rows have many other cuts to offer."""
    for_rows = np.interp(size.n_rows, (8000, 12_000), (63, MAX_BINS))
    return round(float(for_rows ** (1 - size.width) * 15**size.width))


def least_bin_share(params: BoostingParams, size: DataSize) -> float:
    """Of the weight, for each edge of a feature. Most words of a text are too rare for any."""
    if params.max_bins != "auto" or not size.is_like_text:
        return 0.0
    return min(_ROWS_PER_BIN / size.n_rows, 1 / 1000)


def feature_shares(params: BoostingParams, size: DataSize, usual: float) -> tuple[float, float]:
    """For each tree, and for each node. Wide rows are cheaper to thin once for a whole tree."""
    if params.max_features != "auto":
        return 1.0, params.max_features
    per_tree = (3.5 / math.sqrt(max(size.cells_per_row, 1))) ** size.width
    return per_tree, usual ** (1 - size.width) * 0.9**size.width


def subsample(params: BoostingParams, size: DataSize) -> float:
    if params.subsample != "auto":
        return params.subsample
    # Leaves are fitted on all rows, so the sample has only to place the splits.
    thinning = min(math.sqrt(_ROWS_TO_SPARE / size.n_rows), 1)
    return float(np.interp(size.n_rows, (15_000, 25_000), (1, 0.5))) * thinning


def stops_early(early_stopping: bool | str, n_rows: float, has_eval_set: bool) -> bool:
    """Whether a fit with a given number of rounds may stop before."""
    if early_stopping != "auto":
        return bool(early_stopping)
    return has_eval_set or n_rows >= _ROWS_FOR_EARLY_STOPPING


def is_validated(params: BoostingParams, size: DataSize, has_eval_set: bool) -> bool:
    """Whether the fit stops by its own held-out rows, where it could train on all after a trial."""
    if params.n_estimators == "auto" and params.early_stopping == "auto":
        return has_eval_set or size.n_rows >= _ROWS_TO_SPARE
    # Naming a metric asks for rows to measure it on, as an `eval_set` does.
    is_asked = has_eval_set or params.eval_metric != "auto"
    return stops_early(params.early_stopping, size.n_rows, is_asked)


def validation_fraction(params: BoostingParams, n_independent: float, is_trial: bool) -> float:
    """A trial can afford more, since the fit that follows it trains on every row."""
    if params.validation_fraction != "auto":
        return params.validation_fraction
    usual = min(max(_ENOUGH_TO_VALIDATE / n_independent, 0.01), 0.1)
    return min(max(_HELD_OUT_ROWS / n_independent, usual), 0.2) if is_trial else usual
