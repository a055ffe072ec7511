"""What prediction sets really cover, and what decisions by costs really cost."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import sets
from timing import Stopwatch, header, row

from distmargin import MarginBoostClassifier

_COVERAGES = (0.8, 0.9, 0.99)


def prediction_sets(
    _: Stopwatch, names: Sequence[str] = ("letter", "diabetes130", "usda_foods")
) -> Iterator[str]:
    """Test rows that `predict_set` covers, and its mean size, with default settings"""
    lines = [header("Data", "Accuracy", *(f"Asked for {each:.0%}" for each in _COVERAGES))]
    for name in names:
        data = sets.load(name)
        model = MarginBoostClassifier(verbose=False).fit(data.X, data.y)
        is_true = data.y_test[:, None] == model.classes_
        found = (model.predict_set(data.X_test, each) for each in _COVERAGES)
        cells = (f"{(is_true & e).sum() / len(e):.1%}, {e.sum() / len(e):.2f}" for e in found)
        lines.append(row(name, f"{model.score(data.X_test, data.y_test):.1%}", *cells))
    yield "\n".join(lines)


def costs(_: Stopwatch) -> Iterator[str]:
    """Cost for each later flight of houston_flights, by the cost of missing the rarer class"""
    frame = pd.read_parquet(sets.data_folder() / "houston_flights" / "all.parquet")
    labels, time = frame.pop("label"), frame.select_dtypes("datetime").columns[0]
    is_rare = (labels == labels.value_counts().idxmin()).to_numpy(int)
    data = sets.divide(frame, is_rare, (frame[time] > frame[time].quantile(0.7)).to_numpy())
    model = MarginBoostClassifier(verbose=False).fit(data.X, data.y, times=time)
    likeliest, claims = model.predict(data.X_test), model.predict_proba(data.X_test)[:, 1]
    # The rows of each class at each distinct probability, from the lowest.
    common, rare = pd.crosstab(claims, data.y_test).to_numpy().T
    missed, false_alarms = np.r_[0, rare.cumsum()], common.sum() - np.r_[0, common.cumsum()]
    lines = [header("Costs", "Without", "With `costs`", "Best threshold in hindsight", "Excess")]
    for ratio in (3, 10):
        matrix = np.array([[0, 1], [ratio, 0]])
        said = model.set_params(costs=matrix).predict(data.X_test)
        plain, ours = (matrix[data.y_test, each].mean() for each in (likeliest, said))
        best = (ratio * missed + false_alarms).min() / len(claims)
        figures = (f"{each:.4f}" for each in (plain, ours, best))
        lines.append(row(f"{ratio} to 1", *figures, f"{ours / best - 1:.1%}"))
    yield "\n".join(lines)
