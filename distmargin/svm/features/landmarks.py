"""The rows that a kernel is centred on, chosen by content so that partitioning has no say."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.relay import allgather_evenly
from distmargin.compute.hashing import mix, seed_for
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.data.shard import Shard
from distmargin.data.table import Entries, chunks_of, hash_rows, take_rows
from distmargin.svm.features.coding import Coding

MAX_AUTO_EXACT = 8000  # rows, whose kernel matrix takes 512 MB
AUTO_LANDMARKS = 1000
MAX_LANDMARKS = 2**15


class Landmarks(NamedTuple):
    """Distinct pairs of a row and its label, in the order of their keys."""

    points: Any  # coded CSR rows, in the input's units
    labels: Array
    weights: Array  # summed over all copies


class LandmarkDraw:
    """The distinct rows with the smallest keys. Every rank must construct this, and `fetch`."""

    def __init__(
        self, shard: Shard, wanted: int | None, seed: int, collective: Collective, threads: Threads
    ) -> None:
        self._shard, self._collective = shard, collective
        self._keys = keys = np.empty(len(shard.labels), np.uint64)
        threads.map(lambda c: hash_rows(c.entries(), keys[c.rows]), chunks_of(shard.tables))
        _salt(shard.labels, seed_for(seed, "landmarks"), keys)
        most = min(wanted or MAX_AUTO_EXACT, MAX_LANDMARKS)
        gathered = collective.gather(_smallest(keys, most + 1))
        offers = [offer for sent in gathered for offer in sent]  # none, except on rank 0
        chosen = _smallest(np.concatenate([keys[:0], *offers]), most + 1)
        self._chosen = np.concatenate(allgather_evenly(chosen, collective))
        self.is_exact = len(self._chosen) <= most
        if not self.is_exact and (wanted or 0) > MAX_LANDMARKS:
            raise ValueError(
                f"n_components={wanted:,} exceeds the limit of {MAX_LANDMARKS:,} landmarks. "
                "A few thousand are usual."
            )
        if not self.is_exact:
            self._chosen = self._chosen[: wanted or AUTO_LANDMARKS]
        self.count = len(self._chosen)

    def fetch(self, weights: Array) -> Landmarks:
        """The landmarks, on every rank."""
        shard, coding = self._shard, Coding(self._shard.schema)
        copies = np.flatnonzero(self._keys <= self._chosen[-1])
        places = np.searchsorted(self._chosen, self._keys[copies])
        totals = np.bincount(places, weights[copies], self.count).astype(np.float64)
        mine = np.sort(copies[np.unique(places, return_index=True)[1]])
        blocks = [sparse.csr_array((0, coding.n_features))]
        for chunk in chunks_of(take_rows(shard.tables, mine)):
            parts = [sparse.csr_array(part) for part in coding.split(chunk) if part is not None]
            blocks.append(sparse.hstack(parts, "csr"))
        local = sparse.vstack(blocks, "csr")
        fields = self._keys[mine], shard.labels[mine], *_entries_of(local)[1:]
        keys, labels, features, values, lengths = (
            np.concatenate(allgather_evenly(field, self._collective))
            for field in (*fields, np.diff(local.indptr).astype(np.int64))
        )
        starts = np.concatenate([[0], np.cumsum(lengths)])
        points = sparse.csr_array((values, features, starts), (len(keys), coding.n_features))
        first = np.unique(keys, return_index=True)[1]
        return Landmarks(points[first], labels[first], self._collective.allreduce(totals))


def carried_over(coef: Array, old_points: Any, new_points: Any) -> Array:
    """The same coefficients on other points. Those of a point that is gone are dropped."""
    old, new = (np.empty(each.shape[0], np.uint64) for each in (old_points, new_points))
    hash_rows(_entries_of(old_points), old)
    hash_rows(_entries_of(new_points), new)
    known, first = np.unique(new, return_index=True)
    kept, result = np.isin(old, known), np.zeros((len(new), coef.shape[1]))
    np.add.at(result, first[np.searchsorted(known, old[kept])], coef[kept])
    return result


def _entries_of(matrix: Any) -> Entries:
    starts, features = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return Entries(starts, features, matrix.data.astype(np.float64))


def _smallest(keys: Array, count: int) -> Array:
    ordered = np.sort(keys)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])[:count]


@kernel
def _salt(labels: Array, salt: np.uint64, keys: Array) -> None:
    """Mix each row's label and the salt into its hash. `labels` and `keys` are (n,)."""
    for i in range(len(keys)):
        keys[i] = mix(mix(keys[i], labels[i] + 1), salt)
