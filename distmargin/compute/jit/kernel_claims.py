"""Claims, by which processes that share a cache avoid compiling the same kernel.

A claim is a file that its holder keeps touching. So it lapses when the holder dies or freezes, on
any file system. It guards nothing but time: at worst two processes write the same entry.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_TOUCH_SECONDS, _LAPSE_SECONDS = 0.5, 4.0

_held: set[Path] = set()


def take(path: Path) -> bool:
    """False if another process holds the claim. Raises OSError if the folder is unwritable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - path.stat().st_mtime) > _LAPSE_SECONDS:
            path.unlink()
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def holding(path: Path) -> Iterator[None]:
    """Keep a claim that was taken, and then release it."""
    released = threading.Event()

    def keep_touching() -> None:
        with contextlib.suppress(OSError):
            while not released.wait(_TOUCH_SECONDS):
                os.utime(path)

    _held.add(path)
    try:
        with contextlib.suppress(RuntimeError):  # without a thread, the claim only lapses early
            threading.Thread(target=keep_touching, name="distmargin-claim", daemon=True).start()
        yield
    finally:
        released.set()
        _release(path)


def release_all() -> None:
    """For a process that is about to exit without unwinding."""
    for path in list(_held):
        _release(path)


def _release(path: Path) -> None:
    _held.discard(path)
    with contextlib.suppress(OSError):
        path.unlink()
