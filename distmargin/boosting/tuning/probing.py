"""Short trials on a sample of the training rows, by which features are chosen."""

import math
from dataclasses import replace

import numpy as np

from distmargin.boosting import automatic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Dataset, Features, RawRows
from distmargin.boosting.settings import BoostingParams
from distmargin.boosting.tuning.trial import Trial
from distmargin.boosting.validation.calibration import fit_scale
from distmargin.compute.hashing import draw, seed_for

_HELD_OUT, _RATE = 0.25, 0.5
_ROWS_PER_LEAF, _FEWEST_LEAVES = 100, 16
_LEAST_FALL = 0.01  # of the log loss

_ROWS_FOR_BINS, _ROUNDS_FOR_BINS = 2**11, 2
_STRONG_SHARE = 0.03  # of the gain


class Probe:
    """Trials on about `n_rows` rows, which differ only in their features.

    Every rank must make every call, the constructor's too.
    """

    def __init__(
        self, raw: RawRows, algorithm: type[Booster], params: BoostingParams, n_rows: float
    ) -> None:
        self._raw, self._algorithm = raw, algorithm
        seed, n_rows = params.random_state, min(n_rows, raw.size.n_rows)
        keys, is_spread = raw.identity.division()
        is_sampled = draw(keys, seed_for(seed, "probe"), n_rows / raw.size.n_rows) | is_spread
        sides = raw.identity.hold_out(raw.weights, _HELD_OUT, seed_for(seed, "probe's split"))
        self._rows = raw.take(np.flatnonzero(is_sampled))
        self._sides = [side[self._rows.positions] for side in sides]
        counts = np.array([np.count_nonzero(side) for side in self._sides])
        self.is_possible = bool(raw.collective.allreduce(counts).all())
        self._n_held_out = n_rows * _HELD_OUT
        leaves = max(int(n_rows) // _ROWS_PER_LEAF, _FEWEST_LEAVES)
        self._params = replace(
            automatic.round_params(params, raw.objective, raw.size, leaves),
            learning_rate=_RATE * raw.objective.rate_unit,
            features_per_tree=1.0,
            subsample=1.0,
        )

    def run(self, features: Features, n_rounds: int) -> Trial:
        raw, always = self._raw, np.ones(len(self._rows.positions), np.bool_)
        rows = replace(raw.binned(features, self._rows), always_drawn=always)
        dataset = Dataset(features.bins, raw.n_classes, *map(rows.reweighted, self._sides))
        trial = Trial(
            self._algorithm, self._params, dataset, raw.objective, raw.collective, raw.threads
        )
        trial.advance(n_rounds)
        return trial

    def lead(self, trial: Trial, other: Trial) -> float:
        """In standard errors of the held-out rows' calibrated log losses. A tiny one is 0."""
        fit_scale(trial.held_out)
        to_beat, rows = fit_scale(other.held_out).log_loss, other.held_out.rows
        falls, weights = other.held_out.losses - trial.held_out.losses, rows.local.weights
        sums = rows.sums((weights, falls), (weights, falls**2))
        mean, square = (each / rows.total_weight for each in sums)
        error = math.sqrt(max(square - mean**2, 0) / self._n_held_out)
        return mean / max(error, mean * 1e-6) if mean > _LEAST_FALL * to_beat else 0.0


def with_fine_bins(
    features: Features, raw: RawRows, algorithm: type[Booster], params: BoostingParams
) -> Features:
    """Give the strongest columns of wide data their full bins. Every rank must call this."""
    coarse, fine = automatic.max_bins(params, raw.size)
    if coarse == fine or automatic.is_like_text(raw.size):
        return features
    probe = Probe(raw, algorithm, params, _ROWS_FOR_BINS)
    if not probe.is_possible:
        return features
    gains = probe.run(features, _ROUNDS_FOR_BINS).gains
    is_strong = gains[: raw.schema.n_features] > _STRONG_SHARE * gains.sum()
    return raw.with_fine_bins(features, np.flatnonzero(is_strong))
