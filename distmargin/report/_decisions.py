"""How far a model's probabilities can be trusted, and what a threshold on them trades."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from distmargin._types import Array
from distmargin.estimators.access import schema_of
from distmargin.estimators.costs import cost_matrix
from distmargin.metrics import Metrics, along_thresholds, reliability
from distmargin.report._markup import Markup, part, picture
from distmargin.report._names import short_names
from distmargin.report._plots import (
    BLUE,
    GREY,
    ORANGE,
    PLAIN,
    Plot,
    by_rising_f1,
    legend_above,
    tidy,
)

_MOST_CURVES = 6


def decision_parts(model: Any, metrics: Metrics) -> Iterator[Markup]:
    if not (diagram := reliability_diagram(metrics)):
        return
    yield part("Reliability", picture(diagram, "Probabilities against what came true"))
    if len(metrics.classes) > 2:
        about = "Precision against recall as a class's threshold moves"
        yield part("Precision against recall", picture(precision_curves(metrics), about))
        return
    about = "Both kinds of error at each threshold"
    yield part("Errors by threshold", picture(error_curves(metrics), about))
    if (costs := _costs(model, metrics)) is not None and metrics.support.any():
        about = "The mean cost at each threshold"
        yield part("Cost by threshold", picture(cost_curve(metrics, costs), about))


def cost_facts(model: Any, metrics: Metrics) -> Iterator[str]:
    if (costs := _costs(model, metrics)) is not None and metrics.support.any():
        yield f"It predicts by its costs, which come to {_mean_cost(metrics, costs):.4g} a row."


def reliability_diagram(metrics: Metrics) -> Plot | None:
    if (bins := reliability(metrics)) is None:
        return None
    rows, claimed, true = bins
    # Wilson's 95% interval, which stays honest in a bin of few rows.
    slack = 1.96**2 / rows
    middle = (true + slack / 2) / (1 + slack)
    spread = np.sqrt(slack * true * (1 - true) + slack**2 / 4) / (1 + slack)
    name = _names(metrics)[1]
    whose, outcome = (name, name) if len(metrics.classes) == 2 else ("the predicted class", "right")

    def draw(ax: Axes) -> None:
        ax.plot(claimed, true, "o-", color=BLUE, markersize=4, label="model")
        ax.vlines(claimed, middle - spread, middle + spread, BLUE, alpha=0.4, label="95% interval")
        ax.plot([0, 1], [0, 1], ":", color=GREY, label="calibrated")
        ax.set_xlabel(f"probability of {whose}", **PLAIN)
        ax.set_ylabel(f"share that is {outcome}", **PLAIN)
        ax.legend(frameon=False, loc="upper left")
        _shares_on_both_axes(ax)

    return Plot(draw, 4, 3.6)


def error_curves(metrics: Metrics) -> Plot:
    """Of two classes, the share of each that a threshold on the second's probability gets wrong."""
    thresholds, *counts = along_thresholds(metrics, 1)
    false_alarms, found = (each / max(each[0], 1) for each in counts)
    first, second = _names(metrics)

    def draw(ax: Axes) -> None:
        ax.step(thresholds, 1 - found, color=ORANGE)
        ax.step(thresholds, false_alarms, color=BLUE)
        legend_above(ax, ax.lines, [f"{second} taken for {first}", f"{first} taken for {second}"])
        ax.set(ylabel="share of the true class", ylim=(-0.02, 1.02))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        _threshold_axis(ax, second)

    return Plot(draw, 4, 3.6)


def cost_curve(metrics: Metrics, costs: Array) -> Plot:
    thresholds, *counts = along_thresholds(metrics, 1)
    totals = sum(
        (said[0] - said) * as_first + said * as_second
        for said, (as_first, as_second) in zip(counts, costs, strict=True)
    )

    def draw(ax: Axes) -> None:
        ax.step(thresholds, totals / metrics.n_rows, color=BLUE)
        ax.axhline(_mean_cost(metrics, costs), color=GREY, linestyle=":")
        legend_above(ax, ax.lines, ["by threshold", "as the model predicts"])
        ax.set_ylabel("cost a row")
        _threshold_axis(ax, _names(metrics)[1])

    return Plot(draw, 4, 3.6)


def precision_curves(metrics: Metrics) -> Plot:
    """Each class against the rest; of many, those of lowest F1."""
    weakest = [each for each in by_rising_f1(metrics) if metrics.support[each]]
    title = f"the {_MOST_CURVES} classes of lowest F1" if len(weakest) > _MOST_CURVES else ""
    shown = np.array(sorted(weakest[:_MOST_CURVES]), int)
    names = short_names(metrics.classes[shown].tolist(), shown)

    def draw(ax: Axes) -> None:
        for each in shown.tolist():
            _, false_alarms, found = along_thresholds(metrics, each)[:, :-1]
            ax.plot(found / found[0], found / (found + false_alarms), linewidth=1.2)
        legend_above(ax, ax.lines, names, title=title)
        for each, line in zip(shown.tolist(), list(ax.lines), strict=True):
            ax.plot(metrics.recall[each], metrics.precision[each], "o", color=line.get_color())
        ax.set(xlabel="recall (a dot is where the model predicts)", ylabel="precision")
        _shares_on_both_axes(ax)

    return Plot(draw, 4.6, 3.4 + 0.2 * len(names))


def _costs(model: Any, metrics: Metrics) -> Array | None:
    """In the order of the metrics' classes."""
    if getattr(model, "costs", None) is None:
        return None
    order = model.classes_.searchsorted(metrics.classes)
    return np.asarray(cost_matrix(model.costs, schema_of(model))[np.ix_(order, order)])


def _mean_cost(metrics: Metrics, costs: Array) -> float:
    return float(np.average(costs, weights=metrics.confusion))


def _names(metrics: Metrics) -> list[str]:
    return short_names(metrics.classes.tolist(), range(len(metrics.classes)))


def _threshold_axis(ax: Axes, name: str) -> None:
    ax.set_xlabel(f"threshold on the probability of {name}", **PLAIN)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    tidy(ax, grid="y")


def _shares_on_both_axes(ax: Axes) -> None:
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    tidy(ax, grid="y")
