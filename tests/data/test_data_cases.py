"""Data as users really hold it, for the boosters."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import BOOSTERS, NO_TRIALS, mixed_frame, numbers, on_ranks
from scipy import sparse

from distmargin import MarginBoostClassifier

each_booster = pytest.mark.parametrize("booster", BOOSTERS)
X, Y = numbers()
FRAME = mixed_frame(600)


def fit(*data, booster=MarginBoostClassifier, eval_set=None, **options):
    return booster(**{"n_estimators": 4, **options}).fit(*data, eval_set=eval_set)


def assert_same(one, other, rows):
    assert np.abs(one.decision_function(rows)).max() > 0
    assert np.array_equal(one.decision_function(rows), other.decision_function(rows))


@each_booster
def test_sorted_rows_a_lone_class_and_empty_ranks(booster):
    frame = FRAME.sort_values("label").copy()
    frame.iloc[-1, -1] = "yew"
    options = {"booster": booster, "early_stopping": True, "validation_fraction": 0.01}
    assert_same(fit(on_ranks(frame, 6), "label", **options), fit(frame, "label", **options), frame)


def test_dask_frames_with_empty_partitions_keep_their_index(client):
    frame = FRAME.set_axis(np.arange(600)[::-1] * 2).assign(keep=np.arange(600) >= 300)
    lazy = dd.from_pandas(frame, npartitions=4, sort=False)
    lazy, frame = (each[each.keep].drop(columns="keep") for each in (lazy, frame))
    model, local = fit(lazy, "label"), fit(frame, "label")
    assert_same(model, local, frame)
    for method in ("predict", "decision_function", "predict_proba"):
        result = getattr(model, method)(lazy)
        assert result.npartitions == 4
        assert result.compute().index.equals(frame.index)
        assert np.array_equal(result.compute().to_numpy(), getattr(local, method)(frame))
    assert model.predict_proba(lazy).partitions[0].compute().shape == (0, 3)
    assert list(model.predict_proba(lazy).columns) == ["fir", "oak", "pine"]
    assert model.score(lazy, "label") == local.score(frame, "label")
    assert next(model.staged_predict(lazy)).compute().tolist() == list(
        next(local.staged_predict(frame))
    )


def test_prediction_is_lazy():
    def explode():
        raise AssertionError("computed")

    rows = da.from_delayed(dask.delayed(explode)(), (10, 5), float)
    assert fit(X, Y).predict_proba(rows).shape == (10, 3)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_differently_chunked_arrays_are_realigned(on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    weights, kept = np.random.default_rng(0).random(300), X[:, 0] > -1
    rows = da.from_array(X, chunks=(70, 2))[da.from_array(kept, chunks=70)]
    assert np.isnan(rows.shape[0])
    labels = dd.from_pandas(pd.Series(Y[kept]), npartitions=3)
    held = (da.from_array(X[:50], chunks=(20, 5)), Y[:50])
    model = fit(rows, labels, weights[kept], eval_set=held)
    local = fit(X[kept], Y[kept], weights[kept], eval_set=(X[:50], Y[:50]))
    assert model.history_.validation_log_loss.equals(local.history_.validation_log_loss)
    assert np.array_equal(model.predict_proba(rows).compute(), local.predict_proba(X[kept]))
    assert np.array_equal(model.predict(rows).compute(), local.predict(X[kept]))
    with pytest.raises(ValueError, match="300 rows but y has 299"):
        fit(da.from_array(X, chunks=(70, 5)), da.from_array(Y[1:], chunks=50))


def test_equally_many_chunks_of_other_sizes_are_realigned(client):
    rows, labels = da.from_array(X, chunks=((100, 200), -1)), da.from_array(Y, chunks=((200, 100),))
    assert np.array_equal(fit(rows, labels).predict_proba(X), fit(X, Y).predict_proba(X))
    with pytest.raises(ValueError, match="300 rows but y has 299"):
        fit(rows, labels[1:])


def test_a_data_error_on_a_worker_reaches_the_caller(client):
    frame = FRAME.assign(label=FRAME.label.where(np.arange(600) != 599))
    with pytest.raises(ValueError, match="y is missing"):
        fit(dd.from_pandas(frame, npartitions=4), "label")


def test_a_callback_stops_a_cluster_at_its_round(client):
    lazy, stop = dd.from_pandas(FRAME, npartitions=4), [lambda record: record.round == 4]
    stopped = fit(lazy, "label", n_estimators=10**6, callbacks=stop, **NO_TRIALS)
    assert_same(stopped, fit(FRAME, "label", **NO_TRIALS), FRAME)


def test_a_bound_on_the_rounds_that_a_callback_ends_is_not_tried_in_full():
    stop = [lambda record: record.round == 4]
    assert fit(X, Y, n_estimators=10**6, callbacks=stop).n_estimators_ == 4


@pytest.mark.parametrize(
    "classes",
    [["c", "a", "b"], [True, False, False], [1, 5, 9], [-1.0, 7.0, 2.0], [2**62, 2**62 + 1, 0]],
)
@pytest.mark.parametrize(
    "container", [np.array, list, pd.Series, pd.Categorical, pa.array, pd.array]
)
def test_labels_round_trip(classes, container):
    labels = [classes[i] for i in Y]
    model = fit(X, container(labels), n_estimators=30, max_leaf_nodes=50)
    assert isinstance(model.classes_, np.ndarray)
    assert model.classes_.tolist() == sorted(set(classes))
    assert type(model.classes_.tolist()[0]) is type(classes[0])
    assert np.mean(model.predict(X) == np.array(labels)) > 0.9


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, np.where(Y == 0, np.nan, Y)), "y is missing"),
        ((X, ["a", "b", None] * 100), "y is missing"),
        ((X, ["a", "b", np.nan] * 100), "y is missing"),
        ((X, np.zeros(300)), "only one class"),
        ((X[:0], Y[:0]), "0 samples"),
        ((X, X[:, 0]), "continuous"),
        ((X, np.array(["a", 1, "b"] * 100, object)), "only numbers or only strings"),
        ((X, Y[1:]), "300 rows but y has 299"),
        ((X, Y, -np.ones(300)), "not negative"),
        ((X, Y, np.full(300, np.nan)), "must be finite"),
        ((FRAME, "Label"), "no column named 'Label'"),
        ((FRAME[["label"]], "label"), "no feature columns"),
        ((FRAME.assign(wave=1j), "label"), "'wave' has the type complex"),
    ],
)
def test_bad_data_is_refused_with_its_cause(data, message):
    with pytest.raises(ValueError, match=message):
        fit(*data)


def test_an_unknown_label_in_the_eval_set_is_named():
    with pytest.raises(ValueError, match="eval_set data has the label 3"):
        fit(X, Y, eval_set=(X, Y + 1))


def test_categories_match_by_value_and_columns_by_name():
    model = fit(FRAME, "label", max_features=1.0)
    assert model.feature_importances_[5] > 0
    pieces = [FRAME[:300], FRAME[300:]]
    orders = [["red", "blue", "grey", "green"], ["unused", "green", "grey", "red", "blue"]]
    coded = [
        p.astype({"colour": pd.CategoricalDtype(o)}) for p, o in zip(pieces, orders, strict=True)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_map(lambda i: coded[i], [0, 1], meta=coded[0][:0], enforce_metadata=False)
        assert_same(fit(lazy, "label", max_features=1.0), model, FRAME)
    assert np.array_equal(model.predict_proba(FRAME.iloc[:, ::-1]), model.predict_proba(FRAME))
    new, missing = (model.predict_proba(FRAME.assign(colour=each)) for each in ("pink", None))
    assert np.array_equal(new, missing)
    assert not np.array_equal(new, model.predict_proba(FRAME.assign(colour="red")))
    with pytest.raises(ValueError, match=r"lacks the training columns \['c'\]"):
        model.predict(FRAME.drop(columns="c"))
    with pytest.raises(ValueError, match="'a' holds text"):
        model.predict(FRAME.assign(a="high"))


def test_the_commonest_of_many_categories_keep_their_own_bins():
    rng = np.random.default_rng(0)
    codes = np.concatenate([rng.integers(0, 200, 6000), np.arange(200, 1200)])
    y = rng.integers(0, 2, 1200)[codes]
    frame = pd.DataFrame({"code": codes.astype(str)})
    assert fit(frame, y).score(frame[:6000], y[:6000]) == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"soil0": bool, "rare0": np.float32, "colour": "category"}),
        lambda frame: pa.Table.from_pandas(frame),
    ],
)
def test_column_types_do_not_matter(convert):
    options = {"subsample": 0.7, "early_stopping": True}
    model = fit(convert(FRAME), "label", **options)
    assert_same(model, fit(FRAME, "label", **options), FRAME)
    assert np.array_equal(model.predict_proba(convert(FRAME)), model.predict_proba(FRAME))


@pytest.mark.kernels
@each_booster
@pytest.mark.parametrize("direction", [0, 1])
def test_missing_values_learn_their_direction(booster, direction):
    rows = np.array([[-np.inf], [0], [1], [np.inf], [np.nan]] * 10)
    y = np.array([0, 0, 1, 1, direction] * 10)
    stump = fit(rows, y, booster=booster, max_leaf_nodes=2, n_estimators=1, learning_rate=1.0)
    assert stump.score(rows, y) == 1


@pytest.mark.kernels
@each_booster
@pytest.mark.parametrize("categorical", [None, [3, 300]])
def test_dense_and_sparse_storage_agree(booster, categorical):
    rng = np.random.default_rng(0)
    dense = (rng.random((400, 600)) < 0.03) * rng.choice([-2, 1, 3], (400, 600)).astype(float)
    dense[:, 3], dense[::7, 5] = rng.integers(0, 4, 400), np.nan
    y = (dense[:, 3] + (dense[:, 10:60] > 0).sum(axis=1)) % 3
    stored_zeros = sparse.csr_array(np.ones_like(dense))
    stored_zeros.data[:] = dense.ravel()
    options = {"booster": booster, "subsample": 0.8, "categorical_features": categorical}
    model = fit(dense, y, max_leaf_nodes=200, n_estimators=8, **options)
    for stored in (sparse.csr_matrix(dense), sparse.coo_array(dense), stored_zeros):
        other = fit(stored, y, max_leaf_nodes=200, n_estimators=8, **options)
        assert np.array_equal(other.decision_function(stored), model.decision_function(dense))


@each_booster
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_whole_weights_equal_repeated_rows(booster, class_weight):
    rows = np.random.default_rng(1).normal(size=(700, 3))  # more values than bins
    y, counts = numbers(700)[1], np.random.default_rng(0).integers(0, 4, 700)
    options = {
        "booster": booster,
        "class_weight": class_weight,
        "subsample": 0.8,
        "early_stopping": True,
    }
    weighted = fit(rows, y, counts, **options).decision_function(rows)
    repeated = fit(rows.repeat(counts, axis=0), y.repeat(counts), **options).decision_function(rows)
    np.testing.assert_allclose(weighted, repeated, atol=1e-5)


def test_masked_cells_are_missing():
    X, y = numbers()
    masked = np.ma.array(X, mask=np.random.default_rng(0).random(X.shape) < 0.3)
    model, twin = (
        MarginBoostClassifier(n_estimators=3).fit(each, y)
        for each in (masked, masked.filled(np.nan))
    )
    assert np.array_equal(model.predict_proba(masked), twin.predict_proba(masked.filled(np.nan)))


def test_class_weights_multiply_sample_weights():
    factors = {0: 1.0, 1: 4.0, 2: 0.5}
    weighted = fit(X, Y, np.vectorize(factors.get)(Y), max_leaf_nodes=9)
    assert_same(fit(X, Y, class_weight=factors, max_leaf_nodes=9), weighted, X)


@each_booster
def test_few_distinct_rows_lose_no_cell(booster):
    cells = np.random.default_rng(0).integers(0, 8, (4000, 2))
    y = np.random.default_rng(1).integers(0, 3, (8, 8))[cells[:, 0], cells[:, 1]]
    options = {"early_stopping": True, "validation_fraction": 0.3, "subsample": 0.5}
    assert fit(cells, y, booster=booster, n_estimators=60, **options).score(cells, y) == 1


@each_booster
@pytest.mark.parametrize("exponents", [(-300, 0), (-300, -299), (250, 260)])
def test_extreme_weights_give_a_finite_model(booster, exponents):
    weights = 10 ** np.random.default_rng(0).uniform(*exponents, 300)
    model = fit(X, Y, weights, booster=booster, n_estimators=20)
    assert np.isfinite(model.decision_function(X)).all()
    assert np.isfinite(model.history_.to_numpy(float)).all()


def test_hundreds_of_classes():
    y = np.arange(600) % 200
    rows = np.column_stack(np.divmod(y, 20))
    assert fit(rows, y, max_leaf_nodes=200, n_estimators=5).score(rows, y) == 1


@pytest.mark.parametrize(("n_copies", "weight"), [(7000, 1), (0, 5)])
def test_a_common_row_or_a_large_unit_of_weight_does_not_blind_validation(n_copies, weight):
    rows, y = numbers(1500, noise=4)
    rows, y = np.vstack([rows, np.zeros((n_copies, 5))]), np.append(y, [0] * n_copies)
    model = fit(rows, y, np.full(len(y), weight), n_estimators=200, early_stopping=True)
    assert model.stop_reason_ == "early_stopping"
    assert model.history_.validation_error.min() > 0.3 * 1500 / len(y)


def test_partly_numbered_columns_match_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", 2, 3, 4])
    model = fit(frame, Y)
    assert np.array_equal(model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(X))
    labelled = pd.DataFrame(X).assign(label=Y)
    assert fit(labelled, "label").score(labelled, "label") == model.score(X, Y)


def test_a_label_left_among_the_features_is_pointed_out():
    with pytest.warns(UserWarning, match=r"call fit\(X, 'label'\)"):
        fit(FRAME, FRAME.label)
