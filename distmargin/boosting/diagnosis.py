"""Noticing fits that ended without an error, but not as their user would hope."""

import math

from distmargin.boosting.booster import Booster, OwnMarginBooster
from distmargin.boosting.dataset import Dataset
from distmargin.boosting.validation import Evaluation
from distmargin.compute.hashing import draw, seed_for
from distmargin.trees.forest import Tree

_SAMPLED_ROWS = 5000
_STALLED_ERROR = 0.1
_SMALL_WEIGHT = 0.01  # of the mean weight, as a share of `l2_regularization`


def diagnose(
    booster: Booster, dataset: Dataset, rounds: list[list[Tree]], loss: float
) -> list[str]:
    """The warnings for a finished fit. Every rank must call this."""
    found = []
    if isinstance(booster, OwnMarginBooster):
        # A loss on f_y alone falls when absent classes sink, even if the rest stay confused.
        # With two classes it would bound the error, so an error well above it is that stall.
        error = _training_error(booster, dataset, rounds)
        if error > max(_STALLED_ERROR, 2 * loss):
            found.append(
                f"Training stalled: the loss is low, yet {error:.0%} of the training rows are "
                f"wrong. Raise max_leaf_nodes (now {booster.limits.max_leaves}), or use "
                "MarginBoostClassifier, whose loss cannot stall in this way."
            )
    mean_weight = math.ldexp(booster.total_weight / booster.n_rows, booster.data.weight_exponent)
    if mean_weight < _SMALL_WEIGHT * min(booster.settings.l2_regularization, 1):
        found.append(
            f"The mean sample weight, {mean_weight:.2g}, is so far below l2_regularization that "
            "the trees learn little. Divide the weights by their mean."
        )
    n_lost = booster.collective.count(int((booster.data.weights < booster.smallest_weight).sum()))
    if 2 * n_lost > booster.n_rows:
        found.append(
            f"{n_lost:,} rows weigh under {booster.smallest_weight:.0e} of the heaviest, and have "
            "almost no effect on the trees. Check the weights for an outlier, or cap them."
        )
    return found


def _training_error(booster: Booster, dataset: Dataset, rounds: list[list[Tree]]) -> float:
    data = dataset.training
    drawn = draw(data.hashes, seed_for("diagnosis"), _SAMPLED_ROWS / booster.n_rows)
    if not booster.collective.count(int(drawn.sum())):
        return 0.0
    sample = Evaluation(data.reweighted(data.weights * drawn), dataset.bins, booster)
    sample.add([tree for trees in rounds for tree in trees])
    return sample.measure()[0]
