"""The tuner's choices, and what a user sees of them."""

import numpy as np
import pandas as pd
import pytest
from samples import shops, slanted
from scipy.special import softmax
from sklearn.metrics import log_loss

from distmargin import MarginBoostClassifier, load
from distmargin.boosting.tuning.trial import Trial

FRAME = slanted(2500).assign(shop=shops(2500, 300)["shop"])


def test_the_plan_trains_the_same_model_without_a_trial(monkeypatch, tmp_path):
    model = MarginBoostClassifier(loss="logit").fit(FRAME, "label")
    model.save(tmp_path / "model.dmm")
    loaded = load(tmp_path / "model.dmm")
    assert (loaded.plan_, loaded.validation_) == (model.plan_, model.validation_)
    assert loaded.trials_.equals(model.trials_)
    monkeypatch.setattr(Trial, "__init__", None)
    again = MarginBoostClassifier(**loaded.plan_).fit(FRAME, "label")
    assert again.trials_.empty
    np.testing.assert_array_equal(again.predict_proba(FRAME), model.predict_proba(FRAME))


def test_a_callback_sees_each_decision_and_can_end_the_tuning(capsys):
    class Watcher(list):
        patience = 99

        def __call__(self, progress):
            return False

        def on_trial(self, decision):
            self.append(decision.choice)
            return len(self) >= self.patience

    whole = MarginBoostClassifier(callbacks=[seen := Watcher()], verbose=True).fit(FRAME, "label")
    assert seen == whole.trials_["choice"].tolist()
    assert "keeps top - bottom: held-out loss" in capsys.readouterr().err
    (hasty := Watcher()).patience = 1
    short = MarginBoostClassifier(callbacks=[hasty]).fit(FRAME, "label")
    assert hasty == short.trials_["choice"].tolist()
    assert [each.split("=")[0] for each in hasty[1:]] == ["max_leaf_nodes", "n_estimators"]
    assert len(seen) > len(hasty)


@pytest.mark.parametrize("n_categories", [12, 60, 254])
@pytest.mark.parametrize("derived", ["auto", False])
def test_a_category_column_is_learnt_from_noisy_labels(n_categories, derived):
    def draw(seed):
        rng = np.random.default_rng(seed)
        kind = rng.integers(n_categories, size=6000)
        y = np.where(rng.random(6000) < 0.4, kind % 2, rng.integers(2, size=6000))
        return pd.DataFrame({"kind": kind.astype(str), "x": rng.normal(size=6000), "label": y})

    model = MarginBoostClassifier(derived_features=derived).fit(draw(0), "label")
    assert model.score(draw(1), "label") > 0.66  # the true model has 0.7


def test_wide_rows_get_fine_bins_where_the_signal_is_in_the_tails():
    X = np.random.default_rng(0).normal(size=(9000, 130))
    y = (X[:, :30] > 2.5).any(axis=1)
    model = MarginBoostClassifier(n_estimators=100).fit(X[:6000], y[:6000])
    assert model.score(X[6000:], y[6000:]) > 0.95


def swept_loss(n_rows, n_columns, n_classes, n_categories, seed):
    """Of a default fit. One more of anything leaves the rest of the rows as they were."""

    def rng(purpose):
        return np.random.default_rng([seed, purpose])

    total = 8000 + n_rows
    X = np.column_stack([rng(10 + j).normal(size=total) for j in range(n_columns)])
    kind = (rng(0).random(total) * n_categories).astype(int)
    inputs = np.c_[np.sin(2 * X[:, :3]), X[:, 3] > 2, X[:, 0] * X[:, 1], np.sin(kind * 2.4)]
    odds = softmax(inputs @ rng(1).normal(size=(n_classes, 6)).T, axis=1)
    y = (rng(2).random((total, 1)) > odds.cumsum(axis=1)).sum(axis=1)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=kind.astype(str))
    model = MarginBoostClassifier(verbose=False).fit(frame[8000:], y[8000:])
    ours, best = (log_loss(y[:8000], p) for p in (model.predict_proba(frame[:8000]), odds[:8000]))
    return ours / best


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_rows", each) for each in (1999, 4096, 7999, 9999, 11_999, 19_999)),
        *(("n_columns", each) for each in (12, 63, 90, 127, 200)),
        *(("n_classes", each) for each in (2, 7, 8, 32)),
        *(("n_categories", each) for each in (8, 9, 254, 255)),
    ],
)
def test_one_more_of_anything_changes_little(name, value):
    """Beside the true model's loss, which more classes raise."""
    usual = {"n_rows": 5000, "n_columns": 6, "n_classes": 3, "n_categories": 20}
    before, after = (
        np.log([swept_loss(**usual | {name: value + more}, seed=seed) for seed in range(3)])
        for more in (0, 1)
    )
    changes = after - before
    assert abs(changes.mean()) < 0.05 + changes.std(ddof=1) / np.sqrt(len(changes))
