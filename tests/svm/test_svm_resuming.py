"""Linear and kernel machines carry on after a lost worker or driver, on any ranks."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import numbers, on_ranks
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from test_model_file import rewrite

from distmargin import KernelMarginClassifier, KernelMultiSVC, LinearMultiSVC
from distmargin.engines.base import WorkerLostError
from distmargin.engines.local import LocalEngine
from distmargin.estimators import base

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
X, y = numbers(200)
FRAME = pd.DataFrame(X * 3 + 1).assign(label=y).sort_values("label")
COMMON = {"standardize": True, "tol": 1e-6}
MODELS = {
    "newton": LinearMultiSVC(machine="cs", **COMMON),
    "descent": LinearMultiSVC(machine="llw", solver="bcd", **COMMON),
    "exact": KernelMultiSVC(machine="ats", C=5, **COMMON),
    "landmarks": KernelMultiSVC(n_components=25, **COMMON),
    "smooth": KernelMarginClassifier(alpha=1e-4, n_components=25, **COMMON),
    "smooth-linear": KernelMarginClassifier(
        alpha=1e-4, kernel="linear", loss="exponential", **COMMON
    ),
}
each_model = pytest.mark.parametrize("name", MODELS)


def assert_finished_like(model, undisturbed):
    assert model.duality_gap_ <= model.tol
    assert model.objective_ == pytest.approx(undisturbed.objective_, rel=model.tol)
    scores = undisturbed.decision_function(FRAME.drop(columns="label"))
    np.testing.assert_allclose(
        model.decision_function(FRAME.drop(columns="label")), scores, atol=0.1
    )
    assert model.history_["round"].tolist() == list(range(1, model.n_iter_ + 1))
    assert (np.diff(model.history_.objective) < 1e-9 * model.objective_).all()


class LosesWorkers:
    """Each attempt but the last fails after so many events, and each has other ranks."""

    def __init__(self, *lifetimes):
        self.lifetimes, self.attempts = list(lifetimes), 0

    def attempt(self, program):
        self.attempts += 1
        events = LocalEngine(on_ranks(FRAME, 1 + self.attempts % 3, self.attempts).ranks, 1)
        if not self.lifetimes:
            yield from events.attempt(program)
            return
        yield from list(events.attempt(program))[: self.lifetimes.pop(0)]
        raise WorkerLostError("A worker left.")

    def close(self):
        pass


@each_model
def test_a_fit_survives_losses_before_between_and_after_its_rounds(monkeypatch, name):
    undisturbed = clone(MODELS[name]).fit(FRAME, "label")
    engine = LosesWorkers(1, 3, 1, None)
    monkeypatch.setattr(base, "engine_for", lambda *arguments: engine)
    model = clone(MODELS[name]).fit(FRAME, "label")
    assert engine.attempts == 5
    assert (model.history_.duality_gap <= model.tol).sum() == 1
    assert_finished_like(model, undisturbed)


def interrupted(name, path, **options):
    model = clone(MODELS[name]).set_params(checkpoint=path, **options)
    clone(model).set_params(callbacks=[lambda p: p.round == 2]).fit(on_ranks(FRAME, 2), "label")
    return model


@each_model
def test_the_same_call_resumes_on_other_ranks_and_then_returns_the_same_model(tmp_path, name):
    seen = []
    model = interrupted(name, tmp_path / "fit.ckpt").set_params(callbacks=[seen.append])
    model.fit(on_ranks(FRAME, 3), "label")
    assert seen[0].round == 3
    assert_finished_like(model, clone(MODELS[name]).fit(FRAME, "label"))
    again = clone(model).fit(FRAME, "label")
    assert again.history_.equals(model.history_)
    assert (again.objective_, again.duality_gap_) == (model.objective_, model.duality_gap_)
    rows = FRAME.drop(columns="label")
    assert np.array_equal(again.decision_function(rows), model.decision_function(rows))


@pytest.mark.parametrize("machine", ["ww", "cs", "ats"])
def test_newton_rebuilds_its_dual_and_so_loses_next_to_no_rounds(tmp_path, machine):
    model = LinearMultiSVC(machine=machine, C=50, **COMMON)
    whole = clone(model).fit(FRAME, "label")
    stop = whole.n_iter_ * 2 // 3
    model.set_params(checkpoint=tmp_path / "fit.ckpt", callbacks=[lambda p: p.round == stop])
    model.fit(FRAME, "label").fit(on_ranks(FRAME, 3), "label")
    assert_finished_like(model, whole)
    assert stop > 10
    assert model.n_iter_ <= whole.n_iter_ + 3


def test_landmarks_drawn_without_a_seed_are_kept(tmp_path):
    model = interrupted("landmarks", tmp_path / "fit.ckpt", random_state=None)
    twin = clone(model).set_params(checkpoint=tmp_path / "copy.ckpt")
    twin.checkpoint.write_bytes(model.checkpoint.read_bytes())
    assert_finished_like(model.fit(FRAME, "label"), twin.fit(FRAME, "label"))


def test_max_iter_counts_the_rounds_of_all_attempts(tmp_path):
    model = interrupted("newton", tmp_path / "fit.ckpt", max_iter=4)
    with pytest.warns(ConvergenceWarning, match="after 4 rounds.*raise max_iter"):
        model.fit(FRAME, "label")


@pytest.mark.parametrize(
    "change", [{"seed": -1}, {"n_rounds": 7}, {"objective": float("nan")}, {"objective_at_zero": 0}]
)
def test_an_altered_checkpoint_is_refused(tmp_path, change):
    model = interrupted("exact", tmp_path / "fit.ckpt")
    altered = rewrite(
        model.checkpoint,
        tmp_path / "altered.ckpt",
        "header.json",
        lambda header: {**header, "state": header["state"] | change},
    )
    with pytest.raises(ValueError, match="is damaged"):
        model.set_params(checkpoint=altered).fit(FRAME, "label")


def plain_rows():
    """Whole numbers, which no release of NumPy will draw differently."""
    cells = np.arange(120).reshape(40, 3) ** 2 % 17
    return cells, (cells @ [1, 2, -1] + 7) // 9 % 3


@pytest.mark.parametrize("name", ["newton", "landmarks", "smooth"])
def test_released_checkpoints_still_resume(tmp_path, name):
    path = shutil.copy(
        Path(__file__).parents[1] / "models" / "v1" / "svm" / f"{name}.ckpt", tmp_path
    )
    seen = []
    model = clone(MODELS[name]).set_params(checkpoint=path, callbacks=[seen.append])
    expected = clone(MODELS[name]).fit(*plain_rows()).objective_
    assert model.fit(*plain_rows()).objective_ == pytest.approx(expected, rel=model.tol)
    assert seen[0].round == 3


def test_a_released_checkpoint_resumes_by_a_call_whose_defaults_have_changed(tmp_path):
    """The file's fit had standardize=True, gamma="scale" and an intercept."""
    path = shutil.copy(Path(__file__).parents[1] / "models/v1/svm/smooth.ckpt", tmp_path)
    model, seen = clone(MODELS["smooth"]).set_params(standardize="auto"), []
    expected = clone(model).fit(*plain_rows()).objective_
    model.set_params(checkpoint=path, callbacks=[seen.append]).fit(*plain_rows())
    assert (seen[0].round, model.objective_) == (3, pytest.approx(expected, rel=model.tol))


@each_model
@pytest.mark.parametrize("colours", [["red", "blue"], ["red", "green", "teal"]])
def test_a_warm_start_on_new_rows_ranges_and_categories_is_a_cold_fit(name, colours):
    first = FRAME.assign(colour=np.resize(["red", "blue"], len(FRAME)))
    later = pd.DataFrame(X[:150] * -1e5 + 1e7).assign(colour=np.resize(colours, 150))
    warm = clone(MODELS[name]).set_params(warm_start=True).fit(first, "label").fit(later, y[:150])
    cold = clone(MODELS[name]).fit(later, y[:150])
    assert warm.objective_ == pytest.approx(cold.objective_, rel=cold.tol)
    np.testing.assert_allclose(
        warm.decision_function(later), cold.decision_function(later), atol=0.1
    )
