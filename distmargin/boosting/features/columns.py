"""All the derived columns of a model. They follow the input's, and trees split on them alike."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.features.calendar import Calendar
from distmargin.boosting.features.copies import Copy
from distmargin.boosting.features.family import Derived, Recipe, TrainingRows
from distmargin.boosting.features.pairs import Pair
from distmargin.boosting.features.statistics import Statistics
from distmargin.boosting.features.words import Words
from distmargin.data.agreement import positions_of
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import ExtendedTable, Table
from distmargin.model_file import ModelFile, require
from distmargin.trees.binning.edges import Bins

# In the order in which the tuner tries them.
FAMILIES: tuple[type[Derived], ...] = Words, Copy, Pair, Calendar, Statistics

_FAMILY_OF = {kind: family for family in FAMILIES for kind in family.kinds}
_MAX_RECIPES = 2**14


def fit_recipes(recipes: Sequence[Recipe], rows: TrainingRows) -> list[Derived]:
    """Every rank must call this."""
    fitted: dict[Recipe, Derived] = {}
    for family in FAMILIES:
        if own := [each for each in recipes if each.kind in family.kinds]:
            fitted.update(zip(own, family.fit(own, rows), strict=True))
    return [fitted[each] for each in recipes]


def with_recipes(recipes: Iterable[Recipe], more: Iterable[Recipe]) -> tuple[Recipe, ...]:
    """Both, less any that a later one replaces."""

    def slot(recipe: Recipe) -> Any:
        family = _FAMILY_OF[recipe.kind]
        return (family, recipe.sources) if family.has_exclusive_kinds else recipe

    return tuple({slot(each): each for each in (*recipes, *more)}.values())


def recipes_from(given: Iterable[Any], schema: Schema) -> list[Recipe]:
    """Read `derived_features` as a list, such as `[("difference", "a", "b")]`."""
    recipes = []
    for entry in given:
        kind, *columns = entry if isinstance(entry, list | tuple) and entry else [None]
        if not (isinstance(kind, str) and kind in _FAMILY_OF and columns):
            raise ValueError(
                f"derived_features holds {entry!r}. Give tuples of a kind and its columns, such as "
                f'("difference", "a", "b"). The kinds are {list(_FAMILY_OF)}.'
            )
        recipe = Recipe(
            kind, tuple(min(positions_of([e], schema, "derived_features")) for e in columns)
        )
        if not _FAMILY_OF[kind].accepts(recipe, schema):
            raise ValueError(
                f"derived_features holds {entry!r}, but {kind!r} needs another number or type of "
                "columns. Check their types, or remove that entry."
            )
        recipes.append(recipe)
    return recipes


@dataclass(frozen=True)
class DerivedColumns:
    parts: tuple[Derived, ...] = ()

    def __len__(self) -> int:
        return len(self.sources)

    @functools.cached_property
    def sources(self) -> Array:
        """The two input features behind each column, which may be the same: (columns, 2)."""
        ends = [(each.recipe.sources[0], each.recipe.sources[-1]) for each in self.parts]
        widths = [each.width for each in self.parts]
        return np.array(ends, np.intp).reshape(-1, 2).repeat(widths, axis=0)

    def extend(
        self, table: Table, folds: Array | None = None, is_known: Array | None = None
    ) -> Table:
        """The table and these columns. Training rows must give their `folds`.

        Those of a warm start also say which of them an earlier fit may have learnt from.
        """
        if not self.parts:
            return table
        compute = functools.partial(self.compute, folds=folds, is_known=is_known)
        return ExtendedTable(table, len(self), compute)

    def compute(
        self,
        table: Table,
        start: int,
        stop: int,
        folds: Array | None = None,
        is_known: Array | None = None,
    ) -> Array:
        """Some rows of these columns alone: float64 (columns, rows)."""
        own = None if folds is None else folds[start:stop]
        columns = [each.compute(table, start, stop, own) for each in self.parts]
        if is_known is not None:
            # An earlier fit's part holds a known row's own label. Its latest twin leaves that out.
            latest = {each.recipe: place for place, each in enumerate(self.parts)}
            for place, each in enumerate(self.parts):
                twin = columns[latest.get(each.relearnt(), place)]
                columns[place] = np.where(is_known[start:stop], twin, columns[place])
        return np.concatenate(columns, out=np.empty((len(self), stop - start)))

    def extend_row(self, row: Row) -> Array:
        """`extend` for one new row. Python's floats are quicker here than NumPy."""
        if not self.parts:
            return row.cells
        more: list[float] = []
        for each in self.parts:
            more += each.compute_row(row)
        return np.concatenate([row.cells, more])

    @functools.cached_property
    def direct(self) -> list[tuple[slice, Derived]]:
        """The parts that add to the scores directly, and their columns, counted from the end."""
        starts = np.cumsum([-len(self), *(each.width for each in self.parts)]).tolist()
        return [
            (slice(start, stop or None), each)
            for each, start, stop in zip(self.parts, starts, starts[1:], strict=False)
            if each.direct_effect()[0]
        ]

    def offsets(self, cells: Array) -> Array:
        """What they add, (rows, scores), given `cells` (rows, columns) that end with these."""
        return np.asarray(sum(cells[:, own] * each.direct_effect()[0] for own, each in self.direct))

    def noted_in(self, schema: Schema) -> Schema:
        """The schema, told which columns are read as words."""
        worded = (each.recipe.sources[0] for each in self.parts if isinstance(each, Words))
        return replace(schema, worded=frozenset(worded))

    def to_inputs(self, amounts: Array) -> Array:
        """Give each derived column's entry of `amounts` (all features, ...) to its sources."""
        n_inputs = len(amounts) - len(self)
        folded = amounts[:n_inputs].copy()
        for side in self.sources.T:
            np.add.at(folded, side, amounts[n_inputs:] / 2)
        return folded

    def names(self, schema: Schema) -> list[str]:
        return [name for each in self.parts for name in each.names(schema)]

    def arrays(self) -> dict[str, Array]:
        """Each recipe is its kind in ASCII, and its sources, of which the second may be -1."""
        recipes = [each.recipe for each in self.parts]
        sources = [(*each.sources, -1)[:2] for each in recipes]
        arrays: dict[str, Array] = {
            "derived_kinds": np.frombuffer(",".join(e.kind for e in recipes).encode(), np.uint8),
            "derived_sources": np.array(sources, np.int32).reshape(-1, 2),
        }
        for number, each in enumerate(self.parts):
            arrays |= {f"derived_{number}_{name}": own for name, own in each.arrays().items()}
        return arrays

    @classmethod
    def read(cls, file: ModelFile, schema: Schema) -> "DerivedColumns":
        """The inverse of `arrays`, with every index checked."""
        if file.version < 4:
            return cls(_read_format_3(file, schema) if file.version == 3 else ())
        sources = file.array("derived_sources", np.int32, None, 2).tolist()
        kinds = file.array("derived_kinds", np.uint8, None).tobytes().decode("ascii").split(",")
        require(len(sources) <= _MAX_RECIPES, "it has too many derived columns")
        parts = []
        for number, (a, b) in enumerate(sources):
            recipe = _checked(Recipe(kinds[number], (a,) if b == -1 else (a, b)), schema)
            parts.append(_FAMILY_OF[recipe.kind].read(recipe, file, f"derived_{number}_", schema))
        return cls(tuple(parts))


