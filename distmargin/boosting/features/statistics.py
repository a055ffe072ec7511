"""Class statistics and counts of categories, and of crosses of two columns.

A category's statistic is the share of a class among its rows, shrunk towards the share among all
rows. A training row gets one that leaves out its own fold, and so its own label. With numbers
or several labels, it is the mean of what the objective makes of them.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.boosting.features.family import (
    Derived,
    Evidence,
    Proposal,
    Recipe,
    TrainingRows,
)
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.keys import gather_distinct, smallest_distinct
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table, batches_of
from distmargin.model_file import ModelFile, require
from distmargin.trees.arrays import Labels
from distmargin.trees.binning.edges import MAX_BINS

MAX_STATISTICS = 8  # columns of one recipe
MISSING = -np.inf  # stands for NaN in a category, so that it equals itself

_SAMPLED_ROWS = 2**17  # whose categories get statistics; those of the others are rare
_FEWEST_CATEGORIES = 10  # splits on sets serve fewer well
_FEWEST_CROSSED = 100  # pairs of categories; a tree finds fewer by itself
_MOST_CROSSED = 5  # columns
_CODE_LEVELS, _RESPONSE_LEVELS = 16, 2**14
_PRIOR_ROWS = (0.25, 1, 4, 16, 64, 256)  # the strengths of shrinking that are tried


@dataclass(frozen=True, eq=False)
class Statistics(Derived):
    categories: Array  # float64 (categories, sources): the distinct cells
    # float32 (folds + 1, categories + 1, width). Entry f leaves out the rows of fold f, and the
    # last category is any other. A model keeps only the last entry, which leaves out none.
    values: Array
    # What the values came from, in mean weights: (folds, categories + 1, k). No model keeps it.
    sums: Array | None = None

    kinds = "statistics", "count"
    learns_from_rows = True

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        schema = evidence.schema
        sizes = {feature: len(values) for feature, values in schema.categories.items()}
        sizes |= dict.fromkeys(schema.texts | evidence.codes, _SAMPLED_ROWS)
        known = sorted(each for each in sizes if evidence.is_free[each])
        # A column of numbers is taken for an id only once its own statistics have helped.
        doubtful = {
            each for each in evidence.codes if Recipe("statistics", (each,)) not in evidence.kept
        }
        certain = [each for each in known if each not in doubtful]
        crossed = sorted(sorted(certain, key=lambda each: -evidence.gains[each])[:_MOST_CROSSED])
        large = [(each,) for each in known if sizes[each] >= MAX_BINS]
        small = [(each,) for each in known if _FEWEST_CATEGORIES <= sizes[each] < MAX_BINS]
        crosses = [
            (a, b)
            for a, b in itertools.combinations(crossed, 2)
            if sizes[a] * sizes[b] >= _FEWEST_CROSSED
        ]
        others = [Recipe("statistics", each) for each in small + crosses]
        others += [Recipe("count", each) for each in large if each[0] in certain]
        return [
            [(Recipe("statistics", each),) for each in large if each[0] not in schema.categories],
            [(each,) for each in others],
        ]

    @staticmethod
    def expect(evidence: Evidence) -> list[Recipe]:
        """For the columns that have more categories than bins."""
        sizes = {f: len(each) for f, each in sorted(evidence.schema.categories.items())}
        large = [f for f, size in sizes.items() if size >= MAX_BINS and evidence.is_free[f]]
        return [Recipe("statistics", (each,)) for each in large]

    @staticmethod
    def presume(evidence: Evidence) -> list[Recipe]:
        texts = [each for each in sorted(evidence.schema.texts) if evidence.is_free[each]]
        return Statistics.expect(evidence) + [Recipe("statistics", (each,)) for each in texts]

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        return len(recipe.sources) in (1, 2)

    @classmethod
    def fit(cls, recipes: Sequence[Recipe], rows: TrainingRows) -> list[Self]:
        observations, collective = rows.observations, rows.collective
        shard, (codes, kinds, levels) = observations.shard, _codes(rows)
        cutoff = smallest_distinct(observations.hashes, _SAMPLED_ROWS, collective)[1]
        sampled = observations.take(np.flatnonzero(observations.hashes <= cutoff))
        blanks, sums = {}, {}
        for sources in dict.fromkeys(recipe.sources for recipe in recipes):
            cells = [_cells(table, sources, 0, table.n_rows) for table in sampled]
            found = np.concatenate([np.empty((0, len(sources))), *cells])
            found = gather_distinct(collective, _hashes(found), found)[1]
            blanks[sources] = cls(Recipe("statistics", sources), found, np.empty(0))
            sums[sources] = np.zeros((N_FOLDS, len(found) + 1, codes.shape[1]), np.int64)

        weights, _ = to_fixed_point(observations.weights, shard.total_rows * levels, collective)
        for table, start, stop, own in itertools.chain.from_iterable(batches_of(shard.tables)):
            for sources, blank in blanks.items():
                places = blank._places(table, start, stop)
                _sum_codes(places, rows.folds[own], kinds[own], weights[own], codes, sums[sources])
        for sources, local in sums.items():
            total = collective.allreduce(local)
            sums[sources] = total / (total[..., -1].sum() / observations.count)
        return [
            cls(
                each,
                blanks[each.sources].categories,
                _SUMMARIES[each.kind](sums[each.sources]),
                sums[each.sources],
            )
            for each in recipes
        ]

    @property
    def width(self) -> int:
        return int(self.values.shape[2])

    def names(self, schema: Schema) -> list[str]:
        title = self.title(schema)
        return [title] if self.width == 1 else [f"{title} {i + 1}" for i in range(self.width)]

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        places = self._places(table, start, stop)
        is_new = folds is None or len(self.values) == 1
        return np.asarray(self.values[-1 if is_new else folds, places].T)

    def compute_row(self, row: Row) -> Sequence[float]:
        cells = map(row.cells.item, self.recipe.sources)
        place = self._place_by_cells.get(tuple(e if e == e else MISSING for e in cells), -1)
        values: list[float] = self.values[-1, place].tolist()
        return values

    def for_new_rows(self) -> Self:
        return replace(self, values=self.values[-1:].copy(), sums=None)

    def without_fold(self, fold: int) -> Self:
        """Trees that also split on the category could read that fold's labels from the others."""
        if self.sums is None:
            return self
        sums = self.sums * (np.arange(N_FOLDS) != fold)[:, None, None]
        return replace(self, values=_SUMMARIES[self.recipe.kind](sums)) if sums.any() else self

    def arrays(self) -> dict[str, Array]:
        return {"categories": self.categories, "values": self.values[-1]}

    @classmethod
    def read(cls, recipe: Recipe, file: ModelFile, prefix: str, schema: Schema) -> Self:
        categories = file.array(f"{prefix}categories", np.float64, None, len(recipe.sources))
        values = file.array(f"{prefix}values", np.float32, len(categories) + 1, None)
        read = cls(recipe, categories, values[None])
        is_sound = 1 <= read.width <= MAX_STATISTICS and read._index.is_unique
        require(is_sound, "a column's statistics are malformed")
        return read

    def _places(self, table: Table, start: int, stop: int) -> Array:
        """Each row's category, or -1."""
        cells = _cells(table, self.recipe.sources, start, stop)
        return np.asarray(self._index.get_indexer(_hashes(cells)))

    @functools.cached_property
    def _index(self) -> pd.Index:
        index = pd.Index(_hashes(self.categories))
        if index.is_unique:  # build its table before threads share it
            index.get_indexer(index[:1].to_numpy())
        return index

    @functools.cached_property
    def _place_by_cells(self) -> dict[tuple[float, ...], int]:
        return {tuple(cells): place for place, cells in enumerate(self.categories.tolist())}

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def _cells(table: Table, sources: tuple[int, ...], start: int, stop: int) -> Array:
    """(rows, sources), with one spelling for zero and one for a missing cell."""
    cells = table.columns(np.array(sources), start, stop).T
    return np.where(np.isnan(cells), MISSING, cells + 0.0)


