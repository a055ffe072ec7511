"""The CPUs that kernels are compiled for, and which of them this machine can stand in for."""

import functools
import hashlib
import importlib.util
import platform
from typing import Any

import llvmlite
import numba
import numpy as np

from distmargin.compute.jit import numba_internals

_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"

# The levels of the x86-64 psABI, in LLVM's names.
_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

# Targets that many CPUs can run, the best first, with the features that each needs.
PORTABLE: dict[str, frozenset[str]] = {
    **({"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2} if _IS_X86 else {}),
    "generic": frozenset(),
}
COMMON = ("x86-64-v3", "x86-64-v4") if _IS_X86 else ("generic",)


def runnable() -> list[str]:
    """The portable targets whose code this machine can execute, the best first."""
    return [cpu for cpu, needed in PORTABLE.items() if needed <= _host_features()]


@functools.cache
def _host_features() -> frozenset[str]:
    listed = numba_internals.host_features().split(",")
    return frozenset(each[1:] for each in listed if each.startswith("+"))


def environment(cpu: str) -> dict[str, str]:
    """The variables with which a new process compiles for a portable target."""
    return {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}


def folder_names(dispatcher: Any) -> list[str]:
    """That of the target which this process compiles for, and then those that it can also use."""
    triple, cpu, features = numba_internals.cpu_target(dispatcher)
    is_chosen = numba.config.CPU_NAME is not None or numba.config.CPU_FEATURES is not None
    others = [] if is_chosen else runnable()
    return [_name(triple, cpu, features), *(_name(triple, each, "") for each in others)]


def _name(triple: str, cpu: str, features: str) -> str:
    """Name the CPU that the code is for, and the compiler that makes it."""
    python, numpy = importlib.util.MAGIC_NUMBER, np.__version__.split(".")[:2]
    versions = python, numpy, numba.__version__, llvmlite.__version__
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    described = repr((triple, cpu, features, versions, settings))
    return f"{cpu}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"
