"""From an estimator to a whole graph: scores, then labels and probabilities."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from distmargin.boosting.model.boosted import BoostedModel
from distmargin.boosting.objectives.classes import Classes
from distmargin.boosting.objectives.labels import Labels
from distmargin.boosting.objectives.links import Link
from distmargin.boosting.objectives.numbers import Numbers
from distmargin.boosting.objectives.tweedie import Tweedie
from distmargin.data.schema import Schema
from distmargin.estimators.access import init_columns, schema_of, scorer_of
from distmargin.estimators.boosted_trees import BoostedTrees
from distmargin.estimators.costs import cost_matrix
from distmargin.estimators.linear_svm import LinearMultiSVC
from distmargin.export._forest import forest_scores
from distmargin.export._graph import Graph
from distmargin.export._inputs import Inputs, input_names
from distmargin.svm.features.coding import Coding

_OUTPUTS = ("label", "scores", "probabilities")


def to_onnx(model: Any) -> onnx.ModelProto:
    """A fitted booster or `LinearMultiSVC` as an ONNX model, to write with `onnx.save`.

    **Inputs.** A model with neither column names nor categories takes one float64 matrix, `X`. Any
    other takes a vector for each training column, under its name or else as `x0`, `x1` and so on. A
    name that is empty, or is an output's, gets underscores after it until it is unique. Sparse rows
    must be made dense.

    | Column | Type | A missing cell |
    |---|---|---|
    | Numbers, booleans, dates (days since 1970) and other times (days) | float64 | NaN |
    | Categories that are strings | string | Any string that is not a category |
    | Other categories | float64, or int64 if one is beyond 2**53 | Any number that is not one |
    | Free text, which the graph does not read | string | Any string |

    A string must be exactly a category, without the padding that the command drops from files.
    Dates with a time zone count from 1970 in UTC, and the graph holds the zone's offsets.
    Numbers are float64 because rounding to float32 can carry one across a split's threshold. Where
    an SVM's `predict` refuses a missing number, its graph gives NaN scores and a meaningless label.

    **Outputs.** `label`, `scores` and, for a booster, `probabilities` are those of `predict`,
    `decision_function` and `predict_proba`. A runtime may add the trees in another order, so a
    label can differ where two scores tie. The metadata has the classes as JSON, under "classes".

    A regressor has the one output `prediction`. A model that was fitted with `init_score` has a
    last input of that name, shape (n, k), where k is 1 with two classes.

    **Limits.** A margin loss of your own is refused, unless its link is the softmax.
    ONNX cannot split or hash text as we do, so a model that uses a column's words, or
    statistics of free text, is refused.

    Graphs use opset 21 and `ai.onnx.ml` 5, whose `TreeEnsemble` has float64 sums and
    splits on sets. A file holds at most 2 GiB, so a larger forest is refused. A leaf takes about 60
    bytes, or 48 + 4m in MarginBoost, whose trees give an index from which its m values are fetched.
    """
    if not isinstance(model, BoostedTrees | LinearMultiSVC):
        raise ValueError(
            f"{type(model).__name__} cannot be exported to ONNX; only the boosters and "
            "LinearMultiSVC can. Train one of those, or serve this model from Python."
        )
    schema, scorer, classes = schema_of(model), scorer_of(model), schema_of(model).classes
    start = [] if init_columns(model) is None else ["init_score"]
    names = input_names(
        schema, [*(["prediction"] if schema.task == "numbers" else _OUTPUTS), *start]
    )
    graph = Graph(reserved=[*names, *start])
    inputs = Inputs(graph, schema, names)
    if not isinstance(scorer, BoostedModel):
        scores = _linear_scores(graph, inputs, schema, model)
        _add_decision(graph, scores, scores, classes)
    else:
        sums, objective = forest_scores(graph, inputs, scorer, schema), scorer.objective
        if start:
            width = 1 if schema.has_one_score else len(classes)
            effects = objective.offsets(np.eye(width)) * scorer.scale
            given = graph.input("init_score", np.float64, width)
            sums = graph("Add", sums, graph("MatMul", given, effects))
        if isinstance(objective, Numbers):
            _add_numbers(graph, sums, objective)
        elif isinstance(objective, Labels):
            _add_labels(graph, sums, objective)
        else:
            assert isinstance(objective, Classes)
            _add_classes(graph, sums, objective, schema, model.costs)
    return graph.finish(type(model).__name__, {"classes": json.dumps(classes.tolist())})


def _add_numbers(graph: Graph, sums: str, objective: Numbers) -> None:
    found = graph("Add", graph("Mul", sums, objective.spreads), objective.centres)
    if isinstance(objective, Tweedie):
        found = graph("Exp", found)
    elif type(objective).predictions is not Numbers.predictions:
        raise ValueError(f"The link of {type(objective).__name__} cannot be exported to ONNX.")
    if objective.n_scores == 1:
        graph.output("prediction", graph("Gather", found, 0, axis=1), np.float64)
    else:
        graph.output("prediction", found, np.float64, objective.n_scores)


def _add_labels(graph: Graph, sums: str, objective: Labels) -> None:
    m, losses = objective.n_scores, _softplus(graph, graph("Mul", sums, -objective.slope))
    graph.output("label", graph.to_index(graph("Greater", sums, 0.0)), np.int64, m)
    graph.output("scores", sums, np.float64, m)
    graph.output("probabilities", graph("Exp", graph("Neg", losses)), np.float64, m)


def _add_classes(graph: Graph, sums: str, objective: Classes, schema: Schema, costs: Any) -> None:
    if schema.coding:
        raise ValueError(
            "This model's own loss has a link that cannot be exported to ONNX. Fit it with a "
            "built-in loss, or serve it from Python."
        )
    probabilities = graph("Softmax", _LOGITS[objective.link](graph, sums), axis=1)
    scores = merits = _centred(graph, sums)
    if costs is not None:
        merits = graph("MatMul", probabilities, -cost_matrix(costs, schema))
    _add_decision(graph, scores, merits, schema.classes)
    graph.output("probabilities", probabilities, np.float64, len(schema.classes))


def _add_decision(graph: Graph, scores: str, merits: str, classes: Any) -> None:
    """The label is the class of the largest of the `merits`."""
    best = graph("ArgMax", merits, axis=1, keepdims=0)
    graph.output("label", graph("Gather", classes, best), classes.dtype)
    if len(classes) > 2:
        graph.output("scores", scores, np.float64, len(classes))
    else:
        first, second = (graph("Gather", scores, index, axis=1) for index in (0, 1))
        graph.output("scores", graph("Sub", second, first), np.float64)


def _linear_scores(graph: Graph, inputs: Inputs, schema: Schema, model: Any) -> str:
    if schema.worded:
        raise ValueError(
            f"Column {schema.name_of(min(schema.worded))} is read as words, which ONNX cannot "
            "split as we do. Fit with text_features=False, or serve this model from Python."
        )
    coding, coef = Coding(schema), model.coef_.T
    start, terms = coding.n_numbers, []
    if coding.n_numbers:
        terms.append(graph("MatMul", inputs.matrix(coding.numeric(), {}), coef[:start]))
    for feature in coding.categorical:
        size = len(coding.schema.categories[feature])
        rows = np.pad(coef[start : start + size], [(0, 1), (0, 0)])  # zeros for a missing category
        terms.append(graph("Gather", rows, inputs.look_up(feature, np.arange(size), size)))
        start += size
    add = functools.partial(graph, "Add")
    return add(functools.reduce(add, terms), model.intercept_)


def _centred(graph: Graph, scores: str) -> str:
    return graph("Sub", scores, graph("ReduceMean", scores, [1]))


def _softplus(graph: Graph, values: str) -> str:
    """log(1 + exp(values)), spelt out because runtimes may have Softplus only in float32."""
    small = graph("Exp", graph("Neg", graph("Abs", values)))
    return graph("Add", graph("Max", values, 0.0), graph("Log", graph("Add", small, 1.0)))


# Each link's log probabilities, up to a constant, from the sums of its trees.
_LOGITS: dict[Link, Callable[[Graph, str], str]] = {
    "softmax": lambda graph, sums: sums,
    "logit": lambda graph, sums: _softplus(graph, _centred(graph, sums)),
    "one_against_all": lambda graph, sums: graph("Neg", _softplus(graph, graph("Mul", sums, -2.0))),
}
