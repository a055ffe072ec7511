"""Letting a worker's allocator reuse freed memory while a rank runs.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, so that glibc gives every freed array back to the system.
Each round's temporaries and messages then start as fresh pages, which costs a sixth of a fit.
"""

import contextlib
import ctypes
import os
import platform
import threading
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_VARIABLES = "MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES"
_NANNYS_TRIM, _MMAP_DEFAULT = 2**16, 2**17
_MMAP_WHILE_TRAINING = 2**24  # larger arrays still go back at once

_lock = threading.Lock()
_n_ranks = 0


@contextlib.contextmanager
def reusing_memory(has_nanny: bool) -> Iterator[None]:
    """The last rank to leave restores the nanny's setting, and gives back what is free."""
    global _n_ranks
    # A nanny also leaves the variable in its own process, where glibc has never read it. Any other
    # setting is an operator's, and stands.
    tuning = {key: value for key, value in os.environ.items() if key.startswith(_VARIABLES)}
    is_nannys = has_nanny and tuning == {"MALLOC_TRIM_THRESHOLD_": str(_NANNYS_TRIM)}
    if not is_nannys or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _n_ranks += 1
        _set_thresholds(2 * _MMAP_WHILE_TRAINING, _MMAP_WHILE_TRAINING)
    try:
        yield
    finally:
        with _lock:
            _n_ranks -= 1
            if not _n_ranks:
                _set_thresholds(_NANNYS_TRIM, _MMAP_DEFAULT)
                ctypes.CDLL(None).malloc_trim(0)


def _set_thresholds(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, trim)
    libc.mallopt(_M_MMAP_THRESHOLD, mmap)
