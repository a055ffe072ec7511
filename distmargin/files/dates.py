"""Dates in text. pandas reads them, once it is certain which part is the day, month and year."""

import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_DAY, _MONTH = r"\d\d?(st|nd|rd|th)?", r"(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
_GAP, _ZONE = r"([-/ ]|[.,] ?)", r"(z|utc|gmt|[+-]\d\d:?(\d\d)?)"
# pandas would also find a date in "May" or in the version 1.2.3.
_SHAPE = (
    rf"(?i)^([a-z]{{3,9}},? )?(\d{{4}}{_GAP}(\d\d?|{_MONTH}){_GAP}\d\d?"
    rf"|({_DAY}{_GAP}(\d\d?|{_MONTH})|{_MONTH}{_GAP}{_DAY}){_GAP}YEAR)"
    rf"((,? |t)\d\d?:\d\d[\d:.]* ?([ap]m)? ?(utc)?{_ZONE}?)?$"
)
_ZONED = rf"(?i):\d\d.*{_ZONE}$"
_YEAR_LAST = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4})"


def is_datelike(text: str) -> bool:
    """Whether it has the shape of a date, even of a doubtful one such as 13-Sep-20."""
    return bool(re.match(_SHAPE.replace("YEAR", r"\d\d(\d\d)?"), text))


def has_order(texts: Any) -> bool:
    """Whether some have the year last, so that the day may come first or second."""
    return bool(pc.any(pc.match_substring_regex(texts, _YEAR_LAST)).as_py())


def orders(texts: Any) -> set[bool]:
    """True if some can only have the day first, and False if some can only have it second."""
    day, month = r"(1[3-9]|[23]\d)[-/. ] ?", r"\d\d?[-/. ] ?"
    patterns = {True: rf"^\D*{day}{month}\d{{4}}", False: rf"^\D*{month}{day}\d{{4}}"}
    return {k for k, p in patterns.items() if pc.any(pc.match_substring_regex(texts, p)).as_py()}


def has_zone(texts: Any) -> Any:
    return pc.match_substring_regex(texts, _ZONED)


def moments(texts: Any, day_first: bool | None) -> Any:
    """Timestamps, in UTC where they have a zone; null for what is no date or could be two."""
    texts = pc.if_else(
        pc.match_substring_regex(texts, _SHAPE.replace("YEAR", r"\d{4}")), texts, None
    )

    def read(order: str) -> Any:
        written = pc.replace_substring_regex(texts, _YEAR_LAST, order).to_pandas()
        found = pd.to_datetime(written, format="mixed", utc=True, errors="coerce")
        return pa.array(found).cast(pa.timestamp("us"), safe=False)

    found = read(r"\3-\2-\1" if day_first else r"\3-\1-\2")
    if has_order(texts):
        other = read(r"\3-\1-\2" if day_first else r"\3-\2-\1")
        is_doubtful = pc.and_(pc.not_equal(found, other).fill_null(False), day_first is None)
        found = pc.if_else(is_doubtful, None, pc.coalesce(found, other))
    return found
