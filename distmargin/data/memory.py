"""Refusing a fit that would outgrow a rank's memory, before its worker is killed for it."""

import ctypes
import math
import platform
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from distmargin.compute.comm.collective import Collective
from distmargin.data.part import RankData

USABLE_SHARE = 0.95  # past which Dask's nanny kills a worker
_FEW_CELLS, _MANY_ROWS = 2**20, 2**19
_PROCESS_BYTES = 2**28  # Python, the libraries and the compiled kernels


def check_memory(data: RankData, working_bytes: float, collective: Collective) -> None:
    """Raise if some rank cannot hold its input and `working_bytes` more. Every rank must call this.

    A wrong refusal has no way round, so estimate what is sure to be in use at the peak.
    """
    parts = [*data.training, *(data.evaluation or ())]
    held = sum(size_of(each) for part in parts for each in vars(part).values())
    local = np.array([held, working_bytes, collective.memory_limit or math.inf], np.float64)
    inputs, working, limits = np.array([each for (each,) in collective.allgather(local)]).T
    # Ranks with very small limits are threads that share one process.
    process = np.minimum(_PROCESS_BYTES, limits / 2)
    needs = inputs + working + process
    worst = np.argmax(needs / limits)
    if needs[worst] <= USABLE_SHARE * limits[worst]:
        return
    where, cure = "", "Use a larger machine or a cluster"
    if collective.size > 1:
        where = f" on one of its {collective.size} workers, and {_show(needs.sum())} on all"
        cure = "Add workers or give them more memory"
        if needs.sum() <= USABLE_SHARE * limits.sum():
            cure = "Repartition the data into more and equal parts, add workers"
    raise ValueError(
        f"This fit needs about {_show(needs[worst])} of memory{where}, but the limit there is "
        f"{_show(limits[worst])}, of which a fit may use {USABLE_SHARE:.0%}. The input takes "
        f"{_show(inputs[worst])}, training {_show(working[worst])} and Python "
        f"{_show(process[worst])}. {cure}, or pass fewer rows, features or classes."
    )


def give_back_freed(n_rows: int) -> None:
    """Between the stages of a fit on many rows, or the next one's peak would include these pages.

    glibc keeps freed arrays in its heap, where the larger ones of the next stage never go.
    """
    if n_rows >= _MANY_ROWS and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def size_of(values: Any) -> int:
    """The bytes that features, labels or weights hold in memory, at least."""
    if isinstance(values, pd.DataFrame) and values.size < _FEW_CELLS:
        return 8 * int(values.size)  # asking each column would take longer than a small fit
    if isinstance(values, pd.DataFrame | pd.Series):
        return int(np.sum(values.memory_usage(index=False)))
    if sparse.issparse(values):
        return int(values.nnz * (values.dtype.itemsize + 4))
    if isinstance(values, np.memmap):
        return 0  # its pages give way to other uses
    if hasattr(type(values), "estimated_size"):  # Polars
        return int(values.estimated_size())
    return int(getattr(values, "nbytes", 0))


def _show(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.0f} MiB"
