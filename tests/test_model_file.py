import io
import json
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from samples import BOOSTERS, mixed_frame

from distmargin import MarginBoostClassifier, load

FRAME = mixed_frame(400)
RELEASED = sorted((Path(__file__).parent / "models").glob("v*/boosters/*.dmm"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.dmm"
    MarginBoostClassifier(n_estimators=3, max_leaf_nodes=12, max_features=1).fit(
        FRAME, "label"
    ).save(path)
    return path


def rewrite(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            content = old.read(member)
            if member == name == "header.json":
                content = json.dumps(change(json.loads(content)))
            elif member == name:
                np.save(stream := io.BytesIO(), change(np.load(io.BytesIO(content))))
                content = stream.getvalue()
            new.writestr(member, content)
    return target


@pytest.mark.parametrize("booster", BOOSTERS)
def test_a_loaded_model_is_the_saved_one(booster):
    options = {"class_weight": {"oak": np.float64(2)}, "categorical_features": ["soil0"]}
    model = booster(n_estimators=3, callbacks=[print], **options).fit(FRAME, "label")
    model.save("memory://models/model.dmm")
    loaded = load("memory://models/model.dmm")
    assert type(loaded) is booster
    assert loaded.get_params() == {**model.get_params(), "callbacks": None}
    assert loaded.history_.equals(model.history_)
    for name in [name for name in dir(model) if name[0] != "_" and name[-1] == "_"]:
        assert np.array_equal(getattr(loaded, name), getattr(model, name)), name
    for each in (model, loaded):
        each.set_params(warm_start=True, n_estimators=5).fit(FRAME, "label")
    assert np.array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))


@pytest.mark.parametrize("booster", BOOSTERS)
def test_a_model_without_splits_round_trips(booster, tmp_path):
    booster().fit([[0], [0]], ["a", "b"]).save(tmp_path / "model.dmm")
    assert load(tmp_path / "model.dmm").predict_proba([[1]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_released_files_keep_their_predictions(path, tmp_path):
    expected = json.loads((path.parent / "predictions.json").read_text())
    rows, model = pd.DataFrame(expected["rows"]), load(path)
    model.save(tmp_path / "again.dmm")
    for each in (model, load(tmp_path / "again.dmm")):
        np.testing.assert_allclose(each.predict_proba(rows), expected[path.stem], rtol=1e-9)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("models/v*/targets/*.dmm")), ids=lambda e: e.stem
)
def test_released_files_of_other_targets_keep_their_predictions(path):
    expected, model = json.loads((path.parent / "predictions.json").read_text()), load(path)
    found = getattr(model, "predict_proba", model.predict)(pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(found, expected[path.stem], rtol=1e-9)


@pytest.mark.parametrize("name", ["added", "many"])
def test_what_format_3_brought_keeps_its_predictions(name):
    folder = Path(__file__).parent / "models" / "v3" / "defaults"
    expected = json.loads((folder / "predictions.json").read_text())[name]
    found = load(folder / f"{name}.dmm").predict_proba(pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(found, expected["probabilities"], rtol=1e-9)


@pytest.mark.parametrize("name", ["booster", "svm", "kernel"])
def test_what_format_4_brought_keeps_its_predictions(name):
    folder = Path(__file__).parent / "models" / "v4" / "business"
    expected = json.loads((folder / "predictions.json").read_text())
    found = load(folder / f"{name}.dmm").decision_function(pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(found, expected[name], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "member", "change"),
    [
        ("added", "derived_pairs", lambda a: a + np.int32(9)),
        ("added", "derived_pairs", lambda a: a * np.int32(-2)),
        ("added", "statistic_features", lambda a: a - np.int32(1)),
        ("added", "statistic_values", lambda a: a[1:]),
        ("added", "round_scales", lambda a: -a),
        ("added", "rehearsal", lambda a: a * np.nan),
        ("many", "leaf_sizes", lambda a: a + np.int16(1)),
        ("many", "leaf_sizes", lambda a: a[1:]),
        ("many", "leaf_classes", lambda a: a + np.int16(1)),
        ("many", "leaf_weights", lambda a: a | np.uint8(128)),
    ],
)
def test_altered_arrays_of_format_3_are_refused(tmp_path, name, member, change):
    sound = Path(__file__).parent / "models" / "v3" / "defaults" / f"{name}.dmm"
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(sound, tmp_path / "altered.dmm", f"{member}.npy", change))


def test_every_booster_has_a_released_file():
    assert {type(load(path)) for path in RELEASED} == set(BOOSTERS)


def test_a_path_is_not_a_pattern(saved):
    load(saved).save("memory://runs[1]/model?.dmm")
    assert fsspec.filesystem("memory").find("/runs[1]") == ["/runs[1]/model?.dmm"]
    assert load("memory://runs[1]/model?.dmm").n_estimators_ == 3


def test_a_failed_save_leaves_the_old_file(saved, tmp_path):
    target, model = tmp_path / "model.dmm", load(saved)
    model.save(target)
    with pytest.raises(TypeError):
        model.set_params(random_state=object()).save(target)
    assert load(target).random_state == 0
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("split_feature.npy", lambda a: a + np.uint8(100)),
        ("split_feature.npy", lambda a: ~a),
        ("split_place.npy", lambda a: a * np.uint8(0)),
        ("split_place.npy", lambda a: a + np.uint8(1)),
        ("split_place.npy", lambda a: np.minimum(a, np.uint8(1))),
        ("split_threshold.npy", lambda a: a | np.uint8(255)),
        ("split_categories.npy", lambda a: a[1:]),
        ("leaf_classes.npy", lambda a: a + np.int16(1)),
        ("leaf_values.npy", lambda a: a[:, 1:]),
        ("leaf_values.npy", lambda a: a | np.uint8(255)),
        ("leaf_values.npy", lambda a: a.astype(object)),
        ("tree_starts.npy", lambda a: a[::-1]),
        ("round_starts.npy", lambda a: a * 2),
        ("bin_starts.npy", lambda a: a * 2),
        ("header.json", lambda header: {**header, "schema": {**header["schema"], "n_features": 3}}),
        ("header.json", lambda header: {**header, "parameters": {"loss": "hinge"}}),
        ("header.json", lambda header: []),
    ],
)
def test_an_altered_file_is_refused(saved, tmp_path, member, change):
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(saved, tmp_path / "altered.dmm", member, change))


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a * np.int32(0),
        lambda a: a - np.int32(1000) * (a < 0),
        lambda a: a + np.int32(1000) * (a > 0),
        lambda a: np.minimum(a, np.int32(1)),
    ],
)
def test_altered_children_in_format_1_are_refused(tmp_path, change):
    old = Path(__file__).parent / "models" / "v1" / "boosters" / "marginboost.dmm"
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(old, tmp_path / "altered.dmm", "split_children.npy", change))


def test_a_truncated_file_is_refused(saved, tmp_path):
    content = saved.read_bytes()
    for length in range(0, len(content), len(content) // 20):
        (tmp_path / "cut.dmm").write_bytes(content[:length])
        with pytest.raises(ValueError, match="is damaged"):
            load(tmp_path / "cut.dmm")


@pytest.mark.parametrize("news", [{"format_version": 99}, {"estimator": "FutureClassifier"}])
def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path, news):
    with pytest.raises(ValueError, match="Upgrade distmargin"):
        load(rewrite(saved, tmp_path / "newer.dmm", "header.json", lambda old: {**old, **news}))
