"""The plots. Each draws on `ax`, or else on a new pyplot figure, and returns the axes."""

from collections.abc import Callable
from typing import Any, Final, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from distmargin._types import Array
from distmargin.estimators.access import schema_of, trial_history
from distmargin.estimators.base import BaseModel
from distmargin.estimators.linear_svm import LinearMultiSVC
from distmargin.metrics import Metrics
from distmargin.report._names import short_names

BLUE, ORANGE, GREY = "#2166ac", "#e08214", "#777777"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for names, whatever they hold
LAYOUT: Final = "compressed"  # "constrained" pushes the labels of square axes off the figure
_MOST_COUNTED_CLASSES = 15  # beyond which a cell has no room for its count
_MOST_NAMED_CLASSES = 120
_MOST_BARS = 20
_ROWS = {"train_": "training", "validation_": "validation", "trial_": "trial, held out", "": ""}


class Plot:
    """A drawing, and the inches that it needs."""

    def __init__(self, draw: Callable[[Axes], None], width: float, height: float) -> None:
        self.draw, self.size = draw, (width, height)

    def on(self, ax: Axes | None) -> Axes:
        if ax is None:
            from matplotlib import pyplot  # which picks a backend, so the HTML page avoids it

            ax = pyplot.figure(figsize=self.size, layout=LAYOUT).add_subplot()
        self.draw(ax)
        return ax


