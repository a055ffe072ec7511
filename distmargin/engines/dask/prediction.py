"""Lazy prediction on Dask collections."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import pandas as pd

from distmargin._types import Array
from distmargin.engines.dask.partitions import whole_rows


def map_rows(
    predict: Callable[[Any], Array], collection: Any, empty: Array, classes: Array, name: str
) -> Any:
    """Apply `predict` to each partition, keeping the index and the partitioning.

    `empty` is the result for no rows. A frame's result is a series called `name`, or a frame with
    a column for each class.
    """
    # One key for all partitions, so that the model travels to each worker once.
    shared = dask.delayed(predict, name=f"distmargin-model-{uuid.uuid4().hex}", traverse=False)
    if hasattr(collection, "chunks"):
        rows = whole_rows(collection)
        if empty.ndim == 1:
            return rows.map_blocks(_predict_block, shared, drop_axis=1, meta=empty)
        chunks = (rows.chunks[0], empty.shape[1:])
        return rows.map_blocks(_predict_block, shared, chunks=chunks, meta=empty)
    labels = name if empty.ndim == 1 else classes.tolist()
    meta = _with_index(empty, collection._meta.index, labels)
    return collection.map_partitions(_predict_frame, shared, labels, meta=meta)


def _predict_block(block: Any, predict: Callable[[Any], Array]) -> Array:
    return predict(block)


def _predict_frame(frame: Any, predict: Callable[[Any], Array], labels: Any) -> Any:
    return _with_index(predict(frame), frame.index, labels)


def _with_index(values: Array, index: Any, labels: Any) -> Any:
    if values.ndim == 2:
        return pd.DataFrame(values, index=index, columns=labels)
    return pd.Series(values, index, "string" if values.dtype == object else None, labels)
