import numpy as np
import pytest

from distmargin import BoostedRegressor, MarginBoostClassifier
from distmargin.boosting.learners import rounding
from distmargin.boosting.objectives import derivatives
from distmargin.trees.growing.grower import Grower

pytestmark = pytest.mark.kernels

GIVEN = {"n_estimators": 12, "early_stopping": False, "derived_features": False, "verbose": False}


@pytest.fixture
def fullness(monkeypatch):
    """For each tree: its sums' type, and the share of that type's range which they could fill."""
    found, grow = [], Grower.grow

    def watched(self, statistics, *rest):
        kind = self._scratches[0].table["lanes"].dtype
        lanes = statistics["lanes"].astype(np.int64)
        assert lanes[:, -1].min() > 0
        found.append((kind, np.abs(lanes).sum(axis=0).max() / np.iinfo(kind).max))
        return grow(self, statistics, *rest)

    monkeypatch.setattr(Grower, "grow", watched)
    return found


@pytest.mark.parametrize("loss", ["exponential", "logit", "multinomial"])
@pytest.mark.parametrize("n_classes", [2, 9])
def test_no_sum_overflows_as_the_losses_vanish(loss, n_classes, fullness):
    # Separable rows reach losses that float32 rounds to zero, while their gradients are not.
    X = np.random.default_rng(0).random((2000, 2))
    options = {"learning_rate": 2.0, "l2_regularization": 0.0, "min_leaf_weight": 0.0}
    model = MarginBoostClassifier(loss=loss, subsample=0.1, max_leaf_nodes=12, **options, **GIVEN)
    model.fit(X, (X[:, 0] * n_classes).astype(int))
    assert {kind for kind, _ in fullness} == {np.dtype(np.int32)}
    assert 0.001 < max(share for _, share in fullness) < 1


@pytest.mark.parametrize("seed", range(6))
def test_no_sum_overflows_under_wild_weights_and_targets(seed, fullness):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((3000, 2)), rng.lognormal(0, seed, 3000)
    weights = np.ceil(weights) if seed % 2 else weights
    model = BoostedRegressor(subsample=(1.0, 0.3)[seed % 3 > 0], max_leaf_nodes=4, **GIVEN)
    model.fit(X, X[:, 0] + rng.standard_cauchy(3000), sample_weight=weights)
    assert 0 < max(share for _, share in fullness) < 1


def test_repeated_rows_widen_the_sums_and_change_no_split(fullness):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 3))
    y = (X.sum(axis=1) + rng.normal(0, 0.3, 1000)).round().clip(0, 2)
    once, often = (
        MarginBoostClassifier(max_leaf_nodes=8, **GIVEN).fit(np.tile(X, (n, 1)), np.tile(y, n))
        for n in (1, 8)
    )
    assert (fullness[0][0], fullness[-1][0]) == (np.int32, np.int64)
    np.testing.assert_array_equal(once.apply(X), often.apply(X))


def test_the_coarsest_integers_learn_as_well_as_the_finest(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 4))
    y = (X[:, :3] * X[:, 1:] + rng.gumbel(size=(40_000, 3)) / 2).argmax(axis=1)
    losses = []
    for bits in 29, 0:
        monkeypatch.setattr(rounding, "_TOTAL_BITS", bits)
        model = MarginBoostClassifier(max_leaf_nodes=32, subsample=0.5, **GIVEN)
        p = model.fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:])
        losses.append(-np.log(p[np.arange(20_000), y[20_000:]]).mean())
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("loss", ["exponential", "logit"])
def test_leaves_have_the_same_sums_in_either_order(loss, monkeypatch):
    rng = np.random.default_rng(0)
    X, y, scores = rng.random((9000, 2)), rng.integers(20, size=9000), []
    for cached in 2**30, 0:
        monkeypatch.setattr(derivatives, "_CACHED_SUMS", cached)
        model = MarginBoostClassifier(loss=loss, max_leaf_nodes=9, n_jobs=2, **GIVEN)
        scores.append(model.fit(X, y).decision_function(X))
    np.testing.assert_array_equal(*scores)
