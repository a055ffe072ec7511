import importlib
import itertools
import os
import signal
import subprocess
import sys
import zipfile

import numba
import pytest

from distmargin.compute.jit import numba_internals

PROGRAM = """
import sys
import numpy as np
from distmargin.compute import simd
from distmargin.compute.jit.kernel import subroutine
from numba import typeof

@subroutine
def total(vectors):
    return simd.total(simd.load(vectors, 0))

total.compile((typeof(simd.zeros(1, np.int64, int(sys.argv[1]))),))
print(*(each.fndesc.mangled_name for each in total.overloads.values()))
"""


def test_processes_never_give_different_code_one_name():
    """The linker merges functions of one name, whichever processes put them in the cache."""
    names = [subprocess.check_output([sys.executable, "-c", PROGRAM, lanes]) for lanes in "48"]
    assert b"total" in names[0]
    assert names[0] != names[1]


KERNELS = '''
from typing import NamedTuple

from numba import extending

from distmargin.compute.jit.kernel import inline, kernel
from sample import helpers
from sample.helpers import shifted


class Pair(NamedTuple):
    first: int
    second: int
    EXTRA = 0

    @staticmethod
    @inline
    def _rule(x):
        return x * 1


def stub(pair, x):
    raise NotImplementedError


@extending.overload(stub)
def _stub(pair, x):
    rule, extra = pair.instance_class._rule, pair.instance_class.EXTRA
    return lambda pair, x: rule(x) + extra + helpers.IN_OVERLOAD


def scaler(factor):
    return inline(lambda x: factor * x)


scaled = scaler(2)


@kernel
def compute(pair):
    """A docstring."""
    x = scaled(pair.first) - pair.second + helpers.TABLE[1] + helpers.Kind.ONE.value
    return helpers.combine(stub(pair, shifted(x)), 3)


def unrelated():
    return "unrelated"
'''
HELPERS = """
import enum

import numpy as np

from distmargin.compute.jit.kernel import subroutine
from sample.intrinsics import combine

SHIFT = 10
IN_OVERLOAD = 100
UNUSED = 0
TABLE = np.array([0, 1000])


class Kind(enum.Enum):
    ONE = 10000


@subroutine
def shifted(x, times=1):
    return x + times * SHIFT
"""
INTRINSICS = """
import operator

from numba import extending, types


@extending.intrinsic
def combine(_, a, b):
    return a(a, b), lambda context, builder, signature, args: builder.mul(*args)


@extending.overload(operator.matmul)
def _matmul(a, b):
    if isinstance(a, types.Integer):
        return lambda a, b: a + b + 7
"""
SOURCES = {"__init__": "", "kernels": KERNELS, "helpers": HELPERS, "intrinsics": INTRINSICS}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run(tmp_path, cache, monkeypatch):
    """Import an edited copy of the sample from a new zip: its result, and whether it compiled."""
    copies = itertools.count()

    def run(old="", new=""):
        assert not old or sum(text.count(old) for text in SOURCES.values()) == 1
        path = tmp_path / f"{next(copies)}.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in SOURCES.items():
                archive.writestr(f"sample/{name}.py", text.replace(old, new))
        monkeypatch.syspath_prepend(path)
        earlier = [each.definition for each in REGISTERED()]
        monkeypatch.setattr(
            numba_internals,
            "overloads",
            lambda: [each for each in REGISTERED() if each.definition not in earlier],
        )
        try:
            module = importlib.import_module("sample.kernels")
            return module.compute(module.Pair(5, 1)), not module.compute.stats.cache_hits
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                del sys.modules[name]

    return run


