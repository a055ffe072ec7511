"""A booster that is trained only to be measured on held-out rows."""

import numpy as np

from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Dataset
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.rows import RowSet
from distmargin.boosting.settings import RoundParams
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads


class Trial:
    """Every rank must make every call, the constructor's too."""

    def __init__(
        self,
        algorithm: type[Booster],
        params: RoundParams,
        dataset: Dataset,
        objective: Objective,
        collective: Collective,
        threads: Threads,
    ) -> None:
        assert dataset.validation is not None
        rows = RowSet(dataset.training, dataset.n_classes, collective, threads)
        self.held_out = Evaluation(rows.like(dataset.validation), dataset.bins, objective)
        self.gains = np.zeros(len(dataset.bins.categorical))  # of each feature's splits
        self._booster, self._n_rounds = algorithm(rows, objective, params), 0
        self._booster.replay(())

    def advance(self, n_rounds: int = 1) -> None:
        trees = []
        for _ in range(n_rounds):
            if self._booster.stop_reason is None:
                self._booster.learner.begin_round(self._n_rounds)
                trees += self._booster.fit_round()
                self._n_rounds += 1
        for structure, *_ in trees:
            np.add.at(self.gains, structure.splits["feature"].astype(np.intp), structure.gains)
        self.held_out.add(trees)
