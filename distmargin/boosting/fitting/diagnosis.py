"""Noticing fits that ended without an error, but not as their user would hope."""

from distmargin.boosting.fitting.rounds import RoundLoop
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.hashing import draw, seed_for
from distmargin.trees.binning.edges import Bins
from distmargin.trees.forest import Tree

_SAMPLED_ROWS = 5000
_STALLED_ERROR = 0.1
_SMALL_WEIGHT = 0.01  # of the mean weight, as a share of `l2_regularization`


def diagnose(loop: RoundLoop, params: RoundParams, bins: Bins, is_l2_given: bool) -> list[str]:
    """The warnings for a finished fit. Every rank must call this."""
    booster, rows, found = loop.booster, loop.booster.learner.rows, []
    if booster.can_stall:
        # A loss on f_y alone falls when absent classes sink, even if the rest stay confused.
        # With two classes it would bound the error, so an error well above it is that stall.
        max_leaves = booster.learner.tree_params.max_leaves
        error = _training_error(rows, bins, loop.objective, loop.rounds)
        if error > max(_STALLED_ERROR, 2 * booster.loss):
            found.append(
                f"Training stalled: the loss is low, yet {error:.0%} of the training rows are "
                f"wrong. Raise max_leaf_nodes (now {max_leaves}), or use "
                "MarginBoostClassifier, whose loss cannot stall in this way."
            )
    mean_weight = rows.total_weight / rows.n_rows * rows.local.weight_unit
    if mean_weight < _SMALL_WEIGHT * min(params.l2_regularization, 1) and is_l2_given:
        found.append(
            f"The mean sample weight, {mean_weight:.2g}, is so far below l2_regularization that "
            "the trees learn little. Divide the weights by their mean."
        )
    n_lost = rows.collective.count(int((rows.local.weights < booster.smallest_weight).sum()))
    if 2 * n_lost > rows.n_rows:
        found.append(
            f"{n_lost:,} rows weigh under {booster.smallest_weight:.0e} of the heaviest, and have "
            "almost no effect on the trees. Check the weights for an outlier, or cap them."
        )
    if loop.had_converged:
        found.append(
            "The warm start added no rounds, because more of them fail to improve "
            "on the validation rows. Set early_stopping=False to add some regardless."
        )
    return found


def _training_error(
    rows: RowSet, bins: Bins, objective: Objective, rounds: list[list[Tree]]
) -> float:
    data = rows.local
    drawn = draw(data.hashes, seed_for("diagnosis"), _SAMPLED_ROWS / rows.n_rows)
    if not rows.collective.count(int(drawn.sum())):
        return 0.0
    sample = Evaluation(rows.like(data.where(drawn)), bins, objective)
    sample.add([tree for trees in rounds for tree in trees])
    return sample.measure(differentiate=False).error
