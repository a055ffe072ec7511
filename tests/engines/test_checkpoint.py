"""Resuming, retrying and refusing: the supervisor, without a cluster."""

import json
import os
import shutil
import signal
import zipfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from faults import assert_same_fit
from fsspec.implementations.local import LocalFileOpener
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import BOOSTERS, NO_TRIALS, mixed_frame, numbers, on_ranks
from scipy import sparse
from sklearn.base import clone

import distmargin
from distmargin import AdaBoostMEClassifier, MarginBoostClassifier
from distmargin.boosting.algorithms.marginboost import MarginBoost
from distmargin.data.part import Part, RankData
from distmargin.engines.base import WorkerLostError
from distmargin.engines.local import LocalEngine
from distmargin.estimators import base

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = numbers()
RELEASED = sorted((Path(__file__).parents[1] / "models").glob("v*/checkpoint"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


def small(booster=MarginBoostClassifier, **params):
    return booster(**{"n_estimators": 8, "max_leaf_nodes": 6, "verbose": False, **params})


def stop_at(number):
    return [lambda progress: progress.round == number]


def header_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("header.json"))


class Unreliable:
    """An engine whose attempts are lost after given numbers of events."""

    def __init__(self, engine, lifetimes):
        self.engine, self.lifetimes, self.attempts = engine, iter(lifetimes), 0
        self.close = engine.close

    def attempt(self, program):
        self.attempts += 1
        lifetime = next(self.lifetimes, None)
        for number, event in enumerate(self.engine.attempt(program)):
            if number == lifetime:
                break
            yield event
        if lifetime is not None:
            raise WorkerLostError("A worker was lost.")


def lose(patch, lifetimes, features=X, labels=Y):
    engine = Unreliable(LocalEngine([RankData([Part(features, labels)])], 1), lifetimes)
    patch.setattr(base, "engine_for", lambda *_: engine)
    return engine


@settings(max_examples=30)
@given(st.sampled_from(BOOSTERS), st.lists(st.integers(0, 9), max_size=4), st.booleans())
def test_losses_at_any_events_change_nothing(booster, lifetimes, is_warm):
    def fit(lifetimes):
        model = small(booster, early_stopping=True, n_iter_no_change=3, max_features=0.7)
        model.set_params(derived_features=False)
        if is_warm:
            model.set_params(n_estimators=2, warm_start=True).fit(X[::2], Y[::2])
        with pytest.MonkeyPatch.context() as patch:
            lose(patch, lifetimes)
            return model.set_params(n_estimators=14, subsample=0.8).fit(X, Y)

    assert_same_fit(fit(lifetimes), fit([]))


def test_early_stopping_goes_back_past_the_round_of_a_loss(monkeypatch):
    model = small(n_estimators=99, learning_rate=0.5, early_stopping=True, n_iter_no_change=4)
    model.set_params(**NO_TRIALS)  # so that all events but one are rounds
    expected = clone(model).fit(X, Y)
    assert len(expected.history_) == expected.n_estimators_ + 4
    lose(monkeypatch, [expected.n_estimators_ + 3])
    assert_same_fit(model.fit(X, Y), expected)


def test_a_perfect_round_is_still_the_last_after_a_loss(monkeypatch):
    labels = X[:, 0] > 0
    lose(monkeypatch, [2], X, labels)
    model = small(AdaBoostMEClassifier).fit(X, labels)
    assert (model.stop_reason_, model.n_estimators_) == ("perfect_fit", 1)


def test_only_losses_in_a_row_are_limited_and_other_errors_are_not_retried(monkeypatch):
    with dask.config.set({"distmargin.retries": 2}):
        engine = lose(monkeypatch, [2] * 6)
        assert small(**NO_TRIALS).fit(X, Y).n_estimators_ == 8
        assert engine.attempts == 7
        engine = lose(monkeypatch, [1] * 6)
        with pytest.raises(WorkerLostError, match=r"3 losses .*distmargin\.retries"):
            small(**NO_TRIALS).fit(X, Y)
        assert engine.attempts == 3
        engine = lose(monkeypatch, [], X, Y * 0)
        with pytest.raises(ValueError, match="one class"):
            small(**NO_TRIALS).fit(X, Y)
        assert engine.attempts == 1


def test_data_that_changes_between_attempts_is_noticed(monkeypatch):
    labels = Y.copy()
    lose(monkeypatch, [4], X, labels)
    with pytest.raises(ValueError, match="data changed"):
        small(callbacks=[lambda _: labels.put(0, (Y[0] + 1) % 3)], **NO_TRIALS).fit(X, Y)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_the_same_call_resumes_on_any_ranks_and_row_order(booster, path):
    frame, seen = mixed_frame(600), []
    model = small(booster, subsample=0.7, early_stopping=True, class_weight={"oak": 2.0})
    expected = clone(model).fit(frame, "label")
    model.set_params(checkpoint=path, callbacks=stop_at(3)).fit(frame, "label")
    model.set_params(callbacks=[seen.append], n_jobs=1)
    for _ in ("unfinished", "finished"):
        assert_same_fit(model.fit(on_ranks(frame[::-1], 3), "label"), expected)
    assert [each.round for each in seen] == [4, 5, 6, 7, 8]
    assert model.history_["seconds"].is_monotonic_increasing
    assert os.listdir(path.parent) == [path.name]


def test_an_unseeded_fit_resumes_with_the_seed_that_it_drew(path):
    model = small(random_state=None, subsample=0.5, checkpoint=path)
    clone(model).set_params(callbacks=stop_at(2)).fit(X, Y)
    seed = header_of(path)["state"]["seed"]
    assert_same_fit(model.fit(X, Y), small(random_state=seed, subsample=0.5).fit(X, Y))


def test_warm_starts_share_a_path_and_resume(path, tmp_path):
    model = small(n_estimators=3, warm_start=True, checkpoint=path).fit(X, Y)
    model.save(tmp_path / "three.dmm")
    model.set_params(n_estimators=8, callbacks=stop_at(5)).fit(X, Y)
    again, seen = distmargin.load(tmp_path / "three.dmm"), []
    again.set_params(n_estimators=8, checkpoint=path, callbacks=[seen.append]).fit(X, Y)
    assert [each.round for each in seen] == [6, 7, 8]
    np.testing.assert_array_equal(again.predict_proba(X), small().fit(X, Y).predict_proba(X))
    with pytest.raises(ValueError, match="warm_start was"):
        clone(again).fit(X, Y)


def test_other_data_or_parameters_are_refused_and_the_file_kept(path):
    small(checkpoint=path, callbacks=stop_at(2)).fit(X, Y)
    before, nudged = path.read_bytes(), X.copy()
    nudged[7, 2] += 1e-9
    for data, options in [
        ((nudged, Y), {}),
        ((X, np.roll(Y, 1)), {}),
        ((X, Y + 1), {}),
        ((X[1:], Y[1:]), {}),
        ((X[:, :4], Y), {}),
        ((pd.DataFrame(X, columns=list("abcde")), Y), {}),
        ((X, Y, 1.0 + (np.arange(len(Y)) == 9)), {}),
        ((X, Y), {"eval_set": (X, Y)}),
    ]:
        with pytest.raises(ValueError, match="comes from other data"):
            small(checkpoint=path).fit(*data, **options)
    with pytest.raises(ValueError, match=r"learning_rate was 'auto', and is now 0\.2"):
        small(checkpoint=path, learning_rate=0.2).fit(X, Y)
    with pytest.raises(ValueError, match="belongs to a MarginBoostClassifier"):
        small(AdaBoostMEClassifier, checkpoint=path).fit(X, Y)
    assert path.read_bytes() == before
    small(checkpoint=path).fit(sparse.csr_array(X), Y.astype(np.int8))


def test_the_saved_schema_hides_no_change(path, trees):
    small(checkpoint=path, callbacks=stop_at(2)).fit(trees, "species")
    for rows in (trees.fillna({"bark": "new"}), trees.assign(more=1), trees.iloc[:, ::-1]):
        with pytest.raises(ValueError, match="comes from other data"):
            small(checkpoint=path).fit(rows, "species")


def test_other_files_are_never_overwritten_and_a_checkpoint_is_no_model(path, tmp_path):
    small(checkpoint=path).fit(X, Y).save(tmp_path / "model.dmm")
    (tmp_path / "notes.txt").write_text("mine")
    for name, cause in [("model.dmm", "is a saved model"), ("notes.txt", "is damaged")]:
        with pytest.raises(ValueError, match=cause):
            small(checkpoint=tmp_path / name).fit(X, Y)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(IsADirectoryError, match="folder"):
        small(checkpoint=tmp_path).fit(X, Y)
    with pytest.raises(ValueError, match="it is a checkpoint"):
        distmargin.load(path)


def test_a_url_s_password_reaches_neither_the_model_nor_a_message(tmp_path, caplog):
    url = "memory://me:secret@bucket/fit.ckpt"
    try:
        small(checkpoint=url, callbacks=stop_at(1)).fit(X, Y)
        small(checkpoint=url).fit(X, Y).save(tmp_path / "model.dmm")
        with pytest.raises(ValueError, match=r"memory://bucket/fit\.ckpt comes") as refusal:
            small(checkpoint=url).fit(X[1:], Y[1:])
    finally:
        MemoryFileSystem.store.clear()
    assert "Resuming" in caplog.text
    assert "secret" not in f"{header_of(tmp_path / 'model.dmm')} {caplog.text} {refusal.value}"


def test_a_failed_write_leaves_the_previous_checkpoint_and_the_fit(path, monkeypatch):
    def half_written(self, content):
        self.f.write(content[:100])
        raise OSError("No space left on device")

    def fill_the_disk(progress=None):
        monkeypatch.setattr(LocalFileOpener, "write", half_written)

    with pytest.warns(RuntimeWarning, match="No space left.*earlier one is whole"):
        expected = small(checkpoint=path, callbacks=[fill_the_disk]).fit(X, Y)
    with pytest.raises(OSError, match="could not be written"):  # a first write
        small(checkpoint=path.with_name("other")).fit(X, Y)
    monkeypatch.undo()
    assert os.listdir(path.parent) == [path.name]
    assert len(header_of(path)["history"]) == 1
    assert_same_fit(small(checkpoint=path).fit(X, Y), expected)


def test_writes_take_a_fixed_share_of_the_time(path, monkeypatch):
    from distmargin.engines import checkpoint

    class Clock:
        now = writing = 0.0

        def monotonic(self):
            return self.now

        def write(self, path, header, arrays):
            self.now += len(header["history"]) / 10
            self.writing += len(header["history"]) / 10

        def tick(self, progress):
            self.now += 1

    clock = Clock()
    monkeypatch.setattr(checkpoint, "time", clock)
    monkeypatch.setattr(checkpoint.model_file, "write", clock.write)
    small(n_estimators=300, learning_rate=0.01, checkpoint=path, callbacks=[clock.tick]).fit(X, Y)
    assert 30 < clock.writing < 300 / 4  # a write after every round would come to 4,515


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_an_interrupt_saves_the_last_round(path, number, error):
    def interrupt(progress):
        if progress.round == 5:
            signal.raise_signal(number)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs lack it
    try:
        with pytest.raises(error):
            small(checkpoint=path, callbacks=[interrupt]).fit(X, Y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert len(header_of(path)["history"]) == 5
    assert_same_fit(small(checkpoint=path).fit(X, Y), small().fit(X, Y))


@pytest.mark.parametrize(
    ("name", "value"), [("retries", -1), ("retries", "many"), ("checkpoint-interval", "soon")]
)
def test_a_bad_setting_is_named(path, name, value):
    with dask.config.set({f"distmargin.{name}": value}), pytest.raises(ValueError, match=name):
        small(checkpoint=path).fit(X, Y)


def grid():
    """Rows that no random generator's version can change."""
    steps = np.arange(90)
    frame = pd.DataFrame({"a": steps % 9, "b": steps % 7 / 2, "c": np.array([*"xyz"])[steps % 3]})
    return frame, (steps % 9 + steps % 7 + steps // 40) // 6


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.parent.name)
def test_a_checkpoint_of_each_format_resumes(path, folder):
    seen = []
    shutil.copy(folder / "booster.ckpt", path)
    model = small(n_estimators=4, checkpoint=path, callbacks=[seen.append]).fit(*grid())
    assert [each.round for each in seen] == [3, 4]
    assert model.history_["round"].tolist() == [1, 2, 3, 4]
    expected = json.loads((folder / "predictions.json").read_text())
    np.testing.assert_allclose(model.decision_function(grid()[0][:6]), expected, atol=1e-5)


def test_a_fit_that_began_with_a_validation_split_keeps_it(path, monkeypatch):
    rows = np.random.default_rng(0).random((12_000, 2))
    rings = (np.hypot(*rows.T) * 20).astype(int) % 3
    with monkeypatch.context() as patch:  # as in checkpoints of format 1
        patch.setattr(MarginBoost, "needs_every_row", lambda *_: False)
        expected = small(max_leaf_nodes="auto").fit(rows, rings)
        small(max_leaf_nodes="auto", checkpoint=path, callbacks=stop_at(3)).fit(rows, rings)
    assert MarginBoost.needs_every_row(expected.max_leaf_nodes_, len(rows))
    resumed = small(max_leaf_nodes="auto", checkpoint=path).fit(rows, rings)
    assert np.array_equal(resumed.predict_proba(rows), expected.predict_proba(rows))
