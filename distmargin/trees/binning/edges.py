"""Finding each column's bins from statistics that do not depend on row order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.threads import Threads
from distmargin.data.table import Chunk, Table, chunks_of
from distmargin.trees.binning.survey import Survey

MAX_BINS = 255  # with the bin for missing values, a cell fits one byte
EVEN_BINS = 32  # so few cannot spare any for the tails
_SHORT_COLUMN = 128  # cells, which insertion sorts sooner than Python can call NumPy
_STRESSED_UNIT = 2**40


@dataclass(frozen=True, eq=False)
class Bins:
    """A feature with k edges has the value bins 0 to k, and bin k + 1 for missing values.

    A number falls in the first bin whose edge is not below it. A categorical feature's edges are
    the codes that have a bin of their own; its rarer categories share bin k.
    """

    edges: Array  # float64, feature after feature
    starts: Array  # int64, where each feature's edges start, and their end
    categorical: Array

    @classmethod
    def alike(cls, edges: Array, n_features: int) -> "Bins":
        """Of numeric features that all have these `edges`."""
        starts = len(edges) * np.arange(n_features + 1)
        return cls(np.tile(edges, n_features), starts, np.zeros(n_features, np.bool_))

    def __eq__(self, other: object) -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))

    def of(self, feature: int) -> Array:
        return self.edges[self.starts[feature] : self.starts[feature + 1]]

    def part(self, start: int, stop: int) -> "Bins":
        """Of a range of the features."""
        starts = self.starts[start : stop + 1]
        return Bins(
            self.edges[starts[0] : starts[-1]], starts - starts[0], self.categorical[start:stop]
        )

    def then(self, *more: "Bins") -> "Bins":
        """These features, and then `more`."""
        parts = self, *more
        return Bins(
            np.concatenate([each.edges for each in parts]),
            np.cumsum(np.concatenate([[0], *(np.diff(each.starts) for each in parts)])),
            np.concatenate([each.categorical for each in parts]),
        )


class BinLimits(NamedTuple):
    max_bins: Array  # of each feature
    max_edges: int = 2**62  # of all features together
    least_share: float = 0.0  # of the weight, in a feature's non-zero cells, for each of its edges


class _Columns(NamedTuple):
    """Sampled columns end to end, each with room for three more cells."""

    starts: Array  # int64 (columns + 1,)
    values: Array  # float64
    weights: Array  # int64
    sizes: Array  # int64 (columns,): the cells in use


def sample_columns(tables: Sequence[Table], width: int, threads: Threads) -> sparse.csc_array:
    """This rank's sampled rows, given as tables."""
    pieces = threads.map(Chunk.entries, chunks_of(tables))
    return _stack([(each.values, each.features, each.starts) for each in pieces], width).tocsc()


def _stack(pieces: list[tuple[Array, ...]], width: int) -> sparse.csr_array:
    """One matrix of pieces that each hold CSR's data, indices and index pointers."""
    empty = np.empty(0), np.empty(0, np.int32), np.zeros(1, np.int64)
    data, indices, starts = zip(empty, *pieces, strict=True)
    ends = np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))
    # SciPy would widen the indices to match wider pointers.
    pointers = ends.astype(np.int32) if ends[-1] < 2**31 else ends
    cells = np.concatenate(data), np.concatenate(indices), pointers
    return sparse.csr_array(cells, shape=(len(ends) - 1, width))


