"""From a rank's partitions to binned rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.algorithms.booster import Booster
from distmargin.boosting.algorithms.monotonic import read_directions
from distmargin.boosting.features.columns import DerivedColumns, Features, fit_recipes
from distmargin.boosting.features.family import Derived, Recipe, TrainingRows
from distmargin.boosting.features.words import likely_words
from distmargin.boosting.objectives.classes import Classes
from distmargin.boosting.objectives.targets import Targets
from distmargin.boosting.rows import LabelledRows, RowSet
from distmargin.boosting.settings import BoostingParams
from distmargin.boosting.validation.conformal import HeldOutScores
from distmargin.boosting.validation.evaluation import Evaluation
from distmargin.boosting.validation.folds import N_FOLDS, Folds
from distmargin.boosting.validation.observations import (
    Observations,
    normalised_weights,
    sample_size,
)
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import draw, seed_for
from distmargin.compute.threads import Threads
from distmargin.data.fingerprint import sum_of_rows
from distmargin.data.memory import check_memory
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.data.shard import Shard, class_weights, load_shard
from distmargin.data.table import DenseTable, Table, batches_of, chunks_of, take_rows
from distmargin.trees.binning import edges
from distmargin.trees.binning.edges import BinLimits, Bins
from distmargin.trees.binning.layout import UNUSED, FeatureLayout, plain_layout, propose_groups
from distmargin.trees.binning.survey import survey
from distmargin.trees.binning.tables import bin_and_bundle, bin_rows

# Wide data gets fewer bins to keep a histogram near the first size, and is refused past the second.
_HISTOGRAM_BYTES = 2**27
_MAX_HISTOGRAM_BYTES = 2**31
_ROWS_PER_DERIVED_BIN = 32  # that are sampled to find its edges

Groups = tuple[list[list[int]], list[int]]  # the arguments of `make_layout`


class TakenRows(NamedTuple):
    positions: Array | slice
    tables: list[Table]


@dataclass(frozen=True)
class Dataset:
    bins: Bins
    training: LabelledRows
    validation: LabelledRows | None = None
    # The training rows with columns that have not learnt from some held-out ones, if those differ.
    rebinned: Callable[[Array], LabelledRows | None] | None = None

    def split(self, is_held_out: Array) -> "Dataset":
        """Every rank must call this."""
        rebinned = self.rebinned(is_held_out) if self.rebinned else None
        rows = self.training if rebinned is None else rebinned
        return Dataset(self.bins, rows.where(~is_held_out), rows.where(is_held_out))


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
        """An earlier fit's `schema` gains the rows' new categories."""
        self.algorithm, self.params = algorithm, params
        self.collective, self.threads = collective, threads
        shard = load_shard(
            data.training,
            collective,
            params.categorical_features,
            schema,
            extend=True,
            text_features=params.text_features,
            tasks=params.tasks,
        )
        self.schema = shard.schema
        self.directions = read_directions(params.monotonic_cst, self.schema)
        self._eval_set = None
        if data.evaluation is not None:
            # In a column that will be read as words, a new value is no surprise.
            tolerant = replace(
                self.schema, worded=self.schema.worded | likely_words(self.schema, shard.total_rows)
            )
            self._eval_set = load_shard(data.evaluation, collective, None, tolerant, "eval_set")
        most_cells = automatic.sampled_cells(params, self.schema.n_features)
        check_memory(data, _binning_bytes(shard, most_cells, threads.count), collective)
        self.facts = facts = survey(shard, collective, threads)
        self.checksum = _checksum(shard, facts.hashes, collective)
        shard = self._with_objective(shard, is_new=schema is None)
        self._factors = class_weights(shard, params.class_weight, collective)
        self.observations = known = Observations(shard, facts.hashes, self._factors, collective)
        self.folds = Folds(known, params.random_state, collective)
        self.is_known: Array | None = None  # the rows that a warm start's model may have seen
        cells_per_row = float(facts.nonzeros.sum() / shard.total_rows)
        n_features = int(np.count_nonzero(facts.nonzeros))
        self.size = automatic.DataSize(known.count, known.mean_weight, n_features, cells_per_row)
        self._max_edges = _max_edges(n_features, self.objective.n_scores, algorithm)
        self._sample = known.sample(sample_size(cells_per_row, most_cells))
        self._sampled = edges.sample_columns(self._sample.tables, self.schema.n_features, threads)

    def _with_objective(self, shard: Shard, is_new: bool) -> Shard:
        """Set the objective, and return the shard with its strata."""
        objective = self.algorithm.objective(self.schema, self.params)
        for each in (shard, self._eval_set):
            if each is not None and each.targets is not None:
                objective.check(each.targets)
            if each is not None and each.init_score is not None:
                objective.check_width(each.init_score)
        targets = Targets(shard, self.facts.hashes, self.collective, self.threads)
        if is_new:
            self.schema = replace(self.schema, coding=objective.fit_coding(targets))
        self.objective = self.algorithm.objective(self.schema, self.params)
        return replace(shard, schema=self.schema, labels=self.objective.strata(targets))

    @property
    def has_eval_set(self) -> bool:
        return self._eval_set is not None

    @property
    def dates(self) -> list[int]:
        """The columns in whose last bin new rows will lie, as they come later."""
        if self.observations.shard.times is None:
            return []
        dates = (f for f, kind in self.schema.times.items() if kind == "date")
        return sorted(filter(self.schema.is_numeric, dates))

    def eval_set_checksum(self) -> int:
        return sum_of_rows(self._eval_set, self.collective, self.threads) if self._eval_set else 0

    def input_bins(self, max_bins: int) -> Bins:
        """`max_bins` is for numbers. Free text has none, since its cells are hashes."""
        features = np.arange(self.schema.n_features)
        categorical = np.isin(features, list(self.schema.categories))
        most = np.where(categorical, edges.MAX_BINS, max_bins)
        most[list(self.schema.texts)] = 1
        # So that the last one holds a level, and not the last days' luck.
        most[self.dates] = min(edges.EVEN_BINS, max_bins)
        limits = BinLimits(most, self._max_edges, automatic.least_bin_share(self.params, self.size))
        sample = self._sampled, self._sample.weights
        return edges.find_bins(
            self.facts, *sample, categorical, limits, self.collective, self.threads
        )

    def fit(self, recipes: Sequence[Recipe]) -> list[Derived]:
        if not recipes:
            return []
        known, ranks = self.observations, (self.collective, self.threads)
        responses = self.objective.responses(Targets(known.shard, known.hashes, *ranks))
        rows = TrainingRows(known, self.folds.numbers, responses, *ranks)
        return fit_recipes(recipes, rows)

    def derived_bins(self, parts: Sequence[Derived], max_bins: int) -> list[Bins]:
        """The bins of each part's columns, as the training rows have them."""
        found = {
            each: Bins.alike(own, each.width) for each in parts if (own := each.edges()) is not None
        }
        for has_all, most in ((False, max_bins), (True, edges.MAX_BINS)):
            others = [e for e in parts if e not in found and e.has_all_bins == has_all]
            if not others:
                continue
            bins = self._quantile_bins(DerivedColumns(tuple(others)), most)
            ends = np.cumsum([0, *(each.width for each in others)]).tolist()
            found |= {
                each: bins.part(a, b) for each, a, b in zip(others, ends, ends[1:], strict=False)
            }
        return [found[each] for each in parts]

    def _quantile_bins(self, derived: DerivedColumns, max_bins: int) -> Bins:
        sample, collective, known = self._sample, self.collective, self.observations
        share = _ROWS_PER_DERIVED_BIN * max_bins / sample.n_distinct
        kept = np.flatnonzero(draw(known.hashes[sample.rows], seed_for("derived bins"), share))
        taken = TakenRows(sample.rows[kept], take_rows(sample.tables, kept))
        # Any fold's columns have the right quantiles, and equal rows may lie in several.
        folds = (known.hashes[taken.positions] % np.uint64(N_FOLDS)).astype(np.uint8)
        tables: list[Table] = [
            DenseTable(derived.compute(table, 0, table.n_rows, own).T)
            for table, own in zip(taken.tables, _by_table(folds, taken.tables), strict=True)
        ]
        shard = Shard(
            Schema(len(derived), None, {}, self.schema.classes),
            tables,
            np.zeros(len(kept), np.int32),
            np.ones(len(kept)),
            collective.count(len(kept)),
        )
        return edges.find_bins(
            survey(shard, collective, self.threads),
            edges.sample_columns(tables, len(derived), self.threads),
            sample.weights[kept],
            np.zeros(len(derived), np.bool_),
            BinLimits(np.full(len(derived), max_bins)),
            collective,
            self.threads,
        )

    def groups(self, bins: Bins, required: Array | None = None) -> Groups:
        """How to store the input's columns. Earlier trees split on the `required` features."""
        n_inputs = self.schema.n_features
        required = np.empty(0, np.int64) if required is None else required[required < n_inputs]
        return propose_groups(
            bins.part(0, n_inputs), self.facts, self._sampled, required, self.collective
        )

    def take(self, rows: Array) -> TakenRows:
        """The training rows at some rising positions."""
        return TakenRows(rows, self.observations.take(rows))

    def binned(
        self,
        features: Features,
        groups: Groups,
        ignored: frozenset[int],
        taken: TakenRows | None = None,
    ) -> LabelledRows:
        """All training rows, or those `taken`, without the `ignored` input columns."""
        known, derived = self.observations, features.derived
        rows, tables = taken or (slice(None), known.shard.tables)
        folds = _by_table(self.folds.numbers[rows] if derived.parts else None, tables)
        is_known = _by_table(None if self.is_known is None else self.is_known[rows], tables)
        tables = list(map(derived.extend, tables, folds, is_known))
        columns = [kept for group in groups[0] if (kept := [f for f in group if f not in ignored])]
        columns += [[self.schema.n_features + i] for i in range(len(derived))]
        listed = [each for each in groups[1] if each not in ignored]
        offsets = self._offsets(derived, tables, known.shard, rows)
        binned, layout = bin_and_bundle(
            tables, features.bins, (columns, listed), self.collective, self.threads
        )
        is_drawn = automatic.subsample(self.params, self.size) < 1 and taken is None
        always_drawn = known.is_heavy if is_drawn else np.ones(len(binned.dense), np.bool_)
        labels, weights, keys = known.shard.labels[rows], known.weights[rows], known.keys[rows]
        targets = None if known.shard.targets is None else known.shard.targets[rows]
        return LabelledRows(
            layout, binned, labels, weights, known.weight_unit, keys, always_drawn, offsets, targets
        )

    def dataset(
        self, features: Features, saved: Features, groups: Groups, ignored: frozenset[int]
    ) -> Dataset:
        """All training rows, and any `eval_set` with the columns that the model keeps, `saved`."""

        def rebinned(is_held_out: Array) -> LabelledRows | None:
            own = features.without_fold(self.folds.number_of(is_held_out))
            return None if own is features else self.binned(own, groups, ignored)

        training = self.binned(features, groups, ignored)
        return Dataset(
            features.bins, training, self._binned_eval_set(saved, training.layout), rebinned
        )

    def _binned_eval_set(self, features: Features, like: FeatureLayout) -> LabelledRows | None:
        if (held := self._eval_set) is None:
            return None
        used = np.flatnonzero(like.features["column"] != UNUSED)
        # Without bundles, which only the training rows are known to fit.
        layout = plain_layout(features.bins, used, like.has_sparse)
        tables = list(map(features.derived.extend, held.tables))
        return LabelledRows(
            layout,
            bin_rows(tables, features.bins, layout, self.threads),
            held.labels,
            *normalised_weights(held, self._factors, self.collective),
            np.empty(0, np.uint64),
            np.empty(0, np.bool_),
            self._offsets(features.derived, tables, held, slice(None)),
            held.targets,
        )

    def _offsets(
        self, derived: DerivedColumns, tables: list[Table], shard: Shard, rows: Array | slice
    ) -> Array | None:
        """What the trees add to: the user's scores, and those of the derived columns."""
        given = None if shard.init_score is None else self.objective.offsets(shard.init_score[rows])
        if not derived.direct:
            return given
        pieces = [np.empty((0, self.objective.n_scores), np.float32)]
        for chunks in batches_of(tables):
            pieces += self.threads.map(
                lambda c: derived.offsets(c.dense()).astype(np.float32), chunks
            )
        return np.concatenate(pieces) if given is None else np.concatenate(pieces) + given

    def held_out_scores(self, evaluations: Sequence[Evaluation]) -> HeldOutScores:
        """Only MarginBoost's classes have prediction sets."""
        has_sets = self.algorithm.is_tuned and isinstance(self.objective, Classes)
        return HeldOutScores(evaluations if has_sets else (), self._factors)

    def row_set(self, local: LabelledRows, collective: Collective | None = None) -> RowSet:
        return RowSet(
            local, self.observations.n_strata, collective or self.collective, self.threads
        )


