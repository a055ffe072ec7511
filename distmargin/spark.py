"""Any distmargin estimator as a stage of a `pyspark.ml` pipeline."""

import posixpath
from collections.abc import Callable
from functools import partialmethod
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from distmargin import model_file
from distmargin._extras import importing

with importing("pyspark", "spark", "distmargin.spark"):
    from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters, shared
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import functions

from distmargin.data.columns import EXACT_INTEGERS
from distmargin.data.part import Named
from distmargin.engines.choice import SparkColumns
from distmargin.engines.spark import versions
from distmargin.engines.spark.columns import (
    choose_features,
    column,
    feature_columns,
    with_column,
    with_label_names,
)
from distmargin.estimators.base import BaseModel, parameters_from_json, parameters_to_json
from distmargin.estimators.loading import estimator_class, load_annotated

__all__ = ["MarginEstimator", "MarginModel"]

_PIECE_BYTES = 2**23  # of a model file, in each row of its saved table


def _setter(parameter: str) -> Callable[[Any, Any], Any]:
    return lambda self, value: self.setParams(**{parameter: value})


class _Stage(
    shared.HasFeaturesCol,  # type: ignore[misc]
    shared.HasPredictionCol,  # type: ignore[misc]
    shared.HasRawPredictionCol,  # type: ignore[misc]
    shared.HasProbabilityCol,  # type: ignore[misc]
    MLReadable,  # type: ignore[misc]
    MLWritable,  # type: ignore[misc]
):
    """The columns that both stages name, and their saving."""

    featuresCols = Param(
        Params._dummy(),
        "featuresCols",
        "plain feature columns, in place of the vector in featuresCol.",
        TypeConverters.toListString,
    )

    getFeaturesCols = partialmethod(Params.getOrDefault, "featuresCols")

    def setParams(self, **values: Any) -> Self:
        """Set any parameters by name."""
        if unknown := [name for name in values if not self.hasParam(name)]:
            names = [each.name for each in self.params]
            raise TypeError(f"{type(self).__name__} has no parameter {unknown[0]!r}, only {names}.")
        self._set(**values)
        return self

    setFeaturesCol = _setter("featuresCol")
    setFeaturesCols = _setter("featuresCols")
    setPredictionCol = _setter("predictionCol")
    setRawPredictionCol = _setter("rawPredictionCol")
    setProbabilityCol = _setter("probabilityCol")

    def write(self) -> Any:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)

    def _name(self, parameter: str) -> Any:
        """A column parameter's value. As in MLlib, an empty name turns the column off."""
        return (self.getOrDefault(parameter) or None) if self.isDefined(parameter) else None

    def _features(self) -> list[str]:
        if self._name("featuresCols") and self.isSet("featuresCol"):
            raise ValueError("Both featuresCol and featuresCols are set. Set only one of them.")
        return list(self._name("featuresCols") or [self.getFeaturesCol()])


