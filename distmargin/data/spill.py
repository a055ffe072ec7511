"""Keeping partitions that were read once, without holding their rows in memory.

Set-up needs several passes, and a source may be slow, give other rows each time, or run only once.
So past an allowance, a fit's partitions go packed to a file. It has no name, so that not even a
killed process leaves it behind. Where the disk is full, they stay packed in memory.
"""

import contextlib
import math
import mmap
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.packing import Packing, pack
from distmargin.data.memory import size_of
from distmargin.data.part import Part

# The share of a disk that stays free. YARN gives up a disk with under 10%. The kubelet evicts pods
# there too, and already under 15% where the disk also holds the node's images.
_SPARED_SHARE, _SPARED_IN_A_POD = 0.12, 0.2
_LIMIT = "DISTMARGIN_SPILL_LIMIT"


@dataclass(frozen=True)
class Spill:
    """One fit's way to keep partitions, in whichever process reads or receives them."""

    allowance: float  # the bytes that a process holds as they came, if it gets no more
    folder: Callable[[], str | None]  # called in that process; None is the system's
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def keep(self, part: Part, n_expected: float = 1) -> Part:
        """The same part, whose values are `Kept`. The process expects so many of its size."""
        store = _store_for(self)
        if size_of(part.features) * n_expected > self.allowance:
            store.room = 0
        return Part(*map(self._keep, vars(part).values()))

    def _keep(self, value: Any) -> Any:
        if isinstance(value, Kept) or np.isscalar(value) or not hasattr(value, "shape"):
            return value
        return Kept(self, value.shape, value)


@dataclass(frozen=True)
class _Packed:
    packing: Packing
    place: slice | Array  # in the file, or the bytes themselves
    origin: tuple[str, slice] | None = None  # of pickled bytes: their store's name, and place


class Kept:
    """A partition's features, labels or weights. A pickled one takes its rows along."""

    def __init__(self, spill: Spill, shape: tuple[int, ...], content: Any) -> None:
        self.shape, self._spill, self._content = shape, spill, content
        self._store = _store_for(spill)
        if isinstance(content, _Packed):
            assert isinstance(content.place, np.ndarray)
            # A worker that is short of memory pickles its values, and later loads them again.
            if content.origin and content.origin[0] == self._store.name:
                self._content = _Packed(content.packing, content.origin[1])
            else:
                self._content = _Packed(content.packing, self._store.write([content.place]))
        self.nbytes = self._size()  # in memory
        for each in self._store.overflow(self):
            each._pack()

    @property
    def is_packed(self) -> bool:
        return isinstance(self._content, _Packed)

    def load(self, exact: bool = True, exact_columns: Container[str] = ()) -> Any:
        """The value, as `Packing.read` gives it."""
        if not isinstance(content := self._content, _Packed):
            return content
        return content.packing.read(self._store.read(content.place), exact, exact_columns)

    def _pack(self) -> None:
        packing, arrays = pack(self._content)
        self._content = _Packed(packing, self._store.write(arrays))
        self.nbytes = self._size()

    def _size(self) -> int:
        return size_of(self._content.place if self.is_packed else self._content)

    def __len__(self) -> int:
        return self.shape[0]

    def __sizeof__(self) -> int:
        return self.nbytes

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        if isinstance(content := self._content, _Packed):
            origin = (self._store.name, content.place) if isinstance(content.place, slice) else None
            content = _Packed(content.packing, self._store.read(content.place), origin)
        return Kept, (self._spill, self.shape, content)


def loaded(value: Any) -> Any:
    """The value itself, whether or not it is `Kept`."""
    return value.load() if isinstance(value, Kept) else value


class _Store:
    """What one process keeps for one fit. It lives as long as any of its `Kept` values."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._lock, self.name = spill, threading.Lock(), uuid.uuid4().hex
        self._unpacked: weakref.WeakSet[Kept] = weakref.WeakSet()
        self.room = spill.allowance  # for values that are not packed
        self._file: IO[bytes] | None = None
        self.n_written = 0

    def overflow(self, new: Kept) -> list[Kept]:
        """Count a value in, and return those that the caller must now pack."""
        with self._lock:
            if not new.is_packed:
                self._unpacked.add(new)
                self.room -= new.nbytes
            if self.room > 0 and not new.is_packed:
                return []
            self.room, waiting = 0, list(self._unpacked)
            self._unpacked.clear()
            return waiting

    def write(self, arrays: Sequence[Array]) -> slice | Array:
        """Put bytes end to end, in the file if it has room, and return their place."""
        n_bytes = sum(map(len, arrays))
        with self._lock, contextlib.suppress(OSError):
            folder = self._spill.folder() or tempfile.gettempdir()
            if n_bytes <= _room_in(folder):
                return self._append(arrays, folder)
        return np.concatenate(arrays)

    def _append(self, arrays: Sequence[Array], folder: str) -> slice:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(self.n_written + -self.n_written % mmap.ALLOCATIONGRANULARITY)
        for array in arrays:
            rest = array.data
            while rest:
                rest = rest[self._file.write(rest) :]
        self.n_written = self._file.tell()
        return slice(start, self.n_written)

    def read(self, place: slice | Array) -> Array:
        """Mapped, so that only the columns in use are read, and only while they are."""
        if not isinstance(place, slice):
            return place
        assert self._file is not None
        start, n_bytes = place.start, place.stop - place.start
        mapped = mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_READ, offset=start)
        return np.frombuffer(mapped, np.uint8)


_stores: weakref.WeakValueDictionary[str, _Store] = weakref.WeakValueDictionary()
_stores_lock = threading.Lock()


def _room_in(folder: str) -> float:
    """The bytes that the fits of this process may still write there."""
    limit = os.environ.get(_LIMIT)
    if limit and not limit.isdecimal():
        raise ValueError(f"{_LIMIT} is {limit!r}, but must be a whole number of bytes.")
    with _stores_lock:
        n_written = sum(store.n_written for store in _stores.values())
    total, _, free = shutil.disk_usage(folder)
    share = _SPARED_IN_A_POD if "KUBERNETES_SERVICE_HOST" in os.environ else _SPARED_SHARE
    return min(free - share * total, int(limit) - n_written if limit else math.inf)


def _store_for(spill: Spill) -> _Store:
    with _stores_lock:
        return _stores.setdefault(spill.name, _Store(spill))