def _by_table(values: Array | None, tables: Sequence[Table]) -> Sequence[Array | None]:
    if values is None or not tables:
        return [None] * len(tables)
    return np.split(values, np.cumsum([each.n_rows for each in tables])[:-1])


def _checksum(shard: Shard, hashes: Array, collective: Collective) -> int:
    """Of all ranks' cells, labels, weights, groups and times, in any order."""
    bits = shard.weights.view(np.uint64)
    factors = bits >> np.uint64(32)  # a round weight's own low bits are all zero
    factors += bits
    np.add(factors, shard.labels.view(np.uint32), out=factors)
    local = np.array([shard.with_context(hashes) @ factors, factors.sum()]).sum(keepdims=True)
    return int(collective.allreduce(local)[0])


def _binning_bytes(shard: Shard, most_cells: int, n_threads: int) -> float:
    """For the survey and the sample. The factors are measured, and err low."""
    n_rows, cells_per_row = len(shard.labels), 0.0
    for table, start, stop, _ in chunks_of([each.held() for each in shard.tables[:1]])[:1]:
        stop = min(stop, start + 256)
        cells_per_row = len(table.entries(start, stop).values) / (stop - start)
    sampled = n_rows * min(sample_size(cells_per_row, most_cells) / shard.total_rows, 1)
    per_feature = 56 + 32 * n_threads
    return 56 * n_rows + per_feature * shard.schema.n_features + 48 * sampled * cells_per_row


def _max_edges(n_features: int, n_scores: int, algorithm: type[Booster]) -> int:
    slot_bytes = 8 * algorithm.lanes_for(n_scores)
    if (smallest := 3 * n_features * slot_bytes) > _MAX_HISTOGRAM_BYTES:
        raise ValueError(
            f"{n_features:,} non-zero features and {n_scores:,} classes need histograms "
            f"of {smallest / 2**30:.1f} GiB, and the limit is {_MAX_HISTOGRAM_BYTES // 2**30} GiB. "
            "Select fewer features, or merge rare classes."
        )
    return int(_HISTOGRAM_BYTES // slot_bytes - 2 * n_features)
