"""The kernel machines as users meet them: awkward data, clusters, scikit-learn and model files."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import mixed_frame, numbers, on_ranks
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_gaussian_quantiles
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_model_file import rewrite

from distmargin import KernelMarginClassifier, KernelMultiSVC, load
from distmargin.data.part import RankData
from distmargin.engines import local
from distmargin.engines.choice import InProcessRanks
from distmargin.svm.features import landmarks

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
X, y = numbers(150)
FRAME = mixed_frame(150).iloc[:, [0, 2, 5, 6, 7, -1]]  # a, c, colour, soil0, soil1, label
both = pytest.mark.parametrize("estimator", [KernelMultiSVC, KernelMarginClassifier])
exact_and_not = pytest.mark.parametrize("n_components", ["auto", 30])


def assert_same_machine(first, second, rows, other_rows=None):
    assert first.objective_ == pytest.approx(second.objective_, rel=2 * first.tol)
    scores = second.decision_function(rows if other_rows is None else other_rows)
    assert np.abs(scores).max() > 0.9
    np.testing.assert_allclose(first.decision_function(rows), scores, atol=0.01)


@parametrize_with_checks([KernelMultiSVC(), KernelMarginClassifier()])
def test_check_estimator(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or the check of that API skips itself
    check(estimator)


@pytest.mark.parametrize(
    "option", [{"kernel": "tanh"}, {"gamma": 0}, {"degree": 0}, {"coef0": -1}, {"n_components": 0}]
)
@both
def test_a_bad_parameter_is_named(estimator, option):
    with pytest.raises(ValueError, match=f"'{next(iter(option))}' parameter"):
        estimator(**option).fit(X, y)


@both
@exact_and_not
def test_partitioning_and_row_order_do_not_change_the_landmarks(estimator, n_components):
    options = {"n_components": n_components, "standardize": True, "tol": 1e-8}
    frame = pd.concat([FRAME, FRAME[:20]])
    ranks = InProcessRanks([RankData([]), *on_ranks(frame.sort_values("label"), 2).ranks])
    alone, spread = (estimator(**options).fit(each, "label") for each in (frame, ranks))
    assert alone.n_components_ == spread.n_components_ == (150 if alone.exact_ else 30)
    assert_same_machine(alone, spread, FRAME)


def test_the_seed_chooses_the_landmarks():
    first, second = (KernelMultiSVC(n_components=10, random_state=s).fit(X, y) for s in (0, 1))
    chosen = [set(map(tuple, model.support_vectors_.toarray())) for model in (first, second)]
    assert chosen[0] != chosen[1]
    assert chosen[0] | chosen[1] <= set(map(tuple, X))


def test_auto_is_exact_up_to_a_number_of_distinct_rows(monkeypatch):
    monkeypatch.setattr(landmarks, "MAX_AUTO_EXACT", 100)
    monkeypatch.setattr(landmarks, "AUTO_LANDMARKS", 20)
    for rows, options, expected in [
        (np.arange(500) % 100, {}, (True, 100)),
        (np.arange(101), {}, (False, 20)),
        (np.arange(101), {"n_components": 10**9}, (True, 101)),
    ]:
        model = KernelMultiSVC(**options).fit(X[rows], y[rows])
        assert (model.exact_, model.n_components_) == expected


@both
@exact_and_not
def test_integer_weights_repeat_or_drop_rows(estimator, n_components):
    counts = np.random.default_rng(0).integers(4, size=len(y))
    options = {"n_components": n_components, "class_weight": "balanced", "tol": 1e-8}
    weighted = estimator(**options).fit(X, y, counts)
    assert_same_machine(
        weighted, estimator(**options).fit(X.repeat(counts, 0), y.repeat(counts)), X
    )


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_standardize_categories_and_gamma_are_those_of_a_pipeline(kernel):
    frame = FRAME.assign(a=FRAME.a * 1e6 + 1e9)
    coded = pd.get_dummies(frame.drop(columns="label"), dtype=float).astype(float)
    coded.iloc[:, :4] = StandardScaler().fit_transform(coded.iloc[:, :4])
    model = KernelMultiSVC(kernel=kernel, standardize=True, tol=1e-8).fit(frame, "label")
    assert model.gamma_ == pytest.approx(1 / coded.var(ddof=0).sum())
    plain = KernelMultiSVC(kernel=kernel, gamma=model.gamma_, tol=1e-8).fit(coded, frame.label)
    assert_same_machine(model, plain, frame, coded)
    assert model.set_params(gamma="auto").fit(frame, "label").gamma_ == 1 / coded.shape[1]


@both
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_by_default_the_columns_units_do_not_matter(estimator, kernel):
    units, model = np.array([1e-6, 1, 1e9, 1e4, 3]), estimator(kernel=kernel, tol=1e-8)
    assert_same_machine(clone(model).fit(X, y), model.fit(X * units, y), X, X * units)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_default_scaling_leaves_rare_indicators_and_a_given_gamma_alone(storage):
    rows = np.column_stack([X * (X > 0), np.arange(150) < 2, y == 1, np.full(150, 7)])
    weights = np.random.default_rng(0).lognormal(size=150)
    distances = np.abs(rows - np.average(rows, 0, weights))[:, :5]
    expected = np.average(distances, 0, weights) / np.average(2 * distances**2, 0, weights)
    model = KernelMultiSVC(tol=0.5).fit(storage(rows), y, weights)
    np.testing.assert_allclose(model.column_factors_, [*expected, 1, 1, 0])
    for gamma in 0.1, "auto":
        assert (model.set_params(gamma=gamma).fit(storage(rows), y).column_factors_ == 1).all()


def test_the_smooth_machine_keeps_up_with_libsvm_on_many_classes():
    rows, labels = load_digits(return_X_y=True)
    train, test = (rows[::3], labels[::3]), (rows[1::3], labels[1::3])
    peer = SVC().fit(*train).score(*test)
    assert KernelMarginClassifier().fit(*train).score(*test) > peer - 0.015


def test_storage_and_a_distant_origin_do_not_change_an_rbf_machine():
    model = KernelMultiSVC(tol=1e-8).fit(X, y)
    assert_same_machine(model, KernelMultiSVC(tol=1e-8).fit(X + 1e8, y), X, X + 1e8)
    stored = sparse.csr_array(X)
    scaled = (KernelMultiSVC(tol=1e-8, standardize=True).fit(rows, y) for rows in (X, stored))
    assert_same_machine(*scaled, stored, X)


def test_accuracy_on_nested_rings_is_that_of_libsvm():
    """Our C of 2 is LIBSVM's 1, as the two-class test shows."""
    train, test = (make_gaussian_quantiles(n_samples=n, random_state=n) for n in (500, 2000))
    peer = SVC(C=1).fit(*train).score(*test)
    assert KernelMultiSVC(C=2).fit(*train).score(*test) > peer - 0.02
    assert KernelMultiSVC(kernel="linear").fit(*train).score(*test) < peer - 0.3


