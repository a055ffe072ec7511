"""Other libraries' frames and columns as pandas ones, in which no integer has become a float."""

from collections.abc import Mapping
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from distmargin.data.strings import whole_characters


def as_frame(features: Any) -> Any:
    """A pandas frame for whatever has named columns or masked cells, and otherwise None.

    A dict is one row, unless it holds columns. A list of dicts is a row for each.
    """
    if isinstance(features, pd.DataFrame):
        return features
    if isinstance(features, Mapping) and not sparse.issparse(features):
        is_one_row = all(np.ndim(each) == 0 for each in features.values())
        with whole_characters("X"):
            return pd.DataFrame([dict(features)] if is_one_row else dict(features))
    if isinstance(features, list | tuple) and features and isinstance(features[0], Mapping):
        if not all(isinstance(row, Mapping) for row in features):
            raise TypeError("X holds dicts among other rows. Make every row a dict.")
        return pd.DataFrame(list(features), dtype=object)  # or a gap would turn integers to floats
    if isinstance(features, np.ndarray):
        if features.dtype.names and features.ndim == 1:
            return pd.DataFrame(features)
        if not isinstance(features, np.ma.MaskedArray) or features.ndim != 2:
            return None
        return pd.DataFrame(dict(enumerate(map(as_series, features.T))))
    if not isinstance(features, pa.Table | pa.RecordBatch):
        frame = narwhals.from_native(features, pass_through=True)
        if isinstance(frame, narwhals.LazyFrame):
            raise TypeError(
                f"X is a lazy {type(features).__name__}, whose rows have no fixed order. Collect "
                "it first, or pass a Dask or Spark frame."
            )
        if not isinstance(frame, narwhals.DataFrame):
            return None
        _refuse_wide_integers(frame.schema)
        features = frame.to_arrow()
    kept = {each.type: pd.ArrowDtype(each.type) for each in features.columns if _must_stay(each)}
    return features.to_pandas(split_blocks=True, types_mapper=kept.get)


def as_series(values: Any) -> Any:
    """A pandas series for another library's column or a masked array, and otherwise None."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        if values.dtype.kind not in "iu":
            return pd.Series(values)
        values = pa.array(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        series = narwhals.from_native(values, pass_through=True, allow_series=True)
        if not isinstance(series, narwhals.Series):
            return None
        _refuse_wide_integers({series.name: series.dtype})
        values = series.to_arrow()
    if _must_stay(values):
        return pd.Series(pd.arrays.ArrowExtensionArray(values))
    return values.to_pandas()


def _refuse_wide_integers(dtypes: Mapping[str, Any]) -> None:
    for name, dtype in dtypes.items():
        if isinstance(dtype, narwhals.Int128 | narwhals.UInt128):  # Arrow has no such type
            raise TypeError(
                f"Column {name!r} holds 128-bit integers. Cast it to Int64, or to String if its "
                "values are categories or labels."
            )


def _must_stay(column: Any) -> bool:
    """Whether NumPy would hold an Arrow column as floats that round it, or as slow objects."""
    kind, types = column.type, pa.types
    is_boxed = types.is_date(kind) or types.is_time(kind) or types.is_decimal(kind)
    return bool(is_boxed or (types.is_integer(kind) and column.null_count))
