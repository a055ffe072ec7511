"""Dates, times of day and durations, which models see as numbers of days."""

import datetime as dt
import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distmargin._types import Array
from distmargin.data.strings import as_strings, holds_strings, inferred_type, sliceable

# As a schema stores them, and as messages name them.
Kind: TypeAlias = Literal["date", "duration", "time"]
KINDS = {"date": "dates", "duration": "durations", "time": "times of day"}
NO_ZONE = ""  # the zone of dates that are only what a wall clock showed
MOST_DAYS = 2_932_897  # from 1970 to the year 10000

_OF_OBJECTS = {
    **dict.fromkeys(["date", "datetime", "datetime64"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
    "time": "time",
}
_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MICROSECOND, _MICROSECONDS_IN_A_DAY = dt.timedelta(microseconds=1), 86_400 * 10**6
_EPOCH, _UTC_EPOCH = dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# What both Arrow and Python read as ISO 8601.
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)
# ISO 8601 without its separators, and with them.
_BASIC, _EXTENDED = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"
# 14:30 and 2:30:15 PM; and "3 days 14:30:15", as pandas writes a duration.
_CLOCK = re.compile(
    r"(?i)^(?:(?P<days>-?\d{1,6}) days?,? \+?)?(?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$",
    re.ASCII,
)
_PLAIN_CLOCK = re.compile(r"([01]\d|2[0-3])(:[0-5]\d){1,2}", re.ASCII)
_CLOCK_TYPES: dict[Kind, Any] = {"time": pa.time64("us"), "duration": pa.duration("us")}
_ISO_ZONE = r"[T ].*[Z+-]"
_OFFSET = r"(?P<offset>[+-]\d\d:?(?:\d\d)?|)$"


def kind_of(column: Any) -> str | None:
    """One of `KINDS`, or None for any other pandas or NumPy column."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return kind_of(dtype.categories)
    if isinstance(dtype, pd.PeriodDtype):
        return "date"
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_time(dtype.pyarrow_dtype):
        return "time"
    if column.dtype == object:
        return _OF_OBJECTS.get(inferred_type(column))
    return {"M": "date", "m": "duration"}.get(dtype.kind)


def zones_of(column: Any) -> set[str]:
    """The zones in a column of dates, as Arrow names them. Missing cells have none."""
    if not len(present := pd.Series(column, copy=False).dropna()):
        return set()
    if present.dtype != object:
        present = present.iloc[:1]
    examples = {id(getattr(cell, "tzinfo", None)): cell for cell in present}
    return {
        pa.scalar(cell).type.tz if getattr(cell, "tzinfo", None) else NO_ZONE
        for cell in examples.values()
    }


def zones_in_text(texts: Any) -> set[str]:
    """Those of Arrow strings that each end in an offset, or else in a name of UTC."""
    ends = pc.extract_regex(texts, _OFFSET).field("offset").unique().to_pylist()
    return {f"{end[:3]}:{end[3:].lstrip(':'):0>2}" if end.strip("+-:0") else "UTC" for end in ends}


def common_zone(zones: Collection[str]) -> str:
    """A column's one clock. Of several offsets it is the lowest: the one without summer time."""
    if all(zone == "UTC" or zone.startswith(("+", "-")) for zone in zones):
        return min(zones, key=lambda zone: (int(zone.replace("UTC", "0").replace(":", "")), zone))
    return min(zones) if len(zones) == 1 else "UTC"


class Written(NamedTuple):
    """What a column of strings stands for."""

    kind: Kind | None  # None if all are missing
    days: Array
    zones: set[str]  # of dates


def read_text(column: Any) -> Written | None:
    """None unless all are ISO 8601 dates, times of day or durations. An empty string is missing."""
    cells = sliceable(column)
    if any(isinstance(cell, str) and cell and not _may_be_read(cell) for cell in cells[:16]):
        return None  # before a column of other text is copied
    if cells.dtype == object and not holds_strings(cells):  # such as dates among their texts
        cells = pd.Series(cells, dtype=object).map(str, na_action="ignore")
    texts = as_strings(cells)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if not len(present := texts.drop_null()):
        return Written(None, np.full(len(texts), np.nan), set())
    for kind in _CLOCK_TYPES:
        if all(pc.all(are_clocks(e, kind)).as_py() for e in (present[:1], present)):
            return Written(kind, days(clocks(texts, kind)), set())
    return _read_iso(texts)


def _may_be_read(text: str) -> bool:
    return bool(_CLOCK.match(text) or _ISO.fullmatch(re.sub(_BASIC, _EXTENDED, text)))


def _read_iso(texts: Any) -> Written | None:
    texts = pc.replace_substring_regex(texts, _BASIC, _EXTENDED)
    texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")  # to microseconds
    has_zone = pc.match_substring_regex(texts, _ISO_ZONE)
    found, zones = np.full(len(texts), np.nan), set()
    for zone, rows in ((NO_ZONE, pc.invert(has_zone)), ("UTC", has_zone)):
        if pc.any(rows).as_py():
            try:
                moments = pc.if_else(rows, texts, None).cast(pa.timestamp("us", zone or None))
            except pa.ArrowInvalid:
                return None
            found = np.fmax(found, days(moments))
            zones |= zones_in_text(texts.filter(rows)) if zone else {NO_ZONE}
    return Written("date", found, zones)


def are_clocks(texts: Any, kind: Kind) -> Any:
    """Which Arrow strings are of this kind: "time" or "duration"."""
    has_days = pc.match_substring(texts, "day", ignore_case=True)
    is_clock = pc.match_substring_regex(texts, _CLOCK.pattern)
    return pc.and_(is_clock, pc.equal(has_days, kind == "duration"))


def clocks(texts: Any, kind: Kind) -> Any:
    """Arrow times of day or durations, from strings that all `are_clocks` or are null."""
    found = pc.extract_regex(texts, _CLOCK.pattern).flatten()
    d, h, m, s = (np.asarray(pc.utf8_lpad(e, 1, "0").cast(pa.float64())) for e in found[:4])
    half = pc.utf8_lower(found[4]).fill_null("")
    h = np.where(pc.equal(half, ""), h, h % 12 + 12 * np.asarray(pc.equal(half, "pm")))
    microseconds = pa.array(
        ((d * 24 + h) * 60 + m) * 60e6 + np.floor(s * 1e6 + 1e-4), from_pandas=True
    )
    return microseconds.cast(pa.int64(), safe=False).cast(_CLOCK_TYPES[kind])


def as_days(column: Any) -> Array:
    """`days` of a column that has a kind."""
    series, kind = pd.Series(column, copy=False), kind_of(column)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.asarray(np.append(as_days(series.cat.categories), np.nan)[series.cat.codes])
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    elif series.dtype == object and kind == "date":  # which may mix dates, moments and zones
        series = pd.to_datetime(series, utc=True)
    return days(pa.array(series, from_pandas=True))


def days(cells: Any) -> Array:
    """An Arrow array as days, NaN if null. Dates count from 1970, in UTC if they have a zone."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    elif pa.types.is_time(cells.type):
        cells = cells.cast(pa.time64("ns"))
    ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    # Through microseconds, so that a moment has one value whatever its unit.
    microseconds = np.rint(ticks * (10**6 / _TICKS_IN_A_SECOND[cells.type.unit]))
    return np.asarray(microseconds / _MICROSECONDS_IN_A_DAY)


def read_cell(cell: Any) -> tuple[str, float, bool] | None:
    """One cell's kind, its days and whether it has a zone, or None if that needs a column."""
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        try:
            cell = dt.datetime.fromisoformat(cell)
        except ValueError:
            return None
    elif isinstance(cell, str) and _PLAIN_CLOCK.fullmatch(cell):
        cell = dt.time.fromisoformat(cell)
    elif type(cell) is np.datetime64:
        cell = pd.Timestamp(cell)
    elif type(cell) is dt.date:
        cell = dt.datetime.combine(cell, dt.time())

    kind, has_zone = type(cell), getattr(cell, "tzinfo", None) is not None
    if kind is pd.Timestamp or kind is pd.Timedelta:
        ticks = float(cell.asm8.view(np.int64))
        microseconds = round(ticks * (10**6 / _TICKS_IN_A_SECOND[cell.unit]))
    elif kind is dt.datetime:
        microseconds = (cell - (_UTC_EPOCH if has_zone else _EPOCH)) // _MICROSECOND
    elif kind is dt.timedelta:
        microseconds = cell // _MICROSECOND
    elif kind is dt.time and not has_zone:
        microseconds = (dt.datetime.combine(_EPOCH, cell) - _EPOCH) // _MICROSECOND
    else:
        return None
    name = "date" if isinstance(cell, dt.datetime) else "time" if kind is dt.time else "duration"
    return name, float(microseconds) / _MICROSECONDS_IN_A_DAY, has_zone
