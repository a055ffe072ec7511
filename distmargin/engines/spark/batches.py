"""Reading the Arrow batches that Spark hands to an executor's Python process."""

import itertools
import operator
import os
import re
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from distmargin._types import Array
from distmargin.data.frames import as_frame, as_series
from distmargin.data.part import Part, RankData
from distmargin.data.spill import Spill

# Spark's batches are joined up to this size: fewer parts cost less, but each is briefly held twice.
_PART_BYTES = 2**26
_SPARSE = 0  # the `type` field of an ML vector
_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?")


@dataclass(frozen=True)
class Layout:
    """What the columns of a batch are: the features, and then those of the other fields."""

    features: tuple[str, ...]
    is_vector: bool  # one column holds each row's features, as an ML vector or an array
    elements: tuple[int, ...] | None = None  # those that a model reads, if not all in their order
    others: tuple[tuple[str, int], ...] = ()  # each field of `Part`, and its number of columns

    def matrix(self, columns: Sequence[Any]) -> Any:
        if self.is_vector:
            stacked = _stack(columns[0], self.features[0])
            return stacked if self.elements is None else stacked[:, list(self.elements)]
        return as_frame(pa.table(list(map(_in_known_zone, columns)), names=self.features))

    def parts(self, batches: Iterable[Any]) -> Iterator[Part]:
        width = len(self.features)
        for table in _joined(batches):
            rest = (as_series(_in_known_zone(each)) for each in table.columns[width:])
            values = {field: _beside(itertools.islice(rest, n)) for field, n in self.others}
            yield Part(self.matrix(table.columns[:width]), **values)


@dataclass(frozen=True)
class BatchDecoder:
    """How a fit's rows arrive at a rank."""

    training: Layout
    evaluation: Layout | None
    is_packed: bool  # each row is a whole batch, which was shuffled as one value
    spill: Spill | None = None  # for a program that need not hold its rows

    def decode(self, batches: Iterable[Any]) -> RankData:
        if not self.is_packed:
            return RankData(self._parts(self.training, batches))
        training: list[Part] = []
        held_out: list[Part] = []
        # A shuffle delivers each task's batches together, so the runs of one kind are long.
        for is_held_out, run in itertools.groupby(_unpacked(batches), operator.itemgetter(0)):
            layout = self.evaluation if is_held_out else self.training
            assert layout is not None
            (held_out if is_held_out else training).extend(self._parts(layout, (b for _, b in run)))
        return RankData(training, held_out if self.evaluation else None)

    def _parts(self, layout: Layout, batches: Iterable[Any]) -> list[Part]:
        parts = layout.parts(batches)
        return list(parts if self.spill is None else map(self.spill.keep, parts))


def local_directory() -> str | None:
    """A scratch folder of the executor that started this process."""
    return os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None


def _beside(columns: Iterable[Any]) -> Any:
    first, *more = columns
    return pd.concat([first, *more], axis=1, ignore_index=True) if more else first


def _unpacked(batches: Iterable[Any]) -> Iterator[tuple[bool, Any]]:
    for packed in batches:
        for is_held_out, value in zip(packed["is_held_out"], packed["batch"], strict=True):
            yield is_held_out.as_py(), pa.ipc.open_stream(value.as_buffer()).read_next_batch()


def _joined(batches: Iterable[Any]) -> Iterator[Any]:
    waiting, n_bytes = [], 0
    for batch in batches:
        if batch.num_rows:
            waiting.append(batch)
            n_bytes += batch.get_total_buffer_size()
        if n_bytes >= _PART_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _in_known_zone(column: Any) -> Any:
    """Timestamps come in the session's zone, which may have a name that only Java knows."""
    if not (zone := getattr(column.type, "tz", None)):
        return column
    if offset := _OFFSET.fullmatch(zone):
        sign, hours, minutes = offset.groups("00")
        zone = f"{sign}{hours:0>2}:{minutes}"
    else:
        try:
            zoneinfo.ZoneInfo(zone)
        except zoneinfo.ZoneInfoNotFoundError:  # such as "PST". The instants stay as they are.
            zone = "UTC"
    return column.cast(pa.timestamp(column.type.unit, zone))


def _stack(column: Any, name: str) -> Any:
    """Vectors or arrays as a matrix, which is sparse if any of them is."""
    if column.null_count:
        raise ValueError(
            f"Column {name!r} is null in {column.null_count} or more rows. Drop those rows, or "
            "give them a vector of NaN."
        )
    is_ml_vector = pa.types.is_struct(column.type)
    lists = pc.struct_field(column, "values") if is_ml_vector else column
    cells, counts = pc.list_flatten(lists), _numpy(pc.list_value_length(lists))
    if pa.types.is_int64(cells.type) and cells.null_count:  # which floats could round
        values: Array = np.ma.array(_numpy(cells.fill_null(0)), mask=_numpy(cells.is_null()))
    else:
        values = _numpy(cells)
    is_sparse = _numpy(pc.struct_field(column, "type")) == _SPARSE if is_ml_vector else None
    if is_sparse is None or not is_sparse.any():
        return values.reshape(len(column), _common_size(counts, name))

    sizes = np.where(is_sparse, _numpy(pc.struct_field(column, "size").fill_null(0)), counts)
    width = _common_size(sizes, name)
    indices = _numpy(pc.list_flatten(pc.struct_field(column, "indices")))
    if n_dense := np.count_nonzero(~is_sparse):
        given, is_given = indices, np.repeat(is_sparse, counts)
        indices = np.empty(len(values), np.int32)
        indices[is_given] = given
        indices[~is_given] = np.tile(np.arange(width, dtype=np.int32), n_dense)
    starts = np.append(0, np.cumsum(counts)).astype(sparse.get_index_dtype(maxval=len(values)))
    return sparse.csr_array((values, indices, starts), shape=(len(column), width))


def _common_size(sizes: Array, name: str) -> int:
    if sizes.min() != sizes.max():
        raise ValueError(
            f"Column {name!r} holds vectors of size {sizes.min()} and of size {sizes.max()}. "
            "Give every row the same features."
        )
    return int(sizes[0])


def _numpy(column: Any) -> Array:
    return np.asarray(column.to_numpy(zero_copy_only=False))
