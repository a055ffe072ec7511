"""Deciding what kind of column a tally stands for."""

import re
import shlex
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from distmargin.data import dates, times
from distmargin.data.columns import EXACT_INTEGERS, clean
from distmargin.data.schema import MAX_CLASSES
from distmargin.files import cells
from distmargin.files.conversion import Kind
from distmargin.files.formats.base import shown
from distmargin.files.options import ReadOptions
from distmargin.files.survey import FEW_VALUES, Tally

Note = Callable[[str], None]

_CODE = re.compile(r"[A-Za-z]{1,4}[-. ]?\d[\w.]*|\d+[A-Za-z]\w*")  # V57, E888.1, 12B
_DIGITS = r"\d(?:[\d.,'\s]*\d)?"
_NOTATION = re.compile(rf"[-+\u2212(]?[.,]?{_DIGITS}([eE][+-]?\d+)?[-)]?")  # 1,5 and (12.5)
_AMOUNT = re.compile(rf"[-+(]?([$€£¥₹]\s?-?{_DIGITS}|{_DIGITS}(\s?[%$€£¥₹°]|\s[^\d\s]{{1,7}}))\)?")
_MEASURE = re.compile(r"(\w{3} )?-?\d[\d,]*[.,]\d+\s?[^\d\s]{0,7}")  # a fraction with any unit
_ADDRESS = re.compile(r"\d+(\.\d{1,3}){2,}")  # versions and IP addresses, unless in threes
_HAS_NUMBER = re.compile(r"\W{0,3}\d[\d.,:]*\D{0,8}")  # 12kg, >5 and 12:30
_ZERO_PADDED = re.compile(r"[+-]?0\d")
_TOTALS = ("total", "totals", "grand total", "sum")


def feature_kind(subject: str, tally: Tally, note: Note) -> Kind | None:
    """None for a column without values. Cells that do not fit the kind are refused later."""
    if not tally.n_numbers + tally.n_dates + tally.n_texts:
        return "text" if tally.n_missing_as_text < tally.n_missing else None
    written = None if tally.n_numbers else times.read_text(np.array(list(tally.texts), object))
    if written and written.kind:
        return written.kind
    if not tally.n_undeclared:
        if tally.n_numbers > tally.n_texts:
            note(f"{subject} is stored as text, so its numbers are categories.")
        return _text(subject, tally, note)
    if tally.n_dates or not tally.n_texts:
        return "date" if tally.n_dates else "number"

    def share(test: Callable[[str], object]) -> float:
        return sum(count for text, count in tally.texts.items() if test(text)) / tally.texts.total()

    if share(cells.is_boolean) == 1 and tally.some_numbers <= {0, 1}:
        return "boolean"
    if share(dates.is_datelike) > 0.5 and tally.n_texts > tally.n_numbers:
        return "date"
    is_few = len(tally.texts) + len(tally.some_numbers) <= FEW_VALUES
    if share(lambda text: _is_miswritten_number(text, is_few)) > 0.5:
        return "number"
    example = shown(next(iter(tally.texts)))
    if tally.n_numbers:
        if not _is_mixed_by_nature(tally, is_few, share(_CODE.fullmatch)):
            return "number"
        note(
            f"{subject} mixes numbers with text such as {example}, so it is read as categories. "
            "If that text marks a missing number, name it with --missing."
        )
    elif share(_HAS_NUMBER.fullmatch) > 0.5:
        note(
            f"{subject} holds text such as {example}, so it is read as categories. For numbers, "
            "write the digits alone."
        )
    return _text(subject, tally, note)


def _is_miswritten_number(text: str, is_few: bool) -> bool:
    if _ADDRESS.fullmatch(text) and not re.fullmatch(r"\d{1,3}(\.\d{3})+", text):
        return False
    # "36 months" and "60 months" do well as categories, but a hundred lengths do not.
    is_amount = not is_few and _AMOUNT.fullmatch(text)
    is_price = _AMOUNT.fullmatch(text) and re.search(r"\d[.,]\d", text)
    return bool(_NOTATION.fullmatch(text) or _MEASURE.fullmatch(text) or is_amount or is_price)


def _is_mixed_by_nature(tally: Tally, is_few: bool, share_of_codes: float) -> bool:
    """Whether the text among a column's numbers is too regular to be a slip or a missing mark."""
    share_of_text = tally.n_texts / (tally.n_texts + tally.n_numbers)
    are_codes = share_of_codes >= 0.9 and len(tally.texts) >= 5 and share_of_text >= 0.001
    are_levels = is_few and share_of_text >= 0.1 and min(tally.texts.values()) >= 5  # 2, 4, more
    are_words = share_of_text > 0.5 and len(tally.texts) >= len(tally.some_numbers)
    return are_codes or are_levels or are_words


def _text(subject: str, tally: Tally, note: Note) -> Kind:
    seen: dict[str, str] = {}
    for text in tally.texts if len(tally.texts) <= MAX_CLASSES else ():
        twin = seen.setdefault(cells.loose_key(text), text)
        if len(text) > 1 and clean(twin) != clean(text):
            note(f"{subject} holds both {shown(twin)} and {shown(text)}, which stay two values.")
            break
    return "text"


def category_kind(subject: str, tally: Tally, options: ReadOptions, note: Note) -> Kind:
    """Whole numbers match by value, unless they would not come back as written, as 01 would not."""
    spellings = list(tally.texts)
    if tally.n_undeclared and all(map(cells.is_boolean, spellings)):
        return "boolean"
    values, _ = cells.numbers(pa.array(spellings), options)
    is_whole = (values == np.rint(values)).all() and (abs(values) < EXACT_INTEGERS).all()
    if tally.n_undeclared and is_whole and not any(map(_ZERO_PADDED.match, spellings)):
        return "code"
    return _text(subject, tally, note)


def check_classes(subject: str, name: str, tally: Tally, options: ReadOptions, note: Note) -> None:
    """For a label that --categorical does not name."""
    if len(tally.texts) > MAX_CLASSES:
        raise ValueError(
            f"{subject} has over {MAX_CLASSES:,} different values, which is the limit on "
            "classes. Check --label, or merge rare classes. To predict a number, pass --task "
            "regression."
        )
    for text, count in tally.texts.items():
        if text == name or (count == 1 and cells.loose_key(text) in _TOTALS):
            note(f"{subject} has the class {shown(text)}. Remove it if it is a header or a total.")
    values, _ = cells.numbers(pa.array(list(tally.texts)), options)
    if np.isnan(values).any() or not tally.n_undeclared:
        return
    cure = f"or pass --categorical {shlex.quote(name)} to make each spelling a class."
    stays_text = any(map(_ZERO_PADDED.match, tally.texts)) or max(abs(values)) >= EXACT_INTEGERS
    first: dict[float, str] = {}
    for text, value in zip(tally.texts, values.tolist(), strict=True):
        if value != np.rint(value):
            raise ValueError(
                f"{subject} holds fractions such as {text}. To predict a number, pass --task "
                f"regression. Otherwise check --label, {cure}"
            )
        if stays_text and abs(value) < EXACT_INTEGERS and first.setdefault(value, text) != text:
            raise ValueError(f"{subject} holds both {first[value]} and {text}. Use one, {cure}")
