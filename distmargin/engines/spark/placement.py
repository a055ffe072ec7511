"""Giving a stage exactly one partition for each rank."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import functions
from sklearn.utils import murmurhash3_32

from distmargin.data.part import Part
from distmargin.data.schema import Schema
from distmargin.data.spill import Spill
from distmargin.engines.spark.batches import BatchDecoder
from distmargin.engines.spark.columns import map_batches, select_columns

_SPARK_SEED = 42  # of the hash by which `repartition` places a row


class Placement:
    """A fit's frames, with only the columns that it reads."""

    def __init__(self, training: Part, evaluation: Part | None, spill: Spill | None = None) -> None:
        self._spill = spill
        self.training, layout = select_columns(training)
        names = () if layout.is_vector else layout.features
        known = Schema(len(names), names or None, {}, np.empty(0))  # only its names are read
        self.held_out, held_out_layout = None, None
        if evaluation is not None:
            self.held_out, held_out_layout = select_columns(evaluation, known)
        self._layouts = layout, held_out_layout

    def as_it_is(self) -> tuple[Any, BatchDecoder]:
        """The training frame, and how to read it."""
        return self.training, BatchDecoder(*self._layouts, is_packed=False, spill=self._spill)

    def shuffled(self, size: int) -> tuple[Any, BatchDecoder]:
        """All rows in a frame of `size` partitions, and how to read it."""
        keys = partition_keys(size)
        packed = _packed(self.training, keys, is_held_out=False)
        if self.held_out is not None:
            packed = packed.union(_packed(self.held_out, keys, is_held_out=True))
        placed = packed.repartition(size, functions.col("key"))
        return placed, BatchDecoder(*self._layouts, is_packed=True, spill=self._spill)


def partition_keys(size: int) -> list[int]:
    """For each of `size` partitions, an int that Spark hashes to it."""
    keys: dict[int, int] = {}
    candidates = itertools.count()
    while len(keys) < size:
        key = next(candidates)
        keys.setdefault(murmurhash3_32(key, _SPARK_SEED) % size, key)
    return [keys[partition] for partition in range(size)]


def _packed(frame: Any, keys: list[int], is_held_out: bool) -> Any:
    """One row for each batch, dealt out to the ranks, since Spark shuffles single rows slowly."""

    # Nested, so that it travels by value and runs before distmargin's version has been checked.
    def distmargin(batches: Iterator[Any]) -> Iterator[Any]:
        for number, batch in enumerate(batches, TaskContext.get().partitionId()):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            yield pa.record_batch(
                {
                    "key": pa.array([keys[number % len(keys)]], pa.int32()),
                    "is_held_out": [is_held_out],
                    "batch": [sink.getvalue().to_pybytes()],
                }
            )

    return map_batches(frame, distmargin, "key int, is_held_out boolean, batch binary")
