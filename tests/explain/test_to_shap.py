"""The `shap` library draws our explanations."""

import dask.dataframe as dd
import numpy as np
import pytest
import shap
from matplotlib import pyplot

from distmargin import KernelMultiSVC, LinearMultiSVC, MarginBoostClassifier
from distmargin.explain import to_shap


@pytest.fixture(autouse=True)
def _without_a_screen():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def labels_of(ax):
    return " ".join(each.get_text() for each in ax.get_yticklabels())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_waterfall_and_beeswarm_with_string_columns(trees, n_classes):
    frame = trees if n_classes == 3 else trees[trees["species"] != "oak"]
    model = MarginBoostClassifier(n_estimators=5).fit(frame, "species")
    explanation = to_shap(model, frame.iloc[:, ::-1])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.decision_function(frame))
    if n_classes == 3:
        assert list(explanation.output_names) == list(model.classes_)
        explanation = explanation[:, :, 1]
    shap.plots.waterfall(explanation[5], show=False)
    assert f"{frame['bark'].iloc[5]} = bark" in labels_of(pyplot.gcf().axes[0])
    pyplot.figure()
    ax = shap.plots.beeswarm(explanation, show=False)
    assert set(labels_of(ax).split()) == {"height", "rings", "bark"}
    drawn = np.concatenate([np.asarray(each.get_offsets())[:, 0] for each in ax.collections])
    np.testing.assert_allclose(np.sort(drawn), np.sort(explanation.values, axis=None))


def test_an_array_and_what_cannot_be_explained(trees):
    X, y = trees[["height", "rings"]].fillna(0), trees["species"]
    model = LinearMultiSVC(tol=0.5, standardize=True).fit(X.to_numpy(), y)
    assert to_shap(model, X.to_numpy()).feature_names == ["x0", "x1"]
    with pytest.raises(TypeError, match="rows in memory"):
        to_shap(model, dd.from_pandas(X))
    with pytest.raises(ValueError, match="a booster or a linear SVM"):
        to_shap(KernelMultiSVC(), X)


def test_free_text_is_shown_but_not_coloured(trees):
    frame = trees.assign(note=[f"{kind} number {row}" for row, kind in enumerate(trees["species"])])
    model = MarginBoostClassifier(n_estimators=2, text_features=["note"]).fit(frame, "species")
    explanation = to_shap(model, frame[:5])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.decision_function(frame[:5]), atol=1e-9)
    assert list(explanation.display_data[:, -1]) == list(frame["note"][:5])
    assert np.isnan(explanation.data[:, -1]).all()
