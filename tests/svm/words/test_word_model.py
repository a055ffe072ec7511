"""The word model, against LIBLINEAR on scikit-learn's TF-IDF."""

import numpy as np
import pyarrow as pa
import pytest
from naive_text import messages, terms_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from distmargin import model_file
from distmargin.svm.words import model as words
from distmargin.svm.words.descent import solve
from distmargin.svm.words.model import WordModel
from distmargin.text import terms as tokenising
from distmargin.text.terms import terms
from distmargin.text.vocabulary import TfIdf

pytestmark = pytest.mark.kernels
TEXTS, LABELS, _ = messages(300, 20)
NEW = [*messages(50, 20, seed=1)[0], None, "", "never seen", "la " * 5000]


def arrow(texts):
    return pa.array(texts, pa.large_string())


def fit(texts=TEXTS, labels=LABELS, weights=None, n_classes=20):
    weights = np.ones(len(labels)) if weights is None else weights
    return WordModel.fit(terms(arrow(texts)), labels, weights, n_classes)


def through_a_file(arrays):
    with model_file.unpack(model_file.pack({}, arrays), "The model") as file:
        return WordModel.read(file, 20, "note_")


def assert_same(first, second):
    np.testing.assert_equal(first.arrays(), second.arrays())


def test_descent_reaches_the_optimum_of_liblinear():
    X = TfidfVectorizer(analyzer=terms_of).fit_transform(TEXTS)
    X.data[: X.indptr[1]] = 0  # a row with no known term
    costs = np.random.default_rng(0).lognormal(size=len(TEXTS))
    rows = TfIdf(X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data.astype(np.float32))
    solved = list(solve(rows, X.shape[1], LABELS, costs, np.arange(20), 1e-10))
    peer = LinearSVC(tol=1e-8).fit(X, LABELS, costs)
    np.testing.assert_allclose(solved, np.c_[peer.coef_, peer.intercept_], atol=1e-4)


def test_margins_are_those_of_liblinear_up_to_the_rounding_to_bytes(monkeypatch):
    monkeypatch.setattr(words, "_TOL", 1e-7)
    texts, labels = TEXTS + TEXTS[:40], np.r_[LABELS, LABELS[:30], LABELS[:10]]
    weights = np.random.default_rng(0).lognormal(size=len(texts))
    tfidf = TfidfVectorizer(analyzer=terms_of, min_df=2, sublinear_tf=True)
    peer = LinearSVC(tol=1e-8).fit(tfidf.fit_transform(texts), labels, weights / weights.mean())
    expected = peer.decision_function(tfidf.transform(NEW))
    assert np.ptp(expected) > 1.5
    np.testing.assert_allclose(fit(texts, labels, weights).margins(arrow(NEW)), expected, atol=0.03)


@pytest.mark.parametrize(
    ("alphabet", "space"),
    [("абвгдежзиклмн", " "), ("日本語中文字山川田人口", ""), ("กขคงจฉชซญดตถทนบ", "")],
)
def test_any_script_is_learnt_with_or_without_spaces(alphabet, space):
    train, test = (messages(400, 4, seed, space, alphabet) for seed in (0, 1))
    margins = fit(*train[:2], n_classes=4).margins(arrow(test[0]))
    assert (margins.argmax(axis=1) == test[1]).mean() > 0.85  # the best is 0.925


def test_a_rows_margins_do_not_depend_on_its_batch(monkeypatch):
    model = fit()
    whole = model.margins(arrow(NEW))
    assert whole.dtype == np.float32
    assert np.array_equal(whole, [model.row_margins(text) for text in NEW])
    assert np.array_equal(whole[::-2], model.margins(terms(arrow(NEW))[::-2]))
    monkeypatch.setattr(tokenising, "_BATCH_BYTES", 100)
    assert np.array_equal(whole[3:], model.margins(arrow(NEW)[3:]))
    assert model.margins(arrow([])).shape == (0, 20)


def test_only_the_given_rows_and_the_ratios_of_their_weights_count():
    among_others = terms(arrow(TEXTS[::-1] + NEW + TEXTS))[-300:]
    assert_same(WordModel.fit(among_others, LABELS, np.full(300, 1e-300), 20), fit())
    weights = np.r_[np.zeros(100), np.full(200, 1e300)]
    assert_same(fit(weights=weights), fit(TEXTS[100:], LABELS[100:]))
    assert np.isfinite(fit(weights=np.logspace(-300, 0, 300)).margins(arrow(NEW))).all()


@pytest.mark.parametrize("texts", [[], ["alone"], [None] * 4, ["a", "b", "c"]])
def test_absent_classes_and_texts_with_nothing_to_learn(texts):
    model = through_a_file(fit(texts, np.full(len(texts), 7)).arrays("note_"))
    margins = model.margins(arrow(NEW))
    assert (np.delete(margins, 7, axis=1) == -1).all()
    assert (margins[:, 7] > 0).all() == bool(texts)
    assert model.telling_words() == [[]] * 20


def test_each_class_tells_its_own_word_and_none_of_a_single_row():
    texts, labels, own = messages(300)
    texts = [f"{text.upper()}{'!' * label}" for text, label in zip(texts, labels, strict=True)]
    model = fit(["hunter2", *texts], np.r_[3, labels], n_classes=4)
    assert model.telling_words(1)[:3] == [[word] for word in own]
    assert b"hunter2" not in model.arrays()["words"].tobytes()


def test_many_classes_keep_a_bounded_number_of_coefficients(monkeypatch):
    monkeypatch.setattr(words, "MAX_COEFFICIENTS", 6000)
    (texts, labels, _), (new, truth, _) = messages(2000, 300), messages(600, 300, seed=1)
    model = fit(texts, labels, n_classes=300)
    assert len(model.arrays()["steps"]) == 6000
    assert (model.margins(arrow(new)).argmax(axis=1) == truth).mean() > 0.85


def test_a_model_that_is_read_is_the_saved_one():
    model = fit()
    read = through_a_file(model.arrays("note_"))
    assert np.array_equal(read.margins(arrow(NEW)), model.margins(arrow(NEW)))
    assert read.telling_words() == model.telling_words()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("keys", lambda keys: keys[::-1]),
        ("idf", lambda idf: idf * 0),
        ("starts", lambda starts: np.r_[starts[-1:] + 1, starts[1:]]),
        ("classes", lambda classes: classes + 1),
        ("steps", lambda steps: steps[1:]),
        ("scales", lambda scales: scales * np.nan),
        ("words", lambda text: text[:5]),
    ],
)
def test_an_altered_file_is_refused(name, change):
    arrays = fit().arrays("note_")
    with pytest.raises(ValueError, match="is damaged"):
        through_a_file(arrays | {f"note_{name}": change(arrays[f"note_{name}"])})
