"""Text columns in a booster."""

import numpy as np
import pandas as pd
import pytest
from samples import on_ranks
from sklearn.base import clone

from distmargin import AdaBoostMLClassifier, MarginBoostClassifier, load

LATIN = ["".join(e) for e in np.random.default_rng(0).choice(list("abcdefghik"), (600, 6))]
HAN = [chr(0x4E00 + 2 * i) + chr(0x4E01 + 2 * i) for i in range(600)]


def messages(n_rows, n_classes=12, seed=0, words=LATIN, space=" "):
    """Three of a message's nine words are among its class's ten."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    own = 10 * y[:, None] + rng.integers(10, size=(n_rows, 3))
    used = rng.permuted(np.hstack([own, rng.integers(600, size=(n_rows, 6))]), axis=1)
    frame = pd.DataFrame({"text": [space.join(words[i] for i in row) for row in used]})
    frame.loc[::50, "text"] = None
    return frame.assign(x=rng.normal(size=n_rows), label=y)


@pytest.mark.parametrize(
    ("booster", "n_rows", "options"),
    [
        (MarginBoostClassifier, 200, {"n_classes": 2}),
        (MarginBoostClassifier, 2000, {"n_classes": 50}),
        (MarginBoostClassifier, 1500, {"words": HAN, "space": ""}),
        (AdaBoostMLClassifier, 1500, {}),
    ],
)
def test_messages_are_read(booster, n_rows, options):
    model = booster(n_estimators=20).fit(messages(n_rows, **options), "label")
    assert model.text_features_ == ["text"]
    assert model.score(messages(1000, seed=1, **options), "label") > 0.9
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("kind", ["words", "word scores"])
def test_no_row_sees_its_own_label(kind):
    frame = messages(1500).assign(label=np.arange(1500) % 2)
    model = MarginBoostClassifier(derived_features=[(kind, "text")]).fit(frame, "label")
    assert model.history_["train_loss"].iloc[0] > 0.95
    assert model.validation_["log_loss"] > 0.68


def test_random_words_and_ids_are_left_out():
    frame = messages(1500).assign(key=lambda f: [f"k{i}" for i in f.index], id=np.arange(1500))
    frame = frame.assign(label=frame["x"] > 0, id=frame["x"].rank().astype(int))
    model = MarginBoostClassifier().fit(frame, "label")
    assert model.derived_features_ == model.text_features_ == []
    assert model.feature_importances_.tolist() == [0, 1, 0, 0]
    assert model.plan_["ignored_features"] == ["id"]


def test_text_features_says_which_columns_are_read():
    frame = messages(600)
    assert MarginBoostClassifier(text_features=False).fit(frame, "label").text_features_ == []
    named = MarginBoostClassifier(text_features=["text"], n_estimators=2)
    assert named.fit(frame, frame.pop("label").sample(frac=1, random_state=0)).text_features_ == [
        "text"
    ]


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 12])
def test_words_are_part_of_the_model(n_classes, tmp_path):
    frame, new = messages(900, n_classes), messages(60, n_classes, seed=1).drop(columns="label")
    whole = MarginBoostClassifier(n_estimators=6, derived_features=[("word scores", "text")])
    expected = whole.fit(frame, "label").decision_function(new)
    paused = clone(whole).set_params(
        checkpoint=tmp_path / "fit", callbacks=[lambda p: p.round == 3]
    )
    paused.fit(frame, "label").save(tmp_path / "half.dmm")
    for model in (
        clone(whole).fit(on_ranks(frame.sample(frac=1, random_state=0), 3), "label"),
        paused.set_params(callbacks=None).fit(frame, "label"),
        load(tmp_path / "half.dmm").set_params(warm_start=True).fit(frame, "label"),
    ):
        np.testing.assert_array_equal(model.decision_function(new), expected)
        np.testing.assert_allclose(model.feature_importances_, whole.feature_importances_)
    rows = [whole.decision_function(row) for row in new.to_dict("records")]
    np.testing.assert_array_equal(np.concatenate(rows), expected)
    np.testing.assert_allclose(whole.predict_contributions(new).sum(axis=1), expected, atol=1e-5)
    np.testing.assert_array_equal(
        list(whole.staged_predict_proba(new))[-1], whole.predict_proba(new)
    )
    watched = clone(whole).fit(
        frame, "label", eval_set=(held := messages(300, n_classes, 2), "label")
    )
    assert watched.validation_["error"] == pytest.approx(1 - watched.score(held, "label"))


@pytest.mark.parametrize("context", ["groups", "times"])
def test_text_is_read_where_one_group_or_one_time_is_held_out(context):
    model = MarginBoostClassifier(n_estimators=3)
    model.fit(messages(400, 3), "label", **{context: np.arange(400) % 4})
    assert model.text_features_ == ["text"]


@pytest.mark.parametrize("booster", [MarginBoostClassifier, AdaBoostMLClassifier])
def test_nothing_is_derived_from_an_ignored_text(booster):
    model = booster(n_estimators=3, ignored_features=["text"]).fit(messages(400, 3), "label")
    assert model.derived_features_ == []
