"""A fitted booster, and its one codec: for model files and for checkpoints."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.dataset import Features
from distmargin.boosting.features.added_columns import AddedColumns
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.settings import BoostingParams
from distmargin.compute.threads import Threads
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.model_file import ModelFile, require
from distmargin.trees.arrays import Scores
from distmargin.trees.forest import Forest, Tree
from distmargin.trees.serialization import forest_arrays, read_forest


@dataclass(frozen=True)
class BoostedModel:
    """All that prediction needs. It travels to workers."""

    forest: Forest
    round_starts: Array  # int64: the first tree of each round, and the trees' count
    objective: Objective
    added: AddedColumns
    scales: Array  # (rounds,): the factor on the trees' sums, in the model that ends with each

    @classmethod
    def of(
        cls,
        rounds: Sequence[list[Tree]],
        scales: Sequence[float],
        features: Features,
        objective: Objective,
    ) -> "BoostedModel":
        forest = Forest.of(
            [tree for trees in rounds for tree in trees], features.bins, objective.n_scores
        )
        starts = np.cumsum([0, *map(len, rounds)])
        return cls(forest, starts, objective, features.added, np.array(scales, np.float64))

    @property
    def features(self) -> Features:
        return Features(self.added, self.forest.bins)

    @property
    def scale(self) -> float:
        return float(self.scales[-1]) if len(self.scales) else 1.0

    @property
    def n_rounds(self) -> int:
        return len(self.round_starts) - 1

    def rounds(self) -> list[list[Tree]]:
        trees = self.forest.trees()
        return [trees[start:stop] for start, stop in itertools.pairwise(self.round_starts.tolist())]

    def first(self, n_rounds: int) -> "BoostedModel":
        forest = self.forest.first(int(self.round_starts[n_rounds]))
        starts, scales = self.round_starts[: n_rounds + 1], self.scales[:n_rounds]
        return replace(self, forest=forest, round_starts=starts, scales=scales)

    def scores(self, table: Table, threads: Threads) -> Scores:
        """The margin vectors."""
        return self._scaled(self.forest.margins(self.added.extend(table), threads))

    def probabilities(self, table: Table, threads: Threads) -> Scores:
        return self.objective.predictions(
            self._scaled(self.forest.scores(self.added.extend(table), threads))
        )

    def row_scores(self, row: Row) -> Scores:
        """`scores` for one coded row, (features,)."""
        return self._scaled(self.forest.row_margins(self.added.extend_row(row.cells)))

    def row_probabilities(self, row: Row) -> Scores:
        return self.objective.predictions(
            self._scaled(self.forest.row_scores(self.added.extend_row(row.cells)))
        )

    def staged_sums(self, table: Table, threads: Threads) -> Iterator[Scores]:
        """Yield one array, again and again, holding the trees' sums after each round."""
        ends = self.round_starts[1:].tolist()
        return self.forest.staged_scores(self.added.extend(table), ends, threads)

    def staged_probabilities(self, table: Table, threads: Threads) -> Iterator[Scores]:
        for sums, scale in zip(self.staged_sums(table, threads), self.scales, strict=True):
            yield self.objective.predictions(sums * scale)

    def _scaled(self, sums: Scores) -> Scores:
        if self.scale != 1:
            sums *= self.scale
        return sums

    def arrays(self) -> dict[str, Array]:
        own = {"round_starts": self.round_starts, "round_scales": self.scales}
        return {**forest_arrays(self.forest), **self.added.arrays(), **own}

    @classmethod
    def read(
        cls, file: ModelFile, schema: Schema, algorithm: type[Booster], params: BoostingParams
    ) -> "BoostedModel":
        """The inverse of `arrays`, with every index checked."""
        added = AddedColumns.read(file, schema)
        n_features = schema.n_features + len(added)
        forest = read_forest(file, schema, n_features, algorithm.has_vector_leaves)
        starts = file.array("round_starts", np.int64, None)
        covers = starts[0] == 0 and starts[-1] == len(forest.starts) - 1
        require(covers and (starts[1:] >= starts[:-1]).all(), "the rounds overlap")
        scales = np.ones(len(starts) - 1)
        if file.version >= 3:
            scales = file.array("round_scales", np.float64, len(scales))
        require(((scales > 0) & (scales <= 1)).all(), "a round's scale is impossible")
        return cls(forest, starts, algorithm.objective(schema, params), added, scales)
