"""LinearMultiSVC as users meet it: awkward data, parameters, scikit-learn and model files."""

import json
import tracemalloc
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import mixed_frame, numbers, on_ranks
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from svm_oracle import assert_same_optimum, objective, with_ones
from test_model_file import rewrite

from distmargin import LinearMultiSVC, load
from distmargin.data.part import RankData
from distmargin.engines.choice import InProcessRanks

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
X, y = numbers()
FRAME = mixed_frame(400).iloc[:, [0, 2, 5, 6, 7, -1]]  # a, c, colour, soil0, soil1, label
RELEASED = sorted((Path(__file__).parents[2] / "models").glob("v*/svm/*.dmm"))


def exact(machine="ww", **options):
    return LinearMultiSVC(machine=machine, tol=1e-9, **options)


@parametrize_with_checks([LinearMultiSVC(), LinearMultiSVC(machine="cs", standardize=True)])
def test_check_estimator(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or the check of that API skips itself
    check(estimator)


def test_calibration_gives_the_probabilities_that_the_hinge_lacks():
    assert not hasattr(LinearMultiSVC().fit(X, y), "predict_proba")
    calibrated = CalibratedClassifierCV(LinearMultiSVC(), cv=3).fit(X, y)
    assert log_loss(y, calibrated.predict_proba(X)) < 0.9 * np.log(3)


@pytest.mark.parametrize(
    "option", [{"machine": "svm"}, {"C": 0}, {"C": np.inf}, {"ehl_d": 0.5}, {"solver": "sgd"}]
)
def test_a_bad_parameter_is_named(option):
    with pytest.raises(ValueError, match=f"'{next(iter(option))}' parameter"):
        LinearMultiSVC(**option).fit(X, y)


def test_two_classes_keep_two_rows_of_coefficients():
    model = LinearMultiSVC(machine="ova").fit(X, y == 1)
    scores = X @ model.coef_.T + model.intercept_
    assert scores.shape == (len(X), 2)
    np.testing.assert_allclose(model.decision_function(X), scores[:, 1] - scores[:, 0])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_standardize_is_a_weighted_standard_scaler(storage, fit_intercept):
    raw = np.column_stack([X * [1e-6, 1, 1e9, 1, 1] + [0, 5, 0, 0, 0], np.full(len(X), 0.1), 0 * y])
    weights = np.random.default_rng(0).lognormal(size=len(X))
    centred = fit_intercept and storage is np.asarray
    scaler = StandardScaler(with_mean=centred).fit(raw, sample_weight=weights)
    scaler.scale_[-2:] = 1  # the constant columns
    options = {"fit_intercept": fit_intercept, "intercept_scaling": 3}
    model = exact(standardize=True, **options).fit(storage(raw), y, weights)
    plain = exact(**options).fit(scaler.transform(raw), y, weights)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-8)
    scores = plain.decision_function(scaler.transform(raw))
    np.testing.assert_allclose(model.decision_function(raw), scores, atol=1e-2)
    constant = model.intercept_ + centred * model.coef_ @ scaler.mean_
    solved = np.column_stack([model.coef_ * scaler.scale_, constant / 3])
    features = np.column_stack([scaler.transform(raw), np.full(len(X), 3)])
    assert model.objective_ == pytest.approx(objective("ww", solved, features, y, weights))
    assert fit_intercept or not model.intercept_.any()


def test_moments_are_those_of_all_ranks_and_chunks():
    many, labels = numbers(120_000)
    frame = pd.DataFrame(many + 1e6).assign(label=labels).sort_values(0)
    model = LinearMultiSVC(C=1e-5, tol=1e-8, standardize=True).fit(on_ranks(frame, 2), "label")
    plain = LinearMultiSVC(C=1e-5, tol=1e-8).fit(StandardScaler().fit_transform(many), labels)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-7)


def test_categories_are_one_hot_coded():
    model = exact(categorical_features=["soil0"]).fit(FRAME, "label")
    coded = pd.get_dummies(FRAME.drop(columns="label"), columns=["colour", "soil0"], prefix_sep="=")
    assert model.coef_names_.tolist() == coded.columns.tolist()
    plain = exact().fit(coded, FRAME.label)
    assert_same_optimum(model, plain)
    np.testing.assert_allclose(
        model.decision_function(FRAME), plain.decision_function(coded), atol=1e-2
    )


