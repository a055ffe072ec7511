"""The files of one DATA argument, seen as one table."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pyarrow as pa

from distmargin.data import dates
from distmargin.files.cells import name_key
from distmargin.files.formats import jsonl, libsvm, parquet
from distmargin.files.formats.base import Batch, DataFile, Span, shown
from distmargin.files.formats.delimited import DelimitedFile
from distmargin.files.location import Location, find
from distmargin.files.options import ReadOptions

_POSITION = re.compile(r"-?[0-9]+")
_ARFF = re.compile(rb"(\s|%[^\r\n]*)*+@relation\s", re.IGNORECASE)
_OPENING_THREADS = 8  # which mostly wait for a remote store


class FileSet:
    def __init__(self, pattern: str, options: ReadOptions, expected: Iterable[str] = ()) -> None:
        """Open the files. `expected` are column names, which help to recognise a header."""
        self.name, self.options = pattern, options
        names = {name for name in expected if not _POSITION.fullmatch(name)}
        first, *rest = find(pattern)
        files = [_open(first, options, names)]
        names.update(filter(None, files[0].names))
        with ThreadPoolExecutor(_OPENING_THREADS) as pool:
            files += pool.map(lambda location: _open(location, options, names), rest)
        self.files = [file for file in files if file.names]
        if not self.files:
            raise ValueError(f"{pattern} is empty. Check that it was saved or copied whole.")
        # The files without a header have the columns of the first that has one.
        self.first = next((file for file in self.files if file.has_header), self.files[0])
        self.is_sparse = isinstance(self.first, libsvm.LibsvmFile)
        self.names: list[str] = []
        for file in (self.first, *self.files):
            self._join(file)
        self.named = _Finder(self.names).find
        self.row_names = {
            column
            for file in self.files
            for column, at in file.sources.items()
            if at in file.row_names
        }

    @property
    def n_used(self) -> int:
        """The columns, less those that a separator at the end of each row adds."""
        return len(self.names) - self.first.n_unused * (len(self.names) == len(self.first.names))

    def column(self, given: str, option: str, width: int | None = None) -> int:
        """The column that a user means by a name, or by a position from 0 or from `width`."""
        found = self.named(given)
        if found is None and _POSITION.fullmatch(given):
            position = int(given)
            if not -self.n_used <= position < len(self.names):
                raise ValueError(
                    f"{self.name} has {self.n_used} columns, so {option} {given} is past them. "
                    "The first is 0, and the last is -1."
                )
            return position if position >= 0 else position + (width or self.n_used)
        if found is None:
            raise ValueError(
                f"{self.name} has no column {shown(given)} for {option}. {self.listing()}"
            )
        return found

    def columns(self, given: Iterable[str], option: str, width: int | None = None) -> list[int]:
        """Each entry is a column, or several with commas between them."""
        names = (
            name
            for entry in given
            for name in ([entry] if self.named(entry) is not None else entry.split(","))
        )
        return list(dict.fromkeys(self.column(name, option, width) for name in names))

    def listing(self) -> str:
        """A sentence on how to name this table's columns."""
        if not self.first.has_header:
            return (
                f"It has {self.n_used} columns and no header, so give a position: 0 is the first "
                "and -1 the last. If its first row does hold names, pass --header."
            )
        return f"Its columns are {abridged(self.names, 12)}."

    def require(self, columns: Collection[int]) -> None:
        for file in self.files:
            for column in sorted(set(columns) - file.sources.keys()):
                holder = next(each for each in self.files if column in each.sources)
                raise ValueError(
                    f"{file.name} lacks the column {shown(self.names[column])}, which "
                    f"{holder.name} has. Leave the column out with --ignore, or choose the files "
                    "with a glob."
                )

    def require_named_start(self, given: Collection[int | None]) -> None:
        """Below a header that is one name short, an option must say which column has none."""
        for file in self.files:
            if file.may_start_unnamed and all(
                file.sources[i] != 0 for i in file.sources.keys() & given
            ):
                raise ValueError(
                    f"{file.name} has {len(file.names)} columns, but its header has one name "
                    "fewer. Add that name or, if the first column is the one without, pass "
                    "--ignore 0 or --label 0."
                )

    def batches(self, columns: Collection[int]) -> Iterator[Batch]:
        for file in self.files:
            yield from file.read(Span(), columns)

    def sample(self) -> Batch:
        """The first rows. Columns that their file lacks are null."""
        reads = (file.read(Span(), file.sources, file.batch_size // 16) for file in self.files)
        found = (batch for batches in reads for batch in batches if len(batch))
        batch = next(found, Batch(self.first, {}, 0, []))
        absent = dict.fromkeys(range(len(self.names)), pa.nulls(len(batch)))
        return replace(batch, columns={**absent, **batch.columns})

    def day_first(self, column: int, otherwise: bool | None = None) -> bool | None:
        """The order that a column's dates, such as 31/01/2024, show; None if they show both."""
        texts = (batch.columns[column].cast(pa.string()) for batch in self.batches([column]))
        orders = {way for each in texts for way in (True, False) if dates.show_order(each, way)}
        return orders.pop() if len(orders) == 1 else None if orders else otherwise

    def type_of(self, column: int) -> Any:
        """An Arrow type that holds the column's values in every file."""
        types = {file.type_of(column) for file in self.files} - {pa.null()}
        return types.pop() if len(types) == 1 else pa.string()

    def _join(self, file: DataFile) -> None:
        is_positional = not (file.has_header and self.first.has_header)
        if isinstance(file, libsvm.LibsvmFile) != self.is_sparse or (
            is_positional and len(file.names) != len(self.first.names)
        ):
            raise ValueError(
                f"{file.name} does not have the columns of {self.first.name}. Choose the files "
                "with a glob in quotes, such as 'folder/part-*'."
            )
        own = (self.first if is_positional else file).names
        own = [name or f"column{i}" for i, name in enumerate(own)]
        name, count = Counter(own).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"{file.name} has {count} columns named {shown(name)}. Rename them or, if that "
                "row is data, pass --no-header."
            )
        given: dict[str, int | str] = {name: i for i, name in enumerate(own)}
        given |= {k: v for k, v in file.location.folder_values.items() if k not in given}
        exact = {name: i for i, name in enumerate(self.names)}
        unclaimed = [name for name in self.names if name not in given]
        finder = _Finder(unclaimed)
        sources: dict[int, int | str] = {}
        for name, source in given.items():
            near = None if name in exact else finder.find(name)
            if near is not None and exact[unclaimed[near]] not in sources:
                name = unclaimed[near]
            if name not in exact:
                exact[name] = len(self.names)
                self.names.append(name)
            sources[exact[name]] = source
        file.sources = sources


def abridged(names: Sequence[object], most: int) -> str:
    """A list for a message. It keeps both ends, where labels tend to be."""
    if len(names) <= most:
        return ", ".join(map(shown, names))
    head, tail = names[: most - 2], names[-2:]
    return f"{abridged(head, most)}, ... {len(names) - most:,} more ..., {abridged(tail, most)}"


class _Finder:
    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: i for i, name in enumerate(names)}
        self._near: dict[str, int | None] = {}
        for i, key in enumerate(map(name_key, names)):
            self._near[key] = None if key in self._near else i

    def find(self, name: str) -> int | None:
        """The column of this name, or else the only one that differs in case or padding."""
        return self._exact[name] if name in self._exact else self._near.get(name_key(name))


def _open(location: Location, options: ReadOptions, expected: Collection[str]) -> DataFile:
    if location.is_delta:
        from distmargin.files.formats.delta import DeltaTable

        return DeltaTable(location, options)
    kind = options.format
    # Many a "data.parquet.gz" is plain Parquet, named after the codec inside it.
    if kind != "csv" and location.head().startswith(parquet.MAGIC):
        return parquet.ParquetFile(replace(location, compression=None), options)
    with location.open(options.encoding) as stream:
        head = stream.read(2**16).removeprefix(codecs.BOM_UTF8)
    if kind == "parquet" or (kind is None and head.startswith(parquet.MAGIC)):
        return parquet.ParquetFile(location, options)
    if kind == "jsonl" or (kind is None and jsonl.SIGN.search(head)):
        return jsonl.JsonLinesFile(location, options)
    if kind == "libsvm" or (kind is None and libsvm.looks_like_libsvm(head)):
        return libsvm.LibsvmFile(location, options, head)
    if kind is None and options.skip_lines is None and _ARFF.match(head):
        raise ValueError(
            f"{location.name} is ARFF, whose declarations are not read. Save it as CSV, or pass "
            "--no-header and --skip-lines with the number of its @data line."
        )
    return DelimitedFile(location, options, expected)
