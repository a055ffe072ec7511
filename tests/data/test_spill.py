"""Partitions come back exactly from few bytes, on disk or in memory."""

import contextlib
import gc
import pickle
import resource
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import mixed_frame
from scipy import sparse

from distmargin.data.part import Part
from distmargin.data.spill import Spill

EDGES = {
    "flag": [0.0, 1.0],
    "byte": [0.0, 255.0],
    "short": [-1.0, 256.0],
    "negative zero": [1.0, -0.0],
    "missing": [1.0, np.nan],
    "infinite": [1.0, -np.inf],
    "single": [1.0, 2.0**31],
    "double": [1.0, 0.1],
    "integer": [1, 2**53 + 1],
    "wraps": np.array([1, 2**64 - 1], np.uint64),
    "signed": np.array([1, -1], np.int8),
    "half": np.array([1, 0.5], np.float16),
    "truth": [False, True],
}
# The value that rules a type out comes late, after the rows that are tried first.
NUMBERS = pd.DataFrame({name: np.repeat(pair, [300, 1]) for name, pair in EDGES.items()})


def kept(value, allowance=0, folder=None):
    return Spill(allowance, lambda: folder).keep(Part(value, "label")).features


def open_files(folder):
    gc.collect()
    targets = []
    for each in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # another thread has closed it meanwhile
            targets.append(each.readlink())
    return [each for each in targets if folder in each.parents]


def test_a_frame_comes_back_with_its_types_and_bits():
    frame = NUMBERS.assign(
        text=pd.Series(["a", None, "b"] * 101, dtype=object),
        kind=pd.Categorical(["x"] * 301),
        nullable=pd.array([None, *range(300)], "Int64"),
        day=pd.date_range("2020-01-01", periods=301, tz="UTC"),
    )
    value = kept(frame.set_axis(np.zeros(301)))
    assert value.is_packed
    pd.testing.assert_frame_equal(value.load(), frame, check_exact=True)
    narrow = value.load(exact=False, exact_columns=["byte"])
    assert (narrow.dtypes["flag"], narrow.dtypes["byte"]) == (np.uint8, np.float64)
    for name in NUMBERS:
        assert value.load()[name].to_numpy().tobytes() == NUMBERS[name].to_numpy().tobytes()
        assert narrow[name].dropna().tolist() == NUMBERS[name].dropna().tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("copies", [1, 30])
def test_an_array_comes_back(order, copies):
    matrix = np.asarray(np.tile(NUMBERS.to_numpy(float), (9, copies)), order=order)
    value = kept(matrix)
    assert value.load().tobytes() == matrix.tobytes()
    np.testing.assert_array_equal(np.array(value.load(exact=False).T), matrix.T)


def test_other_values_come_back():
    masked = np.ma.masked_equal(np.arange(6).reshape(3, 2), 3)
    assert kept(masked).load().tolist() == masked.tolist()
    assert (kept(sparse.eye_array(5, format="csr")).load().toarray() == np.eye(5)).all()
    assert kept(np.empty((0, 4))).load().shape == (0, 4)
    assert kept(pd.Series(["a", "b"], index=[7, 7])).load().tolist() == ["a", "b"]


def test_all_parts_leave_memory_once_the_allowance_is_passed(tmp_path):
    spill, rows = Spill(20_000, lambda: tmp_path), np.random.default_rng(0).random((1000, 2))
    parts = [spill.keep(Part(rows, "label"))]
    assert parts[0].features.load() is rows
    assert not open_files(tmp_path)
    parts.append(spill.keep(Part(rows + 1, "label")))
    assert [each.features.nbytes for each in parts] == [0, 0]
    assert np.array_equal(parts[1].features.load(), rows + 1)
    assert len(open_files(tmp_path)) == 1
    assert not list(tmp_path.iterdir())
    parts.clear()
    assert not open_files(tmp_path)


def test_without_a_folder_rows_stay_packed_in_memory(tmp_path):
    flags = np.eye(40)[np.arange(8000) % 40]
    value = kept(flags, folder=tmp_path / "absent")
    assert value.nbytes == flags.size // 8
    assert np.array_equal(value.load(), flags)


@pytest.mark.parametrize(
    ("is_pod", "free", "spills"), [(False, 11, False), (False, 16, True), (True, 16, False)]
)
def test_a_spill_stays_clear_of_the_kubelets_thresholds(is_pod, free, spills, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: (100 * 2**30, None, free * 2**30))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    if not is_pod:
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert (kept(np.random.default_rng(0).random((100, 2))).nbytes == 0) == spills


def test_the_fits_of_a_process_share_its_limit(monkeypatch):
    rows = np.random.default_rng(0).random((2**16, 2))
    gc.collect()  # of earlier fits
    monkeypatch.setenv("DISTMARGIN_SPILL_LIMIT", str(rows.nbytes * 5 // 2))
    values = [kept(rows) for _ in range(3)]
    assert [each.nbytes for each in values] == [0, 0, rows.nbytes]
    assert np.array_equal(values[2].load(), rows)
    del values[0]
    assert kept(rows).nbytes == 0
    monkeypatch.setenv("DISTMARGIN_SPILL_LIMIT", "much")
    with pytest.raises(ValueError, match="DISTMARGIN_SPILL_LIMIT is 'much'"):
        kept(rows)


def test_a_disk_that_fills_during_a_write_loses_nothing():
    spill, rows = Spill(0, lambda: None), np.random.default_rng(0).random((3, 2**19, 2))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (rows[0].nbytes * 3 // 2, limits[1]))
    try:
        values = [spill.keep(Part(each, "label")).features for each in rows[:2]]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    values.append(spill.keep(Part(rows[2], "label")).features)
    assert [each.nbytes for each in values] == [0, rows[1].nbytes, 0]
    assert np.array_equal([each.load() for each in values], rows)


def system_folder():
    return None


@pytest.mark.parametrize("allowance", [0, 2**30])
def test_a_pickled_part_takes_its_rows_along(allowance):
    frame = mixed_frame(200)
    sent = pickle.dumps(Spill(allowance, system_folder).keep(Part(frame, "label")))
    gc.collect()
    received = pickle.loads(sent).features
    assert received.is_packed == (not allowance)
    pd.testing.assert_frame_equal(received.load(), frame)


def test_a_part_that_comes_back_is_not_written_again():
    frame = mixed_frame(200)
    first = Spill(0, system_folder).keep(Part(frame, "label")).features
    size = first._store.n_written
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(first)).load(), frame)
    assert first._store.n_written == size > 0
