"""Reading cells as numbers or text. The cells of a column come as one Arrow array."""

import contextlib
import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmargin._types import Array
from distmargin.data.columns import EXACT_INTEGERS, clean
from distmargin.files.options import ReadOptions

# "None" is left out: among words it is an answer, as in "complications: None".
_MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"]
)
TEXT_TO_PANDAS = frozenset(["?", "\\N"])  # so a model from Python may have learnt them as words
_MISSING_NUMBERS = frozenset([*map(str.lower, _MISSING), "none", "nat"])
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_ANY_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
_BOOLEANS = {"true": 1.0, "false": 0.0}


def name_key(name: str) -> str:
    """Equal for names that differ only in case, padding, quotes or the coding of accents."""
    return _unquoted(clean(name)).casefold()


def loose_key(text: str) -> str:
    """Equal for values that were probably meant to be one."""
    return unicodedata.normalize("NFKC", text).strip().casefold().rstrip(".")


def _unquoted(text: str) -> str:
    """A model knows its values in single quotes if its reader, such as pandas, left those on."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def usual_marks(options: ReadOptions) -> tuple[str, ...]:
    """Of a missing cell, beside those that the user has named."""
    return tuple(sorted(_MISSING.difference(options.missing, options.not_missing)))


def is_missing(cell: str, options: ReadOptions) -> bool:
    return (cell in _MISSING or cell in options.missing) and cell not in options.not_missing


def looks_like_number(cell: str) -> bool:
    """Whether it is a number by any country's rules."""
    return bool(_ANY_NUMBER.fullmatch(cell.strip()))


def is_boolean(cell: str) -> bool:
    return cell.lower() in _BOOLEANS


def is_string(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_calendar(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_readable(kind: Any) -> bool:
    checks = ("integer", "floating", "decimal", "boolean", "null", "temporal")
    return is_string(kind) or any(getattr(pa.types, f"is_{name}")(kind) for name in checks)


def numbers(cells: Any, options: ReadOptions) -> tuple[Array, Any]:
    """The cells as float64, with NaN for the missing ones and for text; and that text.

    The text is a dictionary array that is null elsewhere.
    """
    no_text = pa.nulls(len(cells), pa.dictionary(pa.int32(), pa.string()))
    if not is_string(cells.type):
        # The direct cast of a decimal can miss the nearest float.
        exact = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
        return _without_marks(_floats(exact), cells, options), no_text
    cells = cells.cast(pa.string())
    if options.decimal == "." and not options.thousands:
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:64].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
            return _without_marks(_floats(cells), cells, options), no_text
    coded = cells.fill_null("").dictionary_encode()
    distinct, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    plain = _in_plain_notation(distinct, options)
    is_number = pc.match_substring_regex(plain, _NUMBER)
    values = _floats(pc.if_else(is_number, pc.utf8_ltrim(plain, "+"), None))
    is_text = ~np.asarray(is_number) & ~np.asarray(
        pc.is_in(distinct, pa.array(options.missing, pa.string()))
    )
    marks = _MISSING_NUMBERS - set(map(str.lower, options.not_missing))
    is_text &= ~np.asarray(pc.is_in(pc.utf8_lower(distinct), pa.array(marks, pa.string())))
    text = pa.DictionaryArray.from_arrays(pa.array(codes, mask=~is_text[codes]), distinct)
    return _without_marks(values, distinct, options)[codes], text


def booleans(texts: Sequence[str]) -> Array:
    """1 for true and 0 for false, in any case; NaN for anything else."""
    return np.array([_BOOLEANS.get(text.lower(), np.nan) for text in texts])


def exact_numbers(cells: Any, values: Array, options: ReadOptions) -> Array:
    """The `values` that `numbers` gave, with each large integer as it was written."""
    rounded = np.flatnonzero(np.isfinite(values) & (abs(values) >= EXACT_INTEGERS))
    if rounded.size and not pa.types.is_floating(cells.type):
        texts = pc.utf8_trim_whitespace(cells.take(rounded).cast(pa.string()))
        values = values.astype(object)
        values[rounded] = list(map(Decimal, _in_plain_notation(texts, options).to_pylist()))
    return values


def words(cells: Any, options: ReadOptions, as_typed: bool, known: Collection[Any] = ()) -> Any:
    """The cells as a dictionary array of text, null where missing.

    Cells of a text file are `as_typed`: they get cleaned, and NA and its like are missing. A cell
    that matches one of the model's `known` values always becomes that value.
    """
    as_typed = as_typed or not is_string(cells.type)  # a NaN becomes "nan"
    coded = cells.cast(pa.string()).dictionary_encode()
    spellings: dict[str, str] | None = None
    values: list[str | None] = []
    for text in coded.dictionary.to_pylist():
        if text not in known:
            if spellings is None:
                texts = sorted(each for each in known if isinstance(each, str))
                spellings = {_unquoted(clean(each)): each for each in texts}
                spellings |= {clean(each): each for each in texts}
            cleaned = clean(text)
            if (spelling := spellings.get(cleaned, spellings.get(_unquoted(cleaned)))) is not None:
                text = spelling
            elif is_missing(cleaned, options) if as_typed else cleaned in options.missing:
                text = None
            elif as_typed:
                text = cleaned
        values.append(text)
    return pa.array(values, pa.string()).dictionary_encode().take(coded.indices)


def _in_plain_notation(texts: Any, options: ReadOptions) -> Any:
    """Numbers with a decimal point and no grouping. What breaks the given rules is no number."""
    if options.thousands:
        mark = "[ \u00a0\u202f]" if options.thousands == " " else f"[{options.thousands}]"
        is_grouped = pc.match_substring_regex(
            texts, rf"^[+-]?\d{{1,3}}({mark}\d{{3}})+([{options.decimal}]\d*)?$"
        )
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    if options.decimal != ".":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), options.decimal, ".")
    return texts


def _floats(cells: Any) -> Array:
    return np.asarray(cells.cast(pa.float64(), safe=False))


def _without_marks(values: Array, cells: Any, options: ReadOptions) -> Array:
    """`--missing -999` also covers -999.0."""
    for mark in options.missing:
        with contextlib.suppress(ArithmeticError, ValueError):
            number = Decimal(mark.replace(options.decimal, "."))
            exact = exact_numbers(cells, values, options)
            is_mark = exact == (
                number if exact.dtype == object and mark.lstrip("+-").isdigit() else float(number)
            )
            values = np.where(is_mark, np.nan, values)
    return values
