"""What was decided before a fit's first round, as model files and checkpoints both keep it."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.boosting.fitting.events import Schedule, Setup
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.settings import MAX_LEAVES
from distmargin.boosting.validation.evaluation import USUAL_METRICS
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require


def export_setup(setup: Setup) -> tuple[dict[str, Any], dict[str, Array]]:
    """All that the schema, the model and the tree size do not say."""
    schedule = setup.schedule
    saved = {
        "learning_rate": setup.learning_rate,
        "rehearsed_rate": schedule and schedule.learning_rate,
        "rehearsed_metrics": schedule and schedule.metric_names,
        "directions": [[*each] for each in setup.directions.items()],
    }
    return saved, {"rehearsal": schedule.curve if schedule else np.empty((0, 3))}


def read_setup(
    saved: dict[str, Any],
    file: ModelFile,
    schema: Schema,
    model: BoostedModel,
    max_leaves: Any,
    given_rate: Any,
) -> Setup:
    """Files before model format 3 have the `given_rate`, and no rehearsal."""
    require(2 <= int(max_leaves) <= MAX_LEAVES, "the tree size is impossible")
    schedule, rate = None, float(saved.get("learning_rate", given_rate))
    if file.version >= 3 and saved["rehearsed_rate"] is not None:
        names = tuple(map(str, saved["rehearsed_metrics"]))
        curve = file.array("rehearsal", np.float64, None, 1 + len(names))
        schedule = Schedule(float(saved["rehearsed_rate"]), curve, names)
        is_whole = len(curve) and np.isfinite(curve).all() and names[:2] == USUAL_METRICS
        is_positive = (schedule.curve[:, 0] > 0).all() and 0 < schedule.learning_rate < np.inf
        require(is_whole and is_positive, "its rehearsal is malformed")
    require(0 < rate < np.inf, "its learning rate is impossible")
    directions = {int(feature): int(sign) for feature, sign in saved.get("directions", ())}
    return Setup(schema, model.features, int(max_leaves), rate, schedule, directions)
