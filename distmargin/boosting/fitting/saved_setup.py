"""What was decided before a fit's first round, as model files and checkpoints both keep it."""

from dataclasses import replace
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.boosting.fitting.continuing import MOST_MARKS, Lineage
from distmargin.boosting.fitting.events import Setup
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.tuning.plan import Curve, Plan
from distmargin.boosting.validation.conformal import read_floors
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require


def export_setup(setup: Setup) -> tuple[dict[str, Any], dict[str, Array]]:
    """All that the schema and the model do not say."""
    (plan, arrays), lineage = setup.plan.export(), setup.lineage
    saved = {
        "plan": plan,
        "directions": [[*each] for each in setup.directions.items()],
        "lineage": [lineage.checksum, lineage.n_rounds, lineage.n_recipes],
        "eval_checksum": setup.eval_checksum,
    }
    return saved, {**arrays, "earlier_marks": lineage.earlier_marks, "marks": lineage.marks}


def read_setup(
    saved: dict[str, Any], file: ModelFile, schema: Schema, model: BoostedModel
) -> Setup:
    directions = {int(feature): int(sign) for feature, sign in saved.get("directions", ())}
    if file.version < 4:
        plan = _migrated_plan(saved, file).checked(schema.n_features)
        return Setup(schema, model.features, plan, directions, Lineage(), 0)
    checksum, n_rounds, n_recipes = saved["lineage"]
    marks = [file.array(name, np.uint32, None) for name in ("earlier_marks", "marks")]
    lineage = Lineage(checksum and int(checksum), int(n_rounds), int(n_recipes), *marks)
    is_sound = 0 <= lineage.n_rounds <= model.n_rounds and max(map(len, marks)) <= MOST_MARKS
    require(is_sound, "its record of earlier rows is impossible")
    plan = Plan.read(saved["plan"], file, schema.n_features)
    return Setup(schema, model.features, plan, directions, lineage, int(saved["eval_checksum"]))


def _migrated_plan(saved: dict[str, Any], file: ModelFile) -> Plan:
    """Before format 4 a file had the tree size and the rate, and from 3 on each round's scale."""
    parameters = file.header["parameters"]
    is_calibrated = (
        parameters["n_estimators"] == "auto" and parameters["early_stopping"] is not False
    )
    plan = Plan(
        float(saved.get("learning_rate", parameters["learning_rate"])),
        int(saved["max_leaves" if "max_leaves" in saved else "max_leaf_nodes"]),
        is_calibrated=is_calibrated,
    )
    if saved.get("rehearsed_rate") is None:
        figures = saved["metrics"][0] if "metrics" in saved else file.header["history"]
        return replace(
            plan,
            is_validated="validation_error" in figures
            and parameters["early_stopping"] is not False,
        )
    figures = file.array("rehearsal", np.float64, None, None)[:, :3]
    curve = Curve(1.0, figures, read_floors(file, "trial_floors", len(figures)))
    require(curve.figures.shape[1] == 3, "its trial's curve is malformed")
    return replace(plan, curve=curve, n_rounds=len(curve.figures), has_converged=True)
