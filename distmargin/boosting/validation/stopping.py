"""Deciding from the validation rows when to stop."""

import numpy as np


class EarlyStopping:
    """Stops once none of some losses, as the error and the log loss, has a new low for a while."""

    _tolerance = 1e-4  # the least relative fall that counts as a new low

    def __init__(self, patience: int) -> None:
        self._patience = patience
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


class BestRound(EarlyStopping):
    """For a named metric, whose very best round is kept. Of equal ones that is the first."""

    _tolerance = 0.0
