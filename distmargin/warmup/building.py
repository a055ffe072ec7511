"""Filling the kernel cache for some CPUs, in a pool of processes for each."""

import contextlib
import functools
import logging
import multiprocessing
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from distmargin.compute.jit import targets
from distmargin.compute.jit.dispatch import Kernel
from distmargin.compute.jit.numba_internals import Signature

NATIVE = "native"  # this machine's own CPU, or what numba's variables name

Exercise: TypeAlias = Callable[[], object]
# Is given the jobs' results as they come, with the CPU's name and their count, and yields them.
Tracker: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]


class Need(NamedTuple):
    """One entry of the cache."""

    kernel: str
    signature: Signature


def warm_up(
    exercises: Sequence[Exercise],
    cpus: Sequence[str],
    n_processes: int,
    output: Path | None = None,
    track: Tracker = lambda results, *_: results,
) -> list[Need]:
    """Compile what the exercises call, and return it. `output` gets a copy.

    They run once, on a target that this machine can execute. Other targets are only compiled.
    """
    first = next((cpu for cpu in cpus if cpu in (NATIVE, *targets.runnable())), NATIVE)
    with _pool(first, n_processes) as pool:
        found = track(pool.map(_needs_after, exercises), first, len(exercises))
        needs = list(dict.fromkeys(need for each in found for need in each))
        if first in cpus:
            list(pool.map(functools.partial(_provide, output), needs))
    for cpu in dict.fromkeys(cpus):
        if cpu != first:
            with _pool(cpu, n_processes) as pool:
                list(track(pool.map(functools.partial(_provide, output), needs), cpu, len(needs)))
    return needs


def _needs_after(exercise: Exercise) -> list[Need]:
    """The entries that this process has called by the end of an exercise."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such short fits do not converge
        exercise()
    modules = [each for name, each in sys.modules.items() if name.startswith("distmargin.")]
    members = (member for module in modules for member in vars(module).values())
    return [
        Need(f"{kernel.__module__}:{kernel.__qualname__}", signature)
        for kernel in members
        if isinstance(kernel, Kernel)
        for signature in kernel.signatures
    ]


def _provide(output: Path | None, need: Need) -> None:
    """Compile an entry without running it."""
    kernel = pkgutil.resolve_name(need.kernel)
    if not kernel.cache.has(need.signature):
        kernel.compile(need.signature)
    if not kernel.cache.has(need.signature):
        raise OSError(
            f"{need.kernel} was compiled, but is not in the kernel cache. Set NUMBA_CACHE_DIR to a "
            "folder that can be written."
        )
    if output is not None:
        kernel.cache.copy(need.signature, output)


@contextlib.contextmanager
def _pool(cpu: str, n_processes: int) -> Iterator[ProcessPoolExecutor]:
    # Numba reads its target once, as it is imported.
    variables = {} if cpu == NATIVE else targets.environment(cpu)
    previous, others = dict(os.environ), set(multiprocessing.active_children())
    os.environ.update(variables, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"), _quieten)
    try:
        yield pool
    except BaseException as error:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        if isinstance(error, BrokenProcessPool):
            raise RuntimeError(
                "A compiling process died. Each needs about 1 GiB of memory, so try fewer --jobs."
            ) from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        os.environ.clear()
        os.environ.update(previous)


def _quieten() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    logging.getLogger("distmargin").setLevel(logging.ERROR)