REGISTERED = numba_internals.overloads  # a new process would not hold the earlier copies' overloads
RESULT = 3 * (2 * 5 - 1 + 1000 + 10000 + 10 + 100)


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_every_edit_that_changes_a_result_is_compiled(run):
    assert run() == (RESULT, True)
    for old, new, expected in [
        ("- pair.second", "+ pair.second", RESULT + 3 * 2),
        ("x + times", "x - times", RESULT - 3 * 20),
        ("SHIFT = 10", "SHIFT = 11", RESULT + 3),
        ("times=1", "times=2", RESULT + 3 * 10),
        ("scaler(2)", "scaler(3)", RESULT + 3 * 5),
        ("[0, 1000]", "[0, 1001]", RESULT + 3),
        ("ONE = 10000", "ONE = 10001", RESULT + 3),
        ("IN_OVERLOAD = 100", "IN_OVERLOAD = 101", RESULT + 3),
        ("EXTRA = 0", "EXTRA = 1", RESULT + 3),
        ("x * 1", "x * 0", 3 * 100),
        ("builder.mul", "builder.add", RESULT // 3 + 3),
        ("first: int\n    second: int", "second: int\n    first: int", RESULT - 3 * 12),
        ("a + b + 7", "a + b + 8", RESULT),  # any kernel might use an operator
    ]:
        assert run(old, new) == (expected, True), old
    assert run() == (RESULT, False)


def test_other_edits_and_other_places_share_an_entry(run, cache):
    run()
    for old, new in [
        ("A docstring.", "Another\n    docstring."),
        ("@kernel\n", "# A comment moves the lines.\n@kernel\n"),
        ("UNUSED = 0", "UNUSED = 1"),
        ('"unrelated"', "None"),
    ]:
        assert run(old, new) == (RESULT, False), old
    assert len(entries(cache)) == 1


def test_another_cpu_or_setting_has_its_own_entry(run, monkeypatch):
    run()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert run() == (RESULT, True)
    monkeypatch.setattr(numba_internals, "cpu_target", lambda _: ("triple", "cpu", "+feature"))
    assert run() == (RESULT, True)


def test_a_damaged_entry_costs_one_compile(run, cache):
    run("SHIFT = 10", "SHIFT = 11")
    (other,) = entries(cache)
    run()
    (entry,) = set(entries(cache)) - {other}
    whole = entry.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 8] ^= 1
    for damaged in b"", whole[:-100], flipped, other.read_bytes():
        entry.write_bytes(damaged)
        assert run() == (RESULT, True)
    assert run() == (RESULT, False)


def test_an_unwritable_cache_costs_a_compile_each_time(run, cache):
    cache.write_text("a file where the folder should be")
    assert run() == run() == (RESULT, True)


WRITER = """
import os, signal, sys
from distmargin.compute import hashing
import numpy as np

def suspend(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith(os.environ["NUMBA_CACHE_DIR"]):
        signal.raise_signal(signal.SIGSTOP)  # in this thread, which must not get to the rename

if sys.argv[1] == "suspend":
    sys.addaudithook(suspend)
mask = np.zeros(100, bool)
hashing._draw(np.arange(100, dtype=np.uint64), np.uint64(1), 0.5, mask)
print(len(hashing._draw.stats.cache_hits), np.flatnonzero(mask).tolist())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_process_suspended_while_it_writes_blocks_no_other(cache):
    options = {"env": {**os.environ, "NUMBA_CACHE_DIR": str(cache)}, "text": True}
    command = [sys.executable, "-c", WRITER]
    with subprocess.Popen([*command, "suspend"], stdout=subprocess.PIPE, **options) as suspended:
        try:
            assert os.WIFSTOPPED(os.waitpid(suspended.pid, os.WUNTRACED)[1])
            meanwhile = subprocess.check_output([*command, "run"], timeout=200, **options)
        finally:
            suspended.send_signal(signal.SIGCONT)
        assert suspended.stdout.read() == meanwhile
    assert meanwhile.startswith("0 [")
    assert subprocess.check_output([*command, "run"], **options) == "1" + meanwhile[1:]
    assert len(entries(cache)) == 1


DIGESTS = """
import importlib, pathlib, sys
import distmargin
from distmargin.compute.jit.cache import KernelCache

root = pathlib.Path(distmargin.__file__).parent
paths = [path for path in root.rglob("*.py") if "\\n@kernel\\n" in path.read_text()]
names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]
if sys.argv[1] == "1":  # compiling must leave no trace in the objects that are digested
    from distmargin.compute import simd
    from distmargin.compute.jit.kernel import subroutine
    from numba import typeof
    subroutine(lambda v: simd.total(2 * simd.load(v, 0))).compile((typeof(simd.zeros(1, int, 4)),))
for module in [importlib.import_module(n) for n in sorted(names, reverse=sys.argv[1] == "1")]:
    for each in vars(module).values():
        if isinstance(getattr(each, "_cache", None), KernelCache):
            print(each._cache.entry(()))
"""


@pytest.mark.acceptance
def test_every_kernel_has_one_entry_name_in_all_processes():
    """A kernel whose digest fails or varies would silently be compiled at every start."""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", DIGESTS, seed], env={**os.environ, "PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert len(first) > 40
    assert set(first) == set(second)
