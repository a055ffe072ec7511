"""What users can say about their files, where the files themselves leave it open."""

import re
from dataclasses import dataclass, replace

NO_QUOTE = "\x1e"  # a control character, which stands for --quote none


@dataclass(frozen=True)
class ReadOptions:
    """None means that the file decides."""

    format: str | None = None
    separator: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    encoding: str = "utf-8"
    decimal: str = "."
    thousands: str = ""
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    first_index: int | None = None
    drop_unlabelled: bool = False

    def for_label(self) -> "ReadOptions":
        """A number that marks gaps in the features, such as 0 or -1, may well be a class."""
        words = (mark for mark in self.missing if not re.fullmatch(r"[+-]?\d[\d.,]*", mark))
        return replace(self, missing=tuple(words))
