"""Coding a single row in microseconds, with none of the set-up that repays many rows.

This takes only what is plainly right. All else, and so every error, is left to `Schema.align` and
`Schema.table`.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.data import times
from distmargin.data.columns import EXACT_INTEGERS, clean
from distmargin.data.schema import Schema
from distmargin.data.strings import hash_string

_NUMBERS = frozenset({float, int, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
_TEXT = frozenset({str, np.str_})
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


class Row(NamedTuple):
    """What a table would hold of one row."""

    cells: Array  # float64 (features,)
    strings: dict[int, str | None]  # for each of `Schema.string_features`; None if missing


def code_row(schema: Schema, features: Any) -> Row | None:
    """The row coded, or None if that needs a table."""
    if type(features) is list and len(features) == 1 and type(features[0]) is dict:
        features = features[0]
    kind, shape = type(features), (1, schema.n_features)
    if kind is np.ndarray and features.shape == shape and features.dtype.kind in "biufO":
        needs_coding = schema.categories or schema.texts or schema.times or schema.missing
        if needs_coding or features.dtype.kind == "O":
            return _code(schema, features[0].tolist())
        return Row(np.array(features[0], np.float64), {})
    if kind is dict:
        return _code_by_key(schema, features)
    if kind is pd.DataFrame and len(features) == 1:
        names, cells = features.columns.tolist(), features.to_numpy(object)[0].tolist()
        by_key = dict(zip(names, cells, strict=True))
        return _code_by_key(schema, by_key) if len(by_key) == len(names) else None
    return None


def _code_by_key(schema: Schema, row: dict[Any, Any]) -> Row | None:
    if not schema.names and (schema.given_names or len(row) != schema.n_features):
        return None
    if schema.names and schema.unused:
        row = {schema.names[feature]: None for feature in schema.unused} | row
    try:
        cells = [row[key] for key in schema.names or range(schema.n_features)]
    except KeyError:
        return None
    return _code(schema, cells)


def _code(schema: Schema, cells: Sequence[Any]) -> Row | None:
    coded, unseen = list(cells), []
    for feature in schema.typed:
        if type(coded[feature]) in _TEXT:
            text = clean(coded[feature])
            coded[feature] = None if text in schema.typed_marks else text
    strings: dict[int, str | None] = dict.fromkeys(schema.string_features)
    positions, marks, timed = schema.category_positions, schema.missing_values, schema.times
    for feature, cell in enumerate(coded):
        is_number = type(cell) in _NUMBERS
        is_missing = cell != cell if is_number else cell is None or cell is pd.NA or cell is pd.NaT
        if is_missing or (marks and (is_number or type(cell) in _TEXT) and cell in marks):
            coded[feature] = np.nan
        elif feature in timed:
            is_coded = feature in positions or feature in strings
            if is_coded or (days := _days(schema, feature, cell)) is None:
                return None
            coded[feature] = days
        elif feature in positions:
            if not _is_like(cell, schema.categories[feature]):
                return None
            coded[feature] = positions[feature].get(cell, np.nan)
            if cell not in positions[feature]:
                unseen.append(feature)
            if not is_number:
                strings[feature] = cell
        elif feature in strings:
            if not _is_whole_text(cell) and type(cell) is not int:
                return None
            strings[feature] = text = str(cell)
            coded[feature] = hash_string(text)
        elif not is_number:
            return None
    for feature in unseen:
        schema.report_unseen(feature)
    return Row(np.array(coded, np.float64), strings)


def _is_whole_text(cell: Any) -> bool:
    return type(cell) in _TEXT and (cell.isascii() or not _HALF_CHARACTER.search(cell))


def _is_like(cell: Any, categories: Array) -> bool:
    """Whether a look-up by Python's equality is all that the cell needs."""
    if categories.dtype == object:
        return _is_whole_text(cell)
    return type(cell) in _NUMBERS and abs(float(cell)) < EXACT_INTEGERS


def _days(schema: Schema, feature: int, cell: Any) -> float | None:
    if (read := times.read_cell(cell)) is None:
        return None
    kind, days, has_zone = read
    zone = schema.zones.get(feature)
    is_alike = kind == schema.times[feature] and (zone is None or bool(zone) == has_zone)
    return days if is_alike else None
