"""What a model knows about its inputs: columns, categories and classes."""

import operator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.data import columns, strings, times
from distmargin.data.findings import Findings, Unseen, report
from distmargin.data.part import as_matrix, column_at, column_names, each_column, has_string_names
from distmargin.data.table import ColumnTable, DenseTable, SparseTable, Table

MAX_CLASSES = 1000
MAX_CATEGORIES = 100_000
MAX_FEATURES = 2**27
NUMBER_STRATA, _MOST_LABEL_STRATA = 7, 32

# What y holds for each row: one class, a 0 or a 1 for each label, or a number for each output.
Task: TypeAlias = Literal["classes", "labels", "numbers"]
Coding: TypeAlias = tuple[tuple[float, ...], ...]

_WRITTEN = {
    "date": (
        "ISO 8601 dates",
        '"2024-03-05" or "2024-03-05T14:30:00", or convert it with pandas.to_datetime',
    ),
    "time": ("times of day", '"14:30", "14:30:15" or "2:30 PM"'),
    "duration": ("durations", '"3 days 14:30:15", or convert it with pandas.to_timedelta'),
}


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None  # if any was a string; these are `feature_names_in_`
    categories: dict[int, Array]  # each categorical column's values, in the order of their codes
    classes: Array  # or the labels or outputs: their columns' names, or else their positions
    other_names: tuple[str, ...] | None = None  # as text, of a frame in which none was a string
    times: dict[int, str] = field(default_factory=dict)  # each one's kind, from `times.KINDS`
    # Of each date column, as Arrow names it, or `times.NO_ZONE`. Files before format 4 have none.
    zones: dict[int, str] = field(default_factory=dict)
    missing: tuple[str, ...] = ()  # further marks of a missing cell, in any column
    # Columns of strings that the command read from a text file, and its usual marks in those.
    typed: frozenset[int] = frozenset()
    typed_marks: tuple[str, ...] = ()
    takes_days: bool = False  # before format 4, the command gave its times as numbers of days
    # Columns of which no values are listed, and whose cells are `strings.hash_string`.
    texts: frozenset[int] = frozenset()
    worded: frozenset[int] = frozenset()  # read as words, so a new value is no cause for a warning
    class_order: tuple[int, ...] = ()  # positions in `classes`, if the label had an order
    task: Task = "classes"
    coding: Coding = ()  # what a booster's objective keeps of its target, such as the mean
    # Columns that a fitted model never reads. No file keeps them, since its trees show them.
    unused: frozenset[int] = frozenset()

    @property
    def n_strata(self) -> int:
        """The classes, or the kinds of target that stand in for them."""
        m = len(self.classes)
        others = {"labels": min(2**m, _MOST_LABEL_STRATA), "numbers": NUMBER_STRATA}
        return int(others.get(self.task, m))

    @property
    def has_one_score(self) -> bool:
        """Whether one number says all of a row: with two classes, or with one output."""
        return len(self.classes) == (2 if self.task == "classes" else 1)

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """Those of the training frame, of whatever type they were."""
        return self.names or self.other_names

    @property
    def given_names(self) -> tuple[str, ...] | None:
        """`column_names`, unless they are the numbers that pandas gives a frame without any."""
        return self.names or (None if _are_positions(self.other_names) else self.other_names)

    @cached_property
    def needed_names(self) -> list[str]:
        """The `column_names` that rows to predict must have."""
        return [name for i, name in enumerate(self.column_names or ()) if i not in self.unused]

    @cached_property
    def category_positions(self) -> dict[int, dict[Any, int]]:
        """Kept, so that a few rows cost no more where a column has many categories."""
        return {key: columns.positions_in(each) for key, each in self.categories.items()}

    @cached_property
    def string_features(self) -> tuple[int, ...]:
        """The columns that `Table.strings` gives: categories that are strings, and `texts`."""
        listed = {feature for feature, each in self.categories.items() if each.dtype == object}
        return tuple(sorted(listed | self.texts))

    @cached_property
    def missing_values(self) -> frozenset[Any]:
        return columns.marked_values(self.missing)

    @cached_property
    def _told(self) -> set[str]:
        """The warnings that single rows have had, which would otherwise flood a server's log."""
        return set()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def display_names(self) -> list[str]:
        """The columns as results name them: as they were given, or else x0, x1 and so on."""
        return list(self.given_names or (f"x{i}" for i in range(self.n_features)))

    def is_numeric(self, feature: int) -> bool:
        """Whether its cells are numbers or times, and not the codes of categories or texts."""
        return feature not in self.categories and feature not in self.texts

    def name_of(self, feature: int) -> str:
        """A column as messages name it."""
        if self.names:
            return repr(self.names[feature])
        return self.other_names[feature] if self.other_names else str(feature)

    def codes_like(self, other: "Schema") -> bool:
        """Whether both code rows alike. Earlier releases kept fewer names, and more floats."""
        names = self.column_names, other.column_names
        return (
            self.n_features == other.n_features
            and (names[0] == names[1] or None in names)
            and self.texts == other.texts
            and self.classes.tolist() == other.classes.tolist()
            and {key: each.tolist() for key, each in self.categories.items()}
            == {key: each.tolist() for key, each in other.categories.items()}
        )

    def align(self, features: Any, owner: str = "the model") -> Any:
        """The training columns of `features`, matched by name where both sides have names."""
        matrix = as_matrix(features)
        wanted, names = self.column_names, column_names(matrix)
        if names and not (wanted and set(wanted) <= set(names)) and _are_shuffled_positions(names):
            matrix = matrix.iloc[:, np.argsort([int(name) for name in names])]
            names = column_names(matrix)
        if wanted and names and names != wanted and self._goes_by_name(matrix, wanted, names):
            position = {name: index for index, name in enumerate(names)}
            if absent := [name for name in self.needed_names if name not in position]:
                raise ValueError(
                    f"X lacks the training columns {absent[:10]}. Add them, under the names that "
                    "they had in training."
                )
            if len(position) < len(names):
                raise ValueError(
                    'Two columns have names that read alike, as 1 and "1". Rename one.'
                )
            if not position.keys() >= set(wanted):  # the `unused` ones become gaps
                return matrix.set_axis(names, axis=1).reindex(columns=wanted)
            return matrix.iloc[:, [position[name] for name in wanted]]
        if matrix.shape[1] != self.n_features:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {owner} is expecting {self.n_features} "
                "features as input."
            )
        return matrix

    def _goes_by_name(self, frame: Any, wanted: tuple[str, ...], names: tuple[str, ...]) -> bool:
        has_strings = has_string_names(frame)
        are_given = self.given_names is not None, has_strings or not _are_positions(names)
        if set(wanted) <= set(names):
            return any(are_given)
        if not all(are_given):
            return False
        if has_strings == bool(self.names) or not set(wanted).isdisjoint(names):
            return True
        # A file without a header has numbered columns, with a gap where its label was.
        remark = (
            f"X has the columns {list(names[:5])}, but training had {list(wanted[:5])}. They are "
            "matched by position. Rename them, or pass an array if that is what you mean."
        )
        if len(names) == len(wanted):
            report(Findings([remark]))
        return len(names) != len(wanted)

    def table(self, matrix: Any) -> Table:
        """Code an aligned matrix. A category that training did not see counts as missing."""
        found, coded = Findings(), {}
        raw = {i: self.cells(column_at(matrix, i), i) for i in (*self.categories, *self.texts)}
        for feature, column in raw.items():
            coded[feature] = self._codes(column, feature, found)
        report(found, self._told if matrix.shape[0] == 1 else None)
        is_sparse = hasattr(matrix, "indptr")
        if is_sparse or (isinstance(matrix, np.ndarray) and matrix.dtype.kind in "biuf"):
            for feature in self.times:
                self.cells(column_at(matrix, feature), feature)
            if is_sparse:
                return SparseTable(matrix, coded)
            if not coded and not self.missing:
                return DenseTable(matrix)
        return ColumnTable(
            [
                coded[i]
                if i in coded
                else columns.as_numbers(self.cells(column, i), self.name_of(i))
                for i, column in enumerate(each_column(matrix))
            ],
            {feature: strings.sliceable(raw[feature]) for feature in self.string_features},
        )

    def report_unseen(self, feature: int) -> None:
        """Warn that a single row holds a new category, as `table` would."""
        if feature not in self.worded:
            report(Findings(unseen={f"Column {self.name_of(feature)}": Unseen(1, 1)}), self._told)

    def _codes(self, column: Any, feature: int, found: Findings) -> Array:
        name = f"Column {self.name_of(feature)}"
        if feature in self.texts:
            return strings.hash_column(column, name)
        known, positions = self.categories[feature], self.category_positions[feature]
        codes, unseen = columns.match(column, known, name, positions)
        if feature not in self.worded:
            found.unseen[name] = unseen
        return np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))

    def cells(self, column: Any, feature: int) -> Any:
        """The column without its marks, and in days if it holds times of the kind that it did."""
        if feature in self.typed:
            column = columns.as_typed(column, self.typed_marks)
        kind, expected = times.kind_of(column), self.times.get(feature)
        if self.missing and kind is None:
            column = columns.without(column, self.missing_values)
            kind = times.kind_of(column)
        if kind is None and expected is None:
            return column
        if pd.isna(column).all():  # then its type says nothing
            return np.full(len(column), np.nan)
        if kind == expected or (self.takes_days and expected is None):
            if feature in self.zones:
                self._check_zones(times.zones_of(column), feature)
            return times.as_days(column)
        if kind is None and expected and columns.is_categorical(column):
            return self._written_days(column, feature)
        if kind is None and self.takes_days and not columns.is_categorical(column):
            numbers = columns.as_numbers(column, self.name_of(feature))
            if not (np.abs(numbers) > times.MOST_DAYS).any():
                return numbers
        held = times.KINDS.get(expected or "", "no dates or times")
        cure = "the steps that training took"
        if expected == "date":
            cure = "pandas.to_datetime, which takes the unit of numbers, or pass ISO 8601 text"
        raise ValueError(
            f"Column {self.name_of(feature)} holds {times.KINDS.get(kind or '', column.dtype)}, "
            f"but it held {held} in training. Convert it with {cure}."
        )

    def _written_days(self, column: Any, feature: int) -> Array:
        expected, read = self.times[feature], times.read_text(column)
        if read is None or read.kind not in (expected, None):
            form, cure = _WRITTEN[expected]
            raise ValueError(
                f"Column {self.name_of(feature)} holds other text than {form}, but it held "
                f"{times.KINDS[expected]} in training. Write them as {cure}."
            )
        self._check_zones(read.zones, feature)
        return read.days

    def _check_zones(self, given: set[str], feature: int) -> None:
        """Any zone names the same instants. A wall clock's time names none."""
        name, zone = self.name_of(feature), self.zones.get(feature)
        if zone and times.NO_ZONE in given:
            raise ValueError(
                f"Column {name} holds times without a time zone, but it had the zone {zone} in "
                f"training. Say which zone they are in: with .dt.tz_localize({zone!r}) in pandas, "
                'a cast to timestamp in Spark, or an offset such as "Z" in text.'
            )
        if zone == times.NO_ZONE and given - {times.NO_ZONE}:
            raise ValueError(
                f"Column {name} holds times with a time zone, but it had none in training. Give "
                "them as the clock of the training rows showed them: with "
                ".dt.tz_convert(ZONE).dt.tz_localize(None) in pandas, a cast to timestamp_ntz in "
                "Spark, or no offset in text."
            )

    def to_json(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "names": self.names,
            "categories": {str(key): values_to_json(each) for key, each in self.categories.items()},
            "classes": values_to_json(self.classes),
            "other_names": self.other_names,
            "times": {str(key): kind for key, kind in self.times.items()},
            "zones": {str(key): zone for key, zone in self.zones.items()},
            "missing": self.missing,
            "typed": sorted(self.typed),
            "typed_marks": self.typed_marks,
            "takes_days": self.takes_days,
            "texts": sorted(self.texts),
            "worded": sorted(self.worded),
            "class_order": self.class_order,
            "task": self.task,
            "coding": self.coding,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        schema = cls(
            int(saved["n_features"]),
            tuple(saved["names"]) if saved["names"] else None,
            {int(key): values_from_json(each) for key, each in saved["categories"].items()},
            values_from_json(saved["classes"]),
            tuple(saved["other_names"]) if saved.get("other_names") else None,
            {int(key): kind for key, kind in saved.get("times", {}).items()},
            {int(key): zone for key, zone in saved.get("zones", {}).items()},
            tuple(saved.get("missing", ())),
            frozenset(map(operator.index, saved.get("typed", ()))),
            tuple(saved.get("typed_marks", ())),
            saved.get("takes_days") is True,
            frozenset(map(operator.index, saved.get("texts", ()))),
            frozenset(map(operator.index, saved.get("worded", ()))),
            tuple(map(operator.index, saved.get("class_order", ()))),
            saved.get("task", "classes"),
            tuple(tuple(map(float, each)) for each in saved.get("coding", ())),
        )
        names = schema.column_names
        typed = [*schema.categories, *schema.times, *schema.texts]
        words = [*(names or ()), *schema.zones.values(), *schema.missing, *schema.typed_marks]
        if (
            (names and len(names) != schema.n_features)
            or not all(isinstance(each, str) for each in words)
            or not all(0 <= i < schema.n_features for i in typed)
            or sorted(schema.class_order) not in ([], list(range(len(schema.classes))))
            or not schema.texts.isdisjoint(schema.categories)
            or not schema.worded | schema.typed <= set(schema.string_features)
            or not set(schema.times.values()) <= set(times.KINDS)
            or not all(schema.times.get(i) == "date" for i in schema.zones)
            or schema.task not in get_args(Task)
            or not np.isfinite(schema.coding).all()
        ):
            raise ValueError("the schema contradicts itself")
        if not (
            1 <= schema.n_features <= MAX_FEATURES
            and (1 if schema.task == "numbers" else 2) <= len(schema.classes) <= MAX_CLASSES
            and all(len(values) <= MAX_CATEGORIES for values in schema.categories.values())
        ):
            raise ValueError("the number of features, classes or categories is impossible")
        classes = schema.classes if schema.task == "classes" else np.sort(schema.classes)
        for values in (classes, *map(np.sort, schema.categories.values())):
            if not ((values == values).all() and (values[:-1] < values[1:]).all()):
                raise ValueError("the classes or categories are not distinct and sorted")
        return schema


def _are_positions(names: tuple[str, ...] | None) -> bool:
    return all(name == str(position) for position, name in enumerate(names or ()))


def _are_shuffled_positions(names: tuple[str, ...]) -> bool:
    return not _are_positions(names) and set(names) == set(map(str, range(len(names))))


def values_to_json(values: Array) -> dict[str, Any]:
    return {"dtype": values.dtype.name, "values": values.tolist()}


def values_from_json(saved: dict[str, Any]) -> Array:
    dtype = np.dtype(saved["dtype"])
    if dtype.kind not in "biufO":
        raise ValueError(f"labels and categories cannot have the type {dtype}")
    by_kind: dict[str, set[type]] = {"b": {bool}, "f": {int, float}, "O": {str}}
    kinds = by_kind.get(dtype.kind, {int})
    if not (isinstance(saved["values"], list) and set(map(type, saved["values"])) <= kinds):
        raise ValueError(f"some labels or categories are not of the type {dtype}")
    return np.array(saved["values"], dtype)
