"""A default fit, with all its trials and derived columns, is the same wherever its rows are."""

import functools
import os
import signal
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from faults import assert_same_fit, forked_cluster, tidy_client
from samples import NO_TRIALS, TrialWatcher, on_ranks, shops, tickets

from distmargin import MarginBoostClassifier
from distmargin.boosting.tuning.races import Races
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks

pytestmark = pytest.mark.timeout(240)

FRAME = tickets()
CONTEXTS = {"groups": "customer", "times": "opened"}
each_context = pytest.mark.parametrize("context", CONTEXTS)


def fit(rows, context, **params):
    model = MarginBoostClassifier(verbose=False, **params)
    return model.fit(rows, "label", **{context: CONTEXTS[context]})


@functools.cache
def expected(context):
    return fit(FRAME, context)


def lazy():
    """Its graph holds no rows that Dask can see, so they can be streamed."""
    pieces = FRAME[:100], FRAME[:0], FRAME[100:550], FRAME[550:]
    blocks = [dask.delayed(lambda piece=piece: piece)() for piece in pieces]
    return dd.from_delayed(blocks, meta=FRAME[:0], verify_meta=False)


@pytest.fixture(scope="module")
def fragile_cluster():
    expected("groups")  # which compiles the kernels once, for all workers
    with forked_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(fragile_cluster):
    with tidy_client(fragile_cluster) as client:
        yield client


@each_context
def test_shuffled_rows_and_uneven_ranks(context):
    model = expected(context)
    kept = " ".join(model.derived_features_)
    assert all(each in kept for each in ("(note)", "time of day(opened)", "statistics(shop)"))
    assert "ticket_id" in model.plan_["ignored_features"]
    assert model.validation_["split"] == context

    shuffled = FRAME.sample(frac=1, random_state=0)
    assert_same_fit(fit(shuffled, context), model)
    pieces = shuffled[:0], shuffled[:3], shuffled[3:]
    parts = [Part(each, "label", **{context: CONTEXTS[context]}) for each in pieces]
    ranks = InProcessRanks([RankData([each]) for each in parts])
    assert_same_fit(MarginBoostClassifier(verbose=False).fit(ranks, "label"), model)


@each_context
def test_a_checkpoint_resumes_without_a_trial(context, tmp_path):
    path, whole = tmp_path / "fit.ckpt", expected(context)
    fit(FRAME, context, checkpoint=path, callbacks=[lambda progress: progress.round == 3])
    with mock.patch("distmargin.boosting.tuning.trial.Trial.advance", side_effect=AssertionError):
        assert_same_fit(fit(FRAME[::-1], context, checkpoint=path), whole)


@pytest.mark.parametrize(("context", "spill_after"), [("groups", 0), ("times", "1GB")])
def test_dask_workers_that_spill_or_stream(client, context, spill_after):
    with dask.config.set({"distmargin.spill-after": spill_after}):
        assert_same_fit(fit(lazy(), context), expected(context))


def test_more_ranks_wait_for_fewer_trials():
    def waits(n_ranks):
        rows = on_ranks(FRAME, n_ranks)
        with mock.patch.object(Races, "_run", autospec=True, side_effect=Races._run) as run:
            model = MarginBoostClassifier(n_estimators=1, verbose=False).fit(rows, "label")
        return model, run.call_count / n_ranks

    (alone, many), (together, few) = waits(1), waits(5)
    assert_same_fit(together, alone)
    assert few < 0.7 * many


def test_a_callback_ends_the_tuning_on_dask(client):
    watcher = TrialWatcher(last=2)
    model = fit(dd.from_pandas(FRAME, 3), "times", callbacks=[watcher])
    assert watcher.choices == model.trials_["choice"].tolist()
    assert len(model.trials_) < len(expected("times").trials_)
    assert_same_fit(model, fit(FRAME, "times", callbacks=[TrialWatcher(last=2)]))


def test_a_worker_killed_while_tuning_costs_no_finished_trial(client, tmp_path, caplog):
    log, fired = tmp_path / "trials", tmp_path / "fired"

    def note_trials_and_kill_the_other_after_three():
        original = Races._run

        def run(races, queue):
            done = log.read_text().splitlines()
            if len(done) >= 3 and not fired.exists():
                fired.touch()
                os.kill(victim, signal.SIGKILL)
            for result in original(races, queue):
                done.append(result.key)
                log.write_text("".join(f"{each}\n" for each in done))
                yield result

        Races._run = run

    log.touch()
    pids, watcher = client.run(os.getpid), TrialWatcher()
    victim = pids[max(pids)]
    client.run(note_trials_and_kill_the_other_after_three, workers=[min(pids)])
    model = fit(lazy(), "groups", callbacks=[watcher])
    assert "Carrying on after round 0" in caplog.text
    trials = log.read_text().splitlines()
    assert len(set(trials)) == len(trials) > 5
    assert watcher.choices == model.trials_["choice"].tolist()
    assert_same_fit(model, expected("groups"))


def test_a_warm_start_on_rows_that_overlap_cannot_read_their_labels_from_old_statistics():
    noise = shops(1200, 600).assign(label=np.random.default_rng(1).integers(2, size=1200))
    columns = {"derived_features": [("statistics", "shop")], "ignored_features": ["shop"]}
    model = MarginBoostClassifier(**{**NO_TRIALS, **columns}, max_leaf_nodes=4, warm_start=True)
    model.set_params(n_estimators=1).fit(noise[:1100], "label")
    losses = model.set_params(n_estimators=20).fit(noise, "label").history_["train_loss"]
    assert losses.iloc[-1] > 0.95 * losses.iloc[0]


def test_statistics_are_tried_before_splits_on_many_categories_are_let_loose():
    model = MarginBoostClassifier(n_estimators=1).fit(shops(3000, 400), "label")
    assert model.derived_features_ == ["statistics(shop)"]
    assert model.plan_["category_penalty"] == 1
