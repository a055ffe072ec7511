"""CSV, TSV and their relatives. Arrow reads every cell as text, and no row is passed over."""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from distmargin.files.cells import looks_like_number
from distmargin.files.formats.base import Batch, RowError, Span, shown
from distmargin.files.formats.dialect import (
    MAX_CELL_CHARACTERS,
    SAMPLE_LINES,
    SEPARATORS,
    lines_of,
    sniff,
    usual_width,
)
from distmargin.files.formats.header import column_names, find_header, total_word
from distmargin.files.formats.text import TextFile
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions

_SAMPLE_BYTES = 2**18
_FRACTION = re.compile(r"[+-]?\d*[.,]\d.*")


class QuoteError(RowError):
    """A quote does not close, unless the text was only cut inside its cell."""


class DelimitedFile(TextFile):
    def __init__(self, location: Location, options: ReadOptions, expected: Collection[str]) -> None:
        super().__init__(location, options)
        self.body_start, lines = self._head()
        skipped = options.skip_lines or 0
        self._dialect = sniff(lines[skipped:], options, self.name)
        sample = self._dialect.sample("".join(lines[skipped : skipped + SAMPLE_LINES]))
        ends, rows = [0, *(end for end, _ in sample)], [row for _, row in sample]
        width = usual_width(filter(any, rows)) or usual_width(rows) * (options.header is False)
        if not width:
            return
        start, self.has_header = find_header(rows, width, expected, options, self.name)
        body = list(filter(any, rows[start + self.has_header :]))
        self.names, self.first_row = [""] * width, body[0] if body else ()
        if self.has_header:
            self.names = self.first_row = column_names(rows[start], body, width)
            self.row_names = [] if self.names[0] else [0]
            # R's row names are all different, and are words or whole numbers.
            firsts = {row[0] for row in body if not _FRACTION.fullmatch(row[0])}
            is_short = bool(rows[start][0] and not self.names[0])
            self.may_start_unnamed = is_short and len(firsts) < len(body)
        filled = [{i for i, cell in enumerate(row) if cell} for row in body]
        self.always_filled = set.intersection(*filled) if filled else ()
        used = {i for i, name in enumerate(self.names) if name}.union(*filled)
        self.n_unused = max(0, len(self.names) - 1 - max(used, default=width))
        self._ordinary_words = {None, *map(total_word, body[:-1] if len(body) > 2 else body)}

        above = "".join(lines[: skipped + ends[start + self.has_header]])
        self.body_start += len(above.encode("utf-8", "surrogateescape"))
        self._decoded("".join(self.names).encode("utf-8", "surrogateescape"), 0, ends[start])
        # Each column of a batch has a fixed cost, so a very wide table needs larger ones.
        self.batch_size *= min(1 + width // 512, 16)
        separator, first_line = self._dialect.separator, skipped + ends[start] + 1
        self.summary = f"text separated by {SEPARATORS.get(separator, repr(separator))}"
        self.summary += ", with a header" if self.has_header else ", without a header"
        self.summary += f", from line {first_line}" if first_line > 1 else ""

    def batches(self, span: Span, positions: Sequence[int], size: int) -> Iterator[Batch]:
        held, unclosed, last = b"", None, None
        for position, block in self.body(span, size):
            try:
                batch = self._parse(held + block, position - len(held))
            except QuoteError as error:
                held, unclosed = held + block, error
                if len(held) > size + MAX_CELL_CHARACTERS:
                    break
                continue
            held, unclosed, end = b"", None, position + len(block)
            last = last if batch.is_blank.all() else batch
            yield batch
        if unclosed:
            raise unclosed
        if last and (span.stop is None or (self.can_seek and end >= self.length)):
            self._refuse_total(last)

    def _head(self) -> tuple[int, list[str]]:
        """The length of the byte-order mark, and the first lines."""
        head = b""
        for _, block in self.blocks(0, None, _SAMPLE_BYTES):
            head += block
            if len(head.splitlines()) >= (self.options.skip_lines or 0) + 10:
                break
        if b"\0\0" in head[:512] or head[:512].count(b"\0") > 8:
            raise ValueError(
                f"{self.name} is neither UTF-8 text nor Parquet. Save it as CSV or Parquet, give "
                "it the extension of its compression, or name its encoding: --encoding utf-16."
            )
        text = head.removeprefix(codecs.BOM_UTF8)
        return len(head) - len(text), lines_of(text.decode("utf-8", "surrogateescape"))

    def _decoded(self, block: bytes, origin: int, offset: int = 0) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            offset += len(block[: error.end].splitlines()) - 1
            problem = "this is not UTF-8 text. Name the encoding, as in --encoding cp1252."
            raise RowError(self, origin, offset, problem) from None

    def _parse(self, block: bytes, origin: int) -> Batch:
        dialect, width = self._dialect, len(self.names)
        records, is_closed = dialect.records(dialect.standard(self._decoded(block, origin)))
        starts: Sequence[int] = range(len(records) + 1)
        if dialect.quote.encode() in block:
            starts = [0, *accumulate(len(each.encode().splitlines()) for each in records)]
        if not is_closed:
            problem = (
                f"a quote ({dialect.quote}) does not close at the end of its cell. Close it or "
                "double it, or pass --quote with the right mark or none."
            )
            raise QuoteError(self, origin, starts[-1], problem)
        # A blank line is a row only if it is as wide as the table.
        blank = f"{dialect.delimiter} \t\r\n"
        kept = [
            i
            for i, each in enumerate(records)
            if each.lstrip(blank) or each.count(dialect.delimiter) >= width - 1
        ]
        offsets = [starts[i] for i in kept]
        columns = self._columns([records[i] for i in kept], Batch(self, {}, origin, offsets))
        batch = Batch(self, dict(enumerate(columns)), origin, offsets, None, _blank_rows(columns))
        if starts[-1] > len(records) and self.options.quote is None:
            self._refuse_swallowed_rows(batch)
        return batch

    def _columns(self, records: list[str], places: Batch) -> list[Any]:
        delimiter, names = self._dialect.delimiter, list(map(str, range(len(self.names))))
        if not records:
            return [pa.array([], pa.string())] * len(names)
        text, misfits = "".join(records).encode(), []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=self._dialect.quote,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        for row in misfits:
            n_extra = row.actual_columns - len(names)
            fitting, *extra = row.text.rsplit(delimiter, max(n_extra, 0))
            if not extra or any(cell.strip(f" \t{self._dialect.quote}") for cell in extra):
                raise places.error(
                    row.number - 1,
                    f"the row {shown(row.text)} has a length of {row.actual_columns}, but the "
                    f"table has {len(names)} columns. Correct or remove the row, and quote any "
                    f"cell that holds {self._dialect.separator!r}. If the table was misjudged, "
                    "pass --separator, --quote or --skip-lines.",
                )
            records[row.number - 1] = f"{fitting}\n"  # it only had separators at its end
        if misfits:
            return self._columns(records, places)
        return [column.combine_chunks() for column in table.columns]

    def _refuse_swallowed_rows(self, batch: Batch) -> None:
        """Two stray quotes make one cell of the rows between them, which still look like rows."""
        delimiter, quote = self._dialect.delimiter, self._dialect.quote
        columns = list(batch.columns.values())
        is_long = np.any([pc.match_substring_regex(each, "[\r\n]") for each in columns], 0)
        rows = np.flatnonzero(is_long)
        values: list[set[str]] = []
        for row, *cells in zip(rows, *(each.take(rows).tolist() for each in columns), strict=True):
            cells = [
                each if re.search("[\r\n]", each) else each.replace(delimiter, "") for each in cells
            ]
            lines = [
                line.split(delimiter) for line in lines_of(delimiter.join(cells)) if line.strip()
            ]
            if len(lines) < 2 or any(len(line) != len(columns) for line in lines):
                continue
            values = values or [set(map(str.strip, each.tolist())) - {""} for each in columns]
            for first, last, known in zip(lines[0], lines[-1], values, strict=True):
                pair = {first.strip(), last.strip()}
                if all(map(looks_like_number, pair)) or pair <= known:
                    raise batch.error(
                        row,
                        f"a quote ({quote}) joins {len(lines):,} lines that each look like a row. "
                        f"Pass --quote none if they are rows, or --quote \\{quote} if not.",
                    )

    def _refuse_total(self, batch: Batch) -> None:
        row = np.flatnonzero(~batch.is_blank)[-1]
        cells = [column[row].as_py().strip() for column in batch.columns.values()]
        may_be_dropped = self.options.drop_unlabelled and not all(cells)
        if (word := total_word(cells)) not in self._ordinary_words and not may_be_dropped:
            cure = "Remove it or, if it is data, move it up to the first rows"
            raise batch.error(row, f"the last row is a total ({shown(word)}). {cure}.")


def _blank_rows(columns: Sequence[Any]) -> Any:
    is_blank = np.ones(len(columns[0]), bool)
    for column in columns:
        if is_blank.any():
            is_blank &= pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() == 0
    return is_blank
