"""A fitted booster's trees as a table that people can read."""

from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.data.schema import Schema
from distmargin.trees.depth_first import list_edges
from distmargin.trees.forest import Forest


def trees_frame(model: BoostedModel, schema: Schema) -> pd.DataFrame:
    """A row for each node. In each tree the splits come first, best first, and then the leaves."""
    forest, n_splits = model.forest, np.diff(model.forest.starts)
    trees = np.repeat(np.arange(len(n_splits)), 2 * n_splits + 1)
    nodes = np.arange(len(trees)) - (2 * forest.starts[trees] + trees)
    is_split = nodes < n_splits[trees]
    at_splits, at_leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)

    children = forest.splits["children"]
    children = np.where(children < 0, n_splits[trees[at_splits], None] + ~children, children)
    edges, split_weights, _ = list_edges(forest)
    depths, weights = np.zeros(len(trees), np.int64), np.empty(len(trees))
    rows_of_children = children + (at_splits - nodes[at_splits])[:, None]
    depths[rows_of_children[edges["split"], edges["is_right"].astype(np.intp)]] = edges["depth"]
    weights[at_splits], weights[at_leaves] = split_weights, forest.weights

    rounds = model.round_starts.searchsorted(trees, "right")
    common = {"round": rounds, "tree": trees, "node": nodes, "depth": depths, "weight": weights}
    names = np.array([*schema.display_names(), *model.derived.names(schema)], object)
    of_splits = {
        "feature": names[forest.splits["feature"]],
        **_conditions(forest, schema),
        "left": pd.array(children[:, 0], "Int64"),
        "right": pd.array(children[:, 1], "Int64"),
    }
    m = forest.n_classes
    values = np.vstack([np.empty((0, m)), *(tree.dense_values(m) for tree in forest.trees())])
    if model.objective.is_centred:
        values -= values.mean(axis=1, keepdims=True)
    values *= model.objective.spreads * model.scale
    values[: n_splits[:1].sum() + 1] += model.objective.margins(np.zeros((1, m)))  # the first tree
    titles = ["value"] if m == 1 else [f"value_{name}" for name in schema.classes]
    of_leaves = {
        "leaf": pd.array((nodes - n_splits[trees])[at_leaves], "Int64"),
        **dict(zip(titles, values.T, strict=True)),
    }
    parts = common, pd.DataFrame(of_splits, at_splits), pd.DataFrame(of_leaves, at_leaves)
    return pd.DataFrame(parts[0]).join(parts[1]).join(parts[2])


def _conditions(forest: Forest, schema: Schema) -> dict[str, Any]:
    """Which rows each split sends left, in the columns' own values."""
    splits, bins = forest.splits, forest.bins
    starts, n_edges = bins.starts[splits["feature"]], np.diff(bins.starts)[splits["feature"]]
    is_category = bins.categorical[splits["feature"]]
    # Past the last edge, all numbers go left and only missing values right.
    places = np.where(splits["threshold"] < n_edges, starts + splits["threshold"], -1)
    thresholds = np.where(is_category, np.nan, np.append(bins.edges, np.inf)[places])
    missing_left = splits["missing_left"].copy()
    categories: Array = np.full(len(splits), None, object)
    for index, words in zip(np.flatnonzero(is_category), forest.categories, strict=True):
        goes_left = np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little") > 0
        known, count = schema.categories[int(splits["feature"][index])], n_edges[index]
        is_left = np.full(len(known), goes_left[count])  # rare categories share that bin
        is_left[bins.edges[starts[index] :][:count].astype(np.intp)] = goes_left[:count]
        categories[index], missing_left[index] = known[is_left].tolist(), goes_left[count + 1]
    return {
        "threshold": thresholds,
        "categories": categories,
        "missing_left": pd.array(missing_left, "boolean"),
    }
