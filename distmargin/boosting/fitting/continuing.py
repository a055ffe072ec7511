"""Taking up an earlier fit's columns: on the same rows, or on new ones as in a monthly update."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import RawRows
from distmargin.boosting.features.columns import DerivedColumns, Features
from distmargin.boosting.features.family import Recipe
from distmargin.boosting.tuning.columns import presumed_recipes
from distmargin.boosting.tuning.plan import Plan
from distmargin.compute.keys import distinct, is_among, smallest_distinct
from distmargin.trees.binning.merging import merge_bins
from distmargin.trees.forest import Tree

MOST_MARKS = 2**15

_MOST_CROWDING = 8  # fresh bins that may fall into one merged bin
_STRAY_SHARE = 0.01  # of new rows, whose marks may match by chance or as the odd repeat


class Lineage(NamedTuple):
    """Which rows a model has learnt from, as far as a warm start must know.

    A *mark* is 32 bits of a labelled row's hash. Of many rows only the smallest are kept.
    """

    checksum: int | None = None  # of the latest rows; unknown before model format 4
    n_rounds: int = 0  # before the first on those rows
    n_recipes: int = 0  # fitted before that, which stay as they are
    earlier_marks: Array = np.empty(0, np.uint32)  # rising
    marks: Array = np.empty(0, np.uint32)  # rising: those, and the latest rows'


def with_rows(lineage: Lineage, raw: RawRows, n_rounds: int, n_recipes: int) -> Lineage:
    """After taking up new rows. Every rank must call this."""
    keys = _keys(raw)
    own = keys[keys <= smallest_distinct(keys, MOST_MARKS, raw.collective)[1]]
    marks = distinct(np.append(lineage.marks, raw.collective.joined(distinct(_marks(own)))))
    return Lineage(raw.checksum, n_rounds, n_recipes, lineage.marks, marks[:MOST_MARKS])


def may_be_known(lineage: Lineage, raw: RawRows) -> Array:
    """The rows that earlier trees may have seen, and cannot validate. Every rank must call this."""
    known, marks = lineage.earlier_marks, _marks(_keys(raw))
    is_known = is_among(marks, known) & (not raw.observations.is_discrete)
    if len(known) < MOST_MARKS:
        return is_known
    is_beyond = marks > known[-1]  # of which only the other rows can tell
    n_known, n_checked = raw.collective.allreduce(np.array([is_known.sum(), (~is_beyond).sum()]))
    return is_known | is_beyond if n_known > _STRAY_SHARE * n_checked else is_known


def unfit_to_validate(is_known: Array, raw: RawRows) -> Array:
    """The known rows, or all if too few are left to judge by. Every rank must call this."""
    n_new = raw.collective.count(int(np.count_nonzero(~is_known)))
    if n_new >= automatic.FEWEST_ROWS or n_new == raw.observations.shard.total_rows:
        return is_known
    params = raw.params
    if (
        params.n_estimators == "auto"
        and params.early_stopping is not False
        and not raw.has_eval_set
    ):
        raise ValueError(
            f"The model has already seen all but {n_new} of these rows, so they cannot show how "
            "many more rounds would help. Pass a number as n_estimators, or an eval_set."
        )
    return np.ones_like(is_known)


def _keys(raw: RawRows) -> Array:
    return raw.observations.shard.with_target(raw.observations.hashes)


def _marks(keys: Array) -> Array:
    return (keys >> np.uint64(32)).astype(np.uint32)


def refitted(features: Features, lineage: Lineage, raw: RawRows) -> Features:
    """With the out-of-fold columns again, which no file keeps. Every rank must call this."""
    parts = list(features.derived.parts)
    places = [i for i, e in enumerate(parts) if e.learns_from_rows and i >= lineage.n_recipes]
    for place, part in zip(places, raw.fit([parts[i].recipe for i in places]), strict=True):
        parts[place] = part
    return features._replace(derived=DerivedColumns(tuple(parts)))


def extended(features: Features, plan: Plan, trees: Sequence[Tree], raw: RawRows) -> Features:
    """With bins and further derived columns for the new rows. Every rank must call this."""
    old, n_inputs = features.derived.parts, raw.schema.n_features
    fresh = raw.input_bins(plan.max_bins)
    bins = merge_bins(features.bins, fresh.then(*raw.derived_bins(old, plan.max_bins)), trees)
    recipes = [each.relearnt() for each in old if each.learns_from_rows]
    if raw.params.derived_features == "auto":
        # Categories that find no bin beside the old ones need statistics.
        presumed = presumed_recipes(raw, fresh, plan.ignored - raw.schema.texts)
        recipes += [
            e for e in presumed if e.kind == "statistics" and e.sources[0] not in raw.schema.texts
        ]
    is_used = np.isin(np.arange(n_inputs), [*plan.ignored, *raw.directions], invert=True)
    numbers = np.flatnonzero(
        is_used & ~fresh.categorical & (np.diff(fresh.starts) > _MOST_CROWDING)
    )
    starts = np.cumsum([n_inputs, *(each.width for each in old)]).tolist()
    latest = {each.recipe: start for each, start in zip(old, starts, strict=False)}
    for feature in numbers.tolist():
        copy = Recipe("copy", (feature,))
        columns = feature, latest.get(copy, feature)
        if all(_is_crowded(bins.of(each), fresh.of(feature)) for each in columns):
            recipes.append(copy)
    new = raw.fit(list(dict.fromkeys(recipes)))
    return Features(DerivedColumns((*old, *new)), bins.then(*raw.derived_bins(new, plan.max_bins)))


def _is_crowded(merged: Array, fresh: Array) -> bool:
    """Whether the old trees' edges left too little room for those that the new rows need."""
    return bool(np.bincount(merged.searchsorted(fresh)).max() > _MOST_CROWDING)
