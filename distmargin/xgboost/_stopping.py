"""When the rounds end. Every rank has the metrics to the last bit, so all decide alike."""

from collections.abc import Mapping

from distmargin.boosting.fitting.events import Ending
from distmargin.boosting.validation.stopping import EarlyStopping


class Stopping:
    def __init__(self, patience: int, early: bool) -> None:
        self._patience = patience
        self._early = EarlyStopping(patience) if early else None
        self._watched = ["validation_error", "validation_brier"]
        self._unobserved = 0  # a warm start's rounds, except its last
        self._rounds_without_splits = 0

    def resume(self, n_rounds: int, metrics: Mapping[str, float]) -> None:
        # While a model is sure of labels that have changed, only its loss shows that it learns.
        self._watched.append("validation_loss")
        self._unobserved = n_rounds - 1
        self.after(n_rounds, metrics, has_splits=True)

    def after(self, n_rounds: int, metrics: Mapping[str, float], has_splits: bool) -> Ending | None:
        """None while the fit should go on."""
        if self._early:
            self._early.observe(*(metrics[name] for name in self._watched))
            if self._early.is_out_of_patience:
                return Ending("early_stopping", self._unobserved + self._early.best_round, [])
        # One such round proves nothing, since each node sees only some of the features.
        self._rounds_without_splits = 0 if has_splits else self._rounds_without_splits + 1
        if metrics["train_loss"] == 0 or self._rounds_without_splits >= self._patience:
            return Ending("no_progress" if metrics["train_error"] else "perfect_fit", n_rounds, [])
        return None