class MarginEstimator(
    Estimator,  # type: ignore[misc]
    _Stage,
    shared.HasLabelCol,  # type: ignore[misc]
    shared.HasWeightCol,  # type: ignore[misc]
    shared.HasValidationIndicatorCol,  # type: ignore[misc]
):
    """Trains a copy of `estimator` on a Spark frame, and returns a `MarginModel`.

    Parameters
    ----------
    estimator : any distmargin estimator
        Each of its parameters, except `callbacks` and `checkpoint`, is also a `Param` of this
        stage. So a `ParamGridBuilder` can vary `stage.learning_rate`, say.

    Other Parameters
    ----------------
    featuresCol : str
        A column of ML vectors or of arrays, by default "features".
    featuresCols : list of str, optional
        Plain columns, in its place. Strings are categories or free text, and dates stay dates.
    labelCol : str
        The labels, by default "label". They need not be indexed.
    weightCol : str, optional
        The rows' weights.
    groupsCol, timesCol : str, optional
        A booster's `groups` and `times`. Each is a feature only if `featuresCols` lists it.
    initScoreCols : list of str, optional
        The columns of `init_score`, beside `featuresCols`. `transform` reads them too.
    validationIndicatorCol : str, optional
        A boolean column that marks the rows of a booster's `eval_set`.
    predictionCol, rawPredictionCol, probabilityCol : str
        The model's outputs, as in `MarginModel`.
    """

    groupsCol = Param(
        Params._dummy(), "groupsCol", "the column of the rows' groups.", TypeConverters.toString
    )
    timesCol = Param(
        Params._dummy(), "timesCol", "the column of the rows' times.", TypeConverters.toString
    )
    initScoreCols = Param(
        Params._dummy(), "initScoreCols", "the scores to start from.", TypeConverters.toListString
    )

    def __init__(self, estimator: BaseModel, **parameters: Any) -> None:
        super().__init__()
        if not isinstance(estimator, BaseModel):
            raise TypeError(
                f"MarginEstimator wraps a distmargin estimator, such as MarginBoostClassifier(), "
                f"and not {estimator!r}."
            )
        self._class, self._given = type(estimator), estimator.get_params()
        self._tunable = list(parameters_to_json(self._given))
        for name in self._tunable:
            setattr(self, name, Param(self, name, f"{name} of {self._class.__name__}."))
            self._setDefault(**{name: self._given[name]})
        self._params = None  # the list that Spark caches
        self.setParams(**parameters)

    def getEstimator(self) -> Any:
        """A new estimator with this stage's parameters."""
        current = {name: self.getOrDefault(name) for name in self._tunable}
        return self._class(**{**self._given, **current})

    setLabelCol = _setter("labelCol")
    setWeightCol = _setter("weightCol")
    getGroupsCol = partialmethod(Params.getOrDefault, "groupsCol")
    setGroupsCol = _setter("groupsCol")
    getTimesCol = partialmethod(Params.getOrDefault, "timesCol")
    setTimesCol = _setter("timesCol")
    getInitScoreCols = partialmethod(Params.getOrDefault, "initScoreCols")
    setInitScoreCols = _setter("initScoreCols")
    setValidationIndicatorCol = _setter("validationIndicatorCol")

    def _fit(self, dataset: Any) -> "MarginModel":
        estimator, features = self.getEstimator(), self._features()
        label, weight = self.getLabelCol(), self._name("weightCol")
        layout, _ = feature_columns(dataset, features)  # which refuses any that are absent
        kept = [name for name in (*features, label, weight) if name]
        options: dict[str, Any] = {}
        for argument in ("groups", "times"):
            if name := self._option(f"{argument}Col", argument):
                options[argument] = Named((name,), are_features=name in features)
                if name not in kept:
                    kept.append(name)
        if names := self._option("initScoreCols", "init_score"):
            if layout.is_vector:
                raise ValueError("initScoreCols cannot stand beside a vector. Use featuresCols.")
            options["init_score"] = names
            kept += names
        columns = list(map(column, kept))
        if indicator := self._option("validationIndicatorCol", "eval_set"):
            is_held_out = column(indicator).cast("boolean").eqNullSafe(True)
            options["eval_set"] = dataset.where(is_held_out).select(*columns), label, weight
            dataset = dataset.where(~is_held_out)
        model = MarginModel(estimator.fit(dataset.select(*columns), label, weight, **options))
        self._copyValues(model)
        return model

    def _option(self, parameter: str, argument: str) -> Any:
        """The column for an `argument` of `fit` that only some estimators take."""
        name = self._name(parameter)
        if name and not has_fit_parameter(self._class, argument):
            cure = "uses no validation rows. Filter out any that it must not train on"
            if argument == "init_score":
                cure = "takes no init_score. Use MarginBoostClassifier"
            raise ValueError(f"{self._class.__name__} {cure}, and clear {parameter}.")
        return name

    def _save(self, path: str, session: Any) -> None:
        # Spark's own JSON would turn the labels in a class_weight into strings.
        wrapped = {
            "class": self._class.__name__,
            "parameters": parameters_to_json(self.getEstimator().get_params()),
        }
        bare = self.copy()
        for name in self._tunable:
            bare.clear(bare.getParam(name))
            bare._defaultParamMap.pop(bare.getParam(name))
        store = versions.metadata_store(session)
        DefaultParamsWriter.saveMetadata(bare, path, store, {"estimator": wrapped})

    @classmethod
    def _load(cls, path: str, session: Any, metadata: dict[str, Any]) -> Self:
        wrapped = metadata["estimator"]
        parameters = parameters_from_json(wrapped["parameters"])
        return cls(estimator_class(wrapped["class"])(**parameters))


