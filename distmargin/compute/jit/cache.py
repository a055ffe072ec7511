"""Compiled kernels on disk, one file each, at `<folder>/<target>/<name>-<digest>`.

A file's name says all that decides its content, and it appears by an atomic rename. So there is no
index and no lock, and any number of processes, versions and machines can share a folder. A wheel
can bring such a folder inside the package.
"""

import contextlib
import functools
import hashlib
import os
import secrets
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba

from distmargin.compute.jit import numba_internals, targets
from distmargin.compute.jit.digest import digest
from distmargin.compute.jit.numba_internals import Signature

_CHECKSUM_BYTES = 32


class KernelCache(numba_internals.Cache):  # type: ignore[misc]
    """One kernel's entries. Whatever goes wrong with one, the kernel is compiled instead."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._names: dict[Signature, str] = {}

    def load_overload(self, signature: Signature, context: Any) -> Any:
        with contextlib.suppress(Exception):
            if payload := self._payload(signature):
                return numba_internals.loads(payload, context)
        return None

    def save_overload(self, signature: Signature, compiled: Any) -> None:
        if numba_internals.holds_addresses(compiled):
            return
        with contextlib.suppress(Exception):
            entry, payload = self.entry(signature), numba_internals.dumps(compiled)
            for folder in folders():
                with contextlib.suppress(OSError):
                    _write(folder / entry, payload)
                    return

    def has(self, signature: Signature) -> bool:
        with contextlib.suppress(Exception):
            return self._payload(signature) is not None
        return False

    def copy(self, signature: Signature, folder: Path) -> None:
        """Put the entry for this process's own target in another folder."""
        entry = self.entry(signature)
        payload = next(filter(None, (_read(each, entry) for each in _readable())), None)
        if payload is None:
            raise OSError(
                f"{entry.name} is not in the kernel cache. Set NUMBA_CACHE_DIR to a folder that "
                "can be written."
            )
        _write(folder / entry, payload)

    def entry(self, signature: Signature) -> Path:
        """Where in a folder the code for these argument types belongs."""
        if signature not in self._names:
            function, content = self._dispatcher.py_func, digest(self._dispatcher, signature)
            self._names[signature] = f"{function.__module__}.{function.__name__}-{content}"
        return Path(targets.folder_names(self._dispatcher)[0], self._names[signature])

    def _payload(self, signature: Signature) -> bytes | None:
        name, readable = self.entry(signature).name, _readable()
        for target in targets.folder_names(self._dispatcher):
            for folder in readable:
                if payload := _read(folder, Path(target, name)):
                    return payload
        return None


def folders() -> list[Path]:
    """All of these are read, and the first that allows it is written."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "distmargin")]
    package = Path(__file__).parents[2]
    return [package / "__pycache__" / "kernels", numba_internals.user_cache_folder() / "distmargin"]


def _readable() -> list[Traversable]:
    return [*folders(), _shipped()]


@functools.cache
def _shipped() -> Traversable:
    """The folder that `make wheel` adds, which may lie in a zip."""
    return resources.files("distmargin") / "compiled"


def _checksum(entry: Path, payload: bytes) -> bytes:
    """Damaged machine code would crash or miscalculate, so it must never be loaded."""
    return hashlib.sha256(f"{entry.parent.name}/{entry.name}".encode() + payload).digest()


def _read(folder: Traversable, entry: Path) -> bytes | None:
    try:
        content = folder.joinpath(*entry.parts).read_bytes()
    except OSError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    return payload if content[:_CHECKSUM_BYTES] == _checksum(entry, payload) else None


def _write(path: Path, payload: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{secrets.token_hex(8)}.tmp")
    try:
        draft.write_bytes(_checksum(path, payload) + payload)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
