"""Finding the files that a path, folder, glob or URL stands for, and opening them."""

import contextlib
import io
import lzma
import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from dask.utils import natural_sort_key
from fsspec.implementations.local import LocalFileSystem

ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}  # fsspec would need further packages for these
_DAMAGED = (EOFError, OSError, lzma.LZMAError, pa.ArrowInvalid, zipfile.BadZipFile, zlib.error)
# Tables whose folders keep replaced rows, by what only they hold.
_TABLES = {
    "Delta": "_delta_log/",
    "Hudi": r"\.hoodie/",
    "Iceberg": r"metadata/[^/]*\.metadata\.json",
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Location:
    filesystem: Any
    path: str
    name: str  # as messages show it
    size: int | None
    compression: str | None = None
    folder_values: dict[str, str] = field(default_factory=dict)  # from folders named key=value
    is_delta: bool = False
    chosen: frozenset[str] | None = None  # the names of a table's files, unless it was given whole
    partition: dict[str, str] = field(default_factory=dict)  # which those files share

    def head(self) -> bytes:
        """The first bytes as they are stored."""
        with self.filesystem.open(self.path, "rb", block_size=2**16) as stream:
            return bytes(stream.read(2**16))

    @contextlib.contextmanager
    def open(self, encoding: str = "utf-8") -> Iterator[IO[bytes]]:
        """The content, decompressed and as UTF-8."""
        with self.filesystem.open(self.path, "rb") as stream:
            try:
                stream = self._decompressed(stream)
                if encoding != "utf-8":
                    source = pa.PythonFile(stream, "r")
                    stream = io.BufferedReader(
                        pa.transcoding_input_stream(source, encoding, "utf8")
                    )
                yield stream
            except UnicodeError as error:
                raise ValueError(
                    f"{self.name} is not {encoding} text ({error}). Give another --encoding."
                ) from error
            except _DAMAGED as error:
                raise ValueError(
                    f"{self.name} cannot be read ({error}). If it is damaged, or is not what its "
                    "extension says, copy or save it again."
                ) from error

    def _decompressed(self, stream: Any) -> Any:
        if self.compression in ARROW_CODECS.values():
            return io.BufferedReader(pa.CompressedInputStream(stream, self.compression))
        if self.compression != "zip":
            return fsspec.compression.compr[self.compression](stream, mode="rb")
        archive = zipfile.ZipFile(stream)
        members = [name for name in archive.namelist() if not (name[-1] == "/" or _hidden(name))]
        if len(members) != 1:
            raise ValueError(
                f"{self.name} holds {len(members)} files. Choose among them, as in "
                f"'zip://*.csv::{self.name}'."
            )
        return archive.open(members[0])


def compression_of(path: str) -> str | None:
    suffix = posixpath.splitext(path)[1].lower()
    return ARROW_CODECS.get(suffix) or fsspec.utils.infer_compression(path)


def find(pattern: str) -> list[Location]:
    """The files and Delta tables in natural order, so that part-2 comes before part-10."""
    filesystem, path = fsspec.core.url_to_fs(pattern)
    is_local = isinstance(filesystem, LocalFileSystem)
    # A name such as "data [1].csv" is taken literally if it exists.
    if filesystem.isfile(path) and not (is_local and filesystem.isdir(path)):
        return [Location(filesystem, path, pattern, filesystem.size(path), compression_of(path))]
    if filesystem.isdir(path):
        root, matches = path.rstrip("/") + "/", {path.rstrip("/"): {"type": "directory"}}
    elif wild := re.search(r"[*?[]", path):
        root = path[: path.rfind("/", 0, wild.start()) + 1]
        matches = filesystem.glob(path, detail=True)
    elif filesystem.exists(path):
        raise ValueError(f"{pattern} is a pipe or a device. Save its content to a file.")
    else:
        raise ValueError(f"{pattern} does not exist. Give a file, folder, glob or URL.")
    entries: dict[str, Any] = {}
    for match, entry in matches.items():
        is_folder = entry["type"] == "directory"
        entries |= filesystem.find(match, detail=True) if is_folder else {match: entry}
    sizes = {
        each: filesystem.size(each) if entry.get("islink") else entry.get("size")
        for each, entry in entries.items()
        if not _hidden(each.removeprefix(root))
    }
    above = _marks_above(filesystem, matches) if any(".parquet" in each for each in sizes) else []
    tables: dict[str, dict[str, Any]] = {}
    for table in _delta_tables(filesystem, [*entries, *above]):
        is_whole = any(f"{table}/".startswith(f"{match}/") for match in matches)
        inside = [each for each in sizes if each.startswith(f"{table}/")]
        if inside or (is_whole and not _hidden(f"{table}/".removeprefix(root))):
            sizes[table] = sum(sizes.pop(each) or 0 for each in inside)
            tables[table] = {"is_delta": True}
            if not is_whole:
                tables[table] |= _choice([each.removeprefix(table) for each in inside])
    if not sizes:
        raise ValueError(f"{pattern} holds or matches no files. Check the path.")
    return [
        Location(
            filesystem,
            each,
            _name(filesystem, each),
            sizes[each],
            compression_of(each),
            _folder_values((each + "/" * (each in tables))[len(root) :]),
            **tables.get(each, {}),
        )
        for each in sorted(sizes, key=natural_sort_key)
    ]


def _marks_above(filesystem: Any, paths: Iterable[str]) -> Iterator[str]:
    """What shows the paths to lie inside a table, as far as one has the right to look."""
    folders = {path[: slash.start()] for path in paths for slash in re.finditer(r"(?<=.)/", path)}
    for folder, mark in product(folders, ("_delta_log", ".hoodie", "metadata")):
        with contextlib.suppress(Exception):  # each store refuses in its own way
            if filesystem.isdir(inner := f"{folder}/{mark}"):
                yield f"{inner}/"
                yield from filesystem.ls(inner, detail=False) if mark == "metadata" else ()


def _delta_tables(filesystem: Any, paths: Collection[str]) -> list[str]:
    roots = {
        found[1]: kind
        for kind, mark in reversed(_TABLES.items())  # a Delta table may have the others' too
        for found in filter(None, map(re.compile(f"(.*)/{mark}").match, paths))
    }
    for root, kind in roots.items():
        if kind != "Delta":
            raise ValueError(
                f"{_name(filesystem, root)} is in the {kind} table format, whose files also hold "
                "replaced rows. Write its current rows to Parquet, and give that folder."
            )
    return sorted(roots)


def _choice(files: Collection[str]) -> dict[str, Any]:
    partition = _folder_values(posixpath.commonpath(list(map(posixpath.dirname, files))) + "/")
    return {"chosen": frozenset(map(posixpath.basename, files)), "partition": partition}


def _name(filesystem: Any, path: str) -> str:
    return path if isinstance(filesystem, LocalFileSystem) else filesystem.unstrip_protocol(path)


def _hidden(relative: str) -> bool:
    """Spark's _SUCCESS and .crc files, and what macOS adds to folders and archives."""
    return any(part.startswith((".", "_")) and "=" not in part for part in relative.split("/"))


def _folder_values(relative: str) -> dict[str, str]:
    pairs = [part.split("=", 1) for part in relative.split("/")[:-1] if "=" in part]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}
