"""New processes with an empty cache: what they load, what they share, and Ctrl-C."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest

import distmargin
from distmargin.compute import simd
from distmargin.compute.jit import (
    kernel_claims,
    kernel_forecast,
    kernel_helpers,
    kernel_targets,
    kernel_types,
    kernel_watch,
)
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.jit.kernel_forecast import Call
from distmargin.svm.rows import FeatureRows

DRAW = """
import numpy as np
from distmargin.compute import hashing
mask = np.zeros(100, bool)
hashing._draw(np.arange(100, dtype=np.uint64), np.uint64(1), 0.5, mask)
print(len(hashing._draw.stats.cache_hits), np.flatnonzero(mask).tolist())
"""


def python(program, cache, **variables):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    variables["NUMBA_CACHE_DIR"] = str(cache)
    return subprocess.check_output([sys.executable, "-P", "-c", program], env=variables, text=True)


@pytest.mark.skipif("x86-64-v3" not in kernel_targets.runnable(), reason="needs AVX2")
def test_a_zip_brings_kernels_for_the_cpus_that_can_run_them(tmp_path):
    package = tmp_path / "source/distmargin"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(distmargin.__file__).parent, package, ignore=skipped)
    built = python(DRAW, tmp_path / "build", **kernel_targets.environment("x86-64-v3"))
    shutil.copytree(tmp_path / "build/distmargin", package / "compiled")
    archive = shutil.make_archive(tmp_path / "package", "zip", package.parent)

    checks = """
from importlib import resources
import llvmlite.binding, numba
from distmargin.compute.jit import kernel_forecast
assert ".zip" in hashing.__file__ and kernel_forecast._recorded_fits()
assert resources.files("distmargin").joinpath("report", "report.css").read_text()
own = numba.njit(lambda: 1).targetctx.codegen().magic_tuple()[1]
assert own == llvmlite.binding.get_host_cpu_name()
"""
    assert built.startswith("0 [")
    assert python(DRAW + checks, tmp_path / "cache", PYTHONPATH=archive) == "1" + built[1:]
    assert not (tmp_path / "cache").exists()
    assert python(DRAW, tmp_path / "cache", PYTHONPATH=archive, NUMBA_ENABLE_AVX="0") == built


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86's flags")
def test_the_runnable_targets_agree_with_the_systems_flags():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert ("x86-64-v3" in kernel_targets.runnable()) == ({"avx2", "bmi2", "fma"} <= flags)
    assert ("x86-64-v4" in kernel_targets.runnable()) == ({"avx512bw", "avx512vl"} <= flags)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "distmargin"


def first_of(rows):
    return rows.values[0]


def test_read_only_input_needs_no_entry_of_its_own(cache):
    first, values = kernel(first_of), np.array([[2.0]])
    assert first(FeatureRows.of_dense(values)) == 2
    values.flags.writeable = False
    assert first(FeatureRows.of_dense(values)) == first(FeatureRows.of_dense(values)) == 2
    assert len(first.signatures) == (2 if numba.config.BOUNDSCHECK else 1)


def test_a_users_function_still_runs_after_a_kernel_has_called_it(cache):
    doubled = numba.njit(lambda x: 2 * x)
    assert kernel(lambda x: doubled(x) + 1)(3) == 7
    assert doubled(4) == 8
    assert numba.njit(lambda n: np.ones(n).sum())(5) == 5


def test_types_survive_their_form_in_json():
    aligned = np.zeros(1, np.dtype([("a", np.int8), ("b", np.float64, (2,))], align=True))
    arrays = simd.zeros((2, 2), np.int32, 8), aligned, np.zeros((2, 2)).T, np.zeros(4, bool)[::2]
    kind = numba.typeof((FeatureRows.of_dense(np.ones((1, 1))), arrays, (1, 2), None, np.uint64(1)))
    assert kernel_types.from_json(kernel_types.to_json(kind)) == kind


def now(x):
    return x + 1


def later(x):
    return x + 2


@pytest.fixture
def pair(cache, monkeypatch):
    """Two new kernels, of which the forecast says that one follows the other."""
    kernels = kernel(now), kernel(later)
    for each in kernels:
        monkeypatch.setitem(globals(), each.__name__, each)
    calls = [Call.of(each, (numba.int64,)) for each in kernels]
    outdated = Call("distmargin.compute.hashing:gone", "[]")
    fits = [dict.fromkeys([calls[0], outdated, calls[1]])]
    monkeypatch.setattr(kernel_forecast, "_recorded_fits", lambda: fits)
    monkeypatch.setattr(kernel_watch, "_requests", [])
    monkeypatch.setattr(kernel_watch, "_calls", [])
    return kernels


def test_a_worker_compiles_ahead_while_it_waits_and_outlasts_a_dead_claim(pair, cache, monkeypatch):
    first, second = pair
    monkeypatch.setattr(kernel_claims, "_LAPSE_SECONDS", 1.0)
    claim = cache / f"{first.cache.entry((numba.int64,))}.claim"
    told = []

    def claim_it(compiling):  # as a process that then dies
        assert kernel_claims.take(claim)
        told.append(compiling)

    with kernel_watch.reporting(claim_it):
        assert first(1) == 2
    assert second.cache.has((numba.int64,))
    assert told == [(1, 3)]
    assert not list(cache.rglob("*.claim"))


def test_a_living_holder_keeps_its_claim(tmp_path):
    claim = tmp_path / "claim"
    assert kernel_claims.take(claim)
    with kernel_claims.holding(claim):
        os.utime(claim, (0, 0))
        while not claim.stat().st_mtime:
            time.sleep(0.05)
        assert not kernel_claims.take(claim)
    assert kernel_claims.take(claim)


def test_a_helper_compiles_what_comes_next_and_ends_with_the_fit(cache, monkeypatch):
    """It reads the real forecast, so this also fails if that no longer names real kernels."""
    monkeypatch.setattr(kernel_watch, "_requests", [])
    monkeypatch.setattr(kernel_watch, "_calls", [])
    monkeypatch.setattr(sys, "path", [*sys.path, cache])  # not a string, as in many scripts
    opening, signature = next(iter(kernel_forecast._recorded_fits()[0])).resolve()
    with kernel_helpers.helping(n_cores=2, memory=2**40):
        kernel_watch.record(opening, signature, is_missing=True)
        (helper,) = [
            each for each in psutil.Process().children() if "helpers" in each.cmdline()[-1]
        ]
        while all(path.suffix in (".claim", ".tmp") for path in cache.glob("*/*")):
            assert helper.status() != psutil.STATUS_ZOMBIE
            time.sleep(0.05)
    assert not helper.is_running()


INTERRUPTED = """
import os, signal
from numba.core import codegen

signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs lack it

def interrupt(module, code, hook=codegen.CPUCodeLibrary._object_compiled_hook):
    if "_draw" in module.name:
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(10**5): pass  # gives the signal time to arrive
    hook(module, code)

codegen.CPUCodeLibrary._object_compiled_hook = staticmethod(interrupt)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_is_not_lost_in_a_callback_from_llvm(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as ended:
        python(INTERRUPTED + DRAW, tmp_path)
    assert (ended.value.returncode, ended.value.output) == (-signal.SIGINT, "")
    assert not list(tmp_path.rglob("*.claim"))
