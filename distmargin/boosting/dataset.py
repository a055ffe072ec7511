"""From a rank's partitions to binned rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.features.added_columns import AddedColumns
from distmargin.boosting.features.category_statistics import (
    assign_folds,
    fit_statistics,
    large_features,
)
from distmargin.boosting.rows import LabelledRows
from distmargin.boosting.settings import BoostingParams
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import power_of_two_above
from distmargin.compute.threads import Threads
from distmargin.data.fingerprint import sum_of_rows
from distmargin.data.holdout import RowIdentity, sample_size
from distmargin.data.memory import check_memory
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.data.shard import Shard, class_weights, load_shard
from distmargin.data.table import DenseTable, Table, chunks_of, take_rows
from distmargin.trees.binning import edges
from distmargin.trees.binning.edges import BinLimits, Bins
from distmargin.trees.binning.layout import UNUSED, FeatureLayout, plain_layout, propose_groups
from distmargin.trees.binning.survey import survey
from distmargin.trees.binning.tables import bin_and_bundle, bin_rows

# Wide data gets fewer bins to keep a histogram near the first size, and is refused past the second.
_HISTOGRAM_BYTES = 2**27
_MAX_HISTOGRAM_BYTES = 2**31


class Features(NamedTuple):
    """What trees split on: the input's columns and those `added`, in their bins."""

    added: AddedColumns
    bins: Bins


class TakenRows(NamedTuple):
    positions: Array
    tables: list[Table]


@dataclass(frozen=True)
class Dataset:
    bins: Bins
    n_classes: int
    training: LabelledRows
    validation: LabelledRows | None = None


class RawRows:
    """One rank's rows before binning. Every rank must make every call, the constructor's too."""

    def __init__(
        self,
        data: RankData,
        algorithm: type[Booster],
        params: BoostingParams,
        schema: Schema | None,
        collective: Collective,
        threads: Threads,
    ) -> None:
        self._params = params
        self.collective, self.threads = collective, threads
        self._shard = shard = load_shard(
            data.training, collective, params.categorical_features, schema
        )
        self.schema, self.n_classes = shard.schema, len(shard.schema.classes)
        self.objective = algorithm.objective(self.schema, params)
        self._eval_set = None
        if data.evaluation is not None:
            self._eval_set = load_shard(data.evaluation, collective, None, self.schema, "eval_set")
        most_cells = automatic.sampled_cells(params, self.schema.n_features)
        check_memory(data, _binning_bytes(shard, most_cells, threads.count), collective)
        self._facts = facts = survey(shard, collective, threads)
        cells_per_row = facts.nonzeros.sum() / shard.total_rows
        self.identity = RowIdentity(
            shard, facts.hashes, collective, sample_size(cells_per_row, most_cells)
        )
        self.size = automatic.DataSize(
            self.identity.n_copies,
            self.n_classes,
            int(np.count_nonzero(facts.nonzeros)),
            automatic.round_cells(cells_per_row),
        )
        self._sampled = edges.sample_columns(
            self.identity.sampled_tables(), self.schema.n_features, threads
        )
        self._factors = class_weights(shard, params.class_weight, collective)
        self._weights, self._exponent = _scaled_weights(shard, self._factors, collective)
        self._folds = None
        if large_features(shard):
            self._folds = assign_folds(self.identity)
        self._always_drawn = np.ones(len(facts.hashes), np.bool_)
        if automatic.subsample(params, self.size) < 1:
            self._always_drawn = self.identity.repeated()
        self._groups: tuple[list[list[int]], list[int]] = [], []

    def checksum(self) -> int:
        """Of all ranks' cells, labels and weights, in any order, and of the `eval_set`'s."""
        bits = self._shard.weights.view(np.uint64)
        factors = bits >> np.uint64(32)  # a round weight's own low bits are all zero
        factors += bits
        np.add(factors, self._shard.labels.view(np.uint32), out=factors)
        hashes = self._shard.with_context(self._facts.hashes)
        local = np.array([hashes @ factors, factors.sum()]).sum(keepdims=True)
        total = int(self.collective.allreduce(local)[0])
        if self._eval_set is None:
            return total
        return total ^ sum_of_rows(self._eval_set, self.collective, self.threads)

    def find_features(self, lanes: int) -> Features:
        """The input's bins, and statistics for its large categories. Histograms have `lanes`."""
        categorical = np.isin(np.arange(self.schema.n_features), list(self.schema.categories))
        of_categories = edges.MAX_BINS if self._params.max_bins == "auto" else self._params.max_bins
        limits = BinLimits(
            np.where(categorical, of_categories, automatic.max_bins(self._params, self.size)[0]),
            _max_edges(self.size, lanes),
            automatic.least_bin_share(self._params, self.size),
        )
        sample = self._sampled, self.identity.sample.weights
        bins = edges.find_bins(
            self._facts, *sample, categorical, limits, self.collective, self.threads
        )
        self._plan_layout(bins, required=np.empty(0, np.int64))
        if self._folds is None:
            return Features(AddedColumns(), bins)
        statistics = fit_statistics(self._shard, self._folds, self.size.n_rows, self.collective)
        added = AddedColumns(statistics)
        more = self.bins_of(added, self.identity.sampled_tables(), self.identity.sample.weights)
        return Features(added, bins.then(more))

    def with_fine_bins(self, features: Features, chosen: Array) -> Features:
        """The same, but with all the bins that "auto" allows in the `chosen` input columns."""
        chosen = chosen[~features.bins.categorical[chosen]]
        if not len(chosen):
            return features
        fine = edges.find_bins(
            self._facts.of(chosen),
            self._sampled[:, chosen],
            self.identity.sample.weights,
            features.bins.categorical[chosen],
            BinLimits(np.full(len(chosen), automatic.max_bins(self._params, self.size)[1])),
            self.collective,
            self.threads,
        )
        bins = features.bins.replacing(chosen, fine)
        self._plan_layout(bins, required=np.empty(0, np.int64))
        return features._replace(bins=bins)

    def keep_features(self, features: Features, required: Array, lanes: int) -> None:
        """Take an earlier fit's, in place of `find_features`. Its trees split on the `required`."""
        _max_edges(self.size, lanes)
        self._plan_layout(features.bins, required)

    def _plan_layout(self, bins: Bins, required: Array) -> None:
        n_inputs = self.schema.n_features
        required = required[required < n_inputs]
        self._groups = propose_groups(
            bins.first(n_inputs), self._facts, self._sampled, required, self.collective
        )

    def bins_of(
        self, added: AddedColumns, sampled: list[Table], weights: Array, most: int = edges.MAX_BINS
    ) -> Bins:
        """The bins of the added columns alone, from some sampled rows and their weights."""
        own = np.arange(len(added)) + self.schema.n_features
        extended = map(added.extend, sampled)
        tables: list[Table] = [DenseTable(t.columns(own, 0, t.n_rows).T) for t in extended]
        n_rows = len(weights)
        shard = Shard(
            Schema(len(added), None, {}, self.schema.classes),
            tables,
            np.zeros(n_rows, np.int32),
            np.ones(n_rows),
            self.collective.count(n_rows),
        )
        return edges.find_bins(
            survey(shard, self.collective, self.threads),
            edges.sample_columns(tables, len(added), self.threads),
            weights,
            np.zeros(len(added), np.bool_),
            BinLimits(
                np.full(len(added), min(automatic.max_bins(self._params, self.size)[1], most))
            ),
            self.collective,
            self.threads,
        )

    def take(self, rows: Array) -> TakenRows:
        """The training rows at some rising positions."""
        return TakenRows(rows, take_rows(self._shard.tables, rows))

    def binned(self, features: Features, taken: TakenRows | None = None) -> LabelledRows:
        """All training rows, or those `taken`."""
        rows, tables = taken or (slice(None), self._shard.tables)
        folds: list[Array | None] = [None] * len(tables)
        if self._folds is not None and tables:
            folds = [*np.split(self._folds[rows], np.cumsum([t.n_rows for t in tables])[:-1])]
        columns, listed = self._groups
        added = [[self.schema.n_features + i] for i in range(len(features.added))]
        binned, layout = bin_and_bundle(
            list(map(features.added.extend, tables, folds)),
            features.bins,
            (columns + added, listed),
            self.collective,
            self.threads,
        )
        labels, weights, hashes = self._shard.labels, self._weights, self._facts.hashes
        return LabelledRows(
            layout,
            binned,
            labels[rows],
            weights[rows],
            self._exponent,
            hashes[rows],
            self._always_drawn[rows],
        )

    def binned_eval_set(self, features: Features, like: FeatureLayout) -> LabelledRows | None:
        if (held := self._eval_set) is None:
            return None
        used = np.flatnonzero(like.features["column"] != UNUSED)
        # Without bundles, which only the training rows are known to fit.
        layout = plain_layout(features.bins, used, like.has_sparse)
        tables = list(map(features.added.extend, held.tables))
        return LabelledRows(
            layout,
            bin_rows(tables, features.bins, layout, self.threads),
            held.labels,
            *_scaled_weights(held, self._factors, self.collective),
            self._facts.hashes[:0],
            self._always_drawn[:0],
        )

    @property
    def weights(self) -> Array:
        """Sample times class weights, as `LabelledRows` has them."""
        return self._weights


