"""Plots of a sample's contributions: their size by class, and the strongest columns' effects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from distmargin._types import Array
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.data.findings import gathering
from distmargin.engines.choice import is_lazy
from distmargin.estimators.access import (
    class_order,
    has_contributions,
    init_columns,
    schema_of,
    scorer_of,
)
from distmargin.report import _plots as plots
from distmargin.report._names import short_names
from distmargin.report._plots import BLUE, GREY, ORANGE, PLAIN, Plot, inches

_MOST_ROWS, _FEWEST_ROWS = 500, 32
_MOST_VISITS = 2 * 10**8  # of rows to splits, which take some seconds
_MOST_CELLS = 2**25
_MOST_FEATURES, _MOST_CLASSES, _MOST_EFFECTS, _MOST_CATEGORIES = 15, 20, 6, 10
_GROUPS, _ROWS_PER_GROUP = 12, 10  # into which a numeric column is cut
_CLASSES_PER_EFFECT = 3
_COLOURS = BLUE, ORANGE, "#1b9e77", "#b2182b", "#762a83", "#8c510a", "#de77ae", "#333333"


class Effects:
    """The contributions of a sample of rows."""

    def __init__(self, model: Any, rows: Any) -> None:
        self._schema = schema = schema_of(model)
        with gathering():  # whoever scored these rows has heard about them
            start = {} if init_columns(model) is None else {"init_score": 0}  # only the base has it
            self._parts = model.predict_contributions(rows, **start)[:, :-1]
            self._table = schema.table(rows)
        self.n_rows, self._classes = len(self._parts), schema.classes
        if self._parts.ndim == 2:
            self._parts, self._classes = self._parts[:, :, None], schema.classes[-1:]
        else:
            order = class_order(model)
            self._parts, self._classes = self._parts[:, :, order], schema.classes[order]
        if hasattr(model, "coef_"):  # or a column far from zero would look strong
            self._parts = self._parts - self._parts.mean(axis=0)
        self._sizes = np.abs(self._parts).mean(axis=0)
        self._ranking = np.argsort(-self._sizes.sum(axis=1), kind="stable")[:_MOST_FEATURES]
        names = schema.display_names()
        self._names = short_names([names[i] for i in self._ranking], self._ranking)
        titles = ["prediction"] if len(schema.classes) == 1 else self._classes.tolist()
        self._noun = {"classes": "class", "labels": "label", "numbers": "output"}[schema.task]
        self._class_names = short_names(titles, range(len(titles)))

    @classmethod
    def of(cls, model: Any, X: Any) -> "Effects | None":
        """None if the model has no contributions, or if even a few rows' would fill the memory."""
        if is_lazy(X):
            raise TypeError("X must be in memory. Fetch a sample with compute() or toPandas().")
        if not has_contributions(model):
            return None
        schema, scorer = schema_of(model), scorer_of(model)
        most = min(_MOST_ROWS, _MOST_CELLS // (schema.n_features * len(schema.classes)))
        matrix = schema.align(X)
        if most < _FEWEST_ROWS or not matrix.shape[0]:
            return None
        if isinstance(scorer, BoostedModel):
            most = min(most, max(_MOST_VISITS // (len(scorer.forest.splits) + 1), _FEWEST_ROWS))
        drawn = np.sort(np.random.default_rng(0).permutation(matrix.shape[0])[:most])
        return cls(model, matrix.iloc[drawn] if hasattr(matrix, "iloc") else matrix[drawn])

    def sizes(self) -> Plot:
        shown = np.sort(np.argsort(-self._sizes.sum(axis=0), kind="stable")[:_MOST_CLASSES])
        sizes, names = self._sizes[self._ranking][:, shown], self._names
        classes = [self._class_names[each] for each in shown]
        is_upright = inches(classes) > 0.5

        def bars(ax: Axes) -> None:
            ax.barh(np.arange(len(names)), sizes[:, 0], 0.7, color=BLUE)
            plots.name_rows(ax, names)
            ax.set_xlabel("mean size of the contribution")

        def grid(ax: Axes) -> None:
            ax.imshow(sizes, "Blues", vmin=0, aspect="auto", interpolation="none")
            plots.name_ticks(
                ax, "x", np.arange(len(shown)), classes, size=9, rotation=90 * is_upright
            )
            plots.name_ticks(ax, "y", np.arange(len(names)), names, size=9)
            ax.spines[:].set_color("#cccccc")
            cut = len(shown) < len(self._classes)
            ax.set_xlabel(f"the {len(shown)} with the largest" if cut else self._noun)
            for (row, column), size in np.ndenumerate(sizes):
                colour = "white" if size > 0.6 * sizes.max() else "black"
                ax.text(column, row, f"{size:.2f}", ha="center", va="center", color=colour, size=8)

        height = 0.8 + 0.24 * len(names)
        if len(shown) == 1:
            return Plot(bars, 5 + inches(names), height)
        width = 0.4 + 0.55 * len(shown) + inches(names)
        return Plot(grid, width, height + is_upright * inches(classes))

    def strongest(self) -> Iterator[tuple[str, Plot]]:
        for feature, name in zip(self._ranking[:_MOST_EFFECTS].tolist(), self._names, strict=False):
            if self._sizes[feature].any() and feature not in self._schema.texts:  # mere hashes
                yield name, self._effect(feature, name)

    def _effect(self, feature: int, name: str) -> Plot:
        (cells,) = self._table.columns(np.array([feature]), 0, self.n_rows)
        classes = np.argsort(-self._sizes[feature], kind="stable")[:_CLASSES_PER_EFFECT]
        parts, known = self._parts[:, feature, classes], self._schema.categories.get(feature)
        groups, labels = ([], []) if known is None else _by_category(cells, known)
        # A class has the same colour in every plot, as long as there are colours enough.
        is_few = len(self._classes) <= len(_COLOURS)
        colours = [_COLOURS[each if is_few else i] for i, each in enumerate(classes)]
        legend = [self._class_names[each] for each in classes]

        def draw(ax: Axes) -> None:
            if known is None:
                marks = _draw_numbers(ax, cells, parts, colours)
                unit = ", in days" if feature in self._schema.times else ""
                ax.set_xlabel(name + unit, **PLAIN)
            else:
                marks = _draw_categories(ax, groups, labels, parts, colours)
                ax.set_ylabel(name, **PLAIN)
            n_columns = 3 if inches(legend) < 0.7 else 1
            plots.legend_above(ax, marks, legend, ncols=n_columns, handlelength=1, columnspacing=1)

        return Plot(draw, max(4, 2.6 + inches(["", *labels])), 3)


def _by_category(codes: Array, known: Array) -> tuple[list[Array], list[str]]:
    """The rows of the commonest categories, and their names."""
    codes = np.nan_to_num(codes, nan=-1).astype(np.intp)
    common = pd.Series(codes).value_counts().index[:_MOST_CATEGORIES].tolist()
    names = short_names(["(missing)" if i < 0 else known[i] for i in common], common)
    return [codes == each for each in common], names


def _draw_categories(
    ax: Axes, groups: list[Array], names: list[str], parts: Array, colours: list[str]
) -> list[Any]:
    marks = []
    for number, (own, colour) in enumerate(zip(parts.T, colours, strict=True)):
        places = np.arange(len(groups)) + 0.22 * (number - (parts.shape[1] - 1) / 2)
        means, low, high = _summaries(own, groups)
        ax.hlines(places, low, high, colour, alpha=0.35, linewidth=2)
        marks += ax.plot(means, places, "o", color=colour, markersize=4)
    ax.axvline(0, color=GREY, linewidth=0.8)
    plots.name_rows(ax, names)
    ax.set_xlabel("contribution")
    return marks


def _draw_numbers(ax: Axes, cells: Array, parts: Array, colours: list[str]) -> list[Any]:
    is_number, is_missing = np.isfinite(cells), np.isnan(cells)
    groups, marks = [], []
    if is_number.any():
        count = min(max(int(is_number.sum()) // _ROWS_PER_GROUP, 2), _GROUPS)
        cuts, sizes = np.unique(cells[is_number], return_counts=True)
        if len(cuts) > count:  # a common value, such as zero, must leave groups for the others
            ends = np.cumsum(np.minimum(sizes, sizes.sum() // count))
            cuts = cuts[ends.searchsorted(ends[-1] * np.arange(1, count + 1) // count)]
        numbers = np.where(is_number, cuts.searchsorted(cells), -1)
        groups = [numbers == each for each in np.unique(numbers[is_number])]
    middles = [np.median(cells[group]) for group in groups]
    for own, colour in zip(parts.T, colours, strict=True):
        means, low, high = _summaries(own, groups)
        ax.fill_between(middles, low, high, color=colour, alpha=0.15, linewidth=0)
        marks += ax.plot(middles, means, ".-", color=colour)
        if is_missing.any():
            ax.axhline(own[is_missing].mean(), color=colour, linestyle=":")
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.locator_params("x", nbins=5)
    ax.set_ylabel("contribution")
    plots.tidy(ax, grid="y")
    return marks


def _summaries(values: Array, groups: list[Array]) -> Array:
    """Each group's mean, 10th and 90th percentile: (3, groups)."""
    rows = [[values[each].mean(), *np.percentile(values[each], [10, 90])] for each in groups]
    return np.array(rows).reshape(-1, 3).T
