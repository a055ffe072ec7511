"""The rows of a text table that are no data: titles, the header and a total."""

import re
from collections.abc import Collection, Sequence

from distmargin.files.cells import is_missing, looks_like_number, name_key
from distmargin.files.formats.base import shown
from distmargin.files.options import ReadOptions

Row = Sequence[str]

_MAX_TITLE_ROWS = 50
_TOTAL = re.compile(r"((grand|overall) )?(totals?|sum|average|mean)\W*", re.IGNORECASE)


def find_header(
    sample: Sequence[Row], width: int, expected: Collection[str], options: ReadOptions, file: str
) -> tuple[int, bool]:
    """How many of a file's first rows lie above its table, and whether a header comes next.

    A header may hold the `expected` names. A row of the table's width is a title only if a header
    stands below it, because it could otherwise be data, or a header that lacks some names.
    """
    numbers = [i for i, row in enumerate(sample) if any(row)]
    rows, keys = [sample[i] for i in numbers], set(map(name_key, expected))
    if not rows:
        return 0, False

    def is_remark(row: Row) -> bool:
        return row[0].startswith(("#", ";", "%")) and len(row) != width

    def is_title(i: int) -> bool:
        row = rows[i]
        is_value = looks_like_number(row[0]) or any(row[0] in each for each in rows[i + 1 :])
        return is_remark(row) or (len(row) != width and not any(row[1:]) and not is_value)

    def is_full(row: Row) -> bool:
        return not is_remark(row) and len(row) >= width - 1 and sum(map(bool, row)) > width // 2

    last = 0 if options.skip_lines is not None else min(_MAX_TITLE_ROWS, len(rows) - 1)
    start = next((i for i in range(last) if not is_title(i)), last)
    full = next((i for i in range(start, last + 1) if is_full(rows[i])), start)
    has_header = options.header
    is_full_header = _is_header(rows[full], rows[full + 1 :], width, keys, options)
    if has_header is not False and is_full_header:
        return numbers[full], True
    if has_header is None:
        has_header = _is_header(rows[start], rows[start + 1 :], width, keys, options)
    if has_header is None:
        raise ValueError(
            f"{file}: the row {shown(', '.join(rows[start]))} could be column names or data. "
            "Pass --header or --no-header, or --skip-lines if it is a title."
        )
    if not has_header:  # blank rows are passed over only on the way to a header
        return numbers[start - 1] + 1 if start else 0, False
    is_nameless = any(len(row) == width and not any(row) for row in sample[: numbers[start]])
    is_lone = full > start and not any(rows[start][1:])
    if is_nameless or (is_lone and (width > 2 or is_full_header is None)):
        raise ValueError(
            f"{file} begins with a title, or with a header that lacks names. Name each column, or "
            "pass --skip-lines with the number of lines above the header."
        )
    return numbers[start], True


def column_names(header: Row, body: Sequence[Row], width: int) -> list[str]:
    """A name for each column, which is empty where it has none."""
    names = list(header)
    if len(names) > 1:
        names[0] = names[0].removeprefix("# ")  # numpy.savetxt writes this
    while len(names) > width and not names[-1]:
        names.pop()
    # R leaves its row names out of the header.
    is_short = len(names) == width - 1 and any(row[-1] for row in body if len(row) == width)
    return [""] * is_short + names


def total_word(row: Row) -> str | None:
    """The word, if a row with numbers begins with one such as "Total"."""
    first = next(filter(None, row), "")
    return first if _TOTAL.fullmatch(first) and any(map(looks_like_number, row)) else None


def _is_header(
    first: Row, below: Sequence[Row], width: int, keys: set[str], options: ReadOptions
) -> bool | None:
    """None if the evidence points both ways, or there is none."""
    body = [row for row in below if len(row) == width and row != first]  # a header may repeat
    cells = column_names(first, body, width)
    columns = list(zip(*body, strict=True))
    pairs = list(zip(cells, columns + [()] * len(cells), strict=False))
    if any(name_key(cell) in keys and cell not in column for cell, column in pairs):
        return True
    numbered = [cell for cell in cells if looks_like_number(cell)]
    is_count = numbered == [str(i) for i in range(len(numbered))]
    if is_count and (len(numbered) > 2 or cells in (["0", "1"], ["", "0", "1"])):
        return None  # pandas writes 0, 1, 2 above columns that have no names
    as_name = as_data = False
    for cell, column in pairs:
        if is_missing(cell, options):
            continue
        if looks_like_number(cell) or cell in column:
            as_data = True
        elif values := [each for each in column if not is_missing(each, options)]:
            as_name |= 2 * sum(map(looks_like_number, values)) > len(values)
    if as_name == as_data or (as_name and width > 1 and not any(first[1:])):
        return None
    return as_name
