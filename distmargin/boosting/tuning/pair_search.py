"""`derived_features`: finding sums and differences of columns that help.

A tree needs many splits to follow a slanting boundary, and one if a + b or a - b is a column.
Three short trials on a sample of the training rows decide:

1. Without pairs. Its gains rank the numeric columns, and its held-out loss is the one to beat.
2. With every pair of the best columns. Its gains rank the pairs.
3. With the best pairs. They are kept if the held-out loss falls clearly.
"""

import itertools
from dataclasses import replace

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Features, RawRows
from distmargin.boosting.features.added_columns import AddedColumns
from distmargin.boosting.settings import BoostingParams
from distmargin.boosting.tuning.probing import Probe
from distmargin.trees.binning.edges import Bins

_FEWEST_ROWS, _MOST_FEATURES = 2000, 200  # for "auto"
_SAMPLED_ROWS = 2**15
_BEST_COLUMNS, _USUAL_PAIRS = 12, 12
_FEWEST_EDGES = 8  # a column with fewer is a code or a flag, which trees combine well enough
# Of the gain, for the best columns. Where many columns matter alike, a dozen pairs do not.
_LEAST_SHARE_OF_NUMBERS, _LEAST_SHARE = 0.7, 0.15
_CANDIDATE_ROWS, _CANDIDATE_BINS = 2**10, 31
_ROUNDS, _RANKING_ROUNDS, _ROUNDS_IN_DOUBT = 10, 4, 30
_CLEAR_LEAD, _CERTAIN_LEAD = 2, 5  # standard errors
_ROWS_TO_MAKE_SURE = 2**18  # from which longer trials cost little beside the fit


def with_pairs(
    features: Features, raw: RawRows, algorithm: type[Booster], params: BoostingParams
) -> Features:
    """The features, with any pairs that help. Every rank must call this."""
    n_inputs, is_automatic = raw.schema.n_features, params.derived_features == "auto"
    bins = features.bins.first(n_inputs)
    is_number = ~bins.categorical & (np.diff(bins.starts) >= _FEWEST_EDGES)
    is_number[list(params.directions)] = False  # a split on a pair could undo a constraint
    if not params.derived_features or is_number.sum() < 2:
        return features
    if is_automatic and not _is_worth_trying(raw.size, params):
        return features
    probe = Probe(raw, algorithm, params, _SAMPLED_ROWS)
    if not probe.is_possible:
        return features

    plain = probe.run(features, _ROUNDS)  # 1
    gains = plain.gains[:n_inputs] * is_number
    columns = np.sort(_best(gains, _BEST_COLUMNS))
    needed = max(_LEAST_SHARE_OF_NUMBERS * gains.sum(), _LEAST_SHARE * plain.gains.sum())
    if len(columns) < 2 or (is_automatic and gains[columns].sum() < needed):
        return features

    pairs = np.array([(*ab, s) for ab in itertools.combinations(columns, 2) for s in (1, -1)], "i4")
    sample = raw.identity.smaller_sample(_CANDIDATE_ROWS)
    coarse = raw.bins_of(AddedColumns(pairs=pairs), *sample, _CANDIDATE_BINS)
    gains = probe.run(_joined(features, pairs, coarse), _RANKING_ROUNDS).gains  # 2
    most = (
        _USUAL_PAIRS if is_automatic or params.derived_features is True else params.derived_features
    )
    chosen = _best(gains[-len(pairs) :], int(most))
    if not len(chosen):
        return features

    sample = raw.identity.smaller_sample(_SAMPLED_ROWS // 2)
    fine = raw.bins_of(AddedColumns(pairs=pairs[chosen]), *sample)
    extended = _joined(features, pairs[chosen], fine)
    trial = probe.run(extended, _ROUNDS)  # 3
    lead = probe.lead(trial, plain)
    if lead < _CERTAIN_LEAD and (lead > _CLEAR_LEAD or raw.size.n_rows >= _ROWS_TO_MAKE_SURE):
        for each in (trial, plain):  # more columns often only learn the same thing sooner
            each.advance(_ROUNDS_IN_DOUBT)
    return extended if probe.lead(trial, plain) > _CLEAR_LEAD else features


def _is_worth_trying(size: automatic.DataSize, params: BoostingParams) -> bool:
    wants_no_interactions = params.max_depth == 1 or params.max_leaf_nodes == 2
    is_fit = size.n_rows >= _FEWEST_ROWS and size.n_features <= _MOST_FEATURES
    return is_fit and not wants_no_interactions


def _best(gains: Array, most: int) -> Array:
    order = np.argsort(-gains, kind="stable")[:most]
    return np.asarray(order[gains[order] > 0])


def _joined(features: Features, pairs: Array, bins: Bins) -> Features:
    return Features(replace(features.added, pairs=pairs), features.bins.then(bins))
