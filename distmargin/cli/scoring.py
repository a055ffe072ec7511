"""`distmargin predict` and `distmargin evaluate`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np
import pyarrow as pa
from sklearn.base import is_regressor

from distmargin.cli.console import activity, counted, say, say_table, warn
from distmargin.cli.reasons import Reasons
from distmargin.cli.row_sample import RowSample
from distmargin.estimators.access import describe_target, has_contributions, needs_init_score
from distmargin.files import output
from distmargin.files.formats.base import shown
from distmargin.files.options import ReadOptions
from distmargin.files.scoring import ScoringBatch, ScoringData
from distmargin.files.signature import Signature, load_model
from distmargin.metrics import Metrics, RegressionMetrics
from distmargin.metrics import evaluate as evaluate_rows

_MOST_CLASSES_IN_MATRIX = 12


def predict(
    model_path: str,
    pattern: str,
    path: str,
    keep: Sequence[str],
    proba: bool,
    explain: int | None,
    label: str | None,
    ignore: Sequence[str],
    options: ReadOptions,
) -> None:
    model, signature = _load(model_path)
    if proba and not hasattr(model, "predict_proba"):
        raise ValueError(
            f"{model_path} holds a {type(model).__name__}, which estimates no probabilities. "
            "Leave out --proba, or train a booster."
        )
    if explain and not has_contributions(model):
        cause = f"a {type(model).__name__}, which has no contributions"
        cure = "train a booster or a linear SVM"
        if hasattr(model, "predict_contributions"):
            cause, cure = "trees from a release that did not keep their weights", "train it again"
        raise ValueError(f"{model_path} holds {cause}. Leave out --explain, or {cure}.")
    reasons = Reasons(model, signature, explain or 0)
    data = ScoringData(pattern, options, signature, label=label, ignored=ignore, keep=keep)
    is_piped = path == output.STANDARD_OUTPUT
    if not is_piped:
        output.check_writable(path, "--output", output.identities(model_path, pattern))
    schema = _schema(data, np.zeros(1) if is_regressor(model) else model.classes_, proba, reasons)
    n_rows = 0
    with output.table_writer(path, schema) as write:
        for rows in _with_progress(data, "Predicting"):
            columns = [*rows.kept, pa.array(predicted := model.predict(rows.features))]
            if proba:
                columns += map(pa.array, np.asfortranarray(model.predict_proba(rows.features)).T)
            if explain:
                columns += reasons.columns(rows.features, predicted)
            write(pa.table(columns, schema.names).cast(schema))
            n_rows += len(rows)
    say(
        f"Read {counted(n_rows, 'row')} from {pattern} ({data.fileset.first.summary})", err=is_piped
    )
    if not is_piped:
        say(f"Wrote {path}")


def evaluate(
    model_path: str,
    pattern: str,
    as_json: bool,
    label: str | None,
    ignore: Sequence[str],
    options: ReadOptions,
) -> None:
    model, signature = _load(model_path)
    data = ScoringData(pattern, options, signature, needs_label=True, label=label, ignored=ignore)
    metrics = measure(model, data)
    if as_json:
        click.echo(json.dumps(metrics.to_json(), indent=2))
    else:
        say_metrics(metrics, pattern)


def measure(
    model: Any, data: ScoringData, sample: RowSample | None = None
) -> Metrics | RegressionMetrics:
    total = RegressionMetrics() if is_regressor(model) else Metrics.empty(model.classes_)
    for rows in _with_progress(data, "Evaluating"):
        total += evaluate_rows(model, rows.features, rows.labels)
        if sample is not None:
            sample.add(rows.features)
    name = data.fileset.name
    if not total.n_rows:
        raise ValueError(f"{name} has no labelled rows. Check that it was saved whole.")
    if isinstance(total, Metrics) and total.n_unknown:
        warn(
            f"{name}: rows whose label the model never saw count as wrong "
            f"({total.n_unknown:,} of {total.n_rows:,}), such as {shown(data.unknown_label)}."
        )
    return total


def say_metrics(metrics: Metrics | RegressionMetrics, source: str) -> None:
    if isinstance(metrics, RegressionMetrics):
        errors = f"RMSE {metrics.rmse:.5g}, MAE {metrics.mae:.5g}, R2 {metrics.r2:.4f}"
        say(f"{errors} on {counted(metrics.n_rows, 'row')} of {source}")
        return
    loss = "" if metrics.log_loss is None else f", log loss {metrics.log_loss:.4f}"
    auc = "" if metrics.auc is None or np.isnan(metrics.auc) else f", AUC {metrics.auc:.4f}"
    rows = counted(metrics.n_rows, "row")
    say(f"Accuracy {metrics.accuracy:.2%}{loss}{auc} on {rows} of {source}")
    classes = metrics.classes.tolist()
    per_class = zip(classes, metrics.support, metrics.precision, metrics.recall, strict=True)
    lines = [[name, f"{count:,}", *map(_percent, shares)] for name, count, *shares in per_class]
    say()
    say_table([["class", "rows", "precision", "recall"], *lines])
    if len(classes) <= _MOST_CLASSES_IN_MATRIX:
        counts = zip(classes, metrics.confusion.tolist(), strict=True)
        lines = [[name, *(f"{count:,}" for count in row)] for name, row in counts]
        say()
        say_table([["true \\ predicted", *classes], *lines])


def _load(path: str) -> tuple[Any, Signature]:
    model, signature = load_model(path)
    has_several = signature.schema.task != "classes" and len(signature.schema.classes) > 1
    if has_several or needs_init_score(model):
        has = f"has {describe_target(model)}" if has_several else "needs an init_score"
        raise ValueError(
            f"The model in {path} {has}, which the command cannot serve. Use distmargin.load in "
            "Python, or export it to ONNX."
        )
    return model, signature


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"


def _schema(data: ScoringData, classes: Any, proba: bool, reasons: Reasons) -> Any:
    predictions = pa.array(classes)
    fields = [*data.kept_fields, pa.field("prediction", predictions.type)]
    if proba:
        names = predictions.cast(pa.string()).to_pylist()
        fields += [pa.field(f"probability_{name}", pa.float64()) for name in names]
    fields += reasons.fields
    name, count = Counter(each.name for each in fields).most_common(1)[0]
    if count > 1:
        raise ValueError(f"The output has its own column {name!r}, so --keep cannot copy that one.")
    return pa.schema(fields)


def _with_progress(data: ScoringData, title: str) -> Iterator[ScoringBatch]:
    n_rows = 0
    with activity(title) as update:
        for rows in data:
            yield rows
            n_rows += len(rows)
            update(n_rows, rows.share_read)
    for note in data.notes():
        warn(note)
