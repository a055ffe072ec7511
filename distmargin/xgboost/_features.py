"""Handing coded rows to XGBoost a chunk at a time, so that no copy of all rows is made."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.data.schema import Schema
from distmargin.data.shard import Shard
from distmargin.data.table import Chunk, SparseTable, chunks_of

# XGBoost works in float32 and refuses infinity. Its outermost bin edges lie at twice the extremes.
_LARGEST = 1e38
# Zeros are spelled out unless sparse data is this wide, and has fewer than this share of nonzeros.
_WIDE = 1000
_THIN = 0.1


def should_skip_zeros(shard: Shard, collective: Collective) -> bool:
    """Whether the data is too wide and sparse to store its zeros. Every rank must call this."""
    schema = shard.schema
    if schema.n_features < _WIDE or schema.categories:
        return False
    stored = sum(
        table.matrix.nnz if isinstance(table, SparseTable) else table.n_rows * table.n_features
        for table in shard.tables
    )
    return collective.count(stored) < _THIN * shard.total_rows * schema.n_features


def feature_types(schema: Schema) -> list[str]:
    """XGBoost's name for each column's kind; none if all are numbers."""
    columns = range(schema.n_features if schema.categories else 0)
    return ["c" if feature in schema.categories else "q" for feature in columns]


def cells(chunk: Chunk, skip_zeros: bool) -> Any:
    """A chunk as XGBoost reads it, whichever storage it came in.

    XGBoost takes a cell that is left out for a missing one, and learns its direction. So where
    zeros are left out, NaN stands apart from them as the lowest value.
    """
    if not skip_zeros:
        return _as_float32(chunk.dense())
    starts, features, values = chunk.entries()
    stored = np.nan_to_num(_as_float32(values), copy=False, nan=-_LARGEST)
    return sparse.csr_matrix((stored, features, starts), (len(starts) - 1, chunk.table.n_features))


def _as_float32(values: Array) -> Array:
    return np.clip(values, -_LARGEST, _LARGEST, out=np.empty(values.shape, np.float32))


def quantile_matrix(
    shard: Shard,
    weights: Array,
    skip_zeros: bool,
    params: dict[str, Any],
    bins_from: xgboost.DMatrix | None = None,
) -> xgboost.DMatrix:
    """Bin the rows whose weight is not zero. Every rank must call this."""
    return xgboost.QuantileDMatrix(
        _Batches(shard, weights, skip_zeros),
        ref=bins_from,
        max_bin=int(params["max_bin"]),
        nthread=int(params["nthread"]),
        enable_categorical=True,
    )


class _Batches(xgboost.DataIter):
    def __init__(self, shard: Shard, weights: Array, skip_zeros: bool) -> None:
        super().__init__()
        self._chunks = [chunk for chunk in chunks_of(shard.tables) if weights[chunk.rows].any()]
        self._weights = weights
        self._schema = shard.schema
        self._skip_zeros = skip_zeros
        self._position = 0

    def reset(self) -> None:
        self._position = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._position < len(self._chunks):
            chunk = self._chunks[self._position]
            data, weights = cells(chunk, self._skip_zeros), self._weights[chunk.rows]
            if not weights.all():
                data, weights = data[weights > 0], weights[weights > 0]
        elif self._position == 0:  # a rank without rows must still join XGBoost's exchanges
            data, weights = np.empty((0, self._schema.n_features), np.float32), np.empty(0)
        else:
            return False
        input_data(data=data, weight=weights, feature_types=feature_types(self._schema) or None)
        self._position += 1
        return True
