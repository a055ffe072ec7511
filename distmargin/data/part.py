"""One partition of the user's data, and the checks on its shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from distmargin._types import Array


@dataclass(frozen=True)
class Part:
    """Rows as the user gave them. Labels and weights may be the names of columns of `features`."""

    features: Any
    labels: Any
    weights: Any = None


@dataclass(frozen=True)
class RankData:
    """The partitions that an engine placed on one rank."""

    training: Sequence[Part]
    evaluation: Sequence[Part] | None = None


def as_matrix(features: Any) -> Any:
    """Features as a pandas frame, a two-dimensional NumPy array or a CSR matrix."""
    if isinstance(features, pa.Table | pa.RecordBatch):
        features = features.to_pandas()
    if isinstance(features, np.ma.MaskedArray) and features.ndim == 2:
        features = pd.DataFrame(features)  # in which masked cells are missing
    if isinstance(features, pd.DataFrame):
        if features.columns.has_duplicates:
            repeated = features.columns[features.columns.duplicated()][0]
            raise ValueError(f"Two columns are named {repeated!r}. Rename or drop one of them.")
        return features
    if isinstance(features, list | tuple) and np.asarray(features).dtype.kind == "U":
        features = np.array(features, object)  # or the numbers beside strings would become text
    matrix = check_array(
        features, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
    )
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix


def as_column(values: Any) -> Any:
    """Labels or weights as a pandas series or a one-dimensional NumPy array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pandas()
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "U":
        values = np.array(values, object)  # or NaN would become the label "nan"
    return column_or_1d(np.asarray(values), warn=True)


def column_names(matrix: Any) -> tuple[str, ...] | None:
    """A frame's column names as strings, unless none is a string: those are mere positions."""
    names = tuple(matrix.columns) if isinstance(matrix, pd.DataFrame) else ()
    return tuple(map(str, names)) if any(isinstance(name, str) for name in names) else None


def column_at(matrix: Any, index: int) -> Any:
    if isinstance(matrix, pd.DataFrame):
        return matrix.iloc[:, index]
    return matrix[:, [index]].toarray()[:, 0] if sparse.issparse(matrix) else matrix[:, index]


def each_column(matrix: Any) -> Iterable[Any]:
    """Of a frame or a dense array, in half the time of `column_at` for each."""
    return (each for _, each in matrix.items()) if isinstance(matrix, pd.DataFrame) else matrix.T


def check_lengths(n_rows: int, other: int, name: str) -> None:
    if n_rows != other:
        raise ValueError(
            f"X has {n_rows} rows but {name} has {other}: inconsistent numbers of samples. "
            "Pass one value for each row."
        )


def unpack(part: Part) -> tuple[Any, Any, Array]:
    """A partition's matrix, labels and weights, without the rows whose weight is zero."""
    matrix = as_matrix(part.features)
    named = [each for each in (part.labels, part.weights) if isinstance(each, str)]
    for name in named:
        if not isinstance(matrix, pd.DataFrame) or name not in matrix.columns:
            raise ValueError(
                f"X has no column named {name!r}. Pass the name of one of a frame's columns "
                f"({list(getattr(matrix, 'columns', []))[:30]}), or the values themselves."
            )
    if np.isscalar(part.labels) and not isinstance(part.labels, str):
        raise ValueError(
            f"y is {part.labels!r}, but must be the labels or a column's name as a string."
        )
    labels = matrix[part.labels] if isinstance(part.labels, str) else as_column(part.labels)
    check_lengths(matrix.shape[0], len(labels), "y")
    given = matrix[part.weights] if isinstance(part.weights, str) else part.weights
    weights = _as_weights(given, len(labels))
    if named:
        matrix = matrix.drop(columns=named)
    if weights.all():
        return matrix, labels, weights
    kept = weights > 0
    return matrix[kept], labels[kept], weights[kept]


def _as_weights(given: Any, n_rows: int) -> Array:
    if given is None:
        return np.ones(n_rows)
    if np.isscalar(given):
        given = np.full(n_rows, given)
    weights: Array = pd.Series(as_column(given)).to_numpy(np.float64, na_value=np.nan)
    check_lengths(n_rows, len(weights), "sample_weight")
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        raise ValueError(
            f"sample_weight holds {weights[invalid][0]}, but weights must be finite and not "
            "negative. Correct those rows, or give them the weight zero."
        )
    return weights
