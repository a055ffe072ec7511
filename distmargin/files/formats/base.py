"""What the formats share: a file is read in batches, and a span of it can be read alone."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distmargin._types import Array
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions


class RowError(ValueError):
    """Takes a file, a batch's origin, an offset and a text. Only a message pays for the line."""

    def __str__(self) -> str:
        file, origin, offset, problem = self.args
        return f"{file.name}, {file.describe(origin, offset)}: {problem}"


@dataclass(frozen=True)
class Batch:
    file: "DataFile"
    columns: Mapping[int, Any]  # Arrow arrays by position; from delimited text they are strings
    origin: int  # where it begins in the file
    offsets: Any  # each row's line or row number, from there
    matrix: Any = None  # a LIBSVM file's features, each in the column of its index
    is_blank: Any = False  # marks rows without any value

    def __len__(self) -> int:
        return len(self.offsets)

    def without(self, unwanted: Array) -> "Batch":
        if not np.any(unwanted):
            return self
        rows = np.flatnonzero(~unwanted)
        columns = {key: cells.take(rows) for key, cells in self.columns.items()}
        matrix = None if self.matrix is None else self.matrix[rows]
        return Batch(self.file, columns, self.origin, np.asarray(self.offsets)[rows], matrix)

    def error(self, row: Any, problem: str) -> RowError:
        return RowError(self.file, self.origin, int(self.offsets[row]), problem)


@dataclass(frozen=True)
class Span:
    """The rows that begin in a range: of bytes in a text file, and otherwise of rows."""

    start: int = 0
    stop: int | None = None


class DataFile(ABC):
    summary: str  # how the file is being read, in a few words
    length: int  # in the units of a span; only an estimate unless `can_seek`
    batch_size: int  # in the same units
    can_seek = False
    has_types = False  # so that its strings are meant as text
    has_header = True
    names: Sequence[str] = ()
    types: Sequence[Any] = ()  # unless all are strings
    first_row: Sequence[str] = ()  # of a text table
    row_names: Collection[int] = ()  # the writer's own index
    n_unused = 0  # last columns that show no name and no value
    always_filled: Collection[int] = ()  # in a text file's first rows
    may_start_unnamed = False  # or end so: the header is short

    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.location, self.name, self.options = location, location.name, options
        # Where it keeps its file set's columns: at a position, or in its folder's name.
        self.sources: dict[int, int | str] = {}

    @abstractmethod
    def batches(self, span: Span, positions: Sequence[int], size: int) -> Iterator[Batch]:
        """Every row of the span, in order, with at least the columns at `positions`."""

    def read(self, span: Span, columns: Collection[int], size: int = 0) -> Iterator[Batch]:
        """Batches whose columns are keyed by their positions in the file set."""
        sources = {column: self.sources[column] for column in columns}
        positions = [source for source in sources.values() if isinstance(source, int)]
        for batch in self.batches(span, positions, size or self.batch_size):
            cells = {
                column: batch.columns[at] if isinstance(at, int) else pa.repeat(at, len(batch))
                for column, at in sources.items()
            }
            yield replace(batch, columns=cells)

    def describe(self, origin: int, offset: int) -> str:
        """Where a row is, as its reader would count."""
        return f"row {origin + offset + 1:,}"

    def is_as_typed(self, column: int) -> bool:
        """Whether nobody has declared a type for a column of the file set."""
        return not self.has_types or isinstance(self.sources.get(column), str)

    def type_of(self, column: int) -> Any:
        at = self.sources[column]
        return self.types[at] if self.types and isinstance(at, int) else pa.string()

    def order_of(self, column: int) -> list[Any]:
        """The categories of a column of the file set, if its writer gave them an order."""
        return []

    def fingerprint(self) -> object:
        """Equal on two machines if they see the same file here."""
        location = self.location
        return location.filesystem.size(location.path), hashlib.sha256(location.head()).digest()


def shown(text: object) -> str:
    """A user's text as a message quotes it."""
    text = str(text)
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
