"""LinearMultiSVC on columns of text, against a pipeline of scikit-learn's TF-IDF."""

import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from naive_text import messages, terms_of
from samples import on_ranks
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from test_model_file import rewrite

from distmargin import LinearMultiSVC, load
from distmargin.export import to_onnx
from distmargin.svm.features import texts

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def tickets(n_rows, seed):
    notes, labels, _ = messages(n_rows, seed=seed)
    rng = np.random.default_rng(seed)
    columns = {"note": [None, *notes[1:]], "size": rng.normal(labels)}
    return pd.DataFrame({**columns, "desk": rng.choice(["a b", "a c"], n_rows), "label": labels})


FRAME, NEW = tickets(300, 0), tickets(100, 1).drop(columns="label")


def exact(**options):
    return LinearMultiSVC(tol=1e-7, solver="bcd", C=0.2, **options)


def assert_same_model(first, second):
    assert np.array_equal(first.coef_names_, second.coef_names_)
    assert first.objective_ == pytest.approx(second.objective_, rel=1e-6)
    np.testing.assert_allclose(
        *(each.decision_function(NEW) for each in (first, second)), atol=0.01
    )


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("n_rows", [60, 300])
def test_text_is_found_and_read_as_its_tf_idf(n_rows):
    frame = FRAME[:n_rows]
    tfidf = TfidfVectorizer(analyzer=terms_of, min_df=2, sublinear_tf=True)
    tfidf.fit(frame.note.fillna(""))

    def coded(rows):
        others = np.column_stack([rows["size"], rows.desk == "a b", rows.desk == "a c"])
        return sparse.hstack([others, tfidf.transform(rows.note.fillna(""))], "csr")

    model, plain = exact().fit(frame, "label"), exact().fit(coded(frame), frame.label)
    assert model.text_features_ == ["note"]
    assert model.coef_.shape == plain.coef_.shape == (3, len(model.coef_names_))
    scores = model.decision_function(NEW)
    np.testing.assert_allclose(scores, plain.decision_function(coded(NEW)), atol=0.01)
    np.testing.assert_allclose(model.decision_function(NEW.iloc[5].to_dict()), scores[5:6])


@pytest.mark.filterwarnings("ignore:.*differs in every row")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"text_features": False}, []),
        ({"categorical_features": ["note"]}, []),
        ({"text_features": ["desk"]}, ["desk"]),
        ({"text_features": [2, 0]}, ["note", "desk"]),
    ],
)
def test_the_user_chooses_the_text_columns(options, expected):
    model = LinearMultiSVC(tol=0.1, **options).fit(FRAME, "label")
    assert model.text_features_ == expected
    assert (f"note={FRAME.note[1]}" in model.coef_names_) == ("note" not in expected)


def test_numbers_are_no_text_and_an_id_is_still_doubted():
    with pytest.raises(ValueError, match="'size', which does not hold strings"):
        LinearMultiSVC(text_features=["size"]).fit(FRAME, "label")
    with pytest.warns(UserWarning, match="'number' rises from row to row"):
        LinearMultiSVC(tol=0.5).fit(FRAME.assign(number=np.arange(300)), "label")


def test_texts_that_share_nothing_are_refused():
    frame = pd.DataFrame({"sign": [chr(0x4E00 + i) for i in range(60)]})
    with pytest.raises(ValueError, match="No two rows of column 'sign' share"):
        LinearMultiSVC().fit(frame, np.arange(60) % 2)


def test_a_column_with_too_many_values_to_list_must_be_text():
    frame = pd.DataFrame({"code": np.arange(100_001).astype(str)})
    with pytest.raises(ValueError, match=r"over 100,000 categories.*text_features"):
        LinearMultiSVC(categorical_features=["code"]).fit(frame, np.arange(100_001) % 2)


def test_ranks_agree_on_the_commonest_terms(monkeypatch):
    monkeypatch.setattr(texts, "MAX_TERMS", 200)
    alone = exact(standardize=True).fit(FRAME, "label")
    assert alone.coef_.shape == (3, 203)
    assert_same_model(alone, clone(alone).fit(on_ranks(FRAME.sort_values("label"), 3), "label"))


def test_whole_weights_repeat_or_drop_rows():
    counts, model = np.arange(300) % 3, exact(text_features=["note"])
    repeated = clone(model).fit(FRAME.loc[FRAME.index.repeat(counts)], "label")
    assert_same_model(model.fit(FRAME, "label", counts), repeated)


def test_workers_train_and_predict_lazily(client):
    model = exact().fit(dd.from_pandas(FRAME, 3), "label")
    assert_same_model(model, exact().fit(FRAME, "label"))
    assert model.predict(dd.from_pandas(NEW, 2)).compute().tolist() == model.predict(NEW).tolist()


@pytest.mark.parametrize("n_rows", [60, 300])
def test_a_checkpoint_and_a_warm_start_end_as_a_cold_fit(tmp_path, n_rows):
    frame, seen = FRAME[:n_rows], []
    cold, model = exact().fit(frame, "label"), exact(checkpoint=tmp_path / "fit.ckpt")
    clone(model).set_params(callbacks=[lambda progress: progress.round == 2]).fit(frame, "label")
    assert_same_model(model.set_params(callbacks=[seen.append]).fit(frame, "label"), cold)
    assert seen[0].round == 3
    assert_same_model(exact(warm_start=True).fit(tickets(80, 2), "label").fit(frame, "label"), cold)


def test_a_texts_contribution_is_that_of_all_its_terms():
    model = exact().fit(FRAME, "label")
    parts = model.predict_contributions(NEW)
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(NEW), atol=1e-12)
    np.testing.assert_allclose(parts[:, 1], np.outer(NEW["size"], model.coef_[:, 0]))
    desks = model.coef_.T[np.where(NEW.desk == "a b", 1, 2)]
    np.testing.assert_allclose(parts[:, 2], desks)


def test_a_file_gives_the_same_scores_and_holds_no_text(tmp_path):
    model, path = exact().fit(FRAME[:60], "label"), tmp_path / "model.dmm"
    model.save(path)
    assert np.array_equal(load(path).decision_function(NEW), model.decision_function(NEW))
    assert FRAME.note[1].encode() not in zipfile.ZipFile(path).read("header.json")
    with pytest.raises(ValueError, match="is damaged"):
        load(rewrite(path, tmp_path / "altered.dmm", "terms0_keys.npy", lambda keys: keys[::-1]))


def test_onnx_is_refused_with_the_cure():
    with pytest.raises(ValueError, match=r"'note' is read as words.*text_features=False"):
        to_onnx(LinearMultiSVC(tol=0.5).fit(FRAME, "label"))