def find_bins(
    facts: Survey,
    sampled: sparse.csc_array,
    weights: Array,
    categorical: Array,
    limits: BinLimits,
    collective: Collective,
    threads: Threads,
) -> Bins:
    """Choose bins from the sampled rows' quantiles. Every rank must call this.

    Rank r collects the sample's columns r, r + size, r + 2 size and so on, and finds their edges.
    """
    n_features, size = len(categorical), collective.size
    mine = np.arange(collective.rank, n_features, size)
    if size > 1:
        slices = [sampled[:, rank::size].tocsr() for rank in range(size)]
        received = collective.all_to_all([(s.data, s.indices, s.indptr, weights) for s in slices])
        sampled = _stack([tuple(each[:3]) for each in received], len(mine)).tocsc()
        weights = np.concatenate([each[3] for each in received])
    occupied = np.flatnonzero(facts.nonzeros[mine])
    mine = mine[occupied]
    cuts = np.append(sampled.indptr[occupied], sampled.indptr[-1]).astype(np.int64)
    columns, nonzero_weights = _distinct_values(facts, mine, cuts, sampled, weights, threads)
    allowed = limits.max_bins[mine]
    _stress_tails(
        columns, np.interp(allowed, (EVEN_BINS, 2 * EVEN_BINS), (0, 1)) * ~categorical[mine]
    )
    if limits.least_share:
        earned = (nonzero_weights / (limits.least_share * weights.sum())).astype(np.int64)
        allowed = np.minimum(allowed, 1 + earned)

    max_bins, edges = int(limits.max_bins.max()), np.empty_like(columns.values)
    counts, room = np.empty(len(mine), np.int64), np.empty(MAX_BINS, np.int64)
    while True:
        most = np.minimum(allowed, max_bins)
        n_edges = _find_edges(columns, categorical[mine], most, room, edges, counts)
        if collective.count(n_edges) <= limits.max_edges or max_bins == 2:
            break
        max_bins = max(2, max_bins // 2)

    gathered = collective.allgather(np.repeat(mine, counts), edges[:n_edges])
    owners, edges = (np.concatenate(field) for field in zip(*gathered, strict=True))
    starts = np.append(0, np.cumsum(np.bincount(owners, minlength=n_features)))
    return Bins(edges[np.argsort(owners, kind="stable")], starts, categorical)


def _distinct_values(
    facts: Survey,
    features: Array,
    cuts: Array,
    sampled: sparse.csc_array,
    weights: Array,
    threads: Threads,
) -> tuple[_Columns, Array]:
    """The rising values of the columns between `cuts`, and the weight of their non-zero cells."""
    values, masses = sampled.data.copy(), weights[sampled.indices]
    usual = weights.min(initial=2**62)
    n_heavier = np.count_nonzero(weights != usual)

    def sort(column: int) -> None:
        own, own_masses = (each[cuts[column] : cuts[column + 1]] for each in (values, masses))
        if n_heavier > len(weights) // 8:
            order = own.argsort()
            own[:], own_masses[:] = own[order], own_masses[order]
            return
        # Sorting the bare values is several times quicker. The few heavier ones are found again.
        heavier = np.flatnonzero(own_masses != usual)
        their_values, surpluses = own[heavier], own_masses[heavier] - usual
        own.sort()
        own_masses[heavier] = usual
        np.add.at(own_masses, own.searchsorted(their_values), surpluses)

    long = np.flatnonzero(np.diff(cuts) > _SHORT_COLUMN).tolist()
    threads.over_rows(
        lambda a, b: list(map(sort, long[a:b])), len(long), len(values) // 16 // max(len(long), 1)
    )
    # The extremes join with no weight, so a value too rare for the sample can be split off.
    extras = np.column_stack(
        [facts.lowest[features], facts.highest[features], np.zeros(len(features))]
    )
    extras[extras[:, 0] > extras[:, 1], :2] = np.nan
    extras[facts.nonzeros[features] == facts.n_rows, 2] = np.nan
    starts = cuts + 3 * np.arange(len(cuts))
    columns = _Columns(
        starts,
        np.empty(starts[-1]),
        np.empty(starts[-1], np.int64),
        np.empty(len(features), np.int64),
    )
    nonzero_weights = np.empty(len(features), np.int64)
    _merge_columns(cuts, values, masses, extras, int(weights.sum()), columns, nonzero_weights)
    return columns, nonzero_weights


@kernel
def _merge_columns(
    cuts: Array,
    values: Array,
    weights: Array,
    extras: Array,
    total_weight: int,
    out: _Columns,
    nonzero_weights: Array,
) -> None:
    """Merge the cells between `cuts`, and `extras` (columns, 3), of which the last is zero."""
    for column in range(len(out.sizes)):
        own, masses = out.values[out.starts[column] :], out.weights[out.starts[column] :]
        size, weight = np.int64(0), 0
        for i in range(cuts[column], cuts[column + 1]):
            size = _insert(own, masses, size, values[i], weights[i])
            weight += weights[i]
        for i in range(3):
            size = _insert(own, masses, size, extras[column, i], (total_weight - weight) * (i == 2))
        out.sizes[column], nonzero_weights[column] = size, weight


@inline
def _insert(values: Array, weights: Array, size: Any, value: float, weight: int) -> Any:
    """Add a weight to the first `size` distinct, rising values, unless NaN. Returns their count."""
    if np.isnan(value):
        return size
    place = size
    while place and values[place - 1] > value:
        place -= 1
    if place and values[place - 1] == value:
        weights[place - 1] += weight
        return size
    for i in range(size, place, -1):
        values[i], weights[i] = values[i - 1], weights[i - 1]
    values[place], weights[place] = value, weight
    return size + 1


@kernel
def _stress_tails(columns: _Columns, stresses: Array) -> None:
    """Reweigh the numbers, so that even cuts lie closer together in the tails.

    A cut that is slightly off spoils a small side most. So the share p below a value becomes
    sqrt(p) - sqrt(1 - p), whose noise is about the same at any p. `stresses` (columns,) say how far
    to go, from 0 to 1.
    """
    for column in range(len(stresses)):
        start = columns.starts[column]
        weights = columns.weights[start : start + columns.sizes[column]]
        total, through, before = 0, 0, np.int64(-_STRESSED_UNIT)
        for weight in weights:
            total += weight
        for i in range(len(weights) if stresses[column] and total else 0):
            through += weights[i]
            place = np.sqrt(through / total) - np.sqrt((total - through) / total)
            place = stresses[column] * place + (1 - stresses[column]) * (2 * through / total - 1)
            after = np.int64(place * _STRESSED_UNIT)
            weights[i], before = after - before, after


@kernel
def _find_edges(
    columns: _Columns, categorical: Array, max_bins: Array, room: Array, edges: Array, counts: Array
) -> int:
    """Write each column's `edges`, end to end, and their `counts`. Returns the sum of those."""
    n_edges = 0
    for column in range(len(counts)):
        start, most = columns.starts[column], max_bins[column]
        values = columns.values[start : start + columns.sizes[column]]
        weights = columns.weights[start : start + columns.sizes[column]]
        if len(values) < 2 or most < 2:
            counts[column] = 0
        elif categorical[column]:
            counts[column] = _category_edges(values, weights, most - 1, edges[n_edges:])
        else:
            counts[column] = _number_edges(values, weights, room[: most - 1], edges[n_edges:])
        n_edges += counts[column]
    return n_edges


@inline
def _category_edges(codes: Array, weights: Array, most: int, edges: Array) -> int:
    """The `most` heaviest codes, of which the lower win a tie. Returns their count."""
    low, high = np.int64(0), np.int64(2**62)
    while low < high:  # for the least weight that no more than `most` codes exceed
        middle, n_above = (low + high) // 2, 0
        for weight in weights:
            n_above += weight > middle
        low, high = (low, middle) if n_above <= most else (middle + 1, high)
    n_tied, count = most, 0
    for weight in weights:
        n_tied -= weight > low
    for i in range(len(codes)):
        if weights[i] > low or (weights[i] == low and n_tied > 0):
            edges[count], count, n_tied = codes[i], count + 1, n_tied - (weights[i] == low)
    return count


@inline
def _number_edges(values: Array, weights: Array, cuts: Array, edges: Array) -> int:
    """At most as many edges as `cuts` has room for. Returns their count."""
    has_room = len(values) - 1 <= len(cuts)
    count = len(values) - 1 if has_room else _cut_evenly(weights, len(cuts) + 1, cuts)
    for i in range(count):
        last = i if has_room else cuts[i]
        below, above = values[last], values[last + 1]
        middle = below / 2 + above / 2
        # Neighbouring floats, and infinities, have no middle.
        edges[i] = middle if below <= middle < above else below
    return count


@inline
def _cut_evenly(weights: Array, max_bins: int, cuts: Array) -> int:
    """Write the last value of each bin but the last to `cuts`, and return how many there are.

    A value that outweighs an even share gets a bin to itself; the others share the bins left.
    """
    total = 0
    for weight in weights:
        total += weight
    heavy = total / max_bins
    light_weight, light_bins = total, max_bins
    for weight in weights:
        if weight > heavy:
            light_weight -= weight
            light_bins -= 1
    count, filled = 0, 0
    for i in range(len(weights) - 1):
        is_heavy = weights[i] > heavy
        filled += 0 if is_heavy else weights[i]
        is_full = filled + weights[i + 1] / 2 > light_weight / max(light_bins, 1)
        if count < len(cuts) and (is_heavy or is_full or weights[i + 1] > heavy):
            cuts[count] = i
            count += 1
            light_weight -= filled
            light_bins -= 0 if is_heavy else 1
            filled = 0
    return count
