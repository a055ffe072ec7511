"""All that a fit chose. Retries, checkpoints and warm starts read it, and never choose again."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import RawRows
from distmargin.boosting.settings import MAX_LEAVES, RoundParams
from distmargin.boosting.validation.conformal import NO_FLOORS, read_floors
from distmargin.boosting.validation.folds import Split
from distmargin.engines.state import Decision
from distmargin.model_file import ModelFile, require
from distmargin.trees.binning.edges import MAX_BINS


class Curve(NamedTuple):
    """What the trial of the rounds measured."""

    pace: float  # its rounds for each of the fit's
    figures: Array  # (rounds, 3): the scale, and the objective's two held-out metrics
    floors: Array  # (rounds, coverages): of prediction sets

    def scale(self, n_rounds: int) -> float:
        """For the fit after so many rounds."""
        known = np.arange(1, len(self.figures) + 1)
        return float(np.interp(n_rounds * self.pace, known, self.figures[:, 0]))

    def metrics(self, n_rounds: int) -> list[float]:
        """Of the trial's round that had come nearest as far."""
        nearest = min(max(round(n_rounds * self.pace), 1), len(self.figures))
        return [float(each) for each in self.figures[nearest - 1, 1:]]

    def floors_after(self, n_rounds: int) -> Array:
        """Between those of the trial's rounds. There are none far outside them."""
        done, part = divmod(n_rounds * self.pace + 1e-9, 1)
        if not 1 <= done <= len(self.floors):
            return NO_FLOORS
        around = self.floors[int(done) - 1 : int(done) + 1]
        return np.asarray(around[0] + part * (around[-1] - around[0]), np.float32)


@dataclass(frozen=True)
class Plan:
    """The derived columns that it chose are in the model's `Features`."""

    learning_rate: float
    max_leaves: int = MAX_LEAVES
    max_bins: int = MAX_BINS
    category_penalty: float = 1.0
    ignored: frozenset[int] = frozenset()
    subsample: float = 1.0
    is_validated: bool = False  # the fit itself stops by held-out rows
    is_calibrated: bool = False
    n_rounds: int | None = None  # that the trial of the rounds chose for these rows
    has_converged: bool = False  # in that trial, before it ran out of rounds
    curve: Curve | None = None
    split: Split | None = None  # of the rows on which the fit or that trial was measured
    n_held_out: int = 0
    decisions: tuple[Decision, ...] = field(default=())
    correction: float = 0.0  # see `Objective.correction`

    def round_params(self, raw: RawRows, size: automatic.DataSize | None = None) -> RoundParams:
        """For all the rows, or for a short trial on a sample of the given `size`."""
        # The higher penalty of many rows pays only over many rounds, and would blunt a trial.
        n_penalised = (
            min(size.n_rows, automatic.MOST_PENALISED_IN_TRIALS) if size else raw.size.n_rows
        )
        params, size = raw.params, size or raw.size
        l2 = least_l2 = params.l2_regularization
        if l2 == "auto" or least_l2 == "auto":
            penalties = raw.algorithm.automatic_l2(n_penalised, self.is_calibrated)
            l2, least_l2 = (each * size.mean_weight for each in penalties)
        least_weight = params.min_leaf_weight
        if least_weight == "auto":  # which must leave few rows some room to split
            least_rows = raw.objective.corrected(self.correction).least_rows
            if raw.objective.has_trends and "times" in raw.folds.split:
                least_rows = max(least_rows, automatic.LEAST_ROWS_IN_TIME)
            least_weight = min(least_rows, size.n_rows / 8) * size.mean_weight
        per_tree, per_node = automatic.feature_shares(params, size, raw.objective.feature_share)
        return RoundParams(
            self.learning_rate,
            self.max_leaves,
            params.max_depth,
            least_weight,
            l2,
            least_l2,
            self.category_penalty,
            per_node,
            per_tree,
            self.subsample,
            params.random_state,
            raw.directions,
            size.n_rows * raw.observations.rows_per_observation,
            self.correction,
        )

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        saved = {
            **vars(self),
            "ignored": sorted(self.ignored),
            "curve": self.curve and self.curve.pace,
            "decisions": [asdict(each) for each in self.decisions],
        }
        if self.curve is None:
            return saved, {}
        return saved, {"trial_curve": self.curve.figures, "trial_floors": self.curve.floors}

    @classmethod
    def read(cls, saved: dict[str, Any], file: ModelFile, n_inputs: int) -> "Plan":
        """The inverse of `export`, with every figure checked."""
        curve = None
        if saved["curve"] is not None:
            figures = file.array("trial_curve", np.float64, None, 3)
            floors = read_floors(file, "trial_floors", len(figures))
            curve = Curve(float(saved["curve"]), figures, floors)
        plan = cls(
            float(saved["learning_rate"]),
            int(saved["max_leaves"]),
            int(saved["max_bins"]),
            float(saved["category_penalty"]),
            frozenset(map(int, saved["ignored"])),
            float(saved["subsample"]),
            saved["is_validated"] is True,
            saved["is_calibrated"] is True,
            saved["n_rounds"] and int(saved["n_rounds"]),
            saved["has_converged"] is True,
            curve,
            saved["split"],
            int(saved["n_held_out"]),
            tuple(map(Decision.from_json, saved["decisions"])),
            float(saved["correction"]),
        )
        return plan.checked(n_inputs)

    def checked(self, n_inputs: int) -> "Plan":
        require(2 <= self.max_leaves <= MAX_LEAVES, "the tree size is impossible")
        require(0 < self.learning_rate < np.inf, "its learning rate is impossible")
        is_sound = 2 <= self.max_bins <= MAX_BINS and 0 <= self.category_penalty < np.inf
        is_sound &= abs(self.correction) <= 1
        is_sound &= 0 < self.subsample <= 1 and all(0 <= each < n_inputs for each in self.ignored)
        require(is_sound and self.split in (None, *get_args(Split)), "its plan is impossible")
        if self.curve:
            pace, figures, _ = self.curve
            is_whole = len(figures) and np.isfinite(figures).all() and 0 < pace <= 1
            require(is_whole and (figures[:, 0] > 0).all(), "its trial's curve is malformed")
        return self
