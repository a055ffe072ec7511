"""From a batch's cells to the values of a column whose kind is settled."""

import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distmargin._types import Array
from distmargin.data import dates, times
from distmargin.files import cells
from distmargin.files.formats.base import Batch, shown
from distmargin.files.options import ReadOptions

# A "code" is a category whose values are numbers.
Kind: TypeAlias = Literal["number", "boolean", "text", "code"] | times.Kind

_WANTED = {
    "date": "a date",
    "time": "a time of day such as 14:30",
    "duration": "a duration such as '3 days 14:30:00'",
    "boolean": "true or false",
}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d+)?"
_NOTATIONS = [  # the first that fits gives the advice
    (r"[+-]?[1-9]\d{0,2},\d{3}", "--decimal , if that is a decimal comma, or else --thousands ,"),
    (r"[+-]?\d*,\d+([eE][+-]?\d+)?", "--decimal ,"),
    (_GROUPED.format(mark=",", point=r"\."), "--thousands , --decimal ."),
    (_GROUPED.format(mark=r"\.", point=","), "--thousands . --decimal ,"),
    (r"[+-]?\d{1,3}(\s\d{3})+,\d+", "--thousands ' ' --decimal ,"),
    (_GROUPED.format(mark=r"\s", point=r"\."), "--thousands ' '"),
    (_GROUPED.format(mark="'", point=r"\."), '--thousands "\'"'),
    (r"[+-]?[0-9]*\.[0-9]+", "--decimal ."),
]