class MarginModel(Model, _Stage):  # type: ignore[misc]
    """Adds the predictions of a fitted `model`, from any engine, to a Spark frame.

    Each output that a query uses costs one pass of the model, and an empty name turns one off.
    Spark's `logLoss` metric indexes the vectors by label, so it needs the labels 0 to m - 1, all
    present in training.

    Both stages save to any path that Spark can write. A saved model is a model file in a Parquet
    table beside Spark's metadata, and holds no pickle.

    Parameters
    ----------
    model : a fitted distmargin estimator
        It stays available as the attribute `model`.

    Other Parameters
    ----------------
    featuresCol : str, optional
        As in `MarginEstimator`.
    featuresCols : list of str, optional
        The same. With neither set, the columns are those that `predict` takes.
    predictionCol : str
        By default "prediction". The label, as a double if it is a number that a double holds
        exactly. A regressor has only this output.
    rawPredictionCol : str
        By default "rawPrediction". A vector of scores, in the order of `model.classes_`. With two
        classes, they are the decision value's negative and itself.
    probabilityCol : str
        By default "probability". A vector in the same order, if the model has `predict_proba`.
    """

    def __init__(self, model: Any, **parameters: Any) -> None:
        super().__init__()
        check_is_fitted(model)
        self.model = model
        self.setParams(**parameters)

    def _transform(self, dataset: Any) -> Any:
        model = self.model
        if self._name("featuresCols") or self.isSet("featuresCol"):
            features = self._features()
        else:
            features = choose_features(dataset, model._schema)
        rows = SparkColumns(dataset, [*features, *(model._init_columns or ())])
        schema = model._schema
        if (name := self._name("rawPredictionCol")) and schema.task != "numbers":
            scores = model.decision_function(rows)
            if schema.has_one_score:  # as MLlib's two-class models give it
                scores = functions.array(-scores, scores)
            dataset = with_column(dataset, name, array_to_vector(scores))
        if (name := self._name("probabilityCol")) and hasattr(model, "predict_proba"):
            dataset = with_column(dataset, name, array_to_vector(model.predict_proba(rows)))
        if (name := self._name("predictionCol")) and schema.task != "classes":
            dataset = with_column(dataset, name, model.predict(rows))
        elif name:
            labels, classes = model.predict(rows), model.classes_
            if classes.dtype.kind in "iuf" and max(map(abs, classes.tolist())) <= EXACT_INTEGERS:
                labels = labels.cast("double")  # as Spark's evaluators want them
            dataset = with_column(dataset, name, labels)
            dataset = with_label_names(dataset, name, classes, model._label_names)
        return dataset

    def _save(self, path: str, session: Any) -> None:
        # Through Spark, so that every path that it can write to works, with its credentials.
        content = model_file.pack(*self.model._contents())
        starts = range(0, len(content), _PIECE_BYTES)
        pieces = [(start, content[start : start + _PIECE_BYTES]) for start in starts]
        DefaultParamsWriter.saveMetadata(self, path, versions.metadata_store(session))
        table = session.createDataFrame(pieces, "start long, bytes binary")
        table.write.parquet(posixpath.join(path, "data"))

    @classmethod
    def _load(cls, path: str, session: Any, metadata: dict[str, Any]) -> Self:
        pieces = session.read.parquet(posixpath.join(path, "data")).select("start", "bytes")
        content = b"".join(piece for _, piece in sorted(pieces.collect()))
        return cls(load_annotated(path, dict, content)[0])


class _Writer(MLWriter):  # type: ignore[misc]
    def __init__(self, stage: _Stage) -> None:
        super().__init__()
        self._stage = stage

    def _handleOverwrite(self, path: str) -> None:
        versions.remove_saved_stage(self.sparkSession, path, super()._handleOverwrite)

    def saveImpl(self, path: str) -> None:
        self._stage._save(path, self.sparkSession)


class _Reader(MLReader):  # type: ignore[misc]
    def __init__(self, kind: type[_Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(
            path, versions.metadata_store(self.sparkSession)
        )
        if metadata["class"] != f"{self._kind.__module__}.{self._kind.__name__}":
            raise ValueError(f"{path} holds a {metadata['class']}. Load it with that class.")
        stage = self._kind._load(path, self.sparkSession, metadata)
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
