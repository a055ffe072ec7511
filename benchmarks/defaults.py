"""MarginBoost with no arguments, against LightGBM and XGBoost with none."""

import math
import time
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import sets
import xgboost
from timing import Stopwatch, header, row

from distmargin import MarginBoostClassifier

# The dense sets with at least 2,000 training rows.
SETS = (
    *("abalone", "covertype", "diabetes130", "dry_bean", "letter", "optdigits"),
    *("page_blocks", "pendigits", "sat", "usps", "wine_white"),
)


def _score(model: Any, data: sets.Split) -> tuple[float, float, float]:
    """The test error, the log loss on the rows of known classes, and the seconds of the fit."""
    started = time.perf_counter()
    model.fit(data.X, data.y)
    seconds = time.perf_counter() - started
    probabilities = model.predict_proba(data.X_test)
    own = probabilities[np.arange(len(probabilities)), data.y_test][data.y_test >= 0]
    error = np.mean(probabilities.argmax(axis=1) != data.y_test)
    return error, -np.log(np.maximum(own, 1e-15)).mean(), seconds


def defaults(_: Stopwatch) -> Iterator[str]:
    """Defaults: MarginBoost / LightGBM / XGBoost"""
    lines = [header("Data", "Test error, %", "Our lead, standard errors", "Log loss", "Seconds")]
    leads = []
    for name in SETS:
        data = sets.load(name)
        # A whole fit, because a later round may be the first to need some kernel compiled.
        MarginBoostClassifier(verbose=False).fit(data.X, data.y)
        models = (
            MarginBoostClassifier(verbose=False),
            lightgbm.LGBMClassifier(verbose=-1),
            xgboost.XGBClassifier(enable_categorical=True),
        )
        errors, losses, seconds = np.transpose([_score(model, data) for model in models])
        peer = errors[1:].min()
        leads.append((peer - errors[0]) / math.sqrt(peer * (1 - peer) / len(data.y_test)))
        cells = _three(100 * errors, 2), f"{leads[-1]:+.1f}", _three(losses, 3), _three(seconds, 1)
        lines.append(row(name, *cells))
    yield "\n".join(lines)
    wins = sum(lead > 0 for lead in leads)
    yield f"Better on {wins} of {len(leads)}. The smallest lead is {min(leads):+.2f}."


def _three(values: Any, digits: int) -> str:
    return " / ".join(f"{each:.{digits}f}" for each in values)
