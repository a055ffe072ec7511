"""Bins for new rows, in which earlier trees still split where they did."""

from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.trees.binning.edges import MAX_BINS, Bins
from distmargin.trees.forest import Tree


def merge_bins(old: Bins, fresh: Bins, trees: Sequence[Tree]) -> Bins:
    """The `old` edges that the trees need, and as many `fresh` ones as fit beside those."""
    is_needed = np.zeros(len(old.edges) + 1, np.bool_)
    for splits in (tree.structure.splits for tree in trees):
        features = splits["feature"]
        places = old.starts[features] + splits["threshold"]
        is_needed[np.where(places < old.starts[features + 1], places, -1)] = True
    is_needed = is_needed[:-1] | np.repeat(old.categorical, np.diff(old.starts))
    pieces = []
    for feature in range(len(old.categorical)):
        own = slice(*old.starts[feature : feature + 2])
        needed, wanted = old.edges[own][is_needed[own]], fresh.of(feature)
        if len(needed):
            wanted = np.setdiff1d(wanted, needed)
            room = min(MAX_BINS - 1 - len(needed), len(wanted))
            evenly = (np.arange(room) + 0.5) * len(wanted) // max(room, 1)
            wanted = np.union1d(needed, wanted[evenly.astype(np.intp)])
        pieces.append(wanted)
    return Bins(np.concatenate(pieces), np.cumsum([0, *map(len, pieces)]), old.categorical)


def rebin(tree: Tree, old: Bins, new: Bins, n_categories: dict[int, int]) -> Tree:
    """The same tree in the bins of `merge_bins`. Categories it has not seen still go as missing."""
    splits, sets = tree.structure.splits.copy(), tree.structure.categories.copy()
    set_features = splits["feature"][old.categorical[splits["feature"]]]
    for feature in np.unique(splits["feature"]).tolist():
        before, after, own = old.of(feature), new.of(feature), splits["feature"] == feature
        if old.categorical[feature]:
            sources = _old_category_bins(before, after, n_categories[feature])
            bits = np.unpackbits(sets[set_features == feature].view(np.uint8), 1, bitorder="little")
            moved = np.packbits(bits[:, sources], 1, bitorder="little")
            sets[set_features == feature] = np.ascontiguousarray(moved).view(np.uint64)
        else:
            places = np.append(after.searchsorted(before), len(after))
            splits["threshold"][own] = places[splits["threshold"][own]]
    return tree._replace(structure=tree.structure._replace(splits=splits, categories=sets))


def _old_category_bins(before: Array, after: Array, n_known: int) -> Array:
    """The old bin of each of the 256 new ones."""
    rare, missing = len(before), len(before) + 1
    sources = np.full(MAX_BINS + 1, missing)
    others = np.where(after < n_known, rare, missing)
    sources[: len(after)] = np.where(np.isin(after, before), before.searchsorted(after), others)
    sources[len(after)] = rare
    return sources
