"""The metrics agree with scikit-learn's, however the rows are batched."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import numbers
from scipy.special import softmax
from sklearn import metrics as reference

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.metrics import Metrics, evaluate


@pytest.fixture(scope="module")
def frame():
    X, y = numbers()
    return pd.DataFrame(X, columns=list("abcde")).assign(label=np.array(["fir", "oak", "yew"])[y])


@pytest.fixture(scope="module")
def model(frame):
    return MarginBoostClassifier(n_estimators=12, max_leaf_nodes=4).fit(frame, "label")


def assert_right(found, model, frame):
    predicted = model.predict(frame)
    precision, recall, _, support = reference.precision_recall_fscore_support(
        frame.label, predicted
    )
    assert 0.4 < found.accuracy == reference.accuracy_score(frame.label, predicted) < 1
    assert found.confusion.tolist() == reference.confusion_matrix(frame.label, predicted).tolist()
    np.testing.assert_allclose(
        [found.precision, found.recall, found.support], [precision, recall, support]
    )
    assert found.log_loss == pytest.approx(
        reference.log_loss(frame.label, model.predict_proba(frame))
    )
    expected = reference.roc_auc_score(frame.label, model.predict_proba(frame), multi_class="ovr")
    assert found.auc == pytest.approx(expected, 1e-12)


class Echo:
    """Its input is its probabilities."""

    def __init__(self, n_classes):
        self.classes_ = np.arange(n_classes)

    def predict(self, X):
        return X.argmax(axis=1)

    def predict_proba(self, X):
        return X


@pytest.mark.parametrize(("n_classes", "scale"), [(2, 1e-6), (2, 1), (2, 30), (5, 1), (130, 3)])
def test_the_auc_of_many_rows_is_exact_at_once_and_close_in_batches(n_classes, scale):
    rng, model = np.random.default_rng(0), Echo(n_classes)
    y = rng.integers(0, n_classes, 30_000 if n_classes < 100 else 4000)
    p = softmax(scale * (rng.normal(size=(len(y), n_classes)) + np.eye(n_classes)[y]), axis=1)
    expected = reference.roc_auc_score(y, p[:, 1] if n_classes == 2 else p, multi_class="ovr")
    assert evaluate(model, p, y).auc == pytest.approx(expected, 1e-12)

    def in_batches(order, count):
        batches = (evaluate(model, p[rows], y[rows]) for rows in np.array_split(order, count))
        return sum(batches, Metrics.empty(model.classes_))

    total = in_batches(np.arange(len(y)), 2)
    assert total.auc == pytest.approx(expected, abs=1e-4)
    assert total.auc == in_batches(np.argsort(p[:, 0]), 5).auc
    assert len(pickle.dumps(total)) < (2e6 if n_classes > 2 else 3e5)


def test_the_auc_leaves_out_classes_without_rows():
    p = np.array([[0.6, 0.3, 0.1], [0.3, 0.4, 0.3], [0.4, 0.2, 0.4]])
    assert evaluate(Echo(3), p, [0, 1, 1]).auc == (1 + 0.5) / 2
    assert evaluate(Echo(3), p, [1, 1, 1]).to_json()["auc"] is None


@settings(max_examples=8)
@given(st.lists(st.integers(0, 300), max_size=3))
def test_batches_add_up(model, frame, cuts):
    total = Metrics.empty(model.classes_)
    for rows in np.split(np.arange(len(frame)), sorted(cuts)):
        total += evaluate(model, frame.iloc[rows], "label")
    assert_right(total, model, frame)


def test_dask_frames(model, frame, client):
    lazy = dd.from_pandas(frame.sort_values("label", ignore_index=True), npartitions=3)
    assert_right(evaluate(model, lazy, "label"), model, frame)
    assert_right(evaluate(model, lazy, lazy.label.repartition(npartitions=2)), model, frame)


def test_labels_stay_with_their_rows_through_a_shuffle(model, frame, client):
    lazy = dd.from_pandas(frame, npartitions=3).map_partitions(lambda part: part.sample(frac=1))
    assert_right(evaluate(model, lazy.shuffle("a"), "label"), model, frame)


def test_a_model_without_probabilities_has_no_log_loss(frame):
    svm = LinearMultiSVC().fit(frame, "label")
    found = Metrics.empty(svm.classes_) + evaluate(svm, frame, frame.label.tolist())
    assert found.log_loss is None
    assert found.auc is None
    assert found.accuracy == svm.score(frame, "label")


def test_unknown_labels_count_as_wrong(model, frame):
    renamed = frame.replace({"label": {"yew": "elm"}})
    found, predicted = evaluate(model, renamed, "label"), model.predict(frame)
    assert found.n_unknown == (frame.label == "yew").sum()
    assert found.accuracy == np.mean(predicted == renamed.label)
    assert found.precision[0] == np.mean(renamed.label[predicted == "fir"] == "fir")
    saved = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert saved["per_class"][2] == {"class": "yew", "rows": 0, "precision": 0, "recall": None}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["fir", None] * 150, "label is missing in 150"),
        ([1, 2] * 150, "in training it held values such as 'fir'"),
        (["fir"], "300 rows but y has 1"),
        ("kind", "no column named 'kind'"),
    ],
)
def test_bad_labels_are_refused(model, frame, labels, message):
    with pytest.raises(ValueError, match=message):
        evaluate(model, frame, labels)
