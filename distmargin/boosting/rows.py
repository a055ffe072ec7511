"""Labelled, binned rows: those of one rank, and the set that all ranks' rows make."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import ExactSums, to_fixed_point
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import Hashes, Labels, Weights
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.binning.rows import BinnedRows, join_lists, take


@dataclass(frozen=True)
class LabelledRows:
    layout: FeatureLayout
    binned: BinnedRows
    labels: Labels  # classes, or the strata of the `targets`
    weights: Weights  # sample times class weights, divided by `weight_unit` to be at most 1
    weight_unit: float
    hashes: Hashes  # empty for a user's evaluation rows, like `always_drawn`
    always_drawn: Array  # into every subsample, since a draw would take all its weight or none
    offsets: Array | None = None  # (rows, scores), to which the trees add
    targets: Array | None = None  # (rows, scores), unless the labels are what is learnt

    def __len__(self) -> int:
        return len(self.labels)

    def has(self, j: int) -> Array:
        """Whether each row is of class j, or has the label j."""
        return np.asarray(self.labels == j if self.targets is None else self.targets[:, j] > 0)

    def where(self, is_kept: Array) -> "LabelledRows":
        """Those of the kept rows that have any weight."""
        is_kept = is_kept & (self.weights > 0)
        if is_kept.all():
            return self
        kept = np.flatnonzero(is_kept)
        per_row: dict[str, Any] = {k: v.take(kept, axis=0) for k, v in self._per_row().items()}
        return replace(self, binned=take(self.binned, kept), **per_row)

    def gathered(self, collective: Collective) -> "LabelledRows":
        """All ranks' rows, in their order. Every rank must call this."""
        own = self._per_row()
        found = collective.allgather(*own.values(), *self.binned[:3])
        per_row: dict[str, Any] = {
            name: np.concatenate([each[i] for each in found]) for i, name in enumerate(own)
        }
        blocks = [BinnedRows(*each[len(own) :]) for each in found]
        dense = np.concatenate([each.dense for each in blocks])
        binned = BinnedRows(dense, *join_lists(blocks, self.layout.has_sparse))
        return replace(self, binned=binned, **per_row)

    def _per_row(self) -> dict[str, Array]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


class RowSet:
    """This rank's `local` rows as a part of all ranks'. Every rank must construct it."""

    def __init__(
        self, local: LabelledRows, n_classes: int, collective: Collective, threads: Threads
    ) -> None:
        self.local, self.n_classes = local, n_classes
        self.collective, self.threads = collective, threads
        self.sums = ExactSums(collective, threads)
        self.n_rows = collective.count(len(local))
        (self.total_weight,) = self.sums((local.weights, np.ones(len(local))))

    def class_totals(self) -> Array:
        """Each class's weight, as integers of one unit. Every rank must call this."""
        totals = np.zeros(self.n_classes, np.int64)
        weights, _ = to_fixed_point(self.local.weights, self.n_rows, self.collective)
        np.add.at(totals, self.local.labels, weights)
        return self.collective.allreduce(totals)

    def like(self, local: LabelledRows) -> "RowSet":
        """Other rows of the same fit. Every rank must call this."""
        return RowSet(local, self.n_classes, self.collective, self.threads)
