"""Parquet, whose columns keep the types that their writer gave them."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from distmargin.files.formats.base import Batch, DataFile, Span
from distmargin.files.location import Location
from distmargin.files.options import ReadOptions

MAGIC = b"PAR1"

_BATCH_CELLS = 2**22


class ParquetFile(DataFile):
    summary = "Parquet"
    has_types = can_seek = True

    def __init__(self, location: Location, options: ReadOptions) -> None:
        super().__init__(location, options)
        schema, self.length = self._inspect()
        self.names = schema.names
        self.types = [t.value_type if pa.types.is_dictionary(t) else t for t in schema.types]
        self._ordered = {i for i, t in enumerate(schema.types) if getattr(t, "ordered", False)}
        self.batch_size = max(1024, _BATCH_CELLS // max(1, len(self.names)))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.row_names = [i for i, name in enumerate(self.names) if name in index]

    def batches(self, span: Span, positions: Sequence[int], size: int) -> Iterator[Batch]:
        for first, read in self._stream(span.start, [self.names[i] for i in positions], size):
            stop = first + len(read) if span.stop is None else min(first + len(read), span.stop)
            for start in range(max(first, span.start), stop, size):
                rows = read.slice(start - first, min(size, stop - start))
                columns = {i: rows[self.names[i]].cast(self.types[i]) for i in positions}
                yield Batch(self, columns, start, range(len(rows)))
            if stop == span.stop:
                return

    def order_of(self, column: int) -> list[Any]:
        if (at := self.sources[column]) in self._ordered:
            for _, read in self._stream(0, [self.names[int(at)]], 1):
                return list(read.column(0).dictionary.to_pylist())
        return []

    def _inspect(self) -> tuple[Any, int]:
        """The schema and the number of rows."""
        with self._open() as file:
            return file.schema_arrow, file.metadata.num_rows

    def _stream(self, start: int, names: Sequence[str], size: int) -> Iterator[tuple[int, Any]]:
        """Record batches from row `start` or before, each with the number of its first row."""
        with self._open() as file:
            groups = range(file.num_row_groups)
            starts = np.cumsum([0, *(file.metadata.row_group(i).num_rows for i in groups)])
            # A group at a time, or Arrow would fetch them all before it yields the first.
            for group in np.flatnonzero(starts[1:] > start).tolist():
                first = int(starts[group])
                for read in file.iter_batches(size, [group], names, use_threads=False):
                    yield first, read
                    first += len(read)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        with self.location.open() as stream:
            source = io.BytesIO(stream.read()) if self.location.compression else stream
            # Spark's INT96 timestamps would overflow as nanoseconds, outside 1677 to 2262.
            yield parquet.ParquetFile(source, coerce_int96_timestamp_unit="us")
