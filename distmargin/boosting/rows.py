"""Labelled, binned rows: those of one rank, and the set that all ranks' rows make."""

from dataclasses import dataclass, replace

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import ExactSums, to_fixed_point
from distmargin.compute.threads import Threads
from distmargin.trees.arrays import Hashes, Labels, Weights
from distmargin.trees.binning.layout import FeatureLayout
from distmargin.trees.binning.rows import BinnedRows, take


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

    def reweighted(self, weights: Weights) -> "LabelledRows":
        """The same rows with other weights, less those whose weight is zero."""
        if weights.all():
            return replace(self, weights=weights)
        kept = np.flatnonzero(weights)
        return LabelledRows(
            self.layout,
            take(self.binned, kept),
            self.labels[kept],
            weights[kept],
            self.weight_unit,
            self.hashes[kept],
            self.always_drawn[kept],
            None if self.offsets is None else self.offsets[kept],
            None if self.targets is None else self.targets[kept],
        )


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
