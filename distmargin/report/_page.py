"""What the HTML report says, section by section."""

from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distmargin._version import __version__
from distmargin.estimators.access import describe_target, describe_validation, schema_of
from distmargin.metrics import AnyMetrics, Metrics, RegressionMetrics, unknown_label
from distmargin.report import _plots as plots
from distmargin.report._decisions import cost_facts, decision_parts
from distmargin.report._effects import Effects
from distmargin.report._markup import Markup, folded_table, part, picture, table, tag
from distmargin.report._names import look_alike, shown
from distmargin.report._plan import plan_parts, word_parts

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_NO_VALUE = "\N{EN DASH}"
_MOST_MISTAKES = 10
# These do not shape the model, and a checkpoint's URL may hold a password.
_UNLISTED = {"callbacks", "checkpoint", "n_jobs", "verbose"}


def html_report(
    models: Mapping[str, Any],
    metrics: Mapping[str, AnyMetrics] | None = None,
    *,
    X: Any = None,
    title: str = "Model report",
    note: str = "",
) -> str:
    """One HTML page about fitted models, with no scripts and no links to other files.

    A table compares the models, and regressors by their errors. For each there follow:

    - its training curves, feature importances and settings;
    - for a booster, `validation_`, `plan_`, `trials_` and each class's most telling words;
    - with metrics, its confusion matrix, commonest mistakes, precision and recall;
    - with metrics of probabilities, how often each tenth of probability came true, with Wilson's
      95% interval. The claim is the second class's if there are two, and otherwise the largest;
    - with those too, the trade between the kinds of error. Two classes show both errors and any
      `costs` along the threshold, and more show the precision and recall of up to six;
    - with `X`, the mean contributions of the 15 strongest columns for up to 20 classes, and the
      effects of six columns on the three classes that each moves most.

    Names are never read as HTML, mathtext or TeX. Plots shorten those of 37 characters or more.

    Parameters
    ----------
    models : dict
        The estimators, by the names to show.
    metrics : dict or None
        For any of those names, the result of `distmargin.metrics.evaluate`.
    X : rows in memory, or None
        A sample of these shows the contributions of the models that have them. It has 500 rows, or
        as few as 32 for a very large model. A linear SVM's count from their mean in the sample.
        They are left out where columns times classes exceed 2**20.
    title, note : str
        The heading, and a line below it, such as where the rows came from.
    """
    metrics = metrics or {}
    if not isinstance(models, Mapping) or not isinstance(metrics, Mapping):
        raise TypeError('Pass dicts by name, as in html_report({"a": model}, {"a": metrics}).')
    if strays := [name for name in metrics if name not in models]:
        raise ValueError(f"There are metrics but no model for {strays}. Use the same names.")
    for model in models.values():
        check_is_fitted(model)
    counts = {k: v for k, v in metrics.items() if isinstance(v, Metrics)}
    sections = (
        tag(
            "section",
            tag("h2", name),
            *_describe(model, counts.get(name), X),
            id=f"model-{number}",
        )
        for number, (name, model) in enumerate(models.items())
    )
    css = Markup(resources.files(__package__).joinpath("report.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", css))
    footer = tag("footer", f"Written by distmargin {__version__}.")
    main = tag(
        "main",
        tag("h1", title),
        tag("p", note),
        _compare(models, metrics),
        *sections,
        footer,
    )
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def _compare(models: Mapping[str, Any], metrics: Mapping[str, AnyMetrics]) -> Markup:
    best = max((getattr(each, "accuracy", 0) for each in metrics.values()), default=0)
    figures = {name: _figures(each, best) for name, each in metrics.items()}
    headings = list(dict.fromkeys(heading for each in figures.values() for heading in each))
    rows = [
        [
            tag("a", name, href=f"#model-{number}"),
            type(model).__name__,
            *(figures.get(name, {}).get(heading, _NO_VALUE) for heading in headings),
            f"{getattr(model, 'n_estimators_', len(model.history_)):,}",
            _format(model.history_["seconds"].max(), ",.1f"),
        ]
        for number, (name, model) in enumerate(models.items())
    ]
    return table(["Model", "Estimator", *headings, "Rounds", "Training seconds"], rows, n_texts=2)


def _figures(metrics: AnyMetrics, best_accuracy: float) -> dict[str, str]:
    if isinstance(metrics, RegressionMetrics):
        errors = {"RMSE": metrics.rmse, "MAE": metrics.mae, "R²": metrics.r2}
        errors |= {k.replace("_", " ").capitalize(): v for k, v in metrics.of_loss.items()}
        return {heading: _format(each, ",.5g") for heading, each in errors.items()}
    accuracy = metrics.accuracy
    recalls = metrics.recall[metrics.support > 0] if isinstance(metrics, Metrics) else ()
    return {
        "Rows": f"{metrics.n_rows:,}",
        "Accuracy": tag("b" if accuracy == best_accuracy else "span", _format(accuracy, ".2%")),
        "Error": _format(1 - accuracy, ".2%"),
        "Mean recall": _format(np.mean(recalls) if len(recalls) else None, ".2%"),
        "Log loss": _format(metrics.log_loss, ".4f"),
        "AUC": _format(metrics.auc, ".4f"),
    }