def _hashes(cells: Array) -> Array:
    hashes = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        hashes = mix_each(np.ascontiguousarray(column).view(np.uint64), hashes)
    return hashes


def _codes(rows: TrainingRows) -> tuple[Array, Labels, int]:
    """What each kind of row adds to the sums, each row's kind, and a bound on the first."""
    if rows.responses is None:
        labels, n_classes = rows.observations.shard.labels, rows.observations.n_strata
        return _class_codes(n_classes), labels, _CODE_LEVELS
    n_rows, width = rows.responses.shape
    codes, levels = np.rint(rows.responses * float(_RESPONSE_LEVELS)), _RESPONSE_LEVELS
    if width > MAX_STATISTICS:  # sums of whole numbers, which are exact in any order
        codes, levels = codes @ _class_codes(width)[:, :-1], levels * width * _CODE_LEVELS
    codes = np.column_stack([codes, np.ones(n_rows)]).astype(np.int64)
    return codes, np.arange(n_rows, dtype=np.int32), levels


def _class_codes(n_classes: int) -> Array:
    """What each class adds to each column, and then 1 for its weight: (classes, columns + 1)."""
    if n_classes <= MAX_STATISTICS:
        codes = np.eye(n_classes)[:, n_classes == 2 :]
    else:  # a random point for each class, which a few columns tell apart
        numbers = np.arange(n_classes * MAX_STATISTICS, dtype=np.uint64)
        codes = (mix_each(numbers, seed_for("codes")) % _CODE_LEVELS).reshape(n_classes, -1)
    return np.column_stack([codes, np.ones(n_classes)]).astype(np.int64)


