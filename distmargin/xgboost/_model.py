"""A fitted model: it predicts through XGBoost, and turns into a booster that stands alone."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from distmargin._types import Array
from distmargin.compute.threads import Threads
from distmargin.data.schema import Schema
from distmargin.data.table import Table, chunks_of
from distmargin.xgboost import _ubjson
from distmargin.xgboost._features import cells, feature_types
from distmargin.xgboost._margins import centred
from distmargin.xgboost._objective import MarginObjective
from distmargin.xgboost._trees import Trees

_FORMAT_VERSION = [3, 2, 0]  # of XGBoost's model format; later versions read it


@dataclass(frozen=True)
class Model:
    schema: Schema
    objective: MarginObjective
    skip_zeros: bool
    trees: Trees
    rows_digest: str | None = None  # of the last fit's training rows

    @property
    def n_rounds(self) -> int:
        return len(self.trees.sizes) // len(self.schema.classes)

    def scores(self, table: Table, threads: Threads) -> Array:
        """Margin vectors, shape (n, m)."""
        return centred(self.raw_scores([table], threads))

    def raw_scores(self, tables: Sequence[Table], threads: Threads) -> Array:
        """XGBoost's own: float32 (n, m)."""
        predict = functools.partial(self._predictor.inplace_predict, predict_type="margin")
        pieces = threads.map(lambda each: predict(cells(each, self.skip_zeros)), chunks_of(tables))
        return np.concatenate([np.empty((0, len(self.schema.classes)), np.float32), *pieces])

    def first(self, n_rounds: int) -> "Model":
        """The model as it was after so many rounds."""
        rounds = self.trees.split(len(self.schema.classes))[:n_rounds]
        return replace(self, trees=Trees.join(rounds))

    def each_round(self) -> Iterator["Model"]:
        """Models of one round each, whose scores add up to this one's."""
        return (replace(self, trees=each) for each in self.trees.split(len(self.schema.classes)))

    def standalone_booster(self) -> xgboost.Booster:
        """A booster that also knows the column names, categories and classes."""
        document = self._document()
        learner, schema = document["learner"], self.schema
        learner["attributes"] = {
            "loss": self.objective.loss,
            "margin": self.objective.margin,
            "classes": json.dumps(schema.classes.tolist()),
            "categories": json.dumps(
                {key: each.tolist() for key, each in schema.categories.items()}
            ),
        }
        if schema.names and not set("".join(schema.names)) & set("[]<"):  # XGBoost forbids these
            learner["feature_names"] = list(schema.names)
        if schema.categories and all(map(_can_recode, schema.categories.values())):
            learner["gradient_booster"]["model"]["cats"] = _recoding_table(schema)
        return xgboost.Booster(model_file=_ubjson.dumps(document))

    @functools.cached_property
    def _predictor(self) -> xgboost.Booster:
        # Our threads share it, each on its own chunk.
        return xgboost.Booster({"nthread": 1}, model_file=_ubjson.dumps(self._document()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))  # without the cached booster

    def _document(self) -> dict[str, Any]:
        """The trees in XGBoost's model format, for coded rows."""
        n_classes, n_trees = len(self.schema.classes), len(self.trees.sizes)
        model = {
            "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(n_trees)},
            "iteration_indptr": list(range(0, n_trees + 1, n_classes)),
            "tree_info": list(range(n_classes)) * self.n_rounds,
            "trees": self.trees.documents(self.schema.n_features),
        }
        learner = {
            "attributes": {},
            "feature_names": [],
            "feature_types": feature_types(self.schema),
            "gradient_booster": {"name": "gbtree", "model": model},
            "learner_model_param": {
                "base_score": json.dumps([0.0] * n_classes),
                "boost_from_average": "0",
                "num_class": str(n_classes),
                "num_feature": str(self.schema.n_features),
                "num_target": "1",
            },
            "objective": {
                "name": self.objective.booster_params(n_classes)["objective"],
                "softmax_multiclass_param": {"num_class": str(n_classes)},
            },
        }
        return {"learner": learner, "version": _FORMAT_VERSION}


def _can_recode(categories: Array) -> bool:
    """XGBoost matches integers and strings; 3.2 mishandles wide unsigned and non-ASCII ones."""
    if categories.dtype == object:
        return len(categories) > 0 and "".join(categories).isascii()
    return len(categories) > 0 and (categories.dtype.kind == "i" or categories.dtype == np.uint8)


def _recoding_table(schema: Schema) -> Any:
    """The table with which XGBoost matches a frame's categories by value, made by XGBoost."""
    columns: dict[int, Any] = {feature: [0.0] for feature in range(schema.n_features)}
    for feature, values in schema.categories.items():
        columns[feature] = pd.Categorical.from_codes([0], values)
    row = xgboost.DMatrix(pd.DataFrame(columns), [0.0], enable_categorical=True, nthread=1)
    booster = xgboost.train({"nthread": 1}, row, num_boost_round=1)
    return _ubjson.loads(booster.save_raw("ubj"))["learner"]["gradient_booster"]["model"]["cats"]
