"""The container of every model: a zip of one JSON header and `.npy` arrays, with no pickle."""

import contextlib
import io
import json
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from distmargin._storage import is_folder, make_folder_for, read_latest, replacing
from distmargin._types import Array
from distmargin._version import __version__

FORMAT_VERSION = 4

PathLike: TypeAlias = str | os.PathLike[str]

STAMP = {"format": "distmargin", "format_version": FORMAT_VERSION, "written_by": __version__}

_HEADER = "header.json"

# A file may unpack to this many times its size, or to the sizes below if they are more. Those let
# the widest model compress well although it is mostly zeros. Parsed JSON grows up to twentyfold.
_EXPANSION = 32
_FREE_BYTES, _FREE_HEADER_BYTES = 2**31, 2**24
_MAX_NESTING = 32
_MAX_ARRAY_HEADER_BYTES = 256  # NumPy parses it as Python; ours have 118
_CHUNK_BYTES = 2**20


def pack(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """The content of a file."""
    text = json.dumps({**STAMP, **header}).encode()
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", method, compresslevel=1) as archive:
            with archive.open(_HEADER, "w") as member:
                member.write(text)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.ascontiguousarray(array), allow_pickle=False)
        if _expands_modestly(archive, content.tell()):  # or `read` would refuse it
            break
    return content.getvalue()


def write(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write a file whole, or leave what was at `path` untouched."""
    content = pack(header, arrays)
    if is_folder(os.fspath(path)):
        raise IsADirectoryError(f"{path} is a folder. Give the path of a file, such as model.dmm.")
    make_folder_for(os.fspath(path))
    with replacing(os.fspath(path)) as stream:
        stream.write(content)


class ModelFile:
    """An open file, whose arrays come out only with the type and shape that the caller expects."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        with archive.open(_HEADER) as member:
            text = _read_rest(member)
        require(_nesting(text) <= _MAX_NESTING, "its header is nested too deeply")
        self.header: dict[str, Any] = json.loads(text.decode())

    @property
    def version(self) -> int:
        return int(self.header["format_version"])

    def array(self, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
        """A checked array; None in `shape` allows any length."""
        entry = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(entry) as member:
            np.lib.format.read_magic(member)
            found, by_column, found_dtype = np.lib.format.read_array_header_1_0(
                member, _MAX_ARRAY_HEADER_BYTES
            )
            require(
                found_dtype == dtype
                and len(found) == len(shape)
                and all(wanted in (None, size) for wanted, size in zip(shape, found, strict=True))
                and math.prod(found) * found_dtype.itemsize == entry.file_size - member.tell(),
                f"{name} has the wrong type or shape",
            )
            # Built from the bytes present, so that a false shape cannot claim memory.
            cells = np.frombuffer(_read_rest(member), found_dtype)
        return np.asarray(cells.reshape(found, order="F" if by_column else "C"), order="C")


def _read_rest(member: IO[bytes]) -> bytearray:
    """In chunks, because one whole read inflates far past the size that a member declares."""
    content = bytearray()
    while chunk := member.read(_CHUNK_BYTES):
        content += chunk
    return content


def _nesting(text: bytearray) -> int:
    """How deep JSON goes, found without the recursion by which a parser overflows its stack."""
    cells = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    bare = cells[~np.logical_xor.accumulate(cells == ord('"'))]
    brackets = bare[np.isin(bare, list(b"[]{}"), kind="sort")]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _expands_modestly(archive: zipfile.ZipFile, size: int) -> bool:
    total = sum(each.file_size for each in archive.infolist())
    header = archive.getinfo(_HEADER).file_size
    return total <= _EXPANSION * size or (total <= _FREE_BYTES and header <= _FREE_HEADER_BYTES)


def require(condition: Any, problem: str) -> None:
    """Refuse the file that is being read unless `condition` holds."""
    if not condition:
        raise ValueError(problem)


def read(path: PathLike) -> contextlib.AbstractContextManager[ModelFile]:
    """Open a file. Whatever goes wrong in interpreting it becomes one clear `ValueError`."""
    # Only a zip, which starts with "PK", is read whole: a data set given by mistake may not fit in
    # memory. fsspec's HDFS cannot read a range that starts at 0.
    is_zip = read_latest(os.fspath(path), 1, 2).startswith(b"K")
    return unpack(read_latest(os.fspath(path)) if is_zip else b"", path)


@contextlib.contextmanager
def unpack(content: bytes, path: PathLike) -> Iterator[ModelFile]:
    """`read` for a file's content. `path` is for messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Python inflates the other methods without any bound.
            methods = {each.compress_type for each in archive.infolist()}
            require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "it was repacked")
            require(_expands_modestly(archive, len(content)), "it unpacks to far too much")
            file = ModelFile(archive)
            require(file.header["format"] == "distmargin", "it has another format")
            version = file.header["format_version"]
            require(type(version) is int and 1 <= version < 2**16, "its version is impossible")
            if version <= FORMAT_VERSION:
                yield file
                return
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        tokenize.TokenError,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"a part is missing: {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path} is damaged or is not a distmargin model ({cause:.200}). Copy or save it again."
        ) from error
    raise ValueError(
        f"{path} has format version {version}, but distmargin {__version__} reads only up to "
        f"{FORMAT_VERSION}. Upgrade distmargin."
    )
