"""Saving and loading, across versions of XGBoost and with altered files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

from distmargin import load, model_file
from distmargin.xgboost import XGBMarginClassifier, _ubjson

RELEASED = Path(__file__).parents[1] / "models" / "v1"


@pytest.fixture(scope="module")
def frame(blobs):
    X, y = blobs[:2]
    kind = np.array(list("uvwxyz"))[np.digitize(X[:, 2], [-1, 0, 1, 2, 3])]
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": kind, "y": np.array(list("pqr"))[y]})


@pytest.fixture(scope="module")
def model(frame):
    params = {"max_bin": np.int64(64), "subsample": np.float32(0.75)}
    return XGBMarginClassifier(
        loss="logit", margin="absolute", n_estimators=3, booster_params=params, n_jobs=1
    ).fit(frame, "y")


@pytest.fixture(scope="module")
def reload(model, tmp_path_factory):
    """Loads the model after a change to its arrays, in a file whose checksums are right."""
    path = tmp_path_factory.mktemp("altered") / "model.dmm"
    model.save(path)
    with model_file.read(path) as file:
        header = file.header

    def reload(change):
        arrays = {name: each.copy() for name, each in model._export()[1].items()}
        change(arrays)
        model_file.write(path, header, arrays)
        return load(path)

    return reload


def test_a_loaded_model_predicts_and_trains_on(model, frame, tmp_path):
    model.save(tmp_path / "model.dmm")
    loaded = load(tmp_path / "model.dmm")
    assert loaded.get_params() == model.get_params()
    assert (loaded.objective_, loaded.stop_reason_) == (model.objective_, "max_rounds")
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    np.testing.assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    loaded.set_params(warm_start=True, n_estimators=5).fit(frame, "y")
    assert loaded.history_["train_loss"].is_monotonic_decreasing
    assert loaded.n_estimators_ == 5


def test_the_released_model_opens_under_this_xgboost():
    expected = pd.read_csv(RELEASED / "xgb_margin_predictions.csv")
    model = load(RELEASED / "xgb_margin.dmm")
    np.testing.assert_allclose(model.predict_proba(expected), expected[model.classes_], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("left_children", 0, 0, "out of range"),
        ("left_children", 0, 2**31 - 1, "out of range"),
        ("left_children", 0, 3, "do not form trees"),
        ("split_indices", 0, 3, "feature is unknown"),
        ("split_conditions", -1, np.nan, "not finite"),
        ("tree_sizes", 0, 2**62, "do not add up"),
        ("category_counts", -1, 1, "do not add up"),
        ("categories", 0, 2**30, "category is unknown"),
    ],
)
def test_a_false_index_is_refused(reload, name, position, value, message):
    with pytest.raises(ValueError, match=f"is damaged .*{message}"):
        reload(lambda arrays: arrays[name].put(position, value))


def test_a_tree_too_deep_for_xgboosts_recursion_is_refused(reload):
    def make_chains(arrays):
        size = 20_001
        for name, each in arrays.items():
            arrays[name] = np.zeros(0 if name == "categories" else 3 * size, each.dtype)
        left = np.where(np.arange(size) % 2, -1, np.arange(size) + 1)
        arrays["left_children"][:] = np.tile(np.append(left[:-1], -1), 3)
        arrays["tree_sizes"] = np.full(3, size)

    with pytest.raises(ValueError, match="too deep"):
        reload(make_chains)


@settings(max_examples=100)
@given(
    name=st.sampled_from(
        ["left_children", "split_indices", "category_counts", "categories", "tree_sizes"]
    ),
    position=st.integers(0, 200),
    value=st.integers(-3, 20) | st.integers(-(2**31), 2**31 - 1),
)
def test_an_altered_model_is_refused_or_predicts(reload, frame, name, position, value):
    try:
        altered = reload(lambda arrays: arrays[name].put(position, value, mode="wrap"))
    except ValueError as error:
        assert "is damaged" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(altered.predict_proba(frame)).all()


def test_binary_json_round_trips_through_xgboost(blobs):
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(*blobs[:2]), 2)
    booster.set_attr(note="naïve")
    copy = xgboost.Booster(model_file=_ubjson.dumps(_ubjson.loads(booster.save_raw("ubj"))))
    assert copy.save_raw("json") == booster.save_raw("json")
