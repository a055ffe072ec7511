from types import SimpleNamespace

import numpy as np
import pytest

from distmargin.boosting.learners import weights
from distmargin.boosting.learners.sampling import count_losses, cutoff_for, draw_by_loss
from distmargin.compute.threads import Threads

pytestmark = pytest.mark.kernels

N = 20_000


def drawing(losses, sizes, always_drawn=False):
    hashes = np.random.default_rng(1).integers(2**63, size=N).astype(np.uint64)
    data = SimpleNamespace(
        labels=hashes, weights=np.ones(N), hashes=hashes, always_drawn=np.full(N, always_drawn)
    )

    def draw(share, salt):
        cutoff = cutoff_for(count_losses(single := losses.astype(np.float32), data.weights), share)
        rows, factors = draw_by_loss(data, single, cutoff, np.uint64(salt), Threads(2))
        assert (np.diff(rows.astype(np.int64)) > 0).all()
        return rows, sizes[rows] * factors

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


def test_repeated_rows_are_always_drawn_once():
    rows, terms = drawing(np.linspace(0, 1, N), np.ones(N), always_drawn=True)(0.2, 0)
    assert len(rows) == terms.sum() == N


def test_the_vectorised_exponential_matches_numpy():
    margins = np.append(np.random.default_rng(0).uniform(0, 700, N), [0, 1e-12, 700])
    slopes = np.empty(len(margins))
    weights._exponentials(margins, 0.0, slopes)
    np.testing.assert_allclose(slopes, np.exp(-margins), rtol=1e-15)