@both
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_degenerate_data_gives_a_finite_model(estimator, kernel):
    for rows, weights in [(0 * X, None), (X, np.logspace(-300, 0, 150)), (X, np.full(150, 1e-300))]:
        model = estimator(kernel=kernel, n_components=20).fit(rows, y, weights)
        assert np.isfinite(model.decision_function(X)).all()
    assert model.decision_function(X[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (KernelMultiSVC(), X * [1, np.nan, 1, 1, 1], "Column 1 holds NaN"),
        (KernelMultiSVC(gamma=1), X * 1e200, "overflow.*standardize=True"),
        (KernelMultiSVC(kernel="poly", gamma=1e9, degree=50), X, "overflow.*degree"),
        (KernelMarginClassifier(kernel="linear"), X * 1e200, "too large.*standardize=True"),
        (KernelMarginClassifier(class_weight={0: 0}, fit_intercept=True), X, "class has no weight"),
    ],
)
def test_bad_data_is_refused_with_its_cause(model, rows, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(rows, y)


@pytest.mark.parametrize(
    ("n_rows", "n_components", "message"),
    [
        (20_000, 20_000, r"about 3\.\d GiB.* 20,000 rows of this exact fit.*lower n_components"),
        (300_000, 2000, r"about 2\.\d GiB.* 2,000 landmarks.*lower n_components"),
        (40_000, 39_000, "limit of 32,768 landmarks"),
    ],
)
def test_a_problem_too_large_is_refused_with_an_estimate(
    monkeypatch, n_rows, n_components, message
):
    monkeypatch.setattr(local, "machine_memory", lambda: 2**31)
    with pytest.raises(ValueError, match=message):
        KernelMultiSVC(n_components=n_components).fit(
            np.arange(n_rows)[:, None], np.arange(n_rows) % 3
        )


@both
@exact_and_not
def test_a_warm_start_saves_rounds_and_survives_other_rows(estimator, n_components):
    options = {"n_components": n_components, "standardize": False, "tol": 1e-8}
    model = estimator(warm_start=True, **options).fit(X[:90], y[:90])
    cold = estimator(**options).fit(X, y)
    assert_same_machine(model.fit(X, y), cold, X)
    assert model.fit(X, y).n_iter_ < cold.n_iter_


@both
@exact_and_not
def test_workers_give_the_local_machine_and_predict_lazily(client, estimator, n_components):
    lazy, options = dd.from_pandas(FRAME, 3), {"n_components": n_components, "tol": 1e-8}
    model = estimator(**options).fit(lazy, "label")
    assert_same_machine(model, estimator(**options).fit(FRAME, "label"), FRAME)
    predict = getattr(model, "predict_proba", model.decision_function)
    np.testing.assert_allclose(predict(lazy).compute(), predict(FRAME), atol=1e-12)


@both
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_a_loaded_model_is_the_saved_one(estimator, kernel):
    model = estimator(kernel=kernel, coef0=1, standardize=True, n_components=40).fit(FRAME, "label")
    model.save("memory://kernel/model.dmm")
    loaded = load("memory://kernel/model.dmm")
    assert (type(loaded), loaded.get_params()) == (estimator, model.get_params())
    for name in [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]:
        pair = [getattr(each, name, None) for each in (loaded, model)]
        assert np.array_equal(*(e.toarray() if sparse.issparse(e) else e for e in pair)), name
    assert np.array_equal(loaded.decision_function(FRAME), model.decision_function(FRAME))


def with_kernel(**changes):
    def change(header):
        header["fitted"]["kernel"] |= changes
        return header

    return change


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("coef.npy", lambda coef: coef[1:]),
        ("factors.npy", lambda factors: factors[1:]),
        ("point_features.npy", lambda features: features + 1),
        ("point_features.npy", lambda features: features - 1),
        ("point_starts.npy", lambda starts: np.r_[0, starts[-2:0:-1], starts[-1]]),
        ("point_starts.npy", lambda starts: starts * 2),
        ("point_values.npy", lambda values: values * np.nan),
        ("header.json", with_kernel(name="tanh")),
        ("header.json", with_kernel(gamma=-1)),
        ("header.json", with_kernel(degree=10**9)),
    ],
)
def test_an_altered_file_is_refused(tmp_path, member, change):
    KernelMultiSVC().fit(X, y).save(tmp_path / "model.dmm")
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(tmp_path / "model.dmm", tmp_path / "altered.dmm", member, change))
