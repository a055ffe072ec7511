"""A user's own regression loss. Its scores have whatever meaning and size the loss gives them."""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.objectives.numbers import Numbers, as_coding
from distmargin.boosting.objectives.separate import Terms
from distmargin.boosting.objectives.targets import Targets
from distmargin.data.schema import Coding
from distmargin.losses.checking import check_regression_loss, evaluate
from distmargin.losses.regression import RegressionLoss
from distmargin.trees.arrays import Scores

_MOST_DOUBLINGS, _BISECTIONS = 100, 60


@dataclass(frozen=True)
class OwnRegression(Numbers):
    loss: RegressionLoss

    metric_names = "mae", "loss"
    is_in_units_of_y = False
    perfect_loss = 1e-300

    def fit_coding(self, targets: Targets) -> Coding:
        """On a sample. The factor brings the mean curvature to 1, for the penalties' sake."""
        given = np.zeros_like(targets.values) if targets.init_score is None else targets.init_score
        y, starts = targets.sample(targets.values), targets.sample(given)
        centres = np.array([self._best_constant(*each) for each in zip(y.T, starts.T, strict=True)])
        check_regression_loss(self.loss, y, scores := starts + centres)
        usual_loss = float(evaluate(self.loss, "value", y, scores).mean())
        curvatures = self._terms(y, scores, usual_loss).curvatures.mean(axis=0)
        return as_coding(centres, np.ones_like(centres), 1 / np.where(curvatures, curvatures, 1))

    def first_scores(self, rows: object) -> Array:
        """The centre stays, since a whole step of a loss without curvature may overshoot."""
        return np.zeros(self.n_scores)

    def residuals(self, targets: Array, sums: Scores) -> Array:
        """Slopes alone would not rank the targets where the loss is straight."""
        losses, pulls, _ = self._terms(targets, self.margins(sums), 0.0)
        return np.asarray(np.sign(pulls) * np.sqrt(losses))

    def errors(self, targets: Array, sums: Scores) -> Array:
        return np.asarray(np.abs(targets - self.margins(sums)))

    def losses(self, targets: Array, sums: Scores) -> Array:
        return self._values(targets, self.margins(sums))

    def differentiate(self, targets: Array, sums: Scores, usual_loss: float) -> Terms:
        losses, pulls, curvatures = self._terms(targets, self.margins(sums), usual_loss)
        return Terms(losses, pulls * self.coding[2], curvatures * self.coding[2])

    def _values(self, y: Array, scores: Scores) -> Array:
        if (losses := evaluate(self.loss, "value", y, scores)).min(initial=0) < 0:
            # Rounding leaves a deviance a little below zero.
            if losses.min() < -1e-9 * (1 + np.abs(y).max()):
                raise ValueError(
                    f"{self.loss!r} has negative values, but the tuner weighs gains as shares of "
                    "the loss. Subtract each target's lowest loss; that changes no prediction."
                )
            losses = np.maximum(losses, 0)
        return losses

    def _terms(self, y: Array, scores: Scores, usual_loss: float) -> Terms:
        """No step may expect a loss to fall far below zero, which bounds the curvature below."""
        losses, slopes = self._values(y, scores), evaluate(self.loss, "derivative", y, scores)
        least = slopes**2 / np.maximum(2 * losses + usual_loss, np.finfo(float).tiny)
        least[(losses == 0) & (usual_loss == 0)] = 0
        curvatures = evaluate(self.loss, "second_derivative", y, scores)
        return Terms(losses, -slopes, np.maximum(curvatures, least))

    def _best_constant(self, y: Array, starts: Array) -> float:
        """Where the summed slope changes sign, by doubling a step from zero and then halving it."""

        def slope(constant: float) -> float:
            return float(evaluate(self.loss, "derivative", y, starts + constant).sum())

        if not (sign := -float(np.sign(slope(0.0)))):
            return 0.0
        near, far = 0.0, sign
        for _ in range(_MOST_DOUBLINGS):
            if slope(far) * sign >= 0:
                break
            near, far = far, 2 * far
        else:
            raise ValueError(
                f"{self.loss!r} has no lowest point on these targets. Check the sign of its "
                "derivative, or rescale y."
            )
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            near, far = (near, middle) if slope(middle) * sign >= 0 else (middle, far)
        return far