def _describe(model: Any, metrics: Metrics | None, X: Any) -> Iterator[Markup]:
    yield tag("p", " ".join(_facts(model, metrics)))
    curves = [
        picture(plots.history(model, metric), f"The {metric.replace('_', ' ')} after each round")
        for metric in plots.history_metrics(model)
    ]
    if curves:
        yield part("Training", _row(*curves))
    if metrics is not None:
        matrix = picture(plots.confusion(metrics), "The confusion matrix")
        yield _row(part("Confusion matrix", matrix), *_mistakes(metrics))
        bars = picture(plots.precision_recall(metrics), "Precision and recall by class")
        yield part("Precision and recall", _row(bars, _classes(metrics)))
        yield _row(*decision_parts(model, metrics))
    if X is not None and (effects := Effects.of(model, X)):
        yield from _contributions(effects)
    plot = plots.importances(model)
    heading = "Largest coefficients" if hasattr(model, "coef_") else "Feature importances"
    features = [part(heading, picture(plot, heading))] if plot else []
    yield from word_parts(model)
    yield _row(*features, part("Settings", _settings(model)))
    yield _row(*plan_parts(model))


def _contributions(effects: Effects) -> Iterator[Markup]:
    about = f"How far each column moves a score, either way, in {effects.n_rows:,} rows."
    sizes = picture(effects.sizes(), "The mean size of each column's contribution")
    yield part("Mean contributions", tag("p", about), sizes)
    if curves := [picture(plot, f"The effect of {name}") for name, plot in effects.strongest()]:
        about = (
            "The mean contribution to the scores that the column moves most. Shading covers eight "
            "rows in ten, and a dotted line is for missing values."
        )
        yield part("Effects of the strongest columns", tag("p", about), _row(*curves))


def _facts(model: Any, metrics: Metrics | None) -> Iterator[str]:
    yield f"{describe_target(model)}, {model.n_features_in_:,} features."
    if hasattr(model, "stop_reason_"):
        yield f"Stop reason: {model.stop_reason_}."
    if hasattr(model, "max_leaf_nodes_"):
        yield f"Trees of up to {model.max_leaf_nodes_:,} leaves."
    if validation := describe_validation(model):
        yield f"The fit measured {validation}."
    if hasattr(model, "duality_gap_"):
        yield f"Objective {model.objective_:,.7g}, with a duality gap of {model.duality_gap_:.1e}."
    if not getattr(model, "exact_", True):
        yield f"That gap is for its approximation by {model.n_components_:,} landmarks."
    if metrics is None:
        if schema_of(model).task == "classes":
            yield "It was not scored on labelled rows, so there is no confusion matrix."
        return
    yield from cost_facts(model, metrics)
    if metrics.n_unknown:
        yield f"Rows with a label that training never saw count as wrong: {metrics.n_unknown:,}."
        yield f"One such label is {unknown_label(metrics)!r}."


def _mistakes(metrics: Metrics) -> Iterator[Markup]:
    wrong, names = metrics.confusion * ~np.eye(len(metrics.classes), dtype=bool), metrics.classes
    cells = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_MISTAKES]
    rows = [
        (names[a], names[b], f"{wrong[a, b]:,}", f"{wrong[a, b] / metrics.support[a]:.1%}")
        for a, b in zip(*np.unravel_index(cells, wrong.shape), strict=True)
        if wrong[a, b]
    ]
    if rows:
        headings = ["True class", "Predicted", "Rows", "Of the true class"]
        yield part("Commonest mistakes", table(headings, rows, n_texts=2))


def _classes(metrics: Metrics) -> Markup:
    names = metrics.classes.tolist()
    if look_alike(metrics.classes):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    columns = names, metrics.support, metrics.precision, metrics.recall
    rows = [
        (name, f"{count:,}", _format(precision, ".1%"), _format(recall, ".1%"))
        for name, count, precision, recall in zip(*columns, strict=True)
    ]
    return folded_table(["Class", "Rows", "Precision", "Recall"], rows, "classes")


def _settings(model: Any) -> Markup:
    defaults = type(model)().get_params()
    rows = [
        (name, tag("span" if repr(value) == repr(defaults[name]) else "b", shown(value)))
        for name, value in model.get_params().items()
        if name not in _UNLISTED
    ]
    return table(["Parameter", "Value (bold if not the default)"], rows, n_texts=2)


def _row(*content: Markup) -> Markup:
    return tag("div", *content, class_="row")


def _format(value: float | np.floating[Any] | None, pattern: str) -> str:
    return _NO_VALUE if value is None or np.isnan(value) else format(value, pattern)
