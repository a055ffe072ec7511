"""New processes with an empty cache: what they load, and Ctrl-C."""

import gc
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import distmargin
from distmargin.compute.jit import targets
from distmargin.compute.jit.kernel import kernel
from distmargin.svm.dual.rows import FeatureRows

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


@pytest.mark.skipif("x86-64-v3" not in targets.runnable(), reason="needs AVX2")
def test_a_zip_brings_kernels_for_the_cpus_that_can_run_them(tmp_path):
    package = tmp_path / "source/distmargin"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(distmargin.__file__).parent, package, ignore=skipped)
    built = python(DRAW, tmp_path / "build", **targets.environment("x86-64-v3"))
    shutil.copytree(tmp_path / "build/distmargin", package / "compiled")
    archive = shutil.make_archive(tmp_path / "package", "zip", package.parent)

    checks = """
from importlib import resources
import llvmlite.binding, numba
assert ".zip" in hashing.__file__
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
    assert ("x86-64-v3" in targets.runnable()) == ({"avx2", "bmi2", "fma"} <= flags)
    assert ("x86-64-v4" in targets.runnable()) == ({"avx512bw", "avx512vl"} <= flags)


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


@pytest.mark.parametrize("is_collecting", [True, False])
def test_even_a_failed_compile_leaves_numba_and_the_collector_as_they_were(is_collecting, cache):
    resolve = numba.types.BaseFunction.get_call_type
    (gc.enable if is_collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            kernel(lambda x: x + None)(1)
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
    assert numba.types.BaseFunction.get_call_type is resolve


def test_numbas_switch_for_debugging_is_refused_by_name(tmp_path):
    fit = """
import distmargin, pytest
with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT is set. Unset it"):
    distmargin.MarginBoostClassifier().fit([[0], [1]] * 20, [0, 1] * 20)
"""
    python(fit, tmp_path, NUMBA_DISABLE_JIT="1")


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
