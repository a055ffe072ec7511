"""A forest as the arrays of a model file."""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require
from distmargin.trees.binning.edges import MAX_BINS, Bins
from distmargin.trees.forest import Forest
from distmargin.trees.growing.routing import SPLIT


def forest_arrays(forest: Forest) -> dict[str, Array]:
    splits = forest.splits
    return {
        "bin_edges": forest.bins.edges,
        "bin_starts": forest.bins.starts,
        "tree_starts": forest.starts,
        "split_feature": _planes(splits["feature"]),
        "split_place": _planes(_places(splits["children"], forest.starts)),
        "split_threshold": splits["threshold"],
        "split_missing_left": splits["missing_left"],
        "split_categories": forest.categories,
        "leaf_values": _planes(forest.values),
        "leaf_classes": forest.classes,
        "leaf_sizes": forest.sizes,
        "leaf_weights": _planes(forest.weights),
    }


def read_forest(file: ModelFile, schema: Schema, n_features: int, vector_leaves: bool) -> Forest:
    """Read and check every index, because kernels do not. `n_features` counts added columns."""
    n_classes, bins = len(schema.classes), _read_bins(file, schema, n_features)
    starts = file.array("tree_starts", np.int64, None)
    sizes = np.diff(starts)
    require(starts[0] == 0 and starts.min() >= 0 and (sizes >= 0).all(), "the trees overlap")
    n_splits, n_leaves = int(starts[-1]), int(starts[-1]) + len(sizes)
    features = _read_numbers(file, "split_feature", np.int32, n_splits)
    require(((features >= 0) & (features < n_features)).all(), "a feature is unknown")
    splits = np.zeros(n_splits, SPLIT)
    splits["feature"], splits["children"] = features, _read_children(file, starts)
    splits["threshold"] = file.array("split_threshold", np.uint8, n_splits)
    splits["missing_left"] = file.array("split_missing_left", np.bool_, n_splits).view("u1") > 0
    require((splits["threshold"] <= np.diff(bins.starts)[features]).all(), "a bin is unknown")

    n_sets = int(bins.categorical[features].sum())
    entries, weights = np.empty(0, np.int16), np.full(n_leaves, np.nan, np.float32)
    if file.version >= 3:
        entries = file.array("leaf_sizes", np.int16, None)
        weights = _read_numbers(file, "leaf_weights", np.float32, n_leaves)
    require(len(entries) in (0, n_leaves * vector_leaves), "the leaves have the wrong sizes")
    require((entries >= 0).all() and not (weights < 0).any(), "a leaf's size or weight is negative")
    n_entries = int(entries.sum()) if len(entries) else n_leaves
    dtype = np.float32 if vector_leaves and n_leaves else np.float64
    width = n_classes if vector_leaves and n_leaves and not len(entries) else 1
    values = _read_numbers(file, "leaf_values", dtype, n_entries, width)
    classes = file.array("leaf_classes", np.int16, n_entries)
    require(np.isfinite(values).all(), "a leaf value is not finite")
    require(((classes >= 0) & (classes <= n_classes - width)).all(), "a class is unknown")
    categories = file.array("split_categories", np.uint64, n_sets, 4)
    return Forest(bins, n_classes, starts, splits, categories, values, classes, entries, weights)


def _read_bins(file: ModelFile, schema: Schema, n_features: int) -> Bins:
    starts = file.array("bin_starts", np.int64, n_features + 1)
    counts = np.diff(starts)
    require(starts[0] == 0 and ((counts >= 0) & (counts < MAX_BINS)).all(), "the bins overlap")
    categorical = np.isin(np.arange(n_features), list(schema.categories))
    edges = file.array("bin_edges", np.float64, int(starts[-1]))
    # Training cells of minus infinity get a bin of their own, which is a number's first.
    firsts = starts[:-1][(counts > 0) & ~categorical]
    others = np.delete(edges, firsts[np.isneginf(edges[firsts])])
    require(np.isfinite(others).all(), "a bin edge is not finite")
    return Bins(edges, starts, categorical)


def _planes(array: Array) -> Array:
    """Every number's first byte, then every second, and so on. Like bytes compress far better."""
    return np.moveaxis(np.ascontiguousarray(array)[..., None].view(np.uint8), -1, 0)


def _read_numbers(file: ModelFile, name: str, dtype: Any, *shape: int) -> Array:
    if file.version == 1:
        return file.array(name, dtype, *shape)
    planes = file.array(name, np.uint8, np.dtype(dtype).itemsize, *shape)
    numbers: Array = np.ascontiguousarray(np.moveaxis(planes, 0, -1)).view(dtype)
    return numbers.reshape(shape)


def _firsts(starts: Array) -> Array:
    """For each split, the first of its tree."""
    return np.repeat(starts[:-1], np.diff(starts))


def _places(children: Array, starts: Array) -> Array:
    """Where each split hangs in its tree: 0 at the root, and 2s + 1 or 2s + 2 below split s."""
    firsts, places = _firsts(starts), np.zeros(len(children), np.int32)
    parents, sides = np.nonzero(children >= 0)
    places[firsts[parents] + children[parents, sides]] = 2 * (parents - firsts[parents]) + sides + 1
    return places


def _children(places: Array, starts: Array) -> Array:
    """The inverse of `_places`. Leaves fill the places that are left, in order."""
    firsts = _firsts(starts)
    own = np.arange(len(places)) - firsts
    hangs_above = (np.minimum(own, 1) <= places) & (places <= 2 * own)
    require(hangs_above.all(), "a split leads out of its tree")
    children = np.full(2 * len(places), -1, np.int32)
    children[(2 * firsts + places - 1)[own > 0]] = own[own > 0]
    is_leaf = children < 0
    require(np.count_nonzero(~is_leaf) == np.count_nonzero(own), "two splits share a place")
    earlier: Array = np.cumsum(is_leaf) - is_leaf
    children[is_leaf] = ~(earlier - np.repeat(earlier[2 * firsts], 2))[is_leaf]
    return children.reshape(-1, 2)


def _read_children(file: ModelFile, starts: Array) -> Array:
    if file.version > 1:
        return _children(_read_numbers(file, "split_place", np.int32, int(starts[-1])), starts)
    listed = file.array("split_children", np.int32, int(starts[-1]), 2)
    sizes = np.repeat(np.diff(starts), np.diff(starts))
    require((listed < sizes[:, None]).all(), "a split leads out of its tree")
    children = _children(_places(listed, starts), starts)
    require(np.array_equal(children, listed), "a split leads out of its tree")
    return children
