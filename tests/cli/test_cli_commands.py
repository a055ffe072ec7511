"""The commands, checked against the Python interface and scikit-learn."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import distmargin
from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.cli.algorithms import ALGORITHMS
from distmargin.cli.main import main
from distmargin.estimators.loading import _MODULES, estimator_class
from distmargin.files.formats import text

ROOT = Path(__file__).parents[2]
QUICK = "--output model.dmm --set n_estimators=4"


@pytest.fixture
def reference(trees):
    return MarginBoostClassifier(n_estimators=4).fit(trees, "species")


@pytest.fixture
def trained(run, trees):
    trees.to_csv("trees.csv", index=False)
    return run(f"train trees.csv --label species {QUICK}")


def assert_same_model(reference, rows):
    found = distmargin.load("model.dmm")
    assert found.classes_.tolist() == reference.classes_.tolist()
    np.testing.assert_array_equal(found.decision_function(rows), reference.decision_function(rows))


def predictions(run, arguments):
    run(f"predict model.dmm {arguments} --output out.csv")
    return pd.read_csv("out.csv")["prediction"].tolist()


def test_train_gives_the_model_of_python_and_says_what_it_read(trained, trees, reference):
    assert_same_model(reference, trees)
    oaks = (trees["species"] == "oak").sum()
    for fact in ("120 rows", f"oak ({oaks})", "2 number columns: height, rings", "5 missing cells"):
        assert fact in trained.stdout
    assert "1 string column: bark" in trained.stdout
    assert sorted(os.listdir()) == ["model.dmm", "trees.csv"]


@pytest.mark.parametrize("ignored", [[], ["stand", "felled"]])
def test_groups_and_times_reach_the_fit(run, trees, ignored):
    """A checkpoint resumes only on the same rows, with the same groups and times."""
    felled = pd.Timestamp("2020-01-13") + pd.to_timedelta(trees["rings"], "D")
    rows = trees.assign(stand=[f"stand {i % 9}" for i in trees.index], felled=felled)
    rows.to_csv("rows.csv", index=False, date_format="%d/%m/%Y")
    reference = MarginBoostClassifier(n_estimators=4, checkpoint="fit.ckpt")
    reference.fit(rows.drop(columns=ignored), "species", groups=rows["stand"], times=felled)
    train = f"train rows.csv --label species {QUICK} --checkpoint fit.ckpt"
    train += "".join(f" --ignore {name}" for name in ignored)
    assert "times from felled" in run(f"{train} --groups stand --times felled").stdout
    assert_same_model(reference, rows)
    assert "comes from other data" in run.refuses(f"{train} --groups stand")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--groups species", "--groups must name another column"),
        ("--groups stand", "--groups"),
        ("--groups bark --ignore bark", "groups is missing"),
        ("--times empty", "has no values. Check --times"),
        ("--times rings --algorithm linear-svm", "Leave out --times"),
    ],
)
def test_bad_groups_and_times(run, trees, options, message):
    trees.assign(empty=None)[["empty", *trees]].to_csv("rows.csv", index=False)
    assert message in run.refuses(f"train rows.csv --label species --output model.dmm {options}")


def test_roles_and_settings_reach_the_estimator(run, trees):
    rows = trees.assign(
        species=trees["species"].factorize()[0], rings=trees["rings"] % 5, w=trees.index % 3
    )
    rows.assign(note="x", other=1).to_csv("rows.csv", index=False)
    run(
        f"train rows.csv --label SPECIES {QUICK} --weight w --ignore note,other "
        "--categorical rings --set class_weight.2=3 "
        "--set Learning-Rate=.3 --set loss=logit --set max_depth=None"
    )
    expected = MarginBoostClassifier(
        n_estimators=4,
        learning_rate=0.3,
        loss="logit",
        class_weight={2: 3},
        categorical_features=["rings"],
    )
    assert_same_model(expected.fit(rows, "species", "w"), rows)


def test_test_rows_among_the_training_files_are_pointed_out(run, trees):
    trees[:90].to_csv("train.csv", index=False)
    trees[90:].to_csv("test.csv", index=False)
    command = f"--label species --test test.csv {QUICK}"
    assert "shares 1 file" in run(f"train '*.csv' {command}").stderr
    assert "shares" not in run(f"train train.csv {command}").stderr


def test_every_estimator_has_a_name():
    assert set(ALGORITHMS.values()) == set(_MODULES)


@pytest.mark.parametrize("algorithm", [each for each in ALGORITHMS if each != "regressor"])
def test_every_algorithm_trains_and_is_inspected(run, trees, algorithm):
    trees.dropna().to_parquet("trees.parquet")
    estimator = estimator_class(ALGORITHMS[algorithm])
    is_booster = "n_estimators" in estimator().get_params()
    rounds = "--set n_estimators=4" * is_booster
    run(f"train trees.parquet --label species --output model.dmm --algorithm {algorithm} {rounds}")
    facts = json.loads(run("inspect model.dmm --json").stdout)
    assert (facts["algorithm"], facts["estimator"]) == (algorithm, estimator.__name__)
    assert [each["kind"] for each in facts["features"]] == ["number", "number", "category"]
    assert is_booster or facts["settings"]["standardize"]
    assert facts["fit"].get("exact", False) == algorithm.startswith("kernel")
    assert "3 classes in species" in run("inspect model.dmm").stdout
    assert json.loads(run("evaluate model.dmm trees.parquet --json").stdout)["accuracy"] > 0.85


@pytest.mark.parametrize("output", ["out.csv", "out.tsv.gz", "out.zip", "out.parquet"])
def test_predict_streams_in_order(run, trained, trees, reference, monkeypatch, output):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1024)
    ids = [f"{i:05}" for i in range(119)] + ["NA"]
    rows = trees.drop(columns="species").assign(id=ids).rename(columns=str.title).iloc[:, ::-1]
    rows.to_csv("new.csv", index=False)
    run(f"predict model.dmm new.csv --output {output} --keep id --proba")
    if "parquet" in output:
        found = pd.read_parquet(output)
    else:
        separator = "\t" if "tsv" in output else ","
        found = pd.read_csv(output, sep=separator, dtype=str, keep_default_na=False)
    names = [f"probability_{name}" for name in reference.classes_]
    assert found.columns.tolist() == ["Id", "prediction", *names]
    assert found["Id"].tolist() == ids
    assert found["prediction"].tolist() == reference.predict(trees).tolist()
    np.testing.assert_array_equal(found[names].astype(float), reference.predict_proba(trees))


def test_a_row_of_unknown_values_keeps_its_place(run, trained):
    Path("new.csv").write_text("height,rings,bark\n0,9,rough\n,,\n6,9,flaky\n")
    lines = run("predict model.dmm new.csv --output -").stdout.splitlines()
    assert (lines[:2], lines[3:]) == (["prediction", "oak"], ["érable"])


def test_files_are_read_with_the_model_s_kinds(run):
    codes = ["007", "7", "B", "C", "D", "E"] * 10
    days = ["2024-01-01", "2024-06-01", "-"] * 20
    rows = pd.DataFrame({"code": codes, "day": days, "y": ["01", "02", "03"] * 20})
    rows.to_csv("rows.csv", index=False)
    run(f"train rows.csv --label y {QUICK} --categorical code --missing -")
    Path("new.csv").write_text("code,day\n007,2024-01-01\n7,2024-06-01\n8,-\n")
    result = run("predict model.dmm new.csv --output -")
    assert result.stdout.split()[:3] == ["prediction", "01", "02"]
    assert "column 'code', such as '8' (1 in all)" in result.stderr
    Path("new.csv").write_text("code,day\n7,45292\n")
    assert "line 2" in run.refuses("predict model.dmm new.csv --output -")


def test_columns_without_names_match_by_position(run, trees, reference):
    expected = reference.predict(trees).tolist()
    rows = trees[["species", "height", "rings", "bark"]].assign(id=range(120))
    rows.to_csv("all.data", index=False, header=False)
    rows.iloc[:, 1:].to_csv("unlabelled.data", index=False, header=False)
    rows.iloc[:, 1:4].to_csv("features.data", index=False, header=False)
    rows.iloc[:, 1:3].to_csv("narrow.data", index=False, header=False)
    run(f"train all.data --label 0 --ignore -1 {QUICK}")
    for name in ("all.data", "unlabelled.data", "features.data", "all.data --keep 4 --label 0"):
        assert predictions(run, name) == expected
    accuracy = json.loads(run("evaluate model.dmm all.data --json").stdout)["accuracy"]
    assert accuracy == reference.score(trees, "species")
    assert "by position" in run.refuses("predict model.dmm narrow.data --output out.csv")

    reference.save("model.dmm")
    assert "--label" in run.refuses("predict model.dmm all.data --output out.csv")
    assert predictions(run, "all.data --label 0 --ignore 4") == expected


def test_a_header_of_numbers_is_not_taken_for_a_row(run, trees):
    rows = trees.drop(columns="bark").rename(columns={"height": "2023", "rings": "2024"})
    rows.to_csv("rows.csv", index=False)
    assert "pass --header" in run(f"train rows.csv --label -1 {QUICK}").stderr
    run(f"train rows.csv --label species {QUICK}")
    rows.drop(columns="species").to_csv("new.csv", index=False)
    assert "--header" in run.refuses("predict model.dmm new.csv --output out.csv")
    assert predictions(run, "new.csv --header") == predictions(run, "rows.csv")


def test_a_kept_id_is_not_taken_for_a_feature(run, trees, reference):
    trees.to_csv("trees.data", index=False, header=False)
    run(f"train trees.data --label -1 {QUICK}")
    trees.drop(columns="species").to_csv("new.data", header=False)
    assert "--ignore" in run.refuses("predict model.dmm new.data --keep 0 --output out.csv")
    assert predictions(run, "new.data --keep 0 --ignore 0") == reference.predict(trees).tolist()


def test_a_model_of_the_first_release_reads_files_as_it_did(run):
    folder = shlex.quote(str(ROOT / "tests/models/v1/command_line"))
    run(f"predict {folder}/model.dmm {folder}/rows.data --proba --output out.csv")
    expected = pd.read_csv(ROOT / "tests/models/v1/command_line/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


def test_a_model_from_python_reads_files(run, trees):
    padded = trees.assign(bark=" " + trees["bark"].fillna("NA"))
    model = MarginBoostClassifier(n_estimators=4).fit(padded, "species")
    model.save("model.dmm")
    padded.to_csv("trees.csv", index=False)
    found = json.loads(run("evaluate model.dmm trees.csv --json").stdout)
    expected = metrics.log_loss(trees["species"], model.predict_proba(padded))
    assert found["log_loss"] == pytest.approx(expected)
    padded.assign(id=1).to_csv("trees.csv", index=False)
    assert "--label" in run.refuses("evaluate model.dmm trees.csv")


def test_evaluate_agrees_with_scikit_learn(run, trained, trees, reference):
    found = json.loads(run("evaluate model.dmm trees.csv --json").stdout)
    predicted = reference.predict(trees)
    assert found["confusion"] == metrics.confusion_matrix(trees["species"], predicted).tolist()
    accuracy = metrics.accuracy_score(trees["species"], predicted)
    assert f"Accuracy {accuracy:.2%}" in run("evaluate model.dmm trees.csv").stdout

    trees.loc[[5, 6], "species"] = ["yew", None]
    trees.to_csv("odd.csv", index=False)
    assert "line 8" in run.refuses("evaluate model.dmm odd.csv")
    result = run("evaluate model.dmm odd.csv --drop-unlabelled")
    assert "never saw count as wrong (1 of 119)" in result.stderr
    assert "left out (1)" in result.stderr
    assert (
        "1 row without a label" in run(f"train odd.csv --label 3 {QUICK} --drop-unlabelled").stdout
    )


def test_libsvm_files_narrower_and_wider_than_the_model(run):
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = np.column_stack([np.eye(3)[y] * 3 + rng.poisson(0.5, (90, 3)), rng.poisson(0.5, (90, 3))])
    dump_svmlight_file(X[:, :5], y, "train.svm", zero_based=False)
    run("train train.svm --output model.dmm --algorithm LinearMultiSVC")
    model = distmargin.load("model.dmm")
    assert not model.standardize
    assert model.objective_ == pytest.approx(LinearMultiSVC().fit(X[:, :5], y).objective_, 2e-3)

    dump_svmlight_file(X, y, "wide.svm", zero_based=False)
    assert predictions(run, "wide.svm") == model.predict(X[:, :5]).tolist()
    assert f"({np.count_nonzero(X[:, 5])})" in run("evaluate model.dmm wide.svm").stderr
    Path("narrow.svm").write_text("2:4\n1:4\n")
    assert predictions(run, "narrow.svm") == [1, 0]

    LinearMultiSVC().fit(X, y).save("model.dmm")
    Path("zero.svm").write_text("1 1:4\n0 0:4\n")
    assert "line 2" in run.refuses("predict model.dmm zero.svm --output out.csv")
    assert predictions(run, "zero.svm --first-index 0") == [1, 0]


@pytest.mark.parametrize("output", ["out.csv", "out.tsv"])
@pytest.mark.parametrize("separator", [";", ",", "\t"])
def test_no_formula_appears_where_a_file_is_split_wrongly(run, trained, trees, output, separator):
    notes = [f"a{gap}{sign}1+1" for gap in (";", '; "', "\t", "\n") for sign in "=+-@"]
    trees[:17].assign(note=[*notes, "a,=1"]).to_parquet("new.parquet")
    run(f"predict model.dmm new.parquet --keep rings --keep note --output {output}")
    with open(output, newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert sum("1+1" in cell for cell in cells) == 16
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]


def test_dates_and_marks_mean_the_same_in_every_later_file_and_in_python(run):
    days, labels = pd.date_range("2024-01-01", periods=90), np.arange(90) // 30
    rows = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "x": -999, "y": labels})
    rows.assign(x=[1, *rows["x"][1:]]).to_csv("rows.csv", index=False)
    run(f"train rows.csv --label y {QUICK} --missing=-999 --set min_leaf_weight=1")
    distmargin.load("model.dmm").save("model.dmm")
    expected = distmargin.load("model.dmm").predict(rows.assign(day=days)).tolist()
    assert np.mean(expected == labels) > 0.95
    for form, some in [("%d/%m/%Y", slice(32, 40)), ("%m/%d/%Y", slice(90)), ("%F", slice(90))]:
        rows.assign(day=days.strftime(form))[some].to_csv("new.csv", index=False)
        assert predictions(run, "new.csv") == expected[some]
    rows.assign(day=days.tz_localize("Asia/Tokyo")).to_parquet("zoned.parquet")
    assert "zone" in run.refuses("predict model.dmm zoned.parquet --output out.csv")
    with pytest.raises(ValueError, match="held dates"):
        distmargin.load("model.dmm").predict(rows.assign(day=19_800))


def test_the_estimator_s_doubts_about_ids_name_the_option(run, trees):
    trees.assign(row=range(120), user=[f"u{i}" for i in range(120)]).to_csv("t.csv", index=False)
    said = run("train t.csv --label species --algorithm xgboost " + QUICK).stderr
    assert re.findall(r"Column '(\w+)' .* with --ignore", said) == ["row", "user"]


def test_text_stays_text_in_a_spreadsheet_and_on_a_terminal(run):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "-1.5", "+7", "-", "a=b", "\x1b[2Jx\r1"]
    rows = pd.DataFrame({"=note": notes * 4, "x": [-1, 1] * 16, "y": ["=A1", "\x1b[2J"] * 16})
    rows.to_csv("rows.csv", index=False, quoting=1)
    assert "\\x1b[2J" in run(f"train rows.csv --label y --ignore =note {QUICK}").stdout
    run("predict model.dmm rows.csv --keep =note --keep x --output out.csv")
    found = pd.read_csv("out.csv")
    assert found["'=note"][:8].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", *notes[3:]]
    assert (found["x"][0], found["prediction"][0]) == (-1, "'=A1")
    run("predict model.dmm rows.csv --keep =note --output out.parquet")
    assert pd.read_parquet("out.parquet")["=note"][:8].tolist() == notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--output absent/model.dmm", "no folder"),
        ("--output .", "is a folder"),
        ("--output ./trees.csv", "also uses"),
        (f"--output {'x' * 300}", "cannot be written|too long"),
        ("--report absent/report.html", "no folder"),
        ("--checkpoint model.dmm", "also uses"),
        ("--test absent.csv", "does not exist"),
        ("--test narrow.csv", "lacks the model's columns 'rings'"),
        ("--label specie", "no column 'specie'.*'species'"),
        ("--label 4", "The first is 0"),
        ("--label height", "--drop-unlabelled"),
        ("--set n_estimator=3", "Did you mean n_estimators"),
        ("--set n_estimators=0", "'n_estimators' parameter"),
        ("--set n_estimators", "KEY=VALUE"),
        ("--set class_weight.yew=2", "names 'yew'"),
        ("--algorithm forest", "marginboost"),
        ("--algorithm linear-svm", "missing numbers.*--categorical height"),
        ("--algorithm xgboost --checkpoint c", "no checkpoints"),
        ("--workers 2 --scheduler tcp://127.0.0.1:1", "not both"),
        ("--scheduler nonsense://127.0.0.1:1", "cannot be reached"),
        ("--encoding klingon", "unknown"),
        ("--colour", "No such option"),
        ("more.csv", "glob in quotes"),
    ],
)
def test_mistakes_are_found_before_training(run, trees, monkeypatch, arguments, cause):
    monkeypatch.setattr(MarginBoostClassifier, "fit", lambda *_: pytest.fail("it trained"))
    trees.to_csv("trees.csv", index=False)
    trees.drop(columns="rings").to_csv("narrow.csv", index=False)
    assert re.search(
        cause, run.refuses(f"train trees.csv --label species -o model.dmm {arguments}")
    )
    assert sorted(os.listdir()) == ["narrow.csv", "trees.csv"]


def test_a_failed_prediction_leaves_the_old_output(run, trained, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1024)
    Path("new.csv").write_text(Path("trees.csv").read_text("utf-8") + "tall,1,rough,oak\n", "utf-8")
    Path("out.csv").write_text("old")
    assert "line 122: 'tall'" in run.refuses("predict model.dmm new.csv --output out.csv")
    assert "also uses" in run.refuses("predict model.dmm new.csv --output new.csv")
    assert "not a distmargin model" in run.refuses("predict new.csv model.dmm --output out.csv")
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["model.dmm", "new.csv", "out.csv", "trees.csv"]


def test_an_output_in_a_store_may_have_brackets_in_its_name(run, trained):
    run("predict model.dmm trees.csv --output memory://out[1].csv")
    assert len(fsspec.filesystem("memory").cat_file("/out[1].csv").splitlines()) == 121


def test_a_missing_extra_is_found_before_training(run, trees, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("distmargin.report")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    trees.to_csv("trees.csv", index=False)
    assert "[report]" in run.refuses(f"train trees.csv --label species {QUICK} --report r.html")
    assert os.listdir() == ["trees.csv"]


def test_a_checkpoint_resumes_and_is_not_mixed_up(run, trained, trees, reference, monkeypatch):
    command = f"train trees.csv --label species {QUICK} --checkpoint fit.ckpt"

    def interrupt(self, progress):
        if progress.round == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("distmargin.engines.progress.ProgressDisplay.__call__", interrupt)
        assert run.attempt(command).exit_code == 128 + signal.SIGINT
    rounds = re.findall(r"round (\d)/4", run(f"{command} --set verbose=true").stderr)
    assert rounds == ["3", "4"]
    assert_same_model(reference, trees)
    assert "fit.ckpt" in run.refuses(f"{command} --set learning_rate=0.3")


def test_export_serves_the_same_labels(run, trained, trees, reference):
    run("export model.dmm --onnx model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    rows = trees.dropna()
    types = {"tensor(string)": object, "tensor(float)": np.float32, "tensor(double)": float}
    feed = {each.name: rows[each.name].to_numpy(types[each.type]) for each in session.get_inputs()}
    assert session.run(["label"], feed)[0].tolist() == reference.predict(rows).tolist()


def test_workers_read_what_they_can_reach(run, trees, reference, cluster):
    command = f"--label species {QUICK} --scheduler {cluster.scheduler_address}"
    trees.to_csv("trees.csv", index=False)
    assert "read by 2 workers" in run(f"train trees.csv {command}").stdout
    assert_same_model(reference, trees)
    os.remove("model.dmm")
    fsspec.filesystem("memory").pipe_file("/only-here.parquet", trees.to_parquet())
    assert "sent to 2 workers" in run(f"train memory://only-here.parquet {command}").stdout
    assert_same_model(reference, trees)

    X = trees[["height", "rings"]].fillna(0).to_numpy()
    y = trees["species"].factorize()[0]
    dump_svmlight_file(X, y, "trees.svm")
    run(f"train trees.svm {command.removeprefix('--label species')}")
    assert_same_model(MarginBoostClassifier(n_estimators=4).fit(X, y), X)


def test_help_imports_nothing_heavy():
    script = "import sys; from distmargin.cli.main import main\n"
    script += "main(['train', '--help'], standalone_mode=False); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "Examples:" in result.stdout
    assert not {"numpy", "pandas", "dask", "pyarrow", "rich"} & set(result.stdout.split())


def test_a_terminal_gets_a_bar(trained):
    ours, theirs = os.openpty()
    arguments = ["predict", "model.dmm", "trees.csv", "--output", "out.csv"]
    with open(theirs, "w", encoding="utf-8") as terminal, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.setattr(sys, "stderr", terminal)
        main(arguments, standalone_mode=False)
        shown = os.read(ours, 2**16).decode(errors="replace")
    os.close(ours)
    assert "━" in shown


def test_the_examples_of_the_manual_and_of_help(run):
    """The manual's are run in order. They include `--workers`, and so a real local cluster."""
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    lines = [line.removeprefix("distmargin ") for line in blocks.splitlines()]
    printed = "".join(run(line).stdout for line in lines)
    assert "read by 2 workers" in printed
    assert "test.csv" in Path("report.html").read_text("utf-8")

    for command in [main, *main.commands.values()]:
        for line in re.findall(r"distmargin (.*)", command.epilog):
            name, *arguments = shlex.split(line)
            main.commands[name].make_context(name, arguments)
        # The manual's page of options is made from these.
        assert all(each.help for each in command.params if each.opts[0][0] == "-")


def test_messages_leave_out_a_url_s_secrets(capsys):
    from distmargin.cli.console import warn

    warn("Is memory://me:secret@box/a.csv?sig=secret there? Or memory://box/b?.csv")
    assert (
        capsys.readouterr().err == "Warning: Is memory://box/a.csv there? Or memory://box/b?.csv\n"
    )
