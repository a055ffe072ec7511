"""A file from anywhere gives a model or a clear error, in bounded memory and time."""

import io
import json
import subprocess
import sys
import tracemalloc
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distmargin import MarginBoostClassifier, load, model_file

SOUND = Path(__file__).parent / "models" / "v1" / "boosters" / "marginboost.dmm"


@pytest.mark.parametrize(
    "n_cases", [20, pytest.param(600, marks=[pytest.mark.acceptance, pytest.mark.timeout(900)])]
)
def test_fuzzed_models_and_checkpoints_give_only_clear_errors(n_cases):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), str(n_cases)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = run.stdout.splitlines()
    assert run.returncode == 0, (lines[-1:], run.stderr)
    assert [line for line in lines if "FAULT" in line] == []
    outcomes = Counter(line.rpartition(" -> ")[2] for line in lines)
    assert outcomes.total() == (10 + 2 * 9) * n_cases  # XGBoost's estimator has no checkpoints
    assert min(outcomes["used"], outcomes["refused"]) > len(lines) / 8


def repacked(name, change, method=zipfile.ZIP_DEFLATED, **claims):
    """The sound file with one member changed, and false `claims` about it in the directory."""
    with zipfile.ZipFile(SOUND) as old, zipfile.ZipFile(stream := io.BytesIO(), "w", method) as new:
        for member in old.namelist():
            new.writestr(member, (change if member == name else bytes)(old.read(member)))
        for field, value in claims.items():
            setattr(new.getinfo(name), field, value)
    return stream.getvalue()


def padded(content):
    return content + b" " * 20_000_000


def with_shape(*shape):
    header = {"descr": "<i8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return lambda content: stream.getvalue() + content[128:]


def with_schema(**changes):
    def change(content):
        header = json.loads(content)
        return json.dumps({**header, "schema": header["schema"] | changes})

    return change


HOSTILE = {
    "unpacks to far too much": [
        lambda: repacked("header.json", padded),
        lambda: repacked("gains.npy", bytes, file_size=2**31),
    ],
    "Bad CRC": [lambda: repacked("header.json", padded, file_size=100)],
    "wrong type or shape": [
        lambda: repacked("gains.npy", padded),
        lambda: repacked("tree_starts.npy", with_shape(10**12)),
        lambda: repacked("tree_starts.npy", with_shape(-1)),
    ],
    "cannot reshape": [
        lambda: repacked("tree_starts.npy", with_shape(10**8), file_size=128 + 8 * 10**8)
    ],
    "repacked": [lambda: repacked("header.json", bytes, zipfile.ZIP_LZMA)],
    "nested too deeply": [lambda: repacked("header.json", lambda _: "[" * 100_000)],
    "is impossible": [
        lambda: repacked("header.json", with_schema(n_features=10**12, names=None)),
        lambda: repacked(
            "header.json", with_schema(classes={"dtype": "int64", "values": [*range(1001)]})
        ),
    ],
    "not distinct and sorted": [
        lambda: repacked("header.json", with_schema(classes={"dtype": "int8", "values": [1, 1, 2]}))
    ],
    "not a zip file": [lambda: b"PAR1" + bytes(20_000_000)],
}


@pytest.mark.parametrize(
    ("cause", "make"), [(cause, each) for cause, makers in HOSTILE.items() for each in makers]
)
def test_a_hostile_file_is_refused_in_little_memory(cause, make, tmp_path):
    load(SOUND)  # so that no import is traced
    (tmp_path / "model.dmm").write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"is damaged.*{cause}"):
            load(tmp_path / "model.dmm")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("place", "edge"), [(0, np.nan), (0, np.inf), (1, -np.inf), (-1, np.inf)])
def test_a_bin_edge_that_is_not_finite_is_refused(place, edge, tmp_path):
    def change(content):
        edges = np.load(io.BytesIO(content))
        edges[place] = edge
        np.save(stream := io.BytesIO(), edges)
        return stream.getvalue()

    (tmp_path / "model.dmm").write_bytes(repacked("bin_edges.npy", change))
    with pytest.raises(ValueError, match=r"is damaged.*bin edge is not finite"):
        load(tmp_path / "model.dmm")


def test_a_model_of_infinite_cells_loads(tmp_path):
    X, y = np.tile([-np.inf, 0, np.inf], 20)[:, None], np.tile([0, 1, 2], 20)
    MarginBoostClassifier(n_estimators=5).fit(X, y).save(tmp_path / "model.dmm")
    np.testing.assert_array_equal(load(tmp_path / "model.dmm").predict(X), y)


def test_what_compresses_too_well_is_still_readable(tmp_path):
    model_file.write(tmp_path / "file", {"names": "a" * 20_000_000}, {})
    with model_file.read(tmp_path / "file") as file:
        assert len(file.header["names"]) == 20_000_000


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth, inner), default=0)


TEXT = st.text('[]{}"\\é\n', max_size=6)


@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)
)
def test_brackets_in_names_are_not_nesting(value):
    assert model_file._nesting(json.dumps(value).encode()) == depth(value)