def plot_history(model: Any, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One metric of `history_` against the rounds, for training and validation rows.

    `metric` is a column's name without `train_` or `validation_`. By default it is the duality
    gap, or else the error, or else the loss. A fit that trained on every row has no validation
    columns. The held-out figures of its trial of the rounds are then drawn in their place.

    Like every plot it draws on `ax` or on a new pyplot figure, and returns the axes.
    """
    return history(model, metric).on(ax)


def plot_confusion(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """The confusion matrix, coloured by the share of each true class's rows.

    The scale is the square root, so that rare mistakes show. From 16 classes on the cells have no
    counts, and from 121 on only some classes are named.
    """
    return confusion(metrics).on(ax)


def plot_precision_recall(metrics: Metrics, *, ax: Axes | None = None) -> Axes:
    """Each class's precision and recall; of more than 20 classes, the 20 of lowest F1."""
    return precision_recall(metrics).on(ax)


def plot_importances(model: Any, *, ax: Axes | None = None) -> Axes:
    """The 20 features with the most gain; for a linear SVM, those with the largest coefficients.

    An SVM's coefficients are in each column's own units, so they rank columns fairly only if those
    are on one scale. Kernel machines have no importances.
    """
    plot = importances(model)
    if plot is None:
        raise ValueError(
            f"{type(model).__name__} has no feature importances. Use scikit-learn's "
            "permutation_importance."
        )
    return plot.on(ax)


def history_metrics(model: Any) -> dict[str, dict[str, Any]]:
    """Each metric's series by round, under the rows that they are of. The most telling is first."""
    check_is_fitted(model)
    tables = [model.history_.drop(columns="seconds")]
    if not model.history_.columns.str.startswith("validation_").any():
        tables += [] if (trial := trial_history(model)) is None else [trial]
    found: dict[str, dict[str, Any]] = {}
    for table in tables:
        for column, values in table.set_index("round").items():
            prefix = next(each for each in _ROWS if column.startswith(each))
            found.setdefault(column.removeprefix(prefix), {})[_ROWS[prefix]] = values
    return {name: found[name] for name in ("duality_gap", "error") if name in found} | found


def history(model: Any, metric: str | None) -> Plot:
    known = history_metrics(model)
    metric = metric or next(iter(known), "loss")
    if known and metric not in known:
        raise ValueError(f"This model did not record {metric!r}. Choose from {list(known)}.")
    curves = known.get(metric, {})

    def draw(ax: Axes) -> None:
        for rows, curve in curves.items():
            ax.plot(
                curve.index,
                curve,
                color=BLUE if rows in ("training", "") else ORANGE,
                marker="." if len(curve) < 30 else "",
                label=rows or None,
            )
        if metric == "duality_gap":
            ax.axhline(model.tol, color=GREY, linestyle=":", label="tol")
        last = max((each.index.max() for each in curves.values()), default=0)
        if getattr(model, "n_estimators_", last) < last:
            ax.axvline(model.n_estimators_, color=GREY, linestyle=":", label="last round kept")
        values = np.concatenate([[], *curves.values()])
        positive = values[values > 0]
        if metric in ("error", "balanced_error"):
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        elif len(positive) and (metric == "duality_gap" or positive.max() > 100 * positive.min()):
            ax.set_yscale("log")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        ax.set(xlabel="round", ylabel=metric.replace("_", " "))
        if ax.get_legend_handles_labels()[0]:
            ax.legend(frameon=False)
        tidy(ax, grid="y")

    return Plot(draw, 3.6, 2.8)


def confusion(metrics: Metrics) -> Plot:
    m, counts = len(metrics.classes), metrics.confusion
    shares = counts / np.maximum(metrics.support, 1)[:, None]
    named = np.arange(0, m, -(-m // _MOST_NAMED_CLASSES))
    names = short_names(metrics.classes[named].tolist(), named.tolist())
    has_counts, font_size = m <= _MOST_COUNTED_CLASSES, 9 if m <= 40 else 6.5
    cell = 0.2 + 0.07 * len(f"{counts.max():,}") if has_counts else font_size / 72 * 1.15
    side, margin = max(cell * len(named), 2.2 if has_counts else 4), inches(names, font_size)
    is_upright = margin > side / len(named)

    def draw(ax: Axes) -> None:
        # The square root keeps rare mistakes visible beside the diagonal.
        image = ax.imshow(shares, "Blues", PowerNorm(0.5, 0, 1), interpolation="none")
        name_ticks(ax, "x", named, names, size=font_size, rotation=90 * is_upright)
        name_ticks(ax, "y", named, names, size=font_size)
        ax.set(xlabel="predicted class", ylabel="true class")
        ax.spines[:].set_color("#cccccc")
        ax.figure.colorbar(
            image,
            ax.inset_axes((1 + 0.12 / side, 0, 0.12 / side, 1)),
            label="share of the true class",
            ticks=[0, 0.05, 0.25, 0.5, 1],
            format=PercentFormatter(1),
        ).outline.set_visible(False)
        for row, column in np.argwhere(counts) if has_counts else ():
            colour = "white" if shares[row, column] > 0.4 else "black"
            count = f"{counts[row, column]:,}"
            ax.text(column, row, count, ha="center", va="center", color=colour, size=9)

    return Plot(draw, side + margin + 1.4, side + margin * is_upright + 0.6)


def precision_recall(metrics: Metrics) -> Plot:
    shown, title = np.arange(len(metrics.classes)), ""
    if len(shown) > _MOST_BARS:
        shown = by_rising_f1(metrics)[:_MOST_BARS]
        title = f"The {_MOST_BARS} classes of lowest F1, out of {len(metrics.classes):,}"
    names, rows = short_names(metrics.classes[shown].tolist(), shown), np.arange(len(shown))

    def draw(ax: Axes) -> None:
        ax.barh(rows - 0.18, metrics.precision[shown], 0.36, color=BLUE, label="precision")
        ax.barh(rows + 0.18, metrics.recall[shown], 0.36, color=ORANGE, label="recall")
        name_rows(ax, names)
        ax.set(xlim=(0, 1), xlabel=title)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)

    return Plot(draw, 4 + inches(names), 1.1 + 0.27 * len(names))


def importances(model: Any) -> Plot | None:
    check_is_fitted(model)
    is_linear = isinstance(model, LinearMultiSVC)
    if is_linear:
        values, all_names = np.ptp(model.coef_, axis=0), model.coef_names_
    elif hasattr(model, "feature_importances_"):
        values, all_names = model.feature_importances_, getattr(model, "feature_names_in_", None)
        if isinstance(model, BaseModel):  # which also knows names that are not strings
            all_names = schema_of(model).given_names
    else:
        return None
    shown = np.argsort(-values, kind="stable")[:_MOST_BARS]
    names = short_names((f"x{i}" if all_names is None else all_names[i] for i in shown), shown)

    def draw(ax: Axes) -> None:
        ax.barh(np.arange(len(shown)), values[shown], 0.7, color=BLUE)
        name_rows(ax, names)
        ax.set_xlim(left=0)
        if is_linear:
            ax.set_xlabel("range of the classes' coefficients, in each column's own units")
        else:
            ax.set_xlabel("share of the splits' gain")
            ax.xaxis.set_major_formatter(PercentFormatter(1))

    return Plot(draw, 5 + inches(names), 0.8 + 0.21 * len(names))


def name_ticks(
    ax: Axes, side: Literal["x", "y"], positions: Array, names: list[str], **style: Any
) -> None:
    axis = ax.xaxis if side == "x" else ax.yaxis
    axis.set_ticks(positions, names, **PLAIN, **style)
    axis.set_tick_params(length=0)


def legend_above(ax: Axes, marks: Any, names: list[str], **style: Any) -> None:
    """The names are set afterwards, since Matplotlib would drop one that begins with "_"."""
    style |= {"loc": "lower left", "bbox_to_anchor": (0, 1), "alignment": "left", "borderpad": 0}
    legend = ax.legend(marks, [" "] * len(names), frameon=False, **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN)


def by_rising_f1(metrics: Metrics) -> Array:
    """The classes' positions. Those without rows or predictions come last."""
    with np.errstate(invalid="ignore"):
        involved = metrics.support + metrics.confusion.sum(axis=0)
        return np.argsort(metrics.confusion.diagonal() / involved, kind="stable")


def name_rows(ax: Axes, names: list[str]) -> None:
    name_ticks(ax, "y", np.arange(len(names)), names, size=9)
    ax.set_ylim(len(names) - 0.5, -0.5)
    tidy(ax, grid="x")


def tidy(ax: Axes, grid: Literal["x", "y"]) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color="#e6e6e6")
    ax.set_axisbelow(True)


def inches(names: list[str], font_size: float = 9) -> float:
    """About the width of the longest name."""
    return max(map(len, names)) * 0.62 * font_size / 72
