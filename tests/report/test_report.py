"""The report holds the models' true figures, and users' names stay text."""

import io
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from samples import numbers
from sklearn import metrics as reference
from sklearn.exceptions import NotFittedError

import distmargin
from distmargin import AdaBoostMEClassifier, LinearMultiSVC, MarginBoostClassifier, report
from distmargin.metrics import evaluate

pytestmark = pytest.mark.filterwarnings("error:constrained_layout not applied")

CLASSES = ["$5 to $\\bad{", "</text></svg><script>x()</script>", "_oak & 'ash' 樫"]
COLUMNS = ["$a_b$", '"><img src=x>', "nul\x00", "long " * 30, "e"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.rows, self.drawn, self._inside = set(), [], [], [], None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "text"):
            self._inside = self.drawn if tag == "text" else self.rows[-1]

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside is not None:
            self._inside.append(data)


class Fixed:
    """A classifier that predicts its input."""

    def __init__(self, classes):
        self.classes_ = np.array(classes, object)

    def predict(self, X):
        return X


@pytest.fixture(scope="module")
def frame():
    X, y = numbers(600)
    return pd.DataFrame(X, columns=COLUMNS).assign(label=np.array(CLASSES)[y])


@pytest.fixture(scope="module")
def models(frame):
    trees = MarginBoostClassifier(learning_rate=0.5, early_stopping=True, n_iter_no_change=3)
    return {
        "<i>trees</i>": trees.fit(frame[:400], "label"),
        "svm": LinearMultiSVC().fit(frame[:400], "label"),
    }


@pytest.fixture(scope="module")
def page(models, frame):
    metrics = {name: evaluate(model, frame[400:], "label") for name, model in models.items()}
    with matplotlib.rc_context({"text.usetex": True}):  # the user's style must not matter
        return Page(report.html_report(models, metrics, X=frame, title="<u>", note="<script>"))


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


def test_the_page_stands_alone(page):
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img", "i", "u"}
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)


def test_names_stay_text(page):
    assert {*CLASSES, *COLUMNS[:2], "nul\\x00"} <= set(page.drawn)
    assert {*CLASSES, "<i>trees</i>"} <= {row[0] for row in page.rows if row}
    assert max(map(len, (text.strip() for text in page.drawn if "long" in text))) < 40


def test_the_tables_hold_the_true_figures(page, models, frame):
    y = frame.label[400:]
    for (name, model), row in zip(models.items(), page.rows[1:3], strict=True):
        predicted = model.predict(frame[400:])
        assert row[:4] == [name, type(model).__name__, "200", f"{np.mean(predicted == y):.2%}"]
        assert row[5] == f"{reference.balanced_accuracy_score(y, predicted):.2%}"
        precision, recall, _, rows = reference.precision_recall_fscore_support(y, predicted)
        for c, label in enumerate(model.classes_):
            assert [label, str(rows[c]), f"{precision[c]:.1%}", f"{recall[c]:.1%}"] in page.rows
        (true, taken_for), count = next(
            iter(pd.DataFrame({"a": y, "b": predicted})[y != predicted].value_counts().items())
        )
        assert [true, taken_for, str(count)] in [each[:3] for each in page.rows]
    assert ["learning_rate", "0.5"] in page.rows
    assert {"duality gap", "validation", "last round kept"} <= set(page.drawn)


def test_notebook_plots_draw_the_true_figures(models, frame):
    pyplot.switch_backend("agg")
    trees, svm = models.values()
    metrics = evaluate(trees, frame, "label")
    shares = reference.confusion_matrix(frame.label, trees.predict(frame), normalize="true")
    np.testing.assert_allclose(report.plot_confusion(metrics).images[0].get_array(), shares)
    bars = report.plot_precision_recall(metrics).patches
    assert [bar.get_width() for bar in bars] == [*metrics.precision, *metrics.recall]
    assert [*report.plot_history(trees).lines[0].get_ydata()] == [*trees.history_.validation_error]
    assert [*report.plot_history(svm).lines[0].get_ydata()] == [*svm.history_.duality_gap]
    ranked = report.plot_importances(trees)
    assert ranked.patches[0].get_width() == trees.feature_importances_.max()
    top = COLUMNS[trees.feature_importances_.argmax()]
    assert ranked.get_yticklabels()[0].get_text()[:3] == top[:3]
    pyplot.close("all")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_notebook_plots_do_not_read_names_as_maths(models, frame, ax):
    report.plot_confusion(evaluate(models["svm"], frame, "label"), ax=ax)
    ax.figure.savefig(io.BytesIO(), format="png")  # mathtext would refuse the first class
    assert [label.get_text() for label in ax.get_xticklabels()] == CLASSES


@pytest.mark.parametrize("n_classes", [3, 7, 26])
def test_the_confusion_matrix_has_room_for_its_labels(n_classes):
    classes = [f"kind {number}" for number in range(n_classes)]
    y = np.array(classes * 1000, object)
    pyplot.switch_backend("agg")
    figure = report.plot_confusion(evaluate(Fixed(classes), y, y)).figure
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*each) for each in figure.get_tightbbox().corners())
    pyplot.close("all")