class Features(NamedTuple):
    """What trees split on: the input's columns and the `derived` ones, in their bins."""

    derived: DerivedColumns
    bins: Bins

    def for_new_rows(self) -> "Features":
        parts = tuple(each.for_new_rows() for each in self.derived.parts)
        return Features(DerivedColumns(parts), self.bins)

    def without_fold(self, fold: int) -> "Features":
        """The same object, if no column learns from that fold."""
        parts = tuple(each.without_fold(fold) for each in self.derived.parts)
        return self if parts == self.derived.parts else Features(DerivedColumns(parts), self.bins)


def _checked(recipe: Recipe, schema: Schema) -> Recipe:
    is_known = recipe.kind in _FAMILY_OF and all(0 <= e < schema.n_features for e in recipe.sources)
    require(
        is_known and _FAMILY_OF[recipe.kind].accepts(recipe, schema), "a derived column is unknown"
    )
    return recipe


def _read_format_3(file: ModelFile, schema: Schema) -> tuple[Derived, ...]:
    """It had the statistics of whole columns of categories, for each fold, and then pairs."""
    parts: list[Derived] = []
    values = file.array("statistic_values", np.float32, None)
    for feature, width in file.array("statistic_features", np.int32, None, 2).tolist():
        require(
            feature in schema.categories and width > 0, "it has statistics of an unknown column"
        )
        size = len(schema.categories[feature])
        own, values = np.split(values, [6 * (size + 1) * width])
        own = own.reshape(6, size + 1, width)[-1:]
        codes = np.arange(size, dtype=np.float64)[:, None]
        parts.append(Statistics(Recipe("statistics", (feature,)), codes, own))
    pairs = file.array("derived_pairs", np.int32, None, 3).tolist()
    require(len(pairs) <= _MAX_RECIPES and not len(values), "it has too many derived columns")
    for a, b, sign in pairs:
        parts.append(Pair(_checked(Recipe({1: "sum", -1: "difference"}[sign], (a, b)), schema)))
    return tuple(parts)