def test_a_sparse_categorical_column_counts_its_zeros():
    cells = np.column_stack([(y + (X[:, 0] > 0)) % 3, X])
    options = {"categorical_features": [0], "standardize": True, "fit_intercept": False}
    model = exact(**options).fit(sparse.csr_array(cells), y)
    assert_same_optimum(model, exact(**options).fit(cells, y))
    assert model.coef_names_[-3:].tolist() == ["x0=0.0", "x0=1.0", "x0=2.0"]


def test_categories_and_columns_are_matched_by_value_and_name():
    frame = FRAME.sort_values("colour")
    ranks = on_ranks(frame, 3)
    for rank in ranks.ranks:  # each partition gets codes of its own
        for part in rank.training:
            part.features["colour"] = part.features["colour"].astype("category")
    model = exact().fit(ranks, "label")
    assert_same_optimum(model, exact().fit(frame, "label"))
    scores = model.decision_function(frame)
    assert np.array_equal(model.decision_function(frame[frame.columns[::-1]]), scores)
    unseen, missing = (model.decision_function(frame.assign(colour=c)) for c in ("mauve", None))
    assert np.array_equal(unseen, missing)
    assert not np.allclose(unseen, scores)


@pytest.mark.parametrize("solver", ["bcd", "newton"])
def test_sorted_rows_a_class_of_one_and_ranks_without_rows(solver):
    frame = pd.DataFrame(X).assign(label=np.r_[3, y[1:]]).sort_values("label")
    ranks = InProcessRanks([RankData([]), *on_ranks(frame, 2).ranks])
    model = LinearMultiSVC(solver=solver, tol=1e-5, standardize=True).fit(ranks, "label")
    assert_same_optimum(model, exact(standardize=True).fit(frame, "label"))
    assert model.decision_function(X[:0]).shape == (0, 4)


@pytest.mark.parametrize("classes", [["fir", "oak", "pine"], [False, True, True], [1, 5, 9]])
def test_labels_round_trip(classes):
    labels = np.array(classes)[y]
    model = LinearMultiSVC().fit(X, labels)
    assert model.classes_.tolist() == sorted(set(classes))
    assert (model.predict(X) == labels).mean() > 0.6


@pytest.mark.parametrize(
    ("features", "labels", "weights", "cause"),
    [
        (X, np.r_[np.nan, y[1:]], None, "y is missing"),
        (X, 0 * y, None, "only one class"),
        (X[:0], y[:0], None, "0 samples"),
        (X, X[:, 0], None, "continuous"),
        (X, y[1:], None, "300 rows but y has 299"),
        (X, y, -np.ones(300), "not negative"),
        (X, y, np.full(300, np.nan), "must be finite"),
        (X * 1e200, y, None, "overflow.*standardize=True"),
        (np.ones((1001, 1)), np.arange(1001), None, "limit is 1,000"),
        (sparse.csr_array((300, 10**8)), y, None, "limit of 134,217,728 coefficients"),
        (np.ones((600_000, 1)), np.arange(600_000) % 1000, None, "limit of 536,870,912 dual"),
    ],
)
def test_bad_data_is_refused_with_its_cause(features, labels, weights, cause):
    with pytest.raises(ValueError, match=cause):
        LinearMultiSVC().fit(features, labels, weights)


@pytest.mark.parametrize("bad", [np.nan, np.inf, pd.NA])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_with_nan_or_infinity_is_named(bad, standardize):
    frame = FRAME.astype({"soil1": "Float64"})
    model = LinearMultiSVC(standardize=standardize).fit(frame, "label")
    frame.loc[7, "soil1"] = bad
    for call in (lambda: model.predict(frame), lambda: model.fit(on_ranks(frame, 2), "label")):
        with pytest.raises(ValueError, match="Column 'soil1' holds NaN or infinity"):
            call()


def test_a_bad_sparse_or_huge_column_is_named():
    with pytest.raises(ValueError, match="Column 2 holds NaN"):
        LinearMultiSVC().fit(sparse.csr_array(X * [1, 1, np.nan, 1, 1]), y)
    with pytest.raises(ValueError, match="Column 1 is too large"):
        LinearMultiSVC(standardize=True).fit(X * [1, 1e200, 1, 1, 1], y)


