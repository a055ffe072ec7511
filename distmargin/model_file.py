"""The container of every model: a zip of one JSON header and `.npy` arrays, with no pickle."""

import contextlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import fsspec
import numpy as np
from numpy.typing import DTypeLike

from distmargin._types import Array
from distmargin._version import __version__

FORMAT_VERSION = 1

PathLike: TypeAlias = str | os.PathLike[str]

_HEADER = "header.json"


def write(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write a file whole, or leave what was at `path` untouched."""
    stamped = {"format": "distmargin", "format_version": FORMAT_VERSION, "written_by": __version__}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_HEADER, "w") as member:
            member.write(json.dumps({**stamped, **header}).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)
    filesystem, target = fsspec.core.url_to_fs(os.fspath(path))
    if filesystem.isdir(target):
        raise IsADirectoryError(f"{path} is a folder. Give the path of a file, such as model.dmm.")
    filesystem.makedirs(filesystem._parent(target), exist_ok=True)
    draft = f"{target}.{uuid.uuid4().hex}.tmp"
    try:
        filesystem.pipe_file(draft, content.getvalue())
        filesystem.mv(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.rm_file(draft)
        raise


class ModelFile:
    """An open file, whose arrays come out only with the type and shape that the caller expects."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.header: dict[str, Any] = json.loads(archive.read(_HEADER))

    def array(self, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
        """A checked array; None in `shape` allows any length."""
        stream = io.BytesIO(self._archive.read(f"{name}.npy"))
        np.lib.format.read_magic(stream)
        found, _, found_dtype = np.lib.format.read_array_header_1_0(stream)
        require(
            found_dtype == dtype
            and len(found) == len(shape)
            and all(wanted in (None, size) for wanted, size in zip(shape, found, strict=True)),
            f"{name} has the wrong type or shape",
        )
        # Built from the bytes present, so that a false shape cannot claim memory.
        return np.frombuffer(stream.read(), found_dtype).reshape(found).copy()


def require(condition: Any, problem: str) -> None:
    """Refuse the file that is being read unless `condition` holds."""
    if not condition:
        raise ValueError(problem)


@contextlib.contextmanager
def read(path: PathLike) -> Iterator[ModelFile]:
    """Open a file. Whatever goes wrong in interpreting it becomes one clear `ValueError`."""
    filesystem, source = fsspec.core.url_to_fs(os.fspath(path))
    content = io.BytesIO(filesystem.cat_file(source))
    try:
        with zipfile.ZipFile(content) as archive:
            file = ModelFile(archive)
            require(file.header["format"] == "distmargin", "it has another format")
            version = file.header["format_version"]
            if version <= FORMAT_VERSION:
                yield file
                return
    except (
        zipfile.BadZipFile,
        zlib.error,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"{path} is damaged or is not a distmargin model ({error}). Copy or save it again."
        ) from error
    raise ValueError(
        f"{path} has format version {version}, but distmargin {__version__} reads only up to "
        f"{FORMAT_VERSION}. Upgrade distmargin."
    )
