"""A fitted booster, and its one codec: for model files and for checkpoints."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distmargin._types import Array
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.features.columns import DerivedColumns, Features
from distmargin.boosting.objectives.objective import Objective
from distmargin.boosting.settings import BoostingParams
from distmargin.boosting.validation.conformal import COVERAGES, read_floors
from distmargin.compute.threads import Threads
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Chunk, Table, chunks_of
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
    derived: DerivedColumns
    scales: Array  # (rounds,): the factor on the trees' sums, in the model that ends with each
    floors: Array  # (rounds, coverages): of those models' prediction sets, or NaN
    offsets: Array | None = None  # (rows, scores), of the rows that are about to be scored

    @classmethod
    def of(
        cls,
        rounds: Sequence[list[Tree]],
        scales: Sequence[float],
        floors: Sequence[Array],
        features: Features,
        objective: Objective,
    ) -> "BoostedModel":
        forest = Forest.of(
            [tree for trees in rounds for tree in trees], features.bins, objective.n_scores
        )
        starts = np.cumsum([0, *map(len, rounds)])
        table = np.array(floors, np.float32).reshape(len(rounds), len(COVERAGES))
        return cls(forest, starts, objective, features.derived, np.array(scales, np.float64), table)

    @property
    def features(self) -> Features:
        return Features(self.derived, self.forest.bins)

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
        return replace(
            self, forest=forest, round_starts=starts, scales=scales, floors=self.floors[:n_rounds]
        )

    def starting_from(self, init_score: Array) -> "BoostedModel":
        return replace(self, offsets=self.objective.offsets(init_score))

    def scores(self, table: Table, threads: Threads) -> Scores:
        """Before the link: with classes, the margin vectors."""
        sums = next(self._sums(table, self.round_starts[-1:].tolist(), threads))
        return self._scaled(self.objective.margins(sums))

    def predictions(self, table: Table, threads: Threads) -> Scores:
        sums = next(self._sums(table, self.round_starts[-1:].tolist(), threads))
        return self.objective.predictions(self._scaled(sums))

    def row_scores(self, row: Row) -> Scores:
        """`scores` for one coded row."""
        return self._scaled(self.objective.margins(self._row_sums(row)))

    def row_predictions(self, row: Row) -> Scores:
        return self.objective.predictions(self._scaled(self._row_sums(row)))

    def staged_sums(self, table: Table, threads: Threads) -> Iterator[Scores]:
        """Yield the scores before their scale, after each round. An array may come again."""
        return self._sums(table, self.round_starts[1:].tolist(), threads)

    def _sums(self, table: Table, ends: list[int], threads: Threads) -> Iterator[Scores]:
        stages = self._own_sums(table, ends, threads)
        return stages if self.offsets is None else (sums + self.offsets for sums in stages)

    def _own_sums(self, table: Table, ends: list[int], threads: Threads) -> Iterator[Scores]:
        derived = self.derived
        if not derived.direct:
            return self.forest.staged_scores(derived.extend(table), ends, threads)
        columns = np.empty((len(derived), table.n_rows))

        def compute(chunk: Chunk) -> None:
            columns[:, chunk.rows] = derived.compute(table, chunk.start, chunk.stop)

        threads.map(compute, chunks_of([derived.extend(table)]))
        stages = self.forest.staged_scores(table.beside(columns, 0), ends, threads)
        offsets = derived.offsets(columns.T)
        return (sums + offsets for sums in stages)

    def _row_sums(self, row: Row) -> Scores:
        sums = self.forest.row_scores(cells := self.derived.extend_row(row))
        if self.offsets is not None:
            sums += self.offsets
        return sums + self.derived.offsets(cells[None]) if self.derived.direct else sums

    def staged_predictions(self, table: Table, threads: Threads) -> Iterator[Scores]:
        for sums, scale in zip(self.staged_sums(table, threads), self.scales, strict=True):
            yield self.objective.predictions(sums * scale)

    def _scaled(self, sums: Scores) -> Scores:
        if self.scale != 1:
            sums *= self.scale
        return sums

    def arrays(self) -> dict[str, Array]:
        own = {
            "round_starts": self.round_starts,
            "round_scales": self.scales,
            "round_floors": self.floors,
        }
        return {**forest_arrays(self.forest), **self.derived.arrays(), **own}

    @classmethod
    def read(
        cls, file: ModelFile, schema: Schema, algorithm: type[Booster], params: BoostingParams
    ) -> "BoostedModel":
        """The inverse of `arrays`, with every index checked."""
        derived = DerivedColumns.read(file, schema)
        n_features = schema.n_features + len(derived)
        forest = read_forest(file, schema, n_features, algorithm.has_vector_leaves)
        starts = file.array("round_starts", np.int64, None)
        covers = starts[0] == 0 and starts[-1] == len(forest.starts) - 1
        require(covers and (starts[1:] >= starts[:-1]).all(), "the rounds overlap")
        scales = np.ones(len(starts) - 1)
        if file.version >= 3:
            scales = file.array("round_scales", np.float64, len(scales))
        require(((scales > 0) & (scales <= 1)).all(), "a round's scale is impossible")
        floors = read_floors(file, "round_floors", len(scales))
        require(schema.task in params.tasks, "its target does not suit its estimator")
        require(schema.coding or schema.task != "numbers", "its target has no scale")
        return cls(forest, starts, algorithm.objective(schema, params), derived, scales, floors)
