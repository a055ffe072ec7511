"""How large the next trees are.

It depends only on metrics that every rank has to the last bit, so all ranks decide alike.
"""

from collections.abc import Mapping

from distmargin.xgboost._margins import AbsoluteMargin, Margin
from distmargin.xgboost._trees import Trees

_ROWS_PER_LEAF = 150
_MIN_LEAVES = 8
_MAX_LEAVES = 8192
_LEAVES_AGAINST_STALLS = 2048


def is_stalled(margin: Margin, metrics: Mapping[str, float]) -> bool:
    """Whether the training loss is far below what so many wrong rows ought to cost.

    An absolute margin sees only f_y, so a leaf that lacks some class can lower the loss by sinking
    that class, without separating the others.
    """
    if not isinstance(margin, AbsoluteMargin) or metrics["train_error"] < 0.02:
        return False
    return bool(metrics["train_loss"] < 0.5 * metrics["train_error"] * margin.loss.value(0.0))


class TreeSize:
    """Reads `max_leaf_nodes`. Under "auto" noise keeps trees small, and a stall enlarges them."""

    def __init__(
        self, max_leaf_nodes: int | str | None, margin: Margin, n_rows: float, validated: bool
    ) -> None:
        self._margin = margin
        self._is_automatic = isinstance(max_leaf_nodes, str)
        self._usual = min(max(round(n_rows / _ROWS_PER_LEAF), _MIN_LEAVES), _MAX_LEAVES)
        if self._is_automatic:
            self.leaves = _MIN_LEAVES if validated else self._usual
        else:
            self.leaves = int(max_leaf_nodes or 0)  # XGBoost's 0 is no limit

    def resume(self, trees: Trees) -> None:
        if self._is_automatic:
            # `Growth` lets single trees exceed the size, and that must not add up.
            stalled = _LEAVES_AGAINST_STALLS if isinstance(self._margin, AbsoluteMargin) else 0
            self.leaves = max(self.leaves, min(trees.most_leaves, max(self._usual, stalled)))

    def follow(self, before: Mapping[str, float], after: Mapping[str, float]) -> None:
        """Grow after a stall, or if most of a round's gain carried over to the validation rows."""
        if not self._is_automatic:
            return
        if is_stalled(self._margin, after):
            limit = max(self.leaves, self._usual, _LEAVES_AGAINST_STALLS)
            self.leaves = min(max(2 * self.leaves, self._usual), limit)
        elif self.leaves < self._usual:
            gain, carried = (
                before[name] - after[name] for name in ("train_loss", "validation_loss")
            )
            if carried >= 0.7 * gain:
                self.leaves = min(2 * self.leaves, self._usual)
