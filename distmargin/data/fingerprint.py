"""A digest of a fit's data that no row order, partitioning or storage type changes."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix_each
from distmargin.compute.threads import Threads
from distmargin.data.agreement import first_header
from distmargin.data.findings import gathering
from distmargin.data.part import RankData
from distmargin.data.partition import Partition
from distmargin.data.schema import Schema, Task
from distmargin.data.shard import Shard, load_shard
from distmargin.data.table import Chunk, batches_of, hash_rows


class Fingerprint(NamedTuple):
    """A digest, and the schema under which it was taken."""

    digest: str
    schema: Schema | None  # None if that is lost, so that the rows must give it again
    covers_names: bool = True


def fingerprint(
    data: RankData,
    like: Fingerprint | None,
    categorical_features: Any,
    text_features: Any,
    tasks: Sequence[Task],
    collective: Collective,
    threads: Threads,
) -> Fingerprint:
    """Digest the rows, coded `like` an earlier fingerprint's if any. Every rank must call this.

    It covers names, cells, labels, weights and context, `eval_set`'s too. Checkpoints store it, so
    a change to it needs a new checkpoint format.
    """
    _, schema, covers_names = like or Fingerprint("", None)
    with gathering():  # the fit itself says what there is to say
        # Extended, or a new category would pass for a missing cell.
        shard = load_shard(
            data.training,
            collective,
            categorical_features,
            schema,
            extend=True,
            text_features=text_features,
            tasks=tasks,
        )
        shards, schema = [shard], shard.schema
        if data.evaluation is not None:
            shards.append(load_shard(data.evaluation, collective, schema=schema, role="eval_set"))
    sums = [(shard.total_rows, sum_of_rows(shard, collective, threads)) for shard in shards]

    # The rows' own columns, since a schema passes over further ones and over their order.
    filled = (each for each in map(Partition, data.training) if len(each.weights))
    n_features, names, are_strings = first_header(list(itertools.islice(filled, 1)), collective)
    names = names if are_strings and covers_names else None
    values = [(feature, each.tolist()) for feature, each in sorted(schema.categories.items())]
    facts = [n_features, names, schema.classes.tolist(), values, sums]
    return Fingerprint(hashlib.sha256(json.dumps(facts).encode()).hexdigest(), schema, covers_names)


def sum_of_rows(shard: Shard, collective: Collective, threads: Threads) -> int:
    """Of all ranks' cells, labels, weights and context, in any order. Every rank must call this."""

    def add(chunk: Chunk) -> int:
        hashes = np.empty(chunk.stop - chunk.start, np.uint64)
        hash_rows(chunk.entries(), hashes)
        hashes = shard.with_context(hashes, chunk.rows)
        weights = shard.weights[chunk.rows].view(np.uint64)
        return int(mix_each(mix_each(hashes, shard.labels[chunk.rows] + 1), weights).sum())

    local = sum(sum(threads.map(add, chunks)) for chunks in batches_of(shard.tables)) % 2**64
    return int(collective.allreduce(np.array([local], np.uint64))[0])
