import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from samples import numbers
from sklearn.base import clone

import distmargin
from distmargin.export import to_onnx
from distmargin.xgboost import XGBMarginClassifier

NAMES = np.array(["fir", "oak", "pine"], object)
COSTS = np.array([[0, 1, 2], [9, 0, 7], [1, 3, 0]])
X, codes = numbers()
y = NAMES[codes]


def cheapest(probabilities):
    totals = [[row @ COSTS[:, said] for said in range(3)] for row in probabilities]
    return NAMES[np.argmin(totals, axis=1)]


def booster(**parameters):
    return distmargin.MarginBoostClassifier(n_estimators=6, derived_features=False, **parameters)


@pytest.mark.parametrize(
    "model",
    [
        booster(),
        distmargin.AdaBoostMHClassifier(n_estimators=6),  # its link needs uncentred scores
        distmargin.KernelMarginClassifier(alpha=1e-2, n_components=20),
        XGBMarginClassifier(n_estimators=6, n_jobs=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_path_gives_the_class_of_least_expected_cost(model, tmp_path):
    plain = clone(model).fit(X, y)
    probabilities = plain.predict_proba(X)
    wanted = cheapest(probabilities)
    assert 0.1 < np.mean(wanted != plain.predict(X)) < 0.9

    model.set_params(costs=COSTS).fit(X, y).save(tmp_path / "model")
    for each in (model, distmargin.load(tmp_path / "model"), plain.set_params(costs=COSTS)):
        assert np.array_equal(each.predict_proba(X), probabilities)
        assert np.array_equal(each.predict(X), wanted)
    assert [model.predict(dict(enumerate(row)))[0] for row in X[:30]] == list(wanted[:30])
    assert model.score(X, y) == np.mean(wanted == y)
    lazy = dd.from_pandas(pd.DataFrame(X), 2)
    assert list(model.predict(lazy).compute()) == list(wanted)
    if hasattr(model, "staged_predict"):
        stages = [list(cheapest(each)) for each in model.staged_predict_proba(X)]
        assert [list(each) for each in model.staged_predict(X)] == stages
        assert list(next(model.staged_predict(lazy)).compute()) == stages[0]
    if hasattr(model, "truncated"):
        session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
        assert np.array_equal(session.run(["label"], {"X": X})[0], wanted)


def test_a_frame_is_matched_by_label_and_may_have_more_classes(tmp_path):
    frame = pd.DataFrame(COSTS, NAMES, NAMES).reindex(
        index=["pine", "yew", "fir", "oak"], columns=["oak", "pine", "fir"], fill_value=0
    )
    booster(costs=frame).fit(X, y).save(tmp_path / "model")
    model = distmargin.load(tmp_path / "model")
    assert np.array_equal(model.predict(X), cheapest(model.predict_proba(X)))


def test_costs_are_refused_on_a_fitted_model_of_several_labels():
    model = booster().fit(X, (X[:, :3] > 0).astype(int)).set_params(costs=COSTS)
    with pytest.raises(ValueError, match="one class for each row"):
        model.predict(X)


def test_a_checkpoint_resumes_under_other_costs(tmp_path):
    seen, path = [], tmp_path / "checkpoint"
    booster(checkpoint=path, callbacks=[lambda each: each.round == 3]).fit(X, y)
    model = booster(checkpoint=path, costs=COSTS, callbacks=[seen.append]).fit(X, y)
    assert [each.round for each in seen] == [4, 5, 6]
    assert np.array_equal(model.predict(X), cheapest(model.predict_proba(X)))


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ([[0, 1], [1, 0]], r"shape \(2, 2\).*Pass 3 by 3, in the order \['fir'"),
        ([[0, 1], [1]], "not a table of numbers"),
        (np.where(COSTS == 9, np.inf, COSTS), "missing or infinite"),
        (np.ones((3, 3)), "decides nothing"),
        (pd.DataFrame(COSTS, columns=NAMES), "no row for the class 'fir'"),
        (pd.DataFrame(COSTS, NAMES, ["fir", "oak", "oak"]), "two columns with one label"),
    ],
)
def test_bad_costs_end_the_fit_after_one_round(costs, message):
    seen = []
    with pytest.raises(ValueError, match=message):
        booster(costs=costs, callbacks=[seen.append]).fit(X, y)
    assert len(seen) == 1
