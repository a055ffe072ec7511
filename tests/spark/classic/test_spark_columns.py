"""The columns that fits read and predictions add."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions
from spark_samples import column_of, on_spark

from distmargin import (
    LinearMultiSVC,
    MarginBoostClassifier,
)
from distmargin.spark import MarginModel

from .rows import FRAME, X, Y, fit


@pytest.mark.filterwarnings("error::FutureWarning")
def test_predictions_are_columns_of_the_frame(frame):
    model = fit(FRAME)
    predicted = model.predict_proba(model.predict(frame))
    assert predicted.columns == [*FRAME.columns, "prediction", "probability"]
    rows = {
        name: column_of(predicted, name).tolist() for name in ("e", "prediction", "probability")
    }
    assert rows["e"] == FRAME["e"].tolist()
    assert rows["prediction"] == model.predict(FRAME).tolist()
    assert rows["probability"] == model.predict_proba(FRAME).tolist()
    staged = column_of(next(model.staged_predict(frame)), "prediction")
    assert staged.tolist() == next(model.staged_predict(FRAME)).tolist()
    right = model.predict(FRAME) == FRAME["label"]
    accuracy = np.average(right, weights=FRAME["weight"])
    assert model.score(frame, "label", "weight") == pytest.approx(accuracy)
    with pytest.raises(ValueError, match=r"lacks the training columns \['b'\]"):
        model.predict(frame.drop("b"))
    with pytest.raises(ValueError, match="already has a column named 'prediction'"):
        model.predict(predicted)


def test_contributions_and_leaves_are_columns_too(spark):
    rows = pd.DataFrame({"a": np.arange(60.0) // 2, "b": np.arange(60.0) % 7})
    model = MarginBoostClassifier(n_estimators=3).fit(rows, np.arange(60) // 20)
    found = model.apply(model.predict_contributions(spark.createDataFrame(rows))).toPandas()
    expected = model.predict_contributions(found[["a", "b"]]).reshape(60, -1)
    np.testing.assert_array_equal(np.stack(found["contributions"]), expected)
    np.testing.assert_array_equal(np.stack(found["leaves"]), model.apply(found[["a", "b"]]))


def test_nullable_integers_are_predicted_by_their_exact_value(spark):
    codes = pd.array([2**60, 2**60 + 1, None] * 40, "Int64")
    rows = pd.DataFrame({"code": codes, "label": [0, 1, 2] * 40})
    model = MarginBoostClassifier(n_estimators=5, categorical_features=["code"]).fit(rows, "label")
    predicted = column_of(model.predict(on_spark(spark, rows)), "prediction")
    assert predicted.tolist() == rows["label"].tolist()
    arrays = on_spark(spark, rows).select(functions.array("code").alias("features"))
    assert column_of(model.predict(arrays), "prediction").tolist() == rows["label"].tolist()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda rows: (rows, "Label"), ValueError, "no column named 'Label'"),
        (lambda rows: (rows, rows["label"]), TypeError, "names of its columns"),
        (lambda rows: (rows.select("label"), "label"), ValueError, "no feature columns"),
        (lambda rows: (rows.select("b", "b", "label"), "label"), ValueError, "Two columns"),
        (
            lambda rows: (rows.withColumn("b", functions.struct("c")), "label"),
            ValueError,
            "'b' has the",
        ),
        (lambda rows: (rows.withColumn("v", functions.array("b")), "label"), ValueError, "unclear"),
        (lambda rows: (rows.limit(0), "label"), ValueError, "0 samples"),
        (lambda rows: (rows, "colour"), ValueError, "y is missing"),
    ],
)
def test_bad_frames(frame, arguments, error, message):
    with pytest.raises(error, match=message):
        MarginBoostClassifier().fit(*arguments(frame))


@pytest.mark.parametrize(("last", "message"), [([1.0], "size 1 and of size 2"), (None, "is null")])
def test_bad_vectors(spark, last, message):
    rows = list(zip([[0.0, 1.0]] * 5 + [last], [0, 1] * 3, strict=True))
    with pytest.raises(ValueError, match=message):
        MarginBoostClassifier().fit(
            spark.createDataFrame(rows, "x array<double>, label int"), "label"
        )


def test_large_ids_dates_and_numbered_names(spark):
    classes = np.arange(90) % 3
    shops = [None, *(2**60 + classes[1:]).tolist()]
    when = np.array(["2020-01-01", "2020-01-02", "2024-06-01"], "M8[us]")[classes]
    table = pa.table(
        {
            "shop": shops,
            "code": pa.array([None, *map(Decimal, shops[1:])], pa.decimal128(38)),
            "day": when.astype("M8[D]"),
            "moment": pa.array(when, pa.timestamp("us", "Asia/Tokyo")),
            "took": when - when[0],
            "id": classes,
            "label": 2**60 + classes,
        }
    )
    rows = on_spark(spark, table)
    options = {"categorical_features": ["shop", "code"], "standardize": True, "tol": 1e-6}
    with pytest.warns(UserWarning, match="'id' is used as a feature"):
        local, model = (LinearMultiSVC(**options).fit(each, "label") for each in (table, rows))
    assert model.coef_.shape == local.coef_.shape
    assert model.objective_ == pytest.approx(local.objective_, rel=1e-5)
    scores = column_of(local.decision_function(rows), "decision")
    np.testing.assert_allclose(scores, local.decision_function(table), atol=1e-12)
    predicted = column_of(MarginModel(model).transform(rows), "prediction")
    assert predicted.tolist() == table["label"].to_pylist()

    strangers = rows.withColumn("shop", functions.lit(5))
    for call in (
        lambda: MarginModel(model).transform(strangers).collect(),
        lambda: model.score(strangers, "label"),
    ):
        with pytest.warns(UserWarning, match="'shop' holds mostly") as caught:
            call()
        assert sum("never saw" in str(each.message) for each in caught) == 1


def test_the_session_s_zone_moves_no_instant(spark):
    hours, key = np.arange(96) % 24, "spark.sql.session.timeZone"
    when = pd.Timestamp("2024-03-05", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h")
    frame = pd.DataFrame({"when": when, "label": hours // 8})
    rows, usual = on_spark(spark, pa.table(frame)), spark.conf.get(key)
    try:
        spark.conf.set(key, "GMT-8")  # a name that only Java knows
        model = MarginBoostClassifier(n_estimators=3).fit(rows, "label")
        spark.conf.set(key, "PST")
        assert model.score(rows, "label") == model.score(frame, "label") == 1
    finally:
        spark.conf.set(key, usual)
    with pytest.raises(ValueError, match="had the zone -08:00 in training"):
        model.predict(frame.assign(when=when.tz_localize(None)))


def test_columns_match_by_name_in_frames_and_assembled_vectors(spark):
    years = pd.DataFrame(X, columns=range(2020, 2025))
    model = MarginBoostClassifier(n_estimators=3).fit(years, Y)
    rows = on_spark(spark, years.iloc[:, ::-1].rename(columns=str))
    assembled = VectorAssembler(inputCols=rows.columns, outputCol="features").transform(rows)
    for each in (rows, assembled.select("features")):
        assert column_of(model.predict(each), "prediction").tolist() == model.predict(X).tolist()
