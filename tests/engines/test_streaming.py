"""Lazy rows are read once and let go, and give the trees of a fit in memory."""

import functools
import itertools
import os
import signal
import tracemalloc
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from faults import assert_same_fit, forked_cluster, tidy_client, trap
from samples import BOOSTERS, NO_TRIALS, mixed_frame, numbers, shops, slanted
from scipy import sparse

from distmargin import MarginBoostClassifier
from distmargin.boosting.fitting.state import BoostingState
from distmargin.data.part import Part, RankData
from distmargin.engines import local
from distmargin.engines.choice import engine_for

pytestmark = pytest.mark.timeout(240)

X, Y = numbers(1200)


@pytest.fixture(autouse=True)
def spilling_at_once():
    with dask.config.set({"distmargin.spill-after": 0, "dataframe.convert-string": False}):
        yield


@pytest.fixture(scope="module")
def fragile_cluster():
    booster().fit(X, Y)  # which compiles the kernels once, for all workers
    with forked_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(fragile_cluster):
    with tidy_client(fragile_cluster) as client:
        yield client


@pytest.fixture(params=["in this process", "on workers"])
def anywhere(request):
    if request.param == "on workers":
        request.getfixturevalue("client")


def booster(kind=MarginBoostClassifier, **params):
    plain = NO_TRIALS if kind is MarginBoostClassifier else {}
    return kind(**{**plain, "n_estimators": 4, "random_state": 0, "verbose": False, **params})


def lazy(values, n_parts=5):
    """A collection whose graph holds no rows that Dask can see."""
    cuts = np.linspace(0, values.shape[0], n_parts + 1).astype(int)
    rows = getattr(values, "iloc", values)
    pieces = [rows[start:stop] for start, stop in itertools.pairwise(cuts)]
    blocks = [dask.delayed(lambda piece=piece: piece)() for piece in pieces]
    if isinstance(values, pd.DataFrame | pd.Series):
        return dd.from_delayed(blocks, meta=values[:0], verify_meta=False)
    arrays = [da.from_delayed(b, p.shape, meta=p[:0]) for b, p in zip(blocks, pieces, strict=True)]
    return da.concatenate(arrays)


def n_spilled(features, labels):
    def program(data, collective, threads):
        yield collective.count(sum(getattr(p.features, "is_packed", 0) for p in data.training))

    engine = engine_for(Part(features, labels), None, 1, streams=True)
    try:
        return sum(engine.attempt(program))
    finally:
        engine.close()


@pytest.mark.usefixtures("anywhere")
def test_only_large_lazy_rows_are_spilled():
    wide = np.tile(X, 4)
    frame = pd.DataFrame(wide).assign(label=Y)
    assert n_spilled(lazy(X), lazy(Y)) == n_spilled(lazy(frame), "label") == 5
    assert n_spilled(lazy(wide).persist(), Y) == n_spilled(lazy(frame).persist(), "label") == 0
    assert n_spilled(da.from_array(wide, 400), Y) == n_spilled(dd.from_pandas(frame, 3), Y) == 0
    with dask.config.set({"distmargin.spill-after": "1MB"}):
        assert n_spilled(lazy(X), lazy(Y)) == 0
    refusal = pytest.raises(ValueError, match="spill-after is 'soon', but must be a size")
    with dask.config.set({"distmargin.spill-after": "soon"}), refusal:
        n_spilled(lazy(X), Y)


@pytest.mark.parametrize("kind", BOOSTERS)
def test_every_booster_on_a_mixed_frame(kind):
    frame = mixed_frame(1500).assign(weight=np.arange(1500) % 3, day=pd.Timestamp("2020-02-02"))
    fit = functools.partial(booster(kind, categorical_features=["rare0"]).fit, y="label")
    expected = booster(kind, categorical_features=["rare0"]).fit(frame, "label", "weight")
    assert_same_fit(model := fit(lazy(frame), sample_weight="weight"), expected)
    assert model._schema.to_json() == expected._schema.to_json()


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("frame", [slanted(3000), shops(3000, 400)], ids=["pairs", "statistics"])
def test_added_columns_and_an_eval_set(frame):
    training, held_out = frame[:2500], frame[2500:]
    make = functools.partial(booster, derived_features="auto")
    model = make().fit(lazy(training), "label", eval_set=(lazy(held_out, 2), "label"))
    assert model.derived_features_
    assert_same_fit(model, make().fit(training, "label", eval_set=(held_out, "label")))


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_labels_and_weights_that_are_cut_in_any_way(storage):
    features, weights = storage(X.round()), np.arange(len(Y)) % 4 / 2
    make = functools.partial(booster, categorical_features=[1])
    expected = make().fit(features, Y, weights)
    uneven = da.concatenate([lazy(Y[:100], 1), lazy(Y[100:], 4)])
    for labels, given in [(lazy(Y), lazy(weights)), (lazy(Y, 7), weights), (uneven, lazy(weights))]:
        assert_same_fit(model := make().fit(lazy(features), labels, given), expected)
        assert model._schema.to_json() == expected._schema.to_json()
    with pytest.raises(ValueError, match="X has 1200 rows but y has 1199"):
        make().fit(lazy(features), lazy(Y[1:]))


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("kinds", ["aa", "fa", "ff"])
def test_a_source_of_chance_is_read_once_and_keeps_its_labels(kinds, tmp_path):
    def by_chance(part):
        with open(tmp_path / "reads", "a") as reads:
            reads.write(".")
        return part.sample(frac=0.8)

    frame = pd.DataFrame(np.eye(3)[Y], columns=list("abc")).assign(label=Y, user=X[:, 0])
    rows = lazy(frame).map_partitions(by_chance, meta=frame[:0]).shuffle("user")
    pair = zip((rows[list("abc")], rows["label"]), kinds, strict=True)
    model = booster().fit(*(each.to_dask_array() if k == "a" else each for each, k in pair))
    assert (model.predict_proba(np.eye(3)).diagonal() > 0.5).all()
    assert (tmp_path / "reads").read_text() == "." * 5


