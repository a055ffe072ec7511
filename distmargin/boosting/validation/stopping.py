"""Deciding from held-out rows when to stop, and which round to keep."""

import numpy as np

_USABLE_SHARE = 0.05  # of its whole fall, that the loss may still lack


class EarlyStopping:
    """Stops once none of some losses, as the error and the log loss, has a new low for a while."""

    def __init__(self, patience: int, tolerance: float = 1e-4) -> None:
        """`tolerance` is the least relative fall that counts as a new low."""
        self._patience, self._tolerance = patience, tolerance
        self._lowest = np.array(np.inf)
        self._rounds = 0
        self.best_round = 0

    def observe(self, *losses: float) -> None:
        self._rounds += 1
        if (np.array(losses) < self._lowest * (1 - self._tolerance)).any():
            self.best_round = self._rounds
            self._lowest = np.minimum(self._lowest, losses)

    @property
    def is_out_of_patience(self) -> bool:
        return self._rounds - self.best_round >= self._patience


class BestRanking(EarlyStopping):
    """For a metric of the rows' order, which may peak before any probability has moved.

    It keeps the metric's best round among those whose loss is near its lowest.
    """

    def __init__(self, patience: int) -> None:
        super().__init__(patience)
        self._curve: list[tuple[float, ...]] = []

    def observe(self, *losses: float) -> None:
        """Takes the metric, as a loss, and then the objective's loss."""
        self._rounds += 1
        self._curve.append(losses)
        ranking, loss = np.array(self._curve).T
        is_usable = loss <= loss.min() + _USABLE_SHARE * (loss[0] - loss.min())
        self.best_round = int(np.where(is_usable, ranking, np.inf).argmin()) + 1
