"""The report's contributions and reliability diagram draw the true figures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from samples import numbers
from sklearn.calibration import calibration_curve

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.metrics import evaluate
from distmargin.report._decisions import reliability_diagram
from distmargin.report._effects import Effects


def drawn(plot):
    return plot.on(Figure().add_subplot())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reliability_is_scikit_learns_and_adds_up(n_classes):
    model = MarginBoostClassifier(n_estimators=10).fit(*numbers(300, n_classes))
    X, y = numbers(500, n_classes, seed=1)
    p = model.predict_proba(X)
    claims = (y, p[:, 1]) if n_classes == 2 else (p.argmax(axis=1) == y, p.max(axis=1))
    metrics = evaluate(model, X[:100], y[:100]) + evaluate(model, X[100:], y[100:])
    line = drawn(reliability_diagram(metrics)).lines[0]
    np.testing.assert_allclose(line.get_data()[::-1], calibration_curve(*claims, n_bins=10))


def test_sizes_and_effects_are_means_of_the_contributions(trees):
    frame = trees.assign(height=trees["height"].round(-1) / 10)
    model = MarginBoostClassifier(n_estimators=10).fit(frame, "species")
    parts, effects = model.predict_contributions(frame), Effects.of(model, frame)
    names, grid = list(model.feature_names_in_), drawn(effects.sizes())
    order = [names.index(each.get_text()) for each in grid.get_yticklabels()]
    np.testing.assert_allclose(grid.images[0].get_array(), np.abs(parts).mean(axis=0)[order])

    def means(name):
        ax = drawn(dict(effects.strongest())[name])
        c = list(model.classes_).index(ax.get_legend().get_texts()[0].get_text())
        own = pd.Series(parts[:, names.index(name), c])
        return ax, own.groupby(frame[name].fillna(99 if name == "height" else "(missing)")).mean()

    ax, expected = means("height")
    np.testing.assert_allclose(ax.lines[0].get_data(), [expected.index[:-1], expected.iloc[:-1]])
    assert ax.lines[1].get_ydata()[0] == pytest.approx(expected[99])
    ax, expected = means("bark")
    labels = [each.get_text() for each in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected[labels])


def test_a_linear_svms_columns_count_from_their_means():
    X, y = numbers(n_classes=2)
    X += [0, 0, 1000, 0, 0]
    model = LinearMultiSVC(standardize=True).fit(X, y)
    expected = np.abs((X - X.mean(axis=0)) * np.diff(model.coef_, axis=0)).mean(axis=0)
    bars = [each.get_width() for each in drawn(Effects.of(model, X).sizes()).patches]
    np.testing.assert_allclose(bars, np.sort(expected)[::-1])
    assert reliability_diagram(evaluate(model, X, y)) is None
