"""Dates in text. pandas reads them, once it is certain which part is the day, month and year."""

import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_DAY, _MONTH = r"\d\d?(st|nd|rd|th)?", r"(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
_GAP, _ZONE = r"(?:[-/ ]|[.,] ?)", r"(z|utc|gmt|[+-]\d\d:?(\d\d)?)"
_START = r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# pandas would also find a date in "May" or in the version 1.2.3.
_SHAPE = (
    rf"{_START}(\d{{4}}{_GAP}(\d\d?|{_MONTH}){_GAP}\d\d?"
    rf"|({_DAY}{_GAP}(\d\d?|{_MONTH})|{_MONTH}{_GAP}{_DAY}){_GAP}YEAR)"
    rf"((,? |t)\d\d?:\d\d[\d:.]* ?([ap]m)? ?(utc)?{_ZONE}?)?$"
    rf"|^\d{{8}}t\d{{6}}(\.\d+)?{_ZONE}?$"
)
_LOOSE_SHAPE = _SHAPE.replace("YEAR", r"\d\d(\d\d)?")
_ANY, _PAST_12 = rf"0?(\d\d?){_GAP}", rf"(1[3-9]|[23]\d){_GAP}"
# Dates with the year last, by whether the day is first; and how to put each in ISO's order.
_YEAR_LAST = {
    True: rf"{_START}{_PAST_12}{_ANY}(\d{{4}})",
    False: rf"{_START}{_ANY}{_PAST_12}(\d{{4}})",
    None: rf"{_START}{_ANY}{_ANY}(\d{{4}})",
}
_ISO_ORDER = {True: r"\3-\2-\1", False: r"\3-\1-\2"}


def count_datelike(texts: Any) -> int:
    """How many of the Arrow strings `is_datelike` takes."""
    return int(pc.match_substring_regex(texts, _LOOSE_SHAPE).true_count)


def is_datelike(text: str) -> bool:
    """Whether it has the shape of a date, even of a doubtful one such as 13-Sep-20."""
    return bool(re.match(_LOOSE_SHAPE, text))


def show_order(texts: Any, day_first: bool | None = None) -> bool:
    """Whether some can have only this order of day and month; for None, whether order matters."""
    return bool(pc.any(pc.match_substring_regex(texts, _YEAR_LAST[day_first])).as_py())


def has_zone(texts: Any) -> Any:
    return pc.match_substring_regex(texts, rf"(?i)(:|\dt)\d\d.*{_ZONE}$")


def certain(texts: Any, day_first: bool | None) -> Any:
    """The dates with their numbers in ISO's order; null for what is no date, or could be two."""
    is_shaped = pc.match_substring_regex(texts, _SHAPE.replace("YEAR", r"\d{4}"))
    for order, written in _ISO_ORDER.items():
        texts = pc.replace_substring_regex(texts, _YEAR_LAST[order], written)
    orders = _ISO_ORDER if day_first is None else [day_first]
    readings = [pc.replace_substring_regex(texts, _YEAR_LAST[None], _ISO_ORDER[o]) for o in orders]
    return pc.if_else(pc.and_(is_shaped, pc.equal(readings[0], readings[-1])), readings[0], None)


def moments(texts: Any, day_first: bool | None) -> Any:
    """Timestamps, in UTC where they have a zone, and null unless they are `certain`."""
    written = certain(texts, day_first).to_pandas()
    found = pd.to_datetime(written, format="mixed", utc=True, errors="coerce")
    return pa.array(found).cast(pa.timestamp("us"), safe=False)
