"""A Delta table's current rows, as `deltalake` reads them."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from pyarrow import parquet

from distmargin._extras import importing
from distmargin.files.formats.parquet import ParquetFile

with importing("deltalake", "delta", "A Delta table"):
    import deltalake


class DeltaTable(ParquetFile):
    summary = "a Delta table"
    can_seek = False

    def fingerprint(self) -> list[str]:
        return deltalake.DeltaTable(self.name, self._version).file_uris()

    def _inspect(self) -> tuple[Any, int]:
        try:
            table = deltalake.DeltaTable(self.name)
            schema = pa.schema(table.schema().to_arrow())
            self._version, self._files = table.version(), table.file_uris()
            self._check_choice(table)
            self._check_names(table, schema.names)
            return schema, table.count() or len(self._files)
        except Exception as error:  # deltalake's errors have no one base
            raise ValueError(
                f"{self.name} is a Delta table that cannot be read ({error}). Write the rows that "
                "you want to Parquet, and give that folder."
            ) from error

    def _check_choice(self, table: Any) -> None:
        """A glob may stand for the whole table or for a partition, but not for some files."""
        if (chosen := self.location.chosen) is not None:
            partition = [(key, "=", value) for key, value in self.location.partition.items()]
            needed = table.file_uris(file_pruning_predicate=partition or None)
            if not {unquote(posixpath.basename(each)) for each in needed} <= chosen:
                raise ValueError("only some of its files were chosen")

    def _check_names(self, table: Any, names: Sequence[str]) -> None:
        """Delta's names have no letter case, but deltalake gives nulls where a file's differs."""
        folded = set(map(str.lower, names))
        for path in map(unquote, pa.table(table.get_add_actions())["path"].to_pylist()):
            with fsspec.open(path if ":/" in path else f"{self.name}/{path}", expand=False) as file:
                stored = parquet.read_schema(file).names
            if others := [each for each in stored if each.lower() in folded and each not in names]:
                raise ValueError(f"{path} has the column {others[0]!r} in another letter case")

    def _stream(self, start: int, names: Sequence[str], size: int) -> Iterator[tuple[int, Any]]:
        table = deltalake.DeltaTable(self.name, self._version)
        if table.file_uris() != self._files:
            raise ValueError(f"{self.name} changed while it was being read. Try again.")
        engine = deltalake.QueryBuilder().register("rows", table)
        # One thread gives the rows in the same order each time, so that a span means one thing.
        engine.execute("SET datafusion.execution.target_partitions = 1").read_all()
        columns = ", ".join(_quoted(name, '"') for name in names) or "1"
        tests = [
            _quoted(key, '"') + (" = " + _quoted(value, "'") if value else " IS NULL")
            for key, value in self.location.partition.items()
        ]
        first = 0
        for read in engine.execute(
            f"SELECT {columns} FROM rows WHERE {' AND '.join(tests) or True}"
        ):
            yield first, pa.record_batch(read)
            first += read.num_rows


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote
