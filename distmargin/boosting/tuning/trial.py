"""A booster that is trained only to be measured on held-out rows."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from distmargin.boosting.dataset import Dataset, RawRows
from distmargin.boosting.settings import RoundParams
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.compute.comm.collective import Collective
from distmargin.engines.state import Decision
from distmargin.trees.forest import Tree

T = TypeVar("T")


class Measured(NamedTuple):
    """A trial's result. The driver keeps it, so that another attempt need not run it again."""

    key: Hashable
    result: Any


# A step of the tuner: it yields news for the driver, and returns what it found.
Tuning: TypeAlias = Generator[Measured | Decision, None, T]


class Log:
    """The tuner's results and decisions. After `most_decisions` it is asked to try no more."""

    def __init__(
        self, results: Mapping[Hashable, Any], checksum: int, most_decisions: int | None
    ) -> None:
        self._results, self._checksum, self._most = dict(results), checksum, most_decisions
        self.decisions: list[Decision] = []

    @property
    def is_closed(self) -> bool:
        return self._most is not None and len(self.decisions) >= self._most

    def __contains__(self, name: Hashable) -> bool:
        return (self._checksum, name) in self._results

    def __getitem__(self, name: Hashable) -> Any:
        return self._results[self._checksum, name]

    def keep(self, name: Hashable, result: Any) -> Measured:
        self._results[self._checksum, name] = result
        return Measured((self._checksum, name), result)

    def result(self, name: Hashable, run: Callable[[], T]) -> Tuning[T]:
        if name not in self:
            yield self.keep(name, run())
        result: T = self[name]
        return result

    def decide(self, choice: str, is_kept: bool, reason: str) -> Tuning[None]:
        self.decisions.append(Decision(len(self.decisions) + 1, choice, is_kept, reason))
        yield self.decisions[-1]


class Trial:
    """Every rank must make every call, the constructor's too."""

    def __init__(
        self,
        raw: RawRows,
        params: RoundParams,
        dataset: Dataset,
        rounds: Sequence[list[Tree]] = (),
        collective: Collective | None = None,
    ) -> None:
        """It begins after a warm start's `rounds`. A `collective` replaces the fit's."""
        assert dataset.validation is not None
        held_out = raw.row_set(dataset.validation, collective)
        self.held_out = Evaluation(held_out, dataset.bins, raw.objective)
        self.gains = np.zeros(len(dataset.bins.categorical))  # of each feature's splits
        self._booster = raw.algorithm(
            raw.row_set(dataset.training, collective), raw.objective, params
        )
        self.rounds, trees = [*rounds], [tree for each in rounds for tree in each]
        self._booster.replay(trees)
        if trees:
            self.held_out.add(trees)

    @property
    def has_ended(self) -> bool:
        return self._booster.stop_reason is not None

    def advance(self, n_rounds: int = 1) -> None:
        trees = []
        for _ in range(n_rounds):
            if not self.has_ended:
                self._booster.learner.begin_round(len(self.rounds))
                self.rounds.append(self._booster.fit_round())
                trees += self.rounds[-1]
        for structure, *_ in trees:
            np.add.at(self.gains, structure.splits["feature"].astype(np.intp), structure.gains)
        if trees:
            self.held_out.add(trees)
