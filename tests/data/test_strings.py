"""Tables keep their strings, and free text needs no list of its values."""

import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import shard_on_ranks

from distmargin import MarginBoostClassifier
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data import agreement
from distmargin.data.fingerprint import fingerprint
from distmargin.data.one_row import code_row
from distmargin.data.part import Part, RankData
from distmargin.data.schema import Schema
from distmargin.data.shard import load_shard
from distmargin.data.spill import Spill
from distmargin.data.strings import hash_column, hash_string
from distmargin.data.table import ExtendedTable

CELLS = ["oak", None, "érable 🍁", "", "oak", "a tree of some length"]
FRAME = pd.DataFrame({"x": 0.5, "note": CELLS, "label": [0, 1] * 3}, index=range(6, 0, -1))
FORMS = {
    "str": FRAME,
    "object": FRAME.assign(note=pd.Series(CELLS, FRAME.index, object)),
    "category": FRAME.astype({"note": "category"}),
    "arrow": FRAME.astype({"note": pd.ArrowDtype(pa.string())}),
    "chunked": pa.concat_tables([pa.table(FRAME[:2]), pa.table(FRAME[2:])]),
    "polars": pl.from_pandas(FRAME),
    "dicts": FRAME.to_dict("records"),
}


def load(part, **options):
    return load_shard([part], Collective.alone(), **options)


@pytest.mark.parametrize("text_features", [None, ["note"]])
@pytest.mark.parametrize("form", FORMS)
def test_every_table_gives_its_strings(form, text_features):
    part = Part(FORMS[form], "label")
    for each in (part, Spill(0, lambda: None).keep(part)):
        (table,) = load(each, text_features=text_features).tables
        extended = ExtendedTable(table, 1, lambda _, start, stop: np.zeros((1, stop - start)))
        for rows in (table, pickle.loads(pickle.dumps(table.held())), extended, extended.held()):
            assert isinstance(rows.strings(1, 0, 6), pa.LargeStringArray)
            assert rows.strings(1, 1, 5).to_pylist() == CELLS[1:5]
            assert rows.strings(1, 1, 2).to_pylist() == [None]
            assert rows.strings(1, 2, 2).to_pylist() == []
        assert table.take(np.array([1, 5])).strings(1, 0, 2).to_pylist() == [None, CELLS[5]]
        if text_features:
            expected = [np.nan if cell is None else hash_string(cell) for cell in CELLS]
            np.testing.assert_array_equal(table.dense(0, 6)[:, 1], expected)


@pytest.mark.parametrize("text_features", [None, ["note"]])
def test_new_strings_reach_the_scorer_without_a_warning(text_features):
    schema = load(Part(FRAME, "label"), text_features=text_features).schema
    schema = replace(schema, worded=frozenset([1]), missing=("?",))
    schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    for cell, expected in [("elm", "elm"), ("oak", "oak"), ("?", None), (np.nan, None)]:
        row = {"x": 1.0, "note": cell}
        with warnings.catch_warnings(action="error"):
            table, coded = schema.table(schema.align(row)), code_row(schema, row)
        assert table.strings(1, 0, 1).to_pylist() == [expected]
        assert coded.strings == {1: expected}
        np.testing.assert_array_equal(coded.cells, table.dense(0, 1)[0])


def hash_in_python(text):
    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    content = text.encode()
    total = mix(len(content))
    for start in range(0, len(content), 8):
        total = mix(total ^ int.from_bytes(content[start : start + 8], "big"))
    return max(total >> 12, 1)


@given(st.lists(st.text(), min_size=1))
def test_the_hash_never_changes(texts):
    expected = list(map(hash_in_python, texts))
    assert list(map(hash_string, texts)) == expected
    assert hash_column(pd.Series(["cut", *texts])[1:], "").tolist() == expected


@pytest.mark.parametrize("n_ranks", [1, 3])
def test_free_text_is_what_seldom_repeats_or_cannot_be_listed(n_ranks, monkeypatch):
    monkeypatch.setattr(agreement, "MAX_CATEGORIES", 700)
    rows = np.arange(1600)

    def words(n_distinct, n_present=1600):
        return pd.Series(rows % n_distinct).map("w{}".format).where(rows < n_present)

    frame = pd.DataFrame(
        {
            "few": words(254, 254),
            "unique": words(255, 255),
            "half": words(300, 600),
            "over half": words(300, 599),
            "most": words(700),
            "too many": words(701),
            "named": words(300, 300),
            "named, too many": words(701),
            "codes": rows % 701,
            "asked": words(2),
            "label": rows % 2,
        }
    )
    named = ["named", "named, too many", "codes"]
    for each in (frame, frame.sample(frac=1, random_state=0)):
        shard = shard_on_ranks(each, n_ranks, categorical_features=named, text_features=["asked"])
        assert shard.schema.texts == {1, 3, 5, 7, 8, 9}
        assert list(shard.schema.categories) == [0, 2, 4, 6]
    schema, head = shard.schema, frame[:3].drop(columns="label")
    for each in (head, head.astype({"codes": float})):
        assert schema.table(each).dense(0, 3)[:, 8].tolist() == list(map(hash_string, "012"))
    assert code_row(schema, head.to_dict("records")[2]).cells[8] == hash_string("2")
    with pytest.raises(ValueError, match="the limit is 700"):
        shard_on_ranks(frame, 1)


def test_text_features_must_name_undeclared_strings():
    for options, message in [
        ({"text_features": ["x"]}, "does not hold strings"),
        ({"text_features": ["nope"]}, "text_features holds 'nope'"),
        ({"text_features": ["note"], "categorical_features": [1]}, "in both"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(Part(FRAME, "label"), **options)


@pytest.mark.parametrize("n_ranks", [1, 3])
def test_identifiers_are_whole_and_all_differ(n_ranks):
    serial = np.random.default_rng(0).permutation(90) * 3
    frame = pd.DataFrame(
        {
            "id": serial,
            "floats": serial * 1.0,
            "one repeat": [*serial[:-1], serial[0]],
            "one fraction": [*serial[:-1], 0.5],
            "one gap": [*serial[:-1], np.nan],
            "label": serial % 2,
        }
    )
    with warnings.catch_warnings(action="error"):
        assert shard_on_ranks(frame, n_ranks, text_features=False).identifiers == {0, 1}


def test_a_fingerprint_covers_free_text():
    def taken(frame, like=None):
        data = RankData([Part(frame, "label")])
        return fingerprint(data, like, None, ["note"], ["classes"], Collective.alone(), Threads(1))

    first = taken(FRAME)
    assert first.schema.texts == {1}
    assert taken(FRAME[::-1], first).digest == first.digest
    assert taken(FRAME.replace("oak", "elm"), first).digest != first.digest


def test_half_a_character_is_refused_and_shown():
    rows = pd.DataFrame({"note": [f"{i} {'ab'[i % 2] * 3}" for i in range(600)]}, dtype=object)
    model = MarginBoostClassifier(n_estimators=2).fit(rows, np.arange(600) % 2)
    rows.loc[5, "note"] = cut = "fine \ud83d"
    for use in (
        lambda: model.predict(rows),
        lambda: model.predict({"note": cut}),
        lambda: model.predict([{"note": cut}] * 2),
        lambda: model.fit(rows, np.arange(600) % 2),
    ):
        with pytest.raises(ValueError, match=r"('note'|X) holds 'fine .ud83d', which ends in half"):
            use()
