from types import SimpleNamespace

import numpy as np
import pytest

from distmargin import MarginBoostClassifier
from distmargin.boosting.learners import weights
from distmargin.boosting.learners.sampling import LossSampler, count_losses, cutoff_for
from distmargin.compute import simd
from distmargin.compute.threads import Threads

pytestmark = pytest.mark.kernels

N = 20_000


def drawing(losses, sizes, always_drawn=False):
    hashes = np.random.default_rng(1).integers(2**63, size=N).astype(np.uint64)
    data = SimpleNamespace(
        labels=hashes, weights=np.ones(N), hashes=hashes, always_drawn=np.full(N, always_drawn)
    )
    statistics = simd.pad(np.outer(sizes, [2, -1, -1, 1]), np.int32, 4)
    sampler = LossSampler(data, np.arange(N, dtype=np.uint32), Threads(2))

    def draw(share, salt):
        cutoff = cutoff_for(count_losses(single := losses.astype(np.float32), data.weights), share)
        drawn, others = sampler.draw(single, cutoff, np.uint64(salt))
        assert np.array_equal(np.sort(np.append(drawn, others)), np.arange(N))
        before = statistics["lanes"].copy()
        with sampler.scaling(statistics):
            terms = statistics["lanes"][drawn, -1].astype(np.int64)
        assert np.array_equal(statistics["lanes"], before)
        return drawn.copy(), terms

    return draw


@pytest.mark.parametrize("share", [0.1, 0.4, 0.9])
def test_the_draw_has_the_share_and_the_sums_of_all_rows(share):
    losses = np.random.default_rng(0).lognormal(-3, 2, N)
    sizes = np.ceil(losses * 1000)
    draw = drawing(losses, sizes)
    draws = [draw(share, salt) for salt in range(20)]
    assert np.mean([len(rows) for rows, _ in draws]) / N == pytest.approx(share, rel=0.05)
    assert all(losses.argmax() in rows for rows, _ in draws)
    is_easy = losses < np.median(losses)
    estimate = np.mean([terms[is_easy[rows]].sum() for rows, terms in draws])
    assert estimate == pytest.approx(sizes[is_easy].sum(), rel=0.1)


@pytest.mark.parametrize("loss", ["exponential", "logit", "multinomial"])
def test_a_factor_never_overflows_a_statistic(loss, monkeypatch):
    # Separable rows reach losses that float32 rounds to zero, while their gradients are not.
    X = np.random.default_rng(0).normal(size=(2000, 2))
    shares, scaling = [], LossSampler.scaling

    def checked(self, statistics):
        exact = statistics["lanes"].astype(np.int64) * self._factors[:, None]
        shares.append(np.abs(exact).max() / 2**31)
        return scaling(self, statistics)

    monkeypatch.setattr(LossSampler, "scaling", checked)
    options = {"learning_rate": 2.0, "l2_regularization": 0.0, "min_leaf_weight": 0.0}
    MarginBoostClassifier(loss=loss, subsample=0.1, max_leaf_nodes=4, **options).fit(X, X[:, 0] > 0)
    assert len(shares) > 5
    assert 0.01 < max(shares) < 0.6


def test_repeated_rows_are_always_drawn_once():
    rows, terms = drawing(np.linspace(0, 1, N), np.ones(N), always_drawn=True)(0.2, 0)
    assert len(rows) == terms.sum() == N


def test_the_vectorised_exponential_matches_numpy():
    margins = np.append(np.random.default_rng(0).uniform(0, 700, N), [0, 1e-12, 700])
    slopes = np.empty(len(margins))
    weights._exponentials(margins, 0.0, slopes)
    np.testing.assert_allclose(slopes, np.exp(-margins), rtol=1e-15)
