"""The rows of these tests, and a quick fit."""

import numpy as np
import pandas as pd
from samples import NO_TRIALS, mixed_frame, numbers

from distmargin import (
    MarginBoostClassifier,
)

FRAME = mixed_frame(1200).filter(regex="^(?!rare)").sort_values("label", ignore_index=True)
FRAME = FRAME.rename(columns={"a": "a.b `c`"})
FRAME["weight"] = np.random.default_rng(0).integers(0, 4, len(FRAME)) / 2
FRAME["flag"] = pd.array(np.where(FRAME["c"] > 1, None, FRAME["d"] > 0), "boolean")
FRAME["count"] = pd.array(np.where(FRAME["d"] > 1, None, FRAME["e"].round()), "Int32")
X, Y = numbers()
X[np.abs(X) < 0.5] = 0


def fit(data, booster=MarginBoostClassifier, eval_set=None, **parameters):
    plain = NO_TRIALS if booster is MarginBoostClassifier else {}
    parameters = {**plain, "n_estimators": 5, "max_leaf_nodes": 20, "subsample": 0.8, **parameters}
    return booster(**parameters).fit(data, "label", "weight", eval_set=eval_set)
