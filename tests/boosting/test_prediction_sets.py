import dask.array as da
import numpy as np
import pandas as pd
import pytest
from samples import numbers, on_ranks

import distmargin
from distmargin import MarginBoostClassifier

X, y = numbers(6000, n_classes=4, noise=2)
X_new, y_new = numbers(20_000, n_classes=4, seed=5, noise=2)
QUICK = {"derived_features": False, "max_leaf_nodes": 8, "max_bins": 63}


def coverage_of(sets, labels=y_new):
    return sets[np.arange(len(labels)), labels].mean()


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"score_scale": 0.3},
        {"class_weight": {0: 8, 1: 1, 2: 1, 3: 0.2}},
        {"early_stopping": True, "validation_fraction": 0.3},
    ],
    ids=str,
)
def test_new_rows_are_covered_as_asked(parameters):
    model = MarginBoostClassifier(**QUICK, **parameters).fit(X, y)
    for each in (model, model.truncated(model.n_estimators_ // 3)):
        for asked, slack in [(0.7, 0.035), (0.9, 0.025), (0.99, 0.01)]:
            assert coverage_of(each.predict_set(X_new, asked)) == pytest.approx(asked, abs=slack)
    likeliest = model.predict(X_new)[:, None] == model.classes_
    assert np.array_equal(model.predict_set(X_new, 0.05), likeliest)
    assert model.predict_set(X_new, 0.9999).all()  # which so few rows cannot vouch for


def test_the_floor_is_the_conformal_quantile_of_an_eval_set():
    held, labels = X_new[:200], y_new[:200]
    model = MarginBoostClassifier(**QUICK).fit(X, y, eval_set=(held, labels))
    own = model.predict_proba(held)[np.arange(200), labels]
    floor = np.sort(own)[200 - 181]  # 181 is 90% of 201, rounded up
    probabilities, sets = model.predict_proba(X_new), model.predict_set(X_new)
    assert sets[probabilities >= floor].all()
    assert not sets[probabilities < 0.99 * floor].any()


@pytest.mark.parametrize("early_stopping", ["auto", True])
def test_sets_are_the_same_from_ranks_checkpoints_and_files(early_stopping, tmp_path):
    frame = pd.DataFrame(X[:600], columns=list("abcde"))
    frame = frame.assign(label=y[:600], w=np.random.default_rng(0).random(600))
    rows = frame[list("abcde")]

    def new(**parameters):
        return MarginBoostClassifier(**QUICK, early_stopping=early_stopping, **parameters)

    model = new().fit(frame, "label", "w")
    wanted = model.predict_set(rows)
    assert 1.5 < wanted.sum(axis=1).mean() < 3.9
    path = tmp_path / "checkpoint"
    new(checkpoint=path, callbacks=[lambda each: each.round == 3]).fit(frame, "label", "w")
    model.save(tmp_path / "model")
    for other in (
        distmargin.load(tmp_path / "model"),
        new(checkpoint=path).fit(frame, "label", "w"),
        new().fit(on_ranks(frame, 3, weights="w"), "label"),
    ):
        assert np.array_equal(other.predict_set(rows), wanted)
    assert np.array_equal(model.predict_set(rows.iloc[0].to_dict()), wanted[:1])
    lazy = model.predict_set(da.from_array(X[:600], (250, 5)))
    assert lazy.dtype == bool
    assert np.array_equal(lazy.compute(), wanted)


def test_refusals_name_the_cure():
    model = MarginBoostClassifier(**QUICK, n_estimators=3, early_stopping=False).fit(X, y)
    with pytest.raises(ValueError, match="Fit it with an eval_set"):
        model.predict_set(X)
    with pytest.raises(ValueError, match=r"coverage is 90\. Pass a share"):
        model.predict_set(X, 90)