def test_storage_and_dtype_do_not_matter():
    whole = np.column_stack([(X * 10).round(), np.full(len(X), 7)])
    dense = exact().fit(whole, y)
    frame = pd.DataFrame(whole)
    stored_zeros = sparse.csr_array(whole + 1000)
    stored_zeros.data -= 1000
    typed = [frame.astype(kind) for kind in ("int8", "Int64", "float32[pyarrow]")]
    for features in (sparse.csr_array(whole), sparse.coo_matrix(whole), stored_zeros, *typed):
        model = exact().fit(features, y)
        assert_same_optimum(model, dense)
        np.testing.assert_allclose(
            dense.decision_function(features), dense.decision_function(whole)
        )


def test_sparse_rows_stay_sparse_and_unchanged():
    rows = sparse.random_array((4000, 50_000), density=2e-4, format="csr", rng=0)
    before, model = rows.copy(), LinearMultiSVC(C=1e-4, standardize=True)
    model.fit(rows[:50], np.arange(50) % 3)  # compiles
    tracemalloc.start()
    model.fit(rows, np.arange(4000) % 3).predict(rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 4000 * 50_000 / 30
    assert (rows != before).nnz == 0


@pytest.mark.parametrize("solver", ["bcd", "newton"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 2: 0}])
def test_integer_weights_repeat_or_drop_rows(class_weight, solver):
    counts = np.random.default_rng(0).integers(4, size=len(y))
    options = {"class_weight": class_weight, "solver": solver, "standardize": True, "tol": 1e-6}
    weighted = LinearMultiSVC(machine="cs", **options).fit(X, y, counts)
    assert_same_optimum(
        weighted, LinearMultiSVC(machine="cs", **options).fit(X.repeat(counts, 0), y.repeat(counts))
    )


def test_class_weights_multiply_the_costs():
    model = exact(class_weight={1: 5}).fit(X, y)
    assert_same_optimum(model, exact().fit(X, y, np.where(y == 1, 5, 1)))


@pytest.mark.parametrize("solver", ["bcd", "newton"])
@pytest.mark.parametrize("machine", ["cs", "ats"])
def test_weights_down_to_1e_300_give_a_finite_model(machine, solver):
    features = np.column_stack([X, np.arange(300) == 0])
    for weights in (np.logspace(-300, 0, 300), np.full(300, 1e-300)):
        model = LinearMultiSVC(machine=machine, solver=solver, standardize=True).fit(
            features, y, weights
        )
        assert np.isfinite(model.decision_function(features)).all()
        assert model.objective_ > 0


@pytest.mark.parametrize("machine", ["ww", "cs", "llw"])
def test_features_of_very_different_size_converge_or_warn(machine):
    uneven = X * [1e-6, 1e-2, 1, 1e4, 1e9]
    assert LinearMultiSVC(machine=machine).fit(uneven, y).duality_gap_ <= 1e-3
    with pytest.warns(ConvergenceWarning, match="gap of .*standardize=True"):
        LinearMultiSVC(machine=machine, solver="bcd", max_iter=50).fit(uneven, y)


@pytest.mark.parametrize("solver", ["bcd", "newton"])
def test_separable_rows_and_a_huge_c_give_scores_that_sum_to_zero(solver):
    apart = X / 10 + np.eye(5)[y] * 3
    model = LinearMultiSVC(machine="llw", C=1e6, solver=solver).fit(apart, y)
    assert model.score(apart, y) == 1
    assert np.abs(model.decision_function(apart).sum(axis=1)).max() < 1e-9


def test_an_unreachable_tolerance_ends_early_and_says_so():
    model = LinearMultiSVC(tol=1e-300, max_iter=100_000)
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        model.fit(X * [1, 1, 1, 1, 1e13], y)
    assert model.n_iter_ < 2000


def test_hundreds_of_classes():
    labels = np.arange(600) % 200
    features = np.eye(200)[labels] + np.random.default_rng(0).normal(size=(600, 200)) / 20
    assert LinearMultiSVC(machine="cs").fit(features, labels).score(features, labels) == 1


@pytest.mark.parametrize("solver", ["bcd", "newton"])
def test_a_warm_start_follows_a_path_of_c_in_fewer_rounds(solver):
    many, labels = numbers(5000)
    many, rounds = many * 7 + 3, np.zeros(2)
    options = {"solver": solver, "standardize": True, "intercept_scaling": 2}
    warm = LinearMultiSVC(warm_start=True, **options)
    for C in 2.0 ** np.arange(-4, 2):
        cold = LinearMultiSVC(C=C, **options).fit(many, labels)
        assert_same_optimum(warm.set_params(C=C).fit(many, labels), cold)
        rounds += warm.n_iter_, cold.n_iter_
    assert rounds[0] < rounds[1]
    reached = warm.objective_
    warm.set_params(callbacks=[lambda progress: True]).fit(many, labels)
    assert warm.objective_ <= reached * (1 + 1e-12)