def test_many_classes_with_long_names_stay_apart(ax):
    classes = [f"{'industry.' * 4}{number:03}{'.and.more' * 4}" for number in range(105)]
    y = np.array(classes * 2, object)
    metrics = evaluate(Fixed(classes), np.where(y == classes[70], classes[3], y), y)
    report.plot_precision_recall(metrics, ax=ax)
    worst = [label.get_text().split()[-1] for label in ax.get_yticklabels()]
    assert (worst[:2], len(worst)) == (["#71", "#4"], 20)

    pyplot.switch_backend("agg")
    matrix = report.plot_confusion(metrics)
    matrix.figure.draw_without_rendering()
    labels = matrix.get_yticklabels()
    assert len({label.get_text() for label in labels}) == 105
    boxes = [label.get_window_extent() for label in labels]
    assert not boxes[0].count_overlaps(boxes[1:])
    assert all(matrix.figure.bbox.contains(box.x0, box.y0) for box in boxes)
    pyplot.close("all")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_loaded_and_empty_models_without_metrics():
    loaded = distmargin.load(Path(__file__).parents[1] / "models/v1/xgb_margin.dmm")
    no_trees = AdaBoostMEClassifier(class_weight="balanced").fit(np.ones((4, 1)), [0, 1, 0, 1])
    page = Page(report.html_report({"xgboost": loaded, "empty": no_trees}))
    assert page.rows[1][:3] == ["xgboost", "XGBMarginClassifier", str(loaded.n_estimators_)]
    assert page.rows[2][:3] == ["empty", "AdaBoostMEClassifier", "0"]
    assert "true class" not in page.drawn


def test_importances_show_columns_that_are_named_by_numbers(ax):
    X, y = numbers(60)
    model = MarginBoostClassifier(n_estimators=2).fit(pd.DataFrame(X, columns=range(2020, 2025)), y)
    shown = report.plot_importances(model, ax=ax).get_yticklabels()[0].get_text()
    assert shown == str(2020 + model.feature_importances_.argmax())


def test_kernel_models_have_no_importances(frame, ax):
    model = distmargin.KernelMarginClassifier(n_components=20).fit(frame[:60], "label")
    source = report.html_report({"kernel": model})
    assert "by 20 landmarks" in source
    assert "duality gap" in Page(source).drawn
    assert "importances" not in source
    with pytest.raises(ValueError, match="permutation_importance"):
        report.plot_importances(model, ax=ax)


def test_mistakes_in_the_call_are_named(models, frame, ax):
    with pytest.raises(TypeError, match="dicts by name"):
        report.html_report(models["svm"])
    with pytest.raises(ValueError, match=r"no model for \['other'\]"):
        report.html_report(models, {"other": evaluate(models["svm"], frame, "label")})
    with pytest.raises(NotFittedError):
        report.html_report({"new": LinearMultiSVC()})
    with pytest.raises(ValueError, match=r"Choose from .*objective"):
        report.plot_history(models["svm"], "error", ax=ax)


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['matplotlib'] = None; import distmargin.report"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[report]"' in result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def messages(frame):
    """Only the text tells the classes apart, and not always."""
    rng = np.random.default_rng(0)
    topics = frame.label.map(dict(zip(CLASSES, ["refund", "parcel", "login"], strict=True)))
    topics = topics.where(rng.random(len(frame)) < 0.9, "hello")
    texts = [f"<i>{topic}</i> for order {row}" for row, topic in enumerate(topics)]
    rows = pd.DataFrame({"<u>text": texts, "size": rng.random(len(frame)), "label": frame.label})
    return MarginBoostClassifier().fit(rows, "label"), rows


def test_the_plan_its_reasons_and_the_telling_words(messages):
    model, rows = messages
    metrics = evaluate(model, rows, "label")
    source = report.html_report({"m": model}, {"m": metrics}, X=rows)
    page = Page(source)
    assert not page.tags & {"script", "i", "u"}
    assert page.rows[1][7] == f"{metrics.auc:.4f}"
    assert ["max_leaf_nodes", str(model.max_leaf_nodes_)] in page.rows
    assert len(model.trials_)
    for choice, is_kept, reason in model.trials_.to_numpy():
        assert [choice, "kept" if is_kept else "left", reason] in page.rows
    assert f"{model.validation_['error']:.2%} error and log loss" in source
    words = {row[0]: row[1].split(", ")[0] for row in page.rows if len(row) == 2}
    assert [words[each] for each in CLASSES] == ["refund", "parcel", "login"]


def test_a_fit_on_every_row_draws_its_trial(messages, ax):
    model, _ = messages
    assert "validation_error" not in model.history_
    line = report.plot_history(model, ax=ax).lines[0]
    rounds, errors = line.get_data()
    assert line.get_label() == "trial, held out"
    assert errors[np.abs(rounds - model.n_estimators_).argmin()] == model.validation_["error"]
