"""Descent on text needs about as many rounds on several ranks as on one."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

from distmargin import LinearMultiSVC
from distmargin.data.part import Part, RankData
from distmargin.engines.choice import InProcessRanks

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


def compare(X, y, n_ranks, by_class, factor, **options):
    order = np.argsort(y) if by_class else np.random.default_rng(0).permutation(len(y))
    ranks = [RankData([Part(X[rows], y[rows])]) for rows in np.array_split(order, n_ranks)]
    options |= {"solver": "bcd", "n_jobs": 1}
    local = LinearMultiSVC(**options).fit(X, y)
    spread = LinearMultiSVC(max_iter=factor * local.n_iter_, **options)
    spread.fit(InProcessRanks(ranks), y)  # warns if those rounds are too few
    assert spread.objective_ == pytest.approx(local.objective_, rel=local.tol)
    assert spread.objective_ * (1 - spread.duality_gap_) <= local.objective_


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