def test_a_warm_start_survives_another_machine_or_other_columns():
    warm = exact("ova", warm_start=True).fit(X, y)
    assert_same_optimum(warm.set_params(machine="llw").fit(X, y), exact("llw").fit(X, y))
    assert_same_optimum(warm.fit(X[:, :3], y), exact("llw").fit(X[:, :3], y))


def test_progress_is_shown_and_a_callback_ends_the_fit_with_that_round(capsys):
    model = exact(verbose=True, callbacks=[lambda progress: progress.round == 3]).fit(X, y)
    assert model.history_.columns.tolist() == ["round", "objective", "duality_gap", "seconds"]
    assert model.history_.iloc[-1, :3].tolist() == [3, model.objective_, model.duality_gap_]
    coef = np.column_stack([model.coef_, model.intercept_])
    assert model.objective_ == pytest.approx(objective("ww", coef, with_ones(X), y, 1))
    assert "round 3/1000: objective" in capsys.readouterr().err


@pytest.mark.parametrize("solver", ["bcd", "newton"])
def test_workers_reach_the_local_optimum_and_predict_lazily(client, solver):
    frame = FRAME.sort_values("label").set_axis(np.arange(400) * 3)
    lazy = dd.from_pandas(frame, npartitions=8)
    lazy = lazy[lazy.label != "oak"]  # leaves a partition empty
    model = LinearMultiSVC(machine="cs", solver=solver, tol=1e-5, standardize=True).fit(
        lazy, "label"
    )
    local = frame[frame.label != "oak"]
    assert_same_optimum(model, exact("cs", standardize=True).fit(local, "label"))
    predicted = model.predict(lazy)
    assert 0 in predicted.map_partitions(len).compute().tolist()
    assert predicted.divisions == lazy.divisions
    assert predicted.compute().to_dict() == dict(
        zip(local.index, model.predict(local), strict=True)
    )


def test_workers_take_sparse_blocks_and_realign_labels_and_weights(client):
    rows = sparse.random_array((300, 4000), density=0.005, format="csr", rng=0)
    weights = 1 + y / 2
    lazy = da.from_array(sparse.csr_matrix(rows), chunks=(70, -1), asarray=False)
    model = LinearMultiSVC(tol=1e-6).fit(lazy, da.from_array(y, 110), da.from_array(weights, 45))
    assert_same_optimum(model, LinearMultiSVC(tol=1e-6).fit(rows, y, weights))
    assert np.array_equal(model.predict(lazy).compute(), model.predict(rows))


def test_a_loaded_model_is_the_saved_one(tmp_path):
    model = LinearMultiSVC(machine="rm", standardize=True, class_weight={"oak": 2}).fit(
        FRAME, "label"
    )
    model.save(tmp_path / "model.dmm")
    loaded = load(tmp_path / "model.dmm")
    assert loaded.get_params() == model.get_params()
    for name in [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]:
        assert np.array_equal(getattr(loaded, name), getattr(model, name)), name
    assert np.array_equal(loaded.decision_function(FRAME), model.decision_function(FRAME))


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("coef.npy", lambda coef: coef[1:]),
        ("coef.npy", lambda coef: coef.astype(np.float32)),
        ("coef.npy", lambda coef: coef * np.nan),
        ("intercept.npy", lambda intercept: intercept[1:]),
        ("intercept.npy", lambda intercept: intercept + np.inf),
        ("header.json", lambda header: {**header, "fitted": {}}),
    ],
)
def test_an_altered_file_is_refused(tmp_path, member, change):
    LinearMultiSVC().fit(FRAME, "label").save(tmp_path / "model.dmm")
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(tmp_path / "model.dmm", tmp_path / "altered.dmm", member, change))


def test_released_files_keep_their_predictions():
    assert RELEASED
    for path in RELEASED:
        expected = json.loads(path.with_suffix(".json").read_text())
        model, rows = load(path), pd.DataFrame(expected["rows"])
        assert model.predict(rows).tolist() == expected["labels"]
        np.testing.assert_allclose(model.decision_function(rows), expected["scores"], atol=1e-12)
