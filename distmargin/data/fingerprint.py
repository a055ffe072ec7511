"""A digest of a fit's data that no row order, partitioning or storage type changes."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix
from distmargin.compute.jit.kernel import kernel
from distmargin.compute.threads import Threads
from distmargin.data.frames import is_foreign_frame
from distmargin.data.part import RankData
from distmargin.data.shard import Shard, load_shard
from distmargin.data.spill import loaded
from distmargin.data.table import Chunk, batches_of, hash_rows


def fingerprints(
    data: RankData, categorical_features: Any, collective: Collective, threads: Threads
) -> Iterator[str]:
    """The digest, and then any that an earlier release gave. Every rank must take equally many.

    It covers names, cells, labels and weights, `eval_set`'s too. Checkpoints store it, so a change
    to it needs a new checkpoint format.
    """
    shards = [load_shard(data.training, collective, categorical_features)]
    schema = shards[0].schema
    if data.evaluation is not None:
        shards.append(load_shard(data.evaluation, collective, schema=schema, role="eval_set"))
    sums = [(shard.total_rows, sum_of_rows(shard, collective, threads)) for shard in shards]

    def digest(names: Any, categories: dict[int, Array]) -> str:
        values = [(feature, each.tolist()) for feature, each in sorted(categories.items())]
        facts = [schema.n_features, names, schema.classes.tolist(), values, sums]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    yield digest(schema.names, schema.categories)

    # Integers beside a null were once read as floats, and a Polars frame as an array.
    whole = [feature for feature, each in schema.categories.items() if each.dtype.kind in "iu"]
    gaps = np.zeros(len(whole), np.int64)
    for chunk in itertools.chain.from_iterable(batches_of(shards[0].tables)) if whole else ():
        gaps += np.isnan(chunk.dense()[:, whole]).any(axis=0)
    with_nulls = itertools.compress(whole, collective.allreduce(gaps) if whole else ())
    categories = schema.categories | {i: schema.categories[i].astype(float) for i in with_nulls}
    yield digest(schema.names, categories)
    if collective.count(sum(is_foreign_frame(loaded(part.features)) for part in data.training)):
        yield digest(None, categories)


def sum_of_rows(shard: Shard, collective: Collective, threads: Threads) -> int:
    """Of all ranks' cells, labels and weights, in any order. Every rank must call this."""

    def add(chunk: Chunk) -> int:
        hashes = np.empty(chunk.stop - chunk.start, np.uint64)
        hash_rows(chunk.entries(), hashes)
        weights = shard.weights[chunk.rows].view(np.uint64)
        return int(_sum_labelled(hashes, shard.labels[chunk.rows], weights))

    local = sum(sum(threads.map(add, chunks)) for chunks in batches_of(shard.tables)) % 2**64
    return int(collective.allreduce(np.array([local], np.uint64))[0])


@kernel
def _sum_labelled(hashes: Array, labels: Array, weights: Array) -> np.uint64:
    total = np.uint64(0)
    for row in range(len(hashes)):
        total += mix(mix(hashes[row], labels[row] + 1), weights[row])
    return total
