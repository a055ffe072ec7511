"""Wide rows are solved on one rank if they are few, and else in not many more rounds."""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

from distmargin import LinearMultiSVC
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks
from distmargin.svm.training import train

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def documents(n_rows=1500, n_words=6000, length=60):
    """Words of very unequal frequency, a fifth of them from the class's own vocabulary."""
    rng = np.random.default_rng(0)
    y, odds = rng.integers(0, 3, n_rows), 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, (n_rows, length), p=odds / odds.sum())
    topical = (words + 500 * (1 + y[:, None]) + rng.integers(0, 900, words.shape)) % n_words
    words = np.where(rng.random(words.shape) < 0.2, topical, words)
    cells = np.repeat(np.arange(n_rows), length), words.ravel()
    counts = sparse.csr_array((np.ones(words.size), cells), (n_rows, n_words))
    return TfidfTransformer().fit_transform(counts), y


def on_ranks(X, y, n_ranks, order, weights=None):
    shares = np.array_split(order, n_ranks)
    weights = np.ones(len(y)) if weights is None else weights
    return [RankData([Part(X[rows], y[rows], weights[rows])]) for rows in shares]


def fit_and_count(model, ranks, memory_limit=None):
    """The bytes that the ranks send."""
    collectives = []

    def noted(*arguments):
        collectives.append(collective := arguments[-2])
        collective.memory_limit = memory_limit
        return train(*arguments)

    with mock.patch("distmargin.svm.state.train", noted):
        model.fit(InProcessRanks(ranks), "label")
    return sum(each.bytes_sent for each in collectives)


def compare(X, y, n_ranks, by_class, factor, **options):
    order = np.argsort(y) if by_class else np.random.default_rng(0).permutation(len(y))
    options |= {"solver": "bcd", "n_jobs": 1}
    local = LinearMultiSVC(**options).fit(X, y)
    spread = LinearMultiSVC(max_iter=factor * local.n_iter_, **options)
    with mock.patch("distmargin.svm.training.suits_one_rank", return_value=False):
        spread.fit(InProcessRanks(on_ranks(X, y, n_ranks, order)), y)  # warns of too few rounds
    assert spread.objective_ == pytest.approx(local.objective_, rel=local.tol)
    assert spread.objective_ * (1 - spread.duality_gap_) <= local.objective_


@pytest.mark.parametrize(("n_rows", "is_dense"), [(1500, False), (40, True)])
def test_few_wide_rows_travel_once_and_give_the_local_model(n_rows, is_dense):
    X, y = documents(n_rows)
    X, weights = X.toarray() + 0.01 if is_dense else X, 1 + np.arange(n_rows) % 3
    local = LinearMultiSVC(n_jobs=1).fit(X, y, weights)
    ranks = [RankData([]), *on_ranks(X, y, 3, np.arange(n_rows), weights)]
    n_bytes = fit_and_count(model := LinearMultiSVC(n_jobs=1), ranks)
    assert n_bytes < 2 * 12 * X.size
    assert model.n_iter_ == local.n_iter_ > 1
    np.testing.assert_allclose(model.coef_, local.coef_, atol=1e-9)


def test_rows_stay_apart_if_one_rank_cannot_hold_them():
    X, y = documents(4000)
    ranks = on_ranks(X, y, 4, np.arange(len(y)))
    roomy, tight = LinearMultiSVC(), LinearMultiSVC()
    assert fit_and_count(tight, ranks, memory_limit=11 * 10**6) > 5 * fit_and_count(roomy, ranks)
    assert tight.objective_ == pytest.approx(roomy.objective_, rel=roomy.tol)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize(("machine", "n_ranks"), [("ww", 2), ("cs", 8)])
def test_ranks_need_few_more_rounds(machine, n_ranks, by_class):
    compare(*documents(), n_ranks, by_class, 5, machine=machine)


@pytest.mark.acceptance
@pytest.mark.parametrize(("n_ranks", "factor"), [(2, 3), (8, 5)])
@pytest.mark.parametrize(
    ("name", "machine", "C"), [("news20_bydate", "ww", 1), ("sector", "cs", 4)]
)
def test_real_text_sorted_by_class(data_dir, name, machine, C, n_ranks, factor):
    X, y = load_svmlight_file(data_dir / name / "train.svm.bz2")
    X = X if name == "sector" else TfidfTransformer().fit_transform(X)
    compare(X, y, n_ranks, True, factor, machine=machine, C=C)
