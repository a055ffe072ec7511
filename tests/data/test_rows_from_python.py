"""Rows as a program has them: dicts, validation rows, marks, and later rows with new categories."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import numbers, shard_on_ranks
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from distmargin import MarginBoostClassifier, load
from distmargin.data.one_row import code_row
from distmargin.data.schema import Schema
from distmargin.estimators.access import amend_schema, save_annotated
from distmargin.estimators.loading import load_annotated

X, Y = numbers(120)


def small(**options):
    return MarginBoostClassifier(n_estimators=4, **options)


@pytest.mark.parametrize("rows", [X, pd.DataFrame(X), pd.DataFrame(X, columns=list("abcde"))])
def test_numbered_columns_match_by_key(rows):
    model, turned = small().fit(rows, Y), pd.DataFrame(X)[[3, 0, 4, 2, 1]]
    expected, records = model.predict_proba(X), turned.to_dict("records")
    np.testing.assert_array_equal(model.predict_proba(turned), expected)
    np.testing.assert_array_equal(model.predict_proba(records), expected)
    np.testing.assert_array_equal(model.predict_proba(records[0]), expected[:1])


def test_a_list_of_dicts_is_a_frame(trees):
    trees["serial"] = pd.array([None, *(2**60 + np.arange(119) % 3)], "Int64")
    records = [{k: v for k, v in row.items() if pd.notna(v)} for row in trees.to_dict("records")]
    records[0] = dict.fromkeys(trees) | records[0]
    model = small(categorical_features=["serial"]).fit(records, "species")
    expected = small(categorical_features=["serial"]).fit(trees, "species").predict_proba(trees)
    np.testing.assert_array_equal(model.predict_proba(records), expected)
    assert len(model._schema.categories[3]) == 3
    with pytest.raises(TypeError, match="every row a dict"):
        model.predict([records[0], [1, 2, "rough", 3]])


def test_a_pipeline_transforms_the_validation_rows():
    rows, weights = 100 * X + 1000, 1.0 + Y[::2]
    with sklearn.config_context(enable_metadata_routing=True):
        last = small().set_fit_request(X_val=True, y_val=True, sample_weight_val=True)
        steps = Pipeline([("scale", StandardScaler()), ("model", last)], transform_input=["X_val"])
        steps.fit(rows, Y, X_val=rows[::2], y_val=Y[::2], sample_weight_val=weights)
    scaled = steps[0].transform(rows)
    expected = small().fit(scaled, Y, eval_set=(scaled[::2], Y[::2], weights))
    assert last.history_["validation_log_loss"].equals(expected.history_["validation_log_loss"])
    with pytest.raises(ValueError, match="both X_val and y_val"):
        small().fit(X, Y, X_val=X)
    with pytest.raises(ValueError, match="only one"):
        small().fit(X, Y, eval_set=(X, Y), X_val=X, y_val=Y)


def test_marks_and_annotations_survive_loading_and_saving(trees, tmp_path):
    path, gaps = tmp_path / "model.dmm", trees.assign(rings=trees["rings"].where(Y > 0))
    model = small().fit(gaps, "species")
    expected = model.predict_proba(gaps)
    amend_schema(model, missing=("-999", "unknown"))
    save_annotated(model, path, {"note": [1]})
    load(path).save(path)
    model, note = load_annotated(path, lambda header: header["note"])
    assert note == [1]
    marked = gaps.fillna({"height": -999, "rings": -999, "bark": "unknown"})
    worded = marked.assign(height=gaps["height"].astype(object).fillna("unknown"))
    for rows in (marked, worded, marked.astype({"rings": int, "bark": "category"})):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)
        singly = [model.predict_proba(row)[0] for row in rows.to_dict("records")]
        np.testing.assert_array_equal(singly, expected)
    model.fit(trees, "species").save(path)
    assert "note" not in load_annotated(path, dict)[1]


def test_marks_in_an_array_are_missing():
    schema = Schema(2, None, {}, np.arange(2), missing=("-1",))
    rows = np.array([[-1, 2], [3, -1]])
    np.testing.assert_array_equal(schema.table(rows).dense(0, 2), [[np.nan, 2], [3, np.nan]])
    np.testing.assert_array_equal(code_row(schema, rows[:1]).cells, [np.nan, 2])


def test_single_rows_warn_once_of_new_categories(any_model, trees):
    any_model.fit(trees.dropna(), "species")
    rows = [{"height": 1.0, "rings": 7, "bark": bark} for bark in ("mossy", "mossy", "wet")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for row in rows:
            any_model.predict(row)
            assert code_row(any_model._schema, row) is not None
    assert ["never saw" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize("n_ranks", [1, 3])
def test_new_categories_follow_the_old_ones(n_ranks):
    old = pd.DataFrame({"shop": ["m", "x"], "size": [5, 7], "label": [0, 1]})
    new = pd.DataFrame({"shop": ["z", "x", "a", None], "size": [9, 1, 7, np.nan], "label": 0})
    schema = shard_on_ranks(old, 1, categorical_features=["size"]).schema
    schema = replace(schema, missing=("9",))
    extended = shard_on_ranks(new, n_ranks, schema=schema, extend=True).schema
    saved = Schema.from_json(json.loads(json.dumps(extended.to_json())))
    assert [each.tolist() for each in saved.categories.values()] == [list("mxaz"), [5, 7, 1]]
    np.testing.assert_array_equal(saved.table(saved.align(old)).dense(0, 2), [[0, 0], [1, 1]])
