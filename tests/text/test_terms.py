"""Hashed terms and their weights, against strings and scikit-learn."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_text import messages, terms_of, words_of
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from distmargin.text.terms import bags_of, is_word, spell, terms
from distmargin.text.vocabulary import TermCounts, Vocabulary

pytestmark = pytest.mark.kernels
CHARACTERS = st.sampled_from("aAb1 ,ß\0\n日本éहि€😀") | st.characters(max_codepoint=0x20000)


def counted(text):
    _, keys, counts = bags_of([text])
    return Counter(dict(zip(keys.tolist(), counts.tolist(), strict=True)))


@settings(max_examples=100)
@given(st.lists(st.text(CHARACTERS, max_size=12), max_size=6))
def test_bags_are_the_naive_terms_under_other_names(texts):
    starts, keys, counts = bags_of(texts)
    naive = [Counter(terms_of(text)) for text in texts]
    assert np.diff(starts).tolist() == [len(each) for each in naive]
    hashed = sparse.csr_array(
        (counts, np.unique(keys, return_inverse=True)[1], starts), (len(texts), len(keys))
    )
    shared = [[sum(a[term] * b[term] for term in a) for b in naive] for a in naive]
    assert (hashed @ hashed.T).toarray().tolist() == shared
    for text, bag in zip(texts, np.split(keys, starts[1:-1]), strict=False):
        spelt = [spell(key, text) for key in bag[is_word(bag)]]
        assert spelt == list(dict.fromkeys(words_of(text)))


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Straße  CAFÉ", "strasse cafe\u0301"),
        ("\uff21\uff22\uff11 \ufb01n", "ab1\u00a0fin"),
        ("ΟΔΟΣ", "οδος"),
        ("東京,大阪", "東 京 , 大 阪"),
    ],
)
def test_case_form_and_spacing_do_not_matter(text, same):
    assert counted(text) == counted(same) != counted(text[::-1])


def test_keys_are_those_that_model_files_hold():
    assert list(counted("Ab 日")) == [
        1499518377,
        700457938,
        3361813395,
        2953260387,
        2357202901,
        2497552654,
        3536927946,
    ]


def test_rows_are_those_of_scikit_learn():
    texts = [*messages(80)[0], "so so so good", "so good", "so good", "", None]
    every = terms(pa.array(["not among the rows", *texts, "so so new"], pa.large_string()))
    seen = every[1:-1]
    halves = [TermCounts.of(seen[:30]), TermCounts.of(seen[30:])]
    vocabulary = Vocabulary.of(TermCounts.sum(halves).commonest(), len(seen))
    starts, columns, values = vocabulary.weigh(every.bags, every.ids[1:])
    ours = sparse.csr_array((values, columns, starts)).toarray()
    peer = TfidfVectorizer(analyzer=terms_of, min_df=2, sublinear_tf=True).fit(texts)
    theirs = peer.transform([*texts, "so so new"]).toarray()
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-6)


def test_the_commonest_terms_are_kept():
    counts = TermCounts(np.arange(6, dtype=np.uint32), np.array([3, 1, 9, 2, 3, 3]))
    assert counts.commonest(3).keys.tolist() == [0, 2, 4]
    assert counts.commonest(6).keys.tolist() == [0, 2, 3, 4, 5]