def _binning_bytes(shard: Shard, most_cells: int, n_threads: int) -> float:
    """For the survey and the sample. The factors are measured, and err low."""
    n_rows, cells_per_row = len(shard.labels), 0.0
    for table, start, stop, _ in chunks_of([each.held() for each in shard.tables[:1]])[:1]:
        stop = min(stop, start + 256)
        cells_per_row = len(table.entries(start, stop).values) / (stop - start)
    sampled = n_rows * min(sample_size(cells_per_row, most_cells) / shard.total_rows, 1)
    per_feature = 56 + 32 * n_threads
    return 56 * n_rows + per_feature * shard.schema.n_features + 48 * sampled * cells_per_row


def _scaled_weights(shard: Shard, factors: Array, collective: Collective) -> tuple[Array, int]:
    # No copy where nothing changes, which is usual.
    weights = shard.weights if (factors == 1).all() else shard.weights * factors[shard.labels]
    largest = collective.max(weights.max(initial=0))
    if not 0 < largest < np.inf:
        raise ValueError(
            f"The largest product of sample_weight and class_weight is {largest}. "
            "Rescale them so that it is positive and finite."
        )
    exponent = power_of_two_above(largest)
    return np.ldexp(weights, -exponent) if exponent else weights, exponent


def _max_edges(size: automatic.DataSize, lanes: int) -> int:
    slot_bytes = 8 * lanes
    if (smallest := 3 * size.n_features * slot_bytes) > _MAX_HISTOGRAM_BYTES:
        raise ValueError(
            f"{size.n_features:,} non-zero features and {size.n_classes:,} classes need histograms "
            f"of {smallest / 2**30:.1f} GiB, and the limit is {_MAX_HISTOGRAM_BYTES // 2**30} GiB. "
            "Select fewer features, or merge rare classes."
        )
    return int(_HISTOGRAM_BYTES // slot_bytes - 2 * size.n_features)
