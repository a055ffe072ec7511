import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from samples import BOOSTERS, mixed_frame, numbers
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks

from distmargin import BoostedRegressor, MarginBoostClassifier

CHECKED = [
    BoostedRegressor(),
    MarginBoostClassifier(),
    *(each(n_estimators=20) for each in BOOSTERS if each is not MarginBoostClassifier),
]


def exceptions(estimator):
    if isinstance(estimator, MarginBoostClassifier | BoostedRegressor):
        return {}
    return {
        "check_class_weight_classifiers": (
            "It expects a class of tiny weight to be ignored. The paper's boosters raise the "
            "weights of wrong rows until they are fitted, so they undo any class weight on 50 rows."
        )
    }


@parametrize_with_checks(CHECKED, expected_failed_checks=exceptions)
def test_check_estimator(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or the check of that API skips itself
    check(estimator)


def test_groups_that_are_routed_to_a_splitter_reach_the_fits_own_folds():
    (X, y), groups = numbers(), np.arange(300) // 5
    model = MarginBoostClassifier(n_estimators=4, derived_features=False)
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"return_estimator": True, "return_indices": True}
        found = cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": groups}, **options)
    fitted, rows = found["estimator"][0], found["indices"]["train"][0]
    assert fitted.validation_["split"] == "groups"
    assert fitted.validation_ == model.fit(X[rows], y[rows], groups=groups[rows]).validation_


def test_a_grid_search_with_numpy_values_on_a_frame():
    frame = mixed_frame(400)
    grid = {"max_leaf_nodes": np.array([2, 12], np.int8), "l2_regularization": np.float32([1, 1e6])}
    search = GridSearchCV(MarginBoostClassifier(n_estimators=5), grid, scoring="neg_log_loss", cv=2)
    search.fit(frame.drop(columns="label"), frame.label)
    assert search.best_params_ == {"max_leaf_nodes": 12, "l2_regularization": 1}
    restored = pickle.loads(pickle.dumps(search))
    assert np.array_equal(restored.predict_proba(frame), search.predict_proba(frame))


@pytest.mark.parametrize(
    "option", [{"max_bins": 256}, {"max_leaf_nodes": 2**21}, {"loss": "hinge"}]
)
def test_a_bad_parameter_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        MarginBoostClassifier(**option).fit([[0], [1]], [0, 1])


def test_predicting_imports_no_cluster_library(tmp_path):
    MarginBoostClassifier(n_estimators=2).fit([[0], [1]], [0, 1]).save(tmp_path / "model.dmm")
    script = (
        "import sys, distmargin; distmargin.load(sys.argv[1]).predict([[0]]);"
        "print({'distributed', 'pyspark', 'xgboost'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.dmm"])
    assert output.strip() == b"set()"