def _out_of_fold(sums: Array) -> Array:
    """The `sums` (folds, categories + 1, k) without each fold, and then whole."""
    whole = sums.sum(axis=0)
    rest = np.concatenate([whole - sums, whole[None]])
    rest[:, -1] = 0  # a category without statistics is like one that no other fold has
    return np.asarray(rest)


def _counts(sums: Array) -> Array:
    """Each as if of four fifths of the rows, however many its own folds have."""
    counts, weights = _out_of_fold(sums)[..., -1:], sums[..., -1].sum(axis=1)
    counted = np.append(weights.sum() - weights, weights.sum())
    usual = weights.sum() * (N_FOLDS - 1) / max(np.count_nonzero(weights), 1)
    return np.asarray(counts * (usual / np.maximum(counted, 1))[:, None, None], np.float32)


def _means(sums: Array) -> Array:
    """Shrunk as much as best predicts each fold from the others."""
    rest, overall = _out_of_fold(sums), sums.sum(axis=(0, 1))
    prior = overall[:-1] / overall[-1]
    # Of each category's deviations from the prior, in the other folds and in each fold itself.
    known = rest[..., :-1] - rest[..., -1:] * prior
    squares = np.square(known[:N_FOLDS]).sum(axis=2) * sums[..., -1]
    products = (known[:N_FOLDS] * (sums[..., :-1] - sums[..., -1:] * prior)).sum(axis=2)

    def squared_error(prior_rows: float) -> float:
        """Less a constant."""
        divisors = rest[:N_FOLDS, :, -1] + prior_rows
        return float(((squares / divisors - 2 * products) / divisors).sum())

    prior_rows = min(_PRIOR_ROWS, key=squared_error)
    return np.asarray(prior + known / (rest[..., -1:] + prior_rows), np.float32)


_SUMMARIES = {"statistics": _means, "count": _counts}


@kernel
def _sum_codes(
    places: Array, folds: Array, labels: Labels, weights: Array, codes: Array, sums: Array
) -> None:
    """Add each row's weighted `codes` (classes, k) to `sums` (folds, categories + 1, k)."""
    for row in range(len(places)):
        for i in range(codes.shape[1]):
            sums[folds[row], places[row], i] += weights[row] * codes[labels[row], i]
