"""The command takes text, ids and timestamps as they are, and says what it made of them."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import distmargin


@pytest.fixture
def tickets():
    rng, n = np.random.default_rng(0), 600
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, n), "s")
    topics = rng.choice(["refund", "parcel"], n)
    frame = pd.DataFrame({"id": rng.permutation(n), "opened": opened})
    frame["message"] = [f'{row} days, and no "{each}"\nyet' for row, each in enumerate(topics)]
    frame["team"] = np.where(opened.hour < 8, "night", topics)
    frame[:400].to_csv("train.csv", index=False)
    frame[400:].to_csv("test.csv", index=False)
    return frame[400:]


def test_a_table_as_it_is(run, tickets):
    trained = run("train train.csv --label team --times opened --output m.dmm").stdout
    assert "later rows" in trained
    assert "read as words: message" in trained
    assert "time of day(opened)" in trained
    model = distmargin.load("m.dmm")
    assert model.score(tickets, "team") > 0.95

    run("predict m.dmm test.csv --output p.csv --explain 1")
    found = pd.read_csv("p.csv")
    assert list(found["prediction"]) == list(model.predict(tickets))
    assert set(found["reason_1"]) == {"message", "opened"}
    bare = tickets.drop(columns="id")
    bare.to_csv("bare.csv", index=False)
    run("predict m.dmm bare.csv --output all.csv --explain 9")
    reasons = pd.read_csv("all.csv").filter(like="reason")
    assert set(reasons.to_numpy().ravel()) == {"message", "opened"}
    assert list(reasons["reason_1"]) == list(found["reason_1"])
    expected = model.predict_proba(tickets)
    np.testing.assert_array_equal(model.predict_proba(bare), expected)
    np.testing.assert_array_equal(model.predict_proba(bare.iloc[0].to_dict()), expected[:1])
    with pytest.raises(ValueError, match=r"lacks the training columns \['opened'\]"):
        model.predict(bare.drop(columns="opened"))  # no tree splits on it, but its calendar counts
    auc = roc_auc_score(tickets["team"], model.predict_proba(tickets), multi_class="ovr")
    assert json.loads(run("evaluate m.dmm test.csv --json").stdout)["auc"] == pytest.approx(auc)
    assert "ONNX cannot split" in run.refuses("export m.dmm --onnx m.onnx")

    facts, printed = json.loads(run("inspect m.dmm --json").stdout), run("inspect m.dmm").stdout
    assert [each["kind"] for each in facts["features"]] == ["number", "date", "free text"]
    assert facts["validation"] == model.validation_
    assert "id" in facts["plan"]["ignored_features"]
    assert all(f"{each['choice']}: {each['reason']}" in printed for each in facts["trials"])

    plan = " ".join(
        f"--set {shlex.quote(f'{k}={json.dumps(v)}')}" for k, v in facts["plan"].items()
    )
    run(f"train train.csv --label team --output again.dmm {plan}")
    again = distmargin.load("again.dmm")
    assert again.trials_.empty
    assert again.derived_features_ == model.derived_features_


@pytest.mark.parametrize("names", ["message", '["message"]', "message,message"])
def test_columns_in_settings_need_no_json(run, tickets, names):
    settings = f"--set n_estimators=1 --set 'text_features={names}' --set ignored_features=id"
    run(f"train train.csv --label team --output m.dmm {settings}")
    model = distmargin.load("m.dmm")
    assert (model.text_features_, model.ignored_features) == (["message"], ["id"])


@pytest.mark.parametrize(
    ("zone", "clock"),
    [("Asia/Kolkata", "+05:30"), ("America/St_Johns", "-03:30"), ("Europe/London", "UTC")],
)
def test_offsets_in_text_give_the_local_clock(run, zone, clock, monkeypatch):
    monkeypatch.setattr("distmargin.files.formats.text.BLOCK_BYTES", 512)
    when = pd.date_range("2024-07-01", periods=200, freq="23h", tz=zone)
    rows = pd.DataFrame({"when": when, "is_early": when.hour < 9})
    rows.to_csv("rows.csv", index=False)
    settings = {"n_estimators": 3, "derived_features": [["time of day", "when"]]}
    options = " ".join(f"--set '{key}={json.dumps(value)}'" for key, value in settings.items())
    run(f"train rows.csv --label is_early --output m.dmm {options}")
    found = distmargin.load("m.dmm")
    assert found._schema.zones == {0: clock}
    for same in (pd.read_csv("rows.csv"), rows.assign(when=when.tz_convert(clock))):
        expected = distmargin.MarginBoostClassifier(**settings).fit(same, "is_early")
        np.testing.assert_array_equal(found.predict_proba(rows), expected.predict_proba(rows))


@pytest.mark.parametrize("trainer", ["command", "Python"])
def test_padding_and_marks_read_alike_in_the_command_and_in_python(run, trainer):
    numbers = np.arange(600)
    notes = [["?", "NA", f"thanks for {i}", f" order {i} is late "][i % 4] for i in numbers]
    regions = np.take(["EU ", "US", " cafe\u0301"], numbers % 3)
    written = pd.DataFrame({"note": notes, "region": regions, "y": numbers % 12})
    written.to_csv("rows.csv", index=False)
    rows = pd.read_csv("rows.csv")
    if trainer == "command":
        run("train rows.csv --label y --set n_estimators=10 --output m.dmm")
    else:
        distmargin.MarginBoostClassifier(n_estimators=10).fit(rows, "y").save("m.dmm")
    run("predict m.dmm rows.csv --proba --output p.csv")
    found, model = pd.read_csv("p.csv").filter(like="probability"), distmargin.load("m.dmm")
    assert model.text_features_ == ["note"]
    for frame in [rows, written] if trainer == "command" else [rows]:
        np.testing.assert_allclose(model.predict_proba(frame), found, atol=1e-6)
        singly = [model.predict_proba(row) for row in frame[:12].to_dict("records")]
        np.testing.assert_allclose(np.vstack(singly), found[:12], atol=1e-6)


@pytest.mark.parametrize("form", ["%H:%M", "%I:%M:%S %p", "%Y%m%dT%H%M%SZ", "duration"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_in_text_give_the_model_of_real_ones(run, form, suffix):
    rng = np.random.default_rng(0)
    spans = pd.Series(pd.to_timedelta(rng.integers(-1440, 2880, 300), "min")).mask(
        np.eye(300)[7] > 0
    )
    moments = pd.Timestamp("2024-03-05", tz="UTC") + spans
    real = {"duration": spans, "%Y%m%dT%H%M%SZ": moments}.get(form, moments.dt.time)
    texts = spans.map(str, "ignore") if form == "duration" else moments.dt.strftime(form)
    written = pd.DataFrame({"at": texts, "late": moments.dt.hour >= 15})
    getattr(written, f"to_{suffix}")(f"rows.{suffix}", index=False)
    run(f"train rows.{suffix} --label late --output m.dmm --set n_estimators=5")
    run(f"predict m.dmm rows.{suffix} --output p.csv")
    typed = written.assign(at=real)
    expected = distmargin.MarginBoostClassifier(n_estimators=5).fit(typed, "late")
    from_text = distmargin.MarginBoostClassifier(n_estimators=5).fit(written, "late")
    scores = expected.predict_proba(typed)
    assert expected.score(typed, "late") > 0.9
    assert list(pd.read_csv("p.csv")["prediction"]) == list(expected.predict(typed))
    for model in (distmargin.load("m.dmm"), from_text, expected):
        np.testing.assert_array_equal(model.predict_proba(written), scores)
        np.testing.assert_array_equal(model.predict_proba({"at": texts[0]}), scores[:1])
        with pytest.raises(ValueError, match="'at' holds other text than"):
            model.predict({"at": "24:61"})
    with open("stray.csv", "w") as file:
        file.write(f"at,late\n{texts[0]},\nsoon,\n")
    refusal = run.refuses("predict m.dmm stray.csv --output q.csv")
    assert "line 3: 'soon' in column 'at' is not a" in refusal