def test_a_warning_about_the_rows_comes_once():
    frame = pd.DataFrame({"x": X[:, 0], "size": np.array([*"SML"])[Y], "label": Y})
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        booster().fit(lazy(frame), "label", eval_set=(lazy(frame.assign(size="XL")), "label"))
    assert sum("'size' holds mostly" in str(each.message) for each in found) == 1


def test_a_checkpoint_passes_between_held_and_spilled_rows(tmp_path):
    frame, path = mixed_frame(600), tmp_path / "fit.ckpt"
    booster(checkpoint=path, callbacks=[lambda each: each.round == 2]).fit(frame, "label")
    with pytest.raises(ValueError, match="comes from other data"):
        booster(checkpoint=path).fit(lazy(frame[1:]), "label")
    model = booster(checkpoint=path).fit(lazy(frame), "label")
    assert_same_fit(model, booster().fit(frame, "label"))


def test_rows_that_memory_cannot_hold_are_trained_on(monkeypatch):
    def block(block_id):
        return np.random.default_rng(block_id).random((4000, 128)) // 0.99

    features = da.map_blocks(block, chunks=((4000,) * 30, (128,)), meta=np.empty((0, 0)))
    labels, model = features[:, 0], booster(n_estimators=1, max_leaf_nodes=4, n_jobs=1)
    model.fit(features[:4000], labels[:4000])  # compiles
    monkeypatch.setattr(local, "machine_memory", lambda: int(1.5 * features.nbytes))
    with dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        model.fit(features, labels)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < features.nbytes / 2
        with pytest.raises(ValueError, match="This fit needs about"):
            model.fit(features.persist(), labels)


def test_a_worker_killed_with_spilled_rows_as_it_reads_more(client, tmp_path):
    def read(block):
        with open(tmp_path / str(os.getpid()), "a") as reads:
            is_third = reads.tell() == 2
            reads.write(".")
        if is_third and not (tmp_path / "fired").exists():
            (tmp_path / "fired").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    model = booster().fit(lazy(X, 12).map_blocks(read, meta=X[:0]), lazy(Y, 12))
    assert (tmp_path / "fired").exists()
    assert_same_fit(model, booster().fit(X, Y))


def test_spilled_rows_move_to_a_new_worker_after_a_loss(client, tmp_path):
    with trap(tmp_path, 1, 2, after_rounds=2):
        model = booster().fit(lazy(X, 12), lazy(Y, 12))
    assert_same_fit(model, booster().fit(X, Y))


@pytest.mark.parametrize("role", ["training", "eval_set"])
def test_rows_that_change_with_a_loss_are_noticed(client, tmp_path, role):
    def read(block):  # too slight a change for the training loss to show
        return block + 1e-9 * (tmp_path / "fired").exists()

    refusal = pytest.raises(ValueError, match="data changed when a lost partition was computed")
    rows = {"training": lazy(X, 12), "eval_set": lazy(X, 12)}
    rows[role] = rows[role].map_blocks(read, meta=X[:0])
    with trap(tmp_path, 1, 0, after_rounds=2), refusal:
        booster().fit(rows["training"], Y, eval_set=(rows["eval_set"], Y))


def test_a_set_up_without_a_round_is_not_kept_for_the_next_attempt():
    def run(state, features, n_events):
        engine = local.LocalEngine([RankData([Part(features, Y)])], 1)
        for event in itertools.islice(engine.attempt(state.program()), n_events):
            state.absorb(event)
        return state

    def new():
        return BoostingState(MarginBoostClassifier._algorithm, booster(max_leaf_nodes=8)._params())

    found, expected = run(run(new(), X, 1), 3 * X, 2), run(new(), 3 * X, 2)
    assert found.metrics == expected.metrics
