"""`distmargin predict` and `distmargin evaluate`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pyarrow as pa

from distmargin._types import Array
from distmargin.cli.console import activity, counted, say, say_table, warn
from distmargin.cli.reasons import Reasons
from distmargin.cli.row_sample import RowSample
from distmargin.estimators.access import has_contributions
from distmargin.files import output
from distmargin.files.formats.base import shown
from distmargin.files.options import ReadOptions
from distmargin.files.scoring import ScoringBatch, ScoringData
from distmargin.files.signature import Signature, load_model
from distmargin.metrics import AnyMetrics, LabelMetrics, Metrics, RegressionMetrics
from distmargin.metrics import evaluate as evaluate_rows

_MOST_CLASSES_IN_MATRIX = 12


def predict(
    model_path: str,
    pattern: str,
    path: str,
    keep: Sequence[str],
    proba: bool,
    explain: int | None,
    labels: Sequence[str],
    init_score: Sequence[str],
    ignore: Sequence[str],
    options: ReadOptions,
) -> None:
    model, signature = load_model(model_path)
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
    data = ScoringData(
        pattern, options, signature, labels=labels, init_score=init_score, ignored=ignore, keep=keep
    )
    is_piped = path == output.STANDARD_OUTPUT
    if not is_piped:
        output.check_writable(path, "--output", output.identities(model_path, pattern))
    schema = _schema(data, signature, proba, reasons)
    n_rows = 0
    with output.table_writer(path, schema) as write:
        for rows in _with_progress(data, "Predicting"):
            predicted = model.predict(rows.features, **rows.start)
            columns = [*rows.kept, *_as_columns(predicted)]
            if proba:
                columns += _as_columns(model.predict_proba(rows.features, **rows.start))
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
    labels: Sequence[str],
    init_score: Sequence[str],
    ignore: Sequence[str],
    options: ReadOptions,
) -> None:
    model, signature = load_model(model_path)
    data = ScoringData(
        pattern,
        options,
        signature,
        needs_label=True,
        labels=labels,
        init_score=init_score,
        ignored=ignore,
    )
    metrics = measure(model, data)
    if as_json:
        click.echo(json.dumps(metrics.to_json(), indent=2))
    else:
        say_metrics(metrics, pattern)


def measure(model: Any, data: ScoringData, sample: RowSample | None = None) -> AnyMetrics:
    total: AnyMetrics | None = None
    for rows in _with_progress(data, "Evaluating"):
        found = evaluate_rows(model, rows.features, rows.labels, **rows.start)
        total = found if total is None else total + found
        if sample is not None:
            sample.add(rows.features)
    name = data.fileset.name
    if total is None:
        raise ValueError(f"{name} has no labelled rows. Check that it was saved whole.")
    if isinstance(total, Metrics) and total.n_unknown:
        total = replace(total, _unknown_label=data.unknown_label)  # and not its stand-in
        warn(
            f"{name}: rows whose label the model never saw count as wrong "
            f"({total.n_unknown:,} of {total.n_rows:,}), such as {shown(data.unknown_label)}."
        )
    return total


def say_metrics(metrics: AnyMetrics, source: str) -> None:
    if isinstance(metrics, RegressionMetrics):
        errors = f"RMSE {metrics.rmse:.5g}, MAE {metrics.mae:.5g}, R2 {metrics.r2:.4f}"
        errors += "".join(f", {k.replace('_', ' ')} {v:.5g}" for k, v in metrics.of_loss.items())
        say(f"{errors} on {counted(metrics.n_rows, 'row')} of {source}")
        return
    loss = "" if metrics.log_loss is None else f", log loss {metrics.log_loss:.4f}"
    auc = "" if metrics.auc is None or np.isnan(metrics.auc) else f", AUC {metrics.auc:.4f}"
    rows = counted(metrics.n_rows, "row")
    say(f"Accuracy {metrics.accuracy:.2%}{loss}{auc} on {rows} of {source}")
    say()
    if isinstance(metrics, LabelMetrics):
        lines = [[name, *_class_figures(each, 1)] for name, each in metrics.per_label.items()]
        say_table([["label", "rows", "precision", "recall"], *lines])
        return
    classes = metrics.classes.tolist()
    lines = [[name, *_class_figures(metrics, c)] for c, name in enumerate(classes)]
    say_table([["class", "rows", "precision", "recall"], *lines])
    if len(classes) <= _MOST_CLASSES_IN_MATRIX:
        counts = zip(classes, metrics.confusion.tolist(), strict=True)
        lines = [[name, *(f"{count:,}" for count in row)] for name, row in counts]
        say()
        say_table([["true \\ predicted", *classes], *lines])


def _class_figures(metrics: Metrics, c: int) -> list[str]:
    shares = metrics.precision[c], metrics.recall[c]
    return [f"{metrics.support[c]:,}", *("-" if np.isnan(e) else f"{e:.1%}" for e in shares)]


def _as_columns(results: Array) -> list[Any]:
    return list(map(pa.array, np.asfortranarray(results.reshape(len(results), -1)).T))


def _schema(data: ScoringData, signature: Signature, proba: bool, reasons: Reasons) -> Any:
    classes = pa.array(signature.schema.classes)
    kind = {"classes": classes.type, "labels": pa.int64(), "numbers": pa.float64()}
    fields = data.kept_fields
    fields += [pa.field(f"prediction{e}", kind[signature.schema.task]) for e in signature.suffixes]
    if proba:
        names = classes.cast(pa.string()).to_pylist()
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
            update(counted(n_rows, "row"), rows.share_read)
    for note in data.notes():
        warn(note)
