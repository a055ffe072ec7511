"""A text table's separator and quoting, and its rewriting as the standard CSV that Arrow reads."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from distmargin.files.options import ReadOptions

MAX_CELL_CHARACTERS = 2**24
SAMPLE_LINES = 200
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

# What stands between quotes, if a quote inside is doubled or else follows a backslash.
_DOUBLED = r"(?P<doubled>(?:[^Q]++|QQ)*+)"
_ESCAPED = r"(?P<escaped>(?:[^Q\\]++|QQ|\\[\s\S])*+)"


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for any run of spaces and tabs
    quote: str = '"'
    prefers_backslashes: bool = False  # in a quoted cell that can be read in both ways

    @property
    def delimiter(self) -> str:
        """The separator of standard text, which must be one byte."""
        return self.separator if self.separator.isascii() else "\x1f"

    def standard(self, text: str) -> str:
        """The same lines with one delimiter between cells, and quotes doubled and not padded."""
        # A parser's own escapes would also apply outside quotes, as in C:\new.
        ways = (_ESCAPED, _DOUBLED) if self.prefers_backslashes else (_DOUBLED, _ESCAPED)
        quote = self.quote
        if quote in text and any(mark in text for mark in ("\\", f"{quote} ", f" {quote}")):
            text = self.quoted(*ways).sub(self._with_doubled_quotes, text)
        if self.separator == " ":
            padding = r"(?<![^\r\n]) +| +(?![^ \r\n])"
            return re.sub(f"({self.quoted(_DOUBLED).pattern})|{padding}", r"\1", text.expandtabs(1))
        if self.separator != self.delimiter:
            parts = f"{self.quoted(_DOUBLED).pattern}|{self.separator}"
            return re.sub(parts, lambda part: part[0] if part.lastgroup else self.delimiter, text)
        return text

    def records(self, standard: str) -> tuple[list[str], bool]:
        """Each row's text up to any quote that does not close, and whether all do."""
        if self.quote not in standard:
            return lines_of(standard), True
        quote, inner = self.quote, rf"[^{re.escape(self.delimiter)}\r\n]"
        cell = f"(?<!{inner})(?:Q[^Q]*+Q)++(?!{inner})".replace("Q", quote)
        row = rf"(?:[^{quote}\r\n]++|{cell}|(?<={inner}){quote})*+(?:\r\n?|\n|\Z)"
        records = list(filter(None, re.findall(rf"({row})|[\s\S]+", standard)))
        return records, sum(map(len, records)) == len(standard)

    def sample(self, text: str) -> list[tuple[int, list[str]]]:
        """Rows of any width, to guess from. Each has the number of lines read up to its end."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        lines = lines_of(self.standard(text))
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar=self.quote)
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]

    def count_stray_quotes(self, text: str) -> int:
        cell = self.quoted(_ESCAPED if self.prefers_backslashes else _DOUBLED)
        return cell.sub("", text).count(self.quote)

    def quoted(self, *ways: str) -> re.Pattern[str]:
        """Matches a whole cell in quotes, and its padding."""
        ends, pad = (" \t", "") if self.separator == " " else (re.escape(self.separator), " *+")
        inside = "|".join(ways).replace("Q", self.quote)
        quote, inner = self.quote, rf"[^{ends}\r\n]"
        return re.compile(f"(?<!{inner}){pad}{quote}(?:{inside}){quote}{pad}(?!{inner})")

    def _with_doubled_quotes(self, cell: re.Match[str]) -> str:
        quote, inside = self.quote, cell["doubled"]
        if inside is None:
            parts = cell["escaped"].split("\\\\")
            inside = "\\".join(part.replace(f"\\{quote}", 2 * quote) for part in parts)
        return f"{quote}{inside}{quote}"


def lines_of(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The commonest number of cells in a row; of equals, the largest."""
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def sniff(lines: Sequence[str], options: ReadOptions, file: str) -> Dialect:
    """The separator is the one that cuts most rows to one width. A tie is refused."""
    if options.separator is not None:
        return _with_quoting(options.separator, "".join(lines), options)
    sample, merits = "".join(lines[:SAMPLE_LINES]), {}
    for separator in filter(sample.__contains__, SEPARATORS):
        dialect = _with_quoting(separator, sample, options)
        rows = [row for _, row in dialect.sample(sample)]
        rows = list(filter(any, rows)) or rows
        if (width := usual_width(rows)) > 1:
            merits[separator] = (
                separator != " ",
                sum(len(row) == width for row in rows) / len(rows),
                -dialect.count_stray_quotes(sample),
                separator != options.decimal,
                separator == "\t" and ",\t" not in sample,  # cells seldom hold tabs
            )
    best = [separator for separator, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1:
        names = " or by ".join(SEPARATORS[separator] for separator in best)
        raise ValueError(
            f"{file} could be separated by {names}. Pass --separator, or --decimal , if its "
            "numbers have decimal commas."
        )
    return _with_quoting(best[0] if best else ",", "".join(lines), options)


def _with_quoting(separator: str, sample: str, options: ReadOptions) -> Dialect:
    """Apostrophes are quotes if they close most cells that they open, and " opens none."""
    quote = options.quote or '"'
    if options.quote is None and "'" in sample:
        opening = rf"(?<![^{re.escape(separator)}\r\n]) *+"
        cell = Dialect(separator, "'").quoted(_DOUBLED, _ESCAPED)
        cuts = [cell.subn("", line) for line in lines_of(sample)]
        others = re.findall(f"{opening}(['\"])", "".join(rest for rest, _ in cuts))
        is_single = sum(count for _, count in cuts) > len(others) and '"' not in others
        quote = "'" if is_single else '"'
    both = [Dialect(separator, quote, prefers) for prefers in (False, f"\\{quote}" in sample)]
    return min(both, key=lambda dialect: dialect.count_stray_quotes(sample))
