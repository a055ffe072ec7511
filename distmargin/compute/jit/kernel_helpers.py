"""Processes that compile ahead on the cores which a local fit leaves idle while it waits.

A process can compile only one kernel at a time. Its helpers divide the work with it as the workers
of a cluster do, through the cache. Nothing depends on them: they may fail or end at any point.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import numba

from distmargin.compute.jit import kernel_cache, kernel_claims, kernel_forecast, kernel_watch
from distmargin.compute.jit.kernel_dispatch import build_ahead
from distmargin.compute.jit.kernel_forecast import Call

_MOST_HELPERS = 2  # with more, all would wait for the longest kernel
_WORTH_A_START = 6  # kernels, since a helper's imports take as long as a few
_BYTES_EACH = 2**31  # of the machine's memory, of which a helper takes a sixth


@contextlib.contextmanager
def helping(n_cores: int, memory: int) -> Iterator[None]:
    """Start helpers if this process comes to compile many kernels, and end them afterwards."""
    helpers: list[subprocess.Popen[bytes]] = []
    count = min(n_cores - 1, _MOST_HELPERS, memory // _BYTES_EACH)

    def inform(request: kernel_watch.Request) -> None:
        if count < 1 or not (request.is_missing or helpers):
            return
        history = kernel_watch.history()
        with contextlib.suppress(Exception):  # as when a helper or the fit has ended
            if not helpers and _can_help() and _count_missing(history) >= _WORTH_A_START:
                helpers.extend(_start() for _ in range(count))
            for helper in helpers:
                assert helper.stdin is not None
                # Whole or not at all, since a helper that reads nothing must not block the fit.
                if len(line := f"{json.dumps(history[-1])}\n".encode()) <= 4096:
                    helper.stdin.write(line)

    try:
        with kernel_watch.listening(inform):
            yield
    finally:
        for helper in helpers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                helper.communicate(timeout=0.2)  # closes its input, at which it exits
            helper.kill()
            helper.wait()


def _can_help() -> bool:
    if os.name != "posix" or not Path(sys.executable or "").name.startswith("python"):
        return False  # an application may have Python inside it
    return any(os.access(_nearest(folder), os.W_OK) for folder in kernel_cache.folders())


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.exists())


def _count_missing(history: list[Call]) -> int:
    count = 0
    for call in kernel_forecast.likely_after(history):
        with contextlib.suppress(Exception):
            kernel, signature = call.resolve()
            count += not kernel.cache.has(signature)
    return count


def _start() -> subprocess.Popen[bytes]:
    path = os.pathsep.join(each for each in sys.path if isinstance(each, str))  # as imports do
    variables = {"PYTHONPATH": path, "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **variables},
        start_new_session=True,  # Ctrl-C is for the fit to handle
    )
    assert helper.stdin is not None
    os.set_blocking(helper.stdin.fileno(), False)
    return helper


def _serve() -> None:
    """Compile what should follow the calls on standard input, until that closes."""
    calls: queue.SimpleQueue[Call] = queue.SimpleQueue()

    def read() -> None:
        try:
            for line in sys.stdin:
                calls.put(Call(*json.loads(line)))
        finally:
            kernel_claims.release_all()
            os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    history: list[Call] = []
    while True:
        if not calls.empty() or not build_ahead(history, threading.Event()):
            history.append(calls.get())


if __name__ == "__main__":
    _serve()
