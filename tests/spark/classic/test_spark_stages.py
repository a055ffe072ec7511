"""The `pyspark.ml` stages."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IndexToString, StringIndexer, VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions
from samples import numbers
from spark_samples import column_of, on_spark, trees_of

from distmargin import (
    BoostedRegressor,
    LinearMultiSVC,
    MarginBoostClassifier,
    load,
)
from distmargin.metrics import evaluate
from distmargin.spark import MarginEstimator, MarginModel

from .rows import X, Y


@pytest.fixture(scope="module")
def pipeline_rows(spark):
    rows = pd.DataFrame(X, columns=list("abcde")).assign(label=Y, weight=1.0 + Y)
    return on_spark(spark, rows.assign(held_out=np.arange(len(X)) % 4 == 0))


def test_cross_validated_pipeline_saves_and_loads(pipeline_rows, tmp_path):
    booster = MarginBoostClassifier(n_estimators=4, class_weight={0: 2.0})
    stage = MarginEstimator(booster, weightCol="weight")
    assembler = VectorAssembler(inputCols=list("abcde"), outputCol="features")
    search = CrossValidator(
        estimator=Pipeline(stages=[assembler, stage]),
        estimatorParamMaps=ParamGridBuilder().addGrid(stage.max_leaf_nodes, [2, 12]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    search.fit(pipeline_rows).save(str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(str(tmp_path / "search"))
    assert loaded.getEstimator().getStages()[1].getEstimator().get_params() == booster.get_params()
    assert loaded.getEstimator().getStages()[1].getWeightCol() == "weight"
    assert loaded.avgMetrics[1] < loaded.avgMetrics[0]

    local = booster.set_params(max_leaf_nodes=12).fit(X, Y, 1.0 + Y)
    rows = loaded.transform(pipeline_rows).collect()
    assert [row.prediction for row in rows] == local.predict(X).tolist()
    assert np.array_equal([row.probability for row in rows], local.predict_proba(X))
    assert np.array_equal([row.rawPrediction for row in rows], local.decision_function(X))


def test_costs_and_prediction_sets_are_as_in_memory(pipeline_rows, tmp_path):
    costs = pd.DataFrame([[0, 1, 1], [9, 0, 9], [1, 1, 0]], [2, 0, 1], [2, 0, 1])
    booster = MarginBoostClassifier(n_estimators=4, costs=costs)
    MarginEstimator(booster, featuresCols=list("abcde")).save(str(tmp_path / "stage"))
    stage = MarginEstimator.load(str(tmp_path / "stage")).fit(pipeline_rows)
    rows = stage.model.predict_set(stage.transform(pipeline_rows)).collect()
    assert [row.prediction for row in rows] == booster.fit(X, Y).predict(X).tolist()
    assert [row.prediction_set for row in rows] == booster.predict_set(X).tolist()
    assert (booster.predict(X) != booster.predict_proba(X).argmax(axis=1)).any()


def test_stage_with_plain_columns_and_validation_rows(pipeline_rows):
    booster = MarginBoostClassifier(n_estimators=4)
    stage = MarginEstimator(booster, featuresCols=["c", "a"], validationIndicatorCol="held_out")
    model = stage.setPredictionCol("guess").setProbabilityCol("").fit(pipeline_rows)
    assert not hasattr(booster, "classes_")
    kept, rows = np.arange(len(X)) % 4 > 0, X[:, [2, 0]]
    booster.fit(rows[kept], Y[kept], eval_set=(rows[~kept], Y[~kept]))
    assert trees_of(model.model, rows) == trees_of(booster, rows)
    added = model.transform(pipeline_rows).dtypes[len(pipeline_rows.columns) :]
    assert added == [("rawPrediction", "vector"), ("guess", "double")]
    with pytest.raises(ValueError, match="no column named 'features'"):
        MarginEstimator(booster).fit(pipeline_rows)
    with pytest.raises(ValueError, match="uses no validation rows"):
        MarginEstimator(LinearMultiSVC(), featuresCol="a", validationIndicatorCol="held_out").fit(
            pipeline_rows
        )
    with pytest.raises(TypeError, match="no parameter 'labelcol'"):
        MarginEstimator(booster, labelcol="y")


def test_a_stage_reads_text_and_timestamps(spark, tmp_path):
    rows = pd.DataFrame({"label": Y, "note": [f"kind{y} número {i}" for i, y in enumerate(Y)]})
    rows["when"] = pd.date_range("2024-01-01", periods=len(Y), freq="7h", tz="America/Denver")
    rows.loc[::9, "note"] = None
    recipes = [("words", "note"), ("weekday", "when")]
    booster = MarginBoostClassifier(n_estimators=3, derived_features=recipes)
    stage = MarginEstimator(booster, featuresCols=["note", "when"], timesCol="when")
    stage.setParams(text_features=["note"]).save(str(tmp_path / "stage"))
    stage, frame = MarginEstimator.load(str(tmp_path / "stage")), on_spark(spark, rows)
    model = stage.fit(frame)
    assert model.model.derived_features_ == ["words(note)", "weekday(when)"]
    local = stage.getEstimator().fit(rows, "label", times="when")
    found = [row.probability for row in model.transform(frame).sort("when").collect()]
    assert np.array_equal(found, local.predict_proba(rows))


def test_a_stage_s_groups_and_times_are_features_only_if_listed(pipeline_rows, tmp_path):
    booster = MarginBoostClassifier(n_estimators=2)
    stage = MarginEstimator(booster, featuresCols=["c", "a"], groupsCol="held_out")
    stage.setTimesCol("a").save(str(tmp_path / "stage"))
    stage = MarginEstimator.load(str(tmp_path / "stage"))
    assert (stage.getGroupsCol(), stage.getTimesCol()) == ("held_out", "a")
    assert stage.fit(pipeline_rows).model.feature_names_in_.tolist() == ["c", "a"]

    rows = VectorAssembler(inputCols=list("abc"), outputCol="vector").transform(pipeline_rows)
    rows = rows.withColumn("user", functions.when(functions.col("a") > 0, "known"))
    with pytest.raises(ValueError, match="groups is missing"):
        MarginEstimator(booster, featuresCol="vector", groupsCol="user").fit(rows)
    with pytest.raises(ValueError, match="times is missing"):
        booster.fit(rows["vector", "label", "user"], "label", times="user")
    with pytest.raises(ValueError, match="clear timesCol"):
        MarginEstimator(LinearMultiSVC(), featuresCol="vector", timesCol="a").fit(rows)


def test_saved_stages_of_the_first_format_load(pipeline_rows):
    folder = Path(__file__).parents[2] / "models" / "v1" / "spark"
    stage = MarginEstimator.load(str(folder / "estimator"))
    assert (stage.getFeaturesCols(), stage.getEstimator().C) == (["a", "b"], 0.5)
    model = MarginModel.load(str(folder / "model"))
    rows = model.transform(pipeline_rows.limit(6)).collect()
    expected = json.loads((folder / "predictions.json").read_text())
    assert [row.prediction for row in rows] == expected["prediction"]
    margins = np.array(expected["decision"])
    assert np.allclose([row.rawPrediction for row in rows], np.column_stack([-margins, margins]))
    with pytest.raises(ValueError, match=r"holds a distmargin\.spark\.MarginModel"):
        MarginEstimator.load(str(folder / "model"))


def test_index_to_string_reads_the_prediction(pipeline_rows, tmp_path):
    names = np.array(["oak", "fir", "yew"])
    tree = functions.array(*map(functions.lit, names.tolist()))[functions.col("label").cast("int")]
    rows = pipeline_rows.select(*"abcde", tree.alias("tree"))
    indexed = StringIndexer(inputCol="tree", outputCol="label").fit(rows).transform(rows)
    stage = MarginEstimator(MarginBoostClassifier(n_estimators=3), featuresCols=list("abcde"))
    stage.fit(indexed).model.save(tmp_path / "model.dmm")
    model = load(tmp_path / "model.dmm")
    expected = model.predict(X).astype(int)
    labels = np.array(indexed.schema["label"].metadata["ml_attr"]["vals"])
    assert np.mean(labels[expected] == names[Y]) > 0.6
    to_string = IndexToString(inputCol="prediction", outputCol="name")
    for predicted in (MarginModel(model).transform(rows), model.predict(rows)):
        assert column_of(to_string.transform(predicted), "name").tolist() == [*labels[expected]]


def test_counts_with_an_exposure_and_a_regressor_as_a_stage(spark):
    rows = pd.DataFrame(numbers()[0][:, :3], columns=["a", "b", "start"])
    rows["count"] = np.rint(np.exp(rows.a / 2 + rows.start / 2))
    frame = spark.createDataFrame(rows).repartition(2)
    model = BoostedRegressor(loss="poisson", n_estimators=4, derived_features=False)
    expected = model.fit(rows, "count", init_score="start").predict(rows)
    found = model.fit(frame, "count", init_score="start").predict(frame).toPandas()
    assert sorted(found.prediction) == sorted(expected)
    assert model.score(frame, "count") == pytest.approx(model.score(rows, "count"))

    stage = MarginEstimator(
        model, featuresCols=["a", "b"], labelCol="count", initScoreCols=["start"]
    )
    assert sorted(stage.fit(frame).transform(frame).toPandas().prediction) == sorted(expected)

    ids = rows.assign(id=range(len(rows)))
    found = model.fit(ids, "count", init_score="start").predict(frame).toPandas()
    assert sorted(found.prediction) == sorted(model.predict(ids))

    rows["count"], frame = rows["count"] > 1, frame.withColumn("count", frame["count"] > 1)
    classifier = MarginBoostClassifier(n_estimators=4).fit(rows, "count", init_score="start")
    losses = [evaluate(classifier, each, "count").log_loss for each in (rows, frame)]
    assert losses[0] == pytest.approx(losses[1])
