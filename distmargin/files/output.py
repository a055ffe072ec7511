"""Writing results: whole or not at all, and only to paths that were tried before the work."""

import contextlib
import csv
import posixpath
import sys
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

from distmargin._storage import is_folder, replacing, try_writing
from distmargin.files.location import ARROW_CODECS, compression_of, find

STANDARD_OUTPUT = "-"

# A spreadsheet runs a cell that starts in this way, unless it is a number or the sign alone.
_FORMULA = r"^(\s*[=@]|\s*[+-][\s\S]|[\t\r])"
# It may also split a file at the wrong separator, and then takes no notice of our quotes.
_INNER_FORMULA = r"""([;\t\r\n{}])([ "]*[=@+-])"""
_NUMBER = r"^[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?$"


def identity(path: str) -> str:
    """Equal for two spellings of one path."""
    return _identity(*fsspec.core.url_to_fs(path))


def identities(*patterns: str | None) -> set[str]:
    """Those of all the files that these arguments stand for."""
    found = (each for pattern in filter(None, patterns) for each in find(pattern))
    return {_identity(each.filesystem, each.path) + str(each.partition or "") for each in found}


def _identity(filesystem: Any, path: str) -> str:
    is_local = isinstance(filesystem, LocalFileSystem)
    return str(filesystem.unstrip_protocol(posixpath.realpath(path) if is_local else path))


def check_writable(path: str, option: str, taken: Iterable[str]) -> None:
    """Try the path now, and leave nothing there. `taken` are files that it must not replace."""
    filesystem, target = fsspec.core.url_to_fs(path)
    if not path or path.endswith("/") or is_folder(path):
        raise ValueError(f"{option} {path} is a folder. Give the path of a file.")
    if identity(path) in taken:
        raise ValueError(f"{option} {path} is a file that this command also uses. Choose another.")
    is_local = isinstance(filesystem, LocalFileSystem)
    if is_local and filesystem.exists(target) and not filesystem.isfile(target):
        raise ValueError(f"{option} {path} is a device or a pipe. Give the path of a file.")
    if is_local and not filesystem.isdir(folder := posixpath.dirname(target)):
        raise ValueError(f"{option} {path}: there is no folder {folder}. Create it first.")
    try:
        try_writing(path)
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "the store is read-only"
        raise ValueError(f"{option} {path} cannot be written ({cause}). Choose another.") from error


@contextlib.contextmanager
def table_writer(path: str, schema: Any) -> Iterator[Callable[[Any], None]]:
    """Yields a function that appends an Arrow table. The path's extension chooses the format."""
    if path == STANDARD_OUTPUT:
        yield _text_writer(sys.stdout.buffer, schema, ",")
        return
    compression = compression_of(path)
    stem = posixpath.splitext(path)[0] if compression else path
    extension = posixpath.splitext(stem)[1].lower()
    if extension in (".xlsx", ".xls", ".json", ".jsonl", ".feather", ".arrow"):
        raise ValueError(f"--output cannot be {extension}. Use .csv, .tsv or .parquet.")
    with replacing(path) as stream, contextlib.ExitStack() as stack:
        if compression in ARROW_CODECS.values():
            stream = stack.enter_context(pa.CompressedOutputStream(stream, compression))
        elif compression:
            named = {"filename": posixpath.basename(stem)} if compression == "zip" else {}
            codec = fsspec.compression.compr[compression]
            stream = stack.enter_context(codec(stream, mode="w", **named))
        if extension in (".parquet", ".pq"):
            yield stack.enter_context(parquet.ParquetWriter(stream, schema)).write_table
        else:
            yield _text_writer(stream, schema, "\t" if extension == ".tsv" else ",")


def _text_writer(stream: IO[bytes], schema: Any, separator: str) -> Callable[[Any], None]:
    for column in schema:
        if pa.types.is_nested(column.type):
            raise ValueError(
                f"The column {column.name!r} has the type {column.type}, which text cannot hold. "
                "Give --output the extension .parquet."
            )

    def write(rows: Iterable[Iterable[str | None]]) -> None:
        # Python 3.11 quotes a carriage return in a cell only if lines end in one too.
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
        stream.write("".join(f"{line[:-2]}\n" for line in lines).encode())

    write([_as_text(pa.array(schema.names), separator)])
    return lambda table: write(zip(*(_as_text(c, separator) for c in table.columns), strict=True))


def _as_text(column: Any, separator: str) -> list[str | None]:
    text = column.cast(pa.string())
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        is_formula = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
        )
        inner = _INNER_FORMULA.format("" if separator == "," else ",")
        text = pc.replace_substring_regex(text, inner, r"\1'\2")
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    return list(text.to_pylist())
