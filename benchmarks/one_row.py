"""Serving single rows, against LightGBM's `Booster.predict`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sets
from equal_models import RECIPES, equal_models
from timing import Stopwatch, header, row

from distmargin import MarginBoostClassifier

N_ROWS = 500  # different ones, so that their paths are not all in the cache


def _serve(predict: Callable[[Any], Any], rows: Sequence[Any]) -> None:
    for each in rows:
        predict(each)


def one_row(clock: Stopwatch, names: Sequence[str] = tuple(RECIPES)) -> Iterator[str]:
    """Microseconds for one row's probabilities at equal test error: MarginBoost / LightGBM"""
    lines = [header("Data", "Test error", "NumPy row", "One-row frame", "Dict")]
    for name in names:
        data = sets.load(name)
        ours, theirs, errors = equal_models(name, data)
        frame = data.X_test.sample(N_ROWS, random_state=0)
        frames = [frame[i : i + 1] for i in range(N_ROWS)]
        # In an array LightGBM takes a category's code, and we take the category itself.
        codes = {each: frame[each].cat.codes for each in frame.select_dtypes("category")}
        cells = frame.to_numpy(object if codes else np.float64)
        on_one_thread = functools.partial(theirs.predict, num_threads=1)  # its quickest for a row
        jobs: list[tuple[Any, Any]] = [
            (ours.predict_proba, np.ascontiguousarray(cells)[:, None]),
            (on_one_thread, np.ascontiguousarray(frame.assign(**codes), np.float64)[:, None]),
            (ours.predict_proba, frames),
            (on_one_thread, frames),
            (ours.predict_proba, frame.to_dict("records")),
        ]
        ours.predict_proba(frames[0])  # compiles
        timings = clock.race(
            {str(i): functools.partial(_serve, *job) for i, job in enumerate(jobs)}
        )
        a, b, c, d, e = (round(1e6 * each.median / N_ROWS) for each in timings.values())
        error = " / ".join(f"{each:.2%}" for each in errors.values())
        lines.append(row(name, error, f"{a} / {b}", f"{c} / {d}", e))
    yield "\n".join(lines)


def one_ticket(clock: Stopwatch, n_rows: int = 20_000) -> Iterator[str]:
    """Microseconds for one made-up ticket's probabilities, as a dict"""
    frame = sets.tickets(n_rows, n_words=12)
    labels = frame.pop("label")
    model = MarginBoostClassifier(verbose=False).fit(frame, labels)
    assert model.text_features_, "the text would cost nothing"
    # As many trees, and as large, on as many columns.
    numbers = frame.assign(opened=frame["opened"].dt.hour, message=model.predict(frame))
    plain = MarginBoostClassifier(**model.plan_, verbose=False).set_params(derived_features=False)
    jobs = {
        "Numbers": (plain.fit(numbers, labels), numbers),
        "With 12 words and a timestamp": (model, frame),
        "With the timestamp as ISO text": (model, frame.astype({"opened": str})),
    }
    rivals = {
        name: functools.partial(_serve, fitted.predict_proba, rows[:N_ROWS].to_dict("records"))
        for name, (fitted, rows) in jobs.items()
    }
    for each in rivals.values():
        each()  # compiles
    micros = {name: 1e6 * each.median / N_ROWS for name, each in clock.race(rivals).items()}
    lines = (row(k, f"{v:.0f}", f"{v / micros['Numbers']:.1f}") for k, v in micros.items())
    yield "\n".join([header("Row", "Microseconds", "Times"), *lines])