@dataclass(frozen=True)
class Column:
    position: int  # in the file set
    name: str
    kind: Kind
    known: Array | None = None  # the values that a model has for it; None in training
    must_be_finite: bool = False
    is_label: bool = False
    day_first: bool | None = None  # in dates such as 01/02/2024
    # Of free text that the model did not learn from the command's reading: any values it lists.
    as_learnt: frozenset[str] | None = None

    @cached_property
    def codes(self) -> dict[Any, int]:
        return {} if self.known is None else {v: i for i, v in enumerate(self.known.tolist())}

    def options(self, batch: Batch) -> ReadOptions:
        return batch.file.options.for_label() if self.is_label else batch.file.options

    def cells(self, batch: Batch) -> Any:
        raw = batch.columns[self.position]
        if not cells.is_readable(raw.type):
            raise ValueError(
                f"{batch.file.name}: column {shown(self.name)} has the type {raw.type}, but must "
                "hold numbers, text or dates. Convert it, or train with --ignore "
                f"{shlex.quote(self.name)}."
            )
        return raw

    def words(self, batch: Batch) -> Any:
        as_typed, options = batch.file.is_as_typed(self.position), self.options(batch)
        if self.as_learnt is not None:
            marks = cells.TEXT_TO_PANDAS.difference(options.missing)
            options = replace(options, not_missing=(*options.not_missing, *marks))
        return cells.words(self.cells(batch), options, as_typed, self.as_learnt or self.codes)

    def values(self, batch: Batch) -> Any:
        """An Arrow array of text or of times, and otherwise float64 with NaN for missing cells."""
        raw = self.cells(batch)
        if self.kind == "text":
            return self.words(batch)
        if cells.is_calendar(raw.type) and self.kind != "date":
            self._refuse(np.asarray(raw.is_valid()), batch)
        if pa.types.is_temporal(raw.type):
            return raw.cast(pa.timestamp("ms")) if pa.types.is_date(raw.type) else raw
        values, text = cells.numbers(raw, self.options(batch))
        if self.kind == "date":
            self._refuse(~np.isnan(values), batch)
            return self._dates(text, batch)
        if self.kind in ("time", "duration"):
            text = text.cast(pa.string())
            is_stray = pc.invert(times.are_clocks(text, self.kind)).fill_null(False)
            self._refuse(~np.isnan(values) | np.asarray(is_stray), batch)
            return times.clocks(text, self.kind)
        if text.null_count < len(text):
            rows = np.asarray(text.is_valid())
            values[rows] = cells.booleans(text.dictionary.tolist())[text.indices.drop_null()]
            self._refuse(rows & np.isnan(values), batch)
        if self.must_be_finite:
            problem = "is missing or infinite, which only boosters can use. Fill it in."
            self._refuse(~np.isfinite(values), batch, problem)
        return values

    def encode(self, batch: Batch) -> tuple[Array, Array]:
        """Each cell's position among the `known` values or -1, and the rows of unknown values."""
        values = self.values(batch)
        if isinstance(values, pa.Array):
            values = values.to_pandas()
        elif self.known is not None and self.known.dtype.kind in "iu":
            values = cells.exact_numbers(self.cells(batch), values, self.options(batch))
        found, distinct = pd.factorize(values)
        codes = np.array([*(self.codes.get(value, -1) for value in distinct.tolist()), -1])[found]
        return codes, np.flatnonzero((codes < 0) & (found >= 0))

    def as_written(self, batch: Batch, row: Any) -> str:
        cell = batch.columns[self.position][row].as_py()
        return "" if cell is None else str(cell).strip()

    def unlabelled(self, batch: Batch) -> Array:
        """Marks the rows that lack this label, if the user has agreed to lose them."""
        is_missing = np.asarray(replace(self, kind="text").words(batch).is_null())
        if is_missing.any() and not batch.file.options.drop_unlabelled:
            found = self.as_written(batch, is_missing.argmax())
            hint = f", or --not-missing {shlex.quote(found)} if that is a class" if found else ""
            problem = f"is a missing label. Pass --drop-unlabelled to leave out such rows{hint}."
            self._refuse(is_missing, batch, problem)
        return is_missing

    def _dates(self, text: Any, batch: Batch) -> Any:
        moments = dates.moments(text.dictionary, self.day_first).take(text.indices)
        is_text = np.asarray(text.is_valid())
        self._refuse(is_text & np.asarray(moments.is_null()), batch)
        has_zone = np.asarray(dates.has_zone(text.dictionary).take(text.indices).fill_null(False))
        if not has_zone.any():
            return moments
        problem = "has no time zone, but others have. Give all of them a zone, or none."
        self._refuse(is_text & ~has_zone, batch, problem)
        zones = times.zones_in_text(text.drop_null().cast(pa.string()))
        return moments.cast(pa.timestamp("us", times.common_zone(zones)))

    def _refuse(self, is_wrong: Array, batch: Batch, problem: str | None = None) -> None:
        if is_wrong.any():
            text = self.as_written(batch, is_wrong.argmax())
            problem = problem or self._explain_stray(text)
            raise batch.error(
                is_wrong.argmax(), f"{shown(text)} in column {shown(self.name)} {problem}"
            )

    def _explain_stray(self, text: str) -> str:
        """What is wrong with a cell, and the options that would help."""
        wanted = _WANTED.get(self.kind, "a number")
        option = f"--missing{'=' if text.startswith('-') else ' '}{shlex.quote(text[:100])}"
        problem = f"is not {wanted}. Correct it, or pass {option} if it marks a missing value"
        if self.kind == "date" and (dates.is_datelike(text) or cells.looks_like_number(text)):
            problem = "is no date with a certain day, month and year. Write it as 2024-01-31"
        for pattern, advice in _NOTATIONS if self.kind not in times.KINDS else ():
            if re.fullmatch(pattern, text):
                return f"is not {wanted}. Pass {advice} to read it as one."
        if self.known is not None or self.is_label:
            return f"{problem}."
        name = shlex.quote(self.name)
        return f"{problem}. Or pass --categorical {name} for categories, or --ignore {name}."


def as_series(values: Any) -> Any:
    """What `Column.values` gave, for an estimator."""
    if isinstance(values, np.ndarray):
        return pd.Series(values, copy=False)
    return values.to_pandas(types_mapper=pd.ArrowDtype if pa.types.is_time(values.type) else None)
