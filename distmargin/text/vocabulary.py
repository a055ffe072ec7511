"""The terms that a model knows, and the TF-IDF rows that they make of texts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import kernel
from distmargin.model_file import ModelFile, require
from distmargin.text.terms import Bags, Terms

MAX_TERMS = 2**17


class TermCounts(NamedTuple):
    """In how many rows each term occurs."""

    keys: Array  # rising
    counts: Array  # int64

    @classmethod
    def of(cls, terms: Terms, repeats: Array | None = None) -> "TermCounts":
        """`repeats` are whole numbers: how many rows each row stands for."""
        starts, keys, _ = terms.bags
        rows_of_text = np.bincount(terms.ids, repeats, len(starts) - 1).astype(np.int64)
        # Sorting keys with their texts attached is several times faster than an argsort.
        lengths = np.diff(starts)
        tagged = keys[np.repeat(rows_of_text > 0, lengths)].astype(np.uint64) << np.uint64(32)
        used = np.flatnonzero(rows_of_text)
        tagged |= np.repeat(used.astype(np.uint64), lengths[used])
        tagged.sort()
        ordered = (tagged >> np.uint64(32)).astype(np.uint32)
        return cls._of_runs(ordered, rows_of_text[tagged.astype(np.uint32)])

    @classmethod
    def sum(cls, parts: Sequence["TermCounts"]) -> "TermCounts":
        keys = np.concatenate([np.empty(0, np.uint32), *(part.keys for part in parts)])
        counts = np.concatenate([np.empty(0, np.int64), *(part.counts for part in parts)])
        order = np.argsort(keys, kind="stable")  # which merges sorted runs
        return cls._of_runs(keys[order], counts[order])

    @classmethod
    def _of_runs(cls, keys: Array, counts: Array) -> "TermCounts":
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        return cls(keys[is_first], np.add.reduceat(counts, np.flatnonzero(is_first)))

    def commonest(self, most: int = MAX_TERMS) -> "TermCounts":
        """A term of one row says nothing of other rows, and would give that row away."""
        shared = np.flatnonzero(self.counts > 1)
        kept = np.sort(shared[np.argsort(-self.counts[shared], kind="stable")[:most]])
        return TermCounts(self.keys[kept], self.counts[kept])


class TfIdf(NamedTuple):
    """CSR rows with a column for each term of a vocabulary, in the order of the bags."""

    starts: Array  # (n + 1,) int64
    columns: Array  # uint32
    values: Array  # float32


class Vocabulary:
    """A term that a text has k times weighs `(1 + log k) * idf`, and a row's length is 1 or 0."""

    def __init__(self, keys: Array, idf: Array) -> None:
        self.keys, self.idf = keys.copy(), idf.copy()  # writable, for one compiled signature
        # Keys are evenly spread, so their leading bits lead to within a step of each.
        n_buckets = 2 * len(keys) + 1
        buckets = keys.astype(np.int64) * n_buckets >> 32
        self._directory = np.searchsorted(buckets, np.arange(n_buckets + 1)).astype(np.uint32)

    @classmethod
    def of(cls, known: TermCounts, n_rows: int) -> "Vocabulary":
        idf = 1 + np.log((1 + n_rows) / (1 + known.counts))
        return cls(known.keys, idf.astype(np.float32))  # without the bits in which CPUs differ

    def __len__(self) -> int:
        return len(self.keys)

    def __reduce__(self) -> tuple[type, tuple[Array, Array]]:
        return Vocabulary, (self.keys, self.idf)

    def weigh(self, bags: Bags, ids: Array) -> TfIdf:
        """A row for each of the bags `ids`, without the terms that are unknown."""
        most = _total_length(bags.starts, ids)
        starts = np.zeros(len(ids) + 1, np.int64)
        columns, values = np.empty(most, np.uint32), np.empty(most, np.float32)
        used = _weigh(*bags, ids, self._directory, self.keys, self.idf, starts, columns, values)
        return TfIdf(starts, columns[:used], values[:used])

    def arrays(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}keys": self.keys, f"{prefix}idf": self.idf}

    @classmethod
    def read(cls, file: ModelFile, prefix: str) -> "Vocabulary":
        keys = file.array(f"{prefix}keys", np.uint32, None)
        idf = file.array(f"{prefix}idf", np.float32, len(keys))
        is_ordered = len(keys) <= MAX_TERMS and (keys[1:] > keys[:-1]).all()
        require(is_ordered and ((idf >= 1) & (idf < 100)).all(), "its terms are malformed")
        return cls(keys, idf)


@kernel
def _total_length(starts: Array, ids: Array) -> int:
    """How many terms the bags `ids`, (n,), hold together."""
    total = 0
    for bag in ids:
        total += starts[bag + 1] - starts[bag]
    return total


@kernel
def _weigh(
    bag_starts: Array,
    bag_keys: Array,
    counts: Array,
    ids: Array,
    directory: Array,
    keys: Array,
    idf: Array,
    starts: Array,
    columns: Array,
    values: Array,
) -> int:
    """Fill the arrays of `TfIdf` from those of `Bags`, and return how many values they hold.

    `ids` is (n,), and `keys` and `idf` are (p,). `directory` has the first key of each bucket.
    """
    used = 0
    for row, bag in enumerate(ids):
        squares = 0.0
        for k in range(bag_starts[bag], bag_starts[bag + 1]):
            bucket = np.int64(bag_keys[k]) * (len(directory) - 1) >> 32
            for column in range(directory[bucket], directory[bucket + 1]):
                if keys[column] == bag_keys[k]:
                    frequency = np.float32(1 + math.log(counts[k]) if counts[k] > 1 else 1)
                    columns[used], values[used] = column, frequency * idf[column]
                    squares += np.float64(values[used]) ** 2
                    used += 1
        for k in range(starts[row], used):
            values[k] *= 1 / math.sqrt(squares)
        starts[row + 1] = used
    return used
