"""One partition of the user's data, and the checks on its shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from distmargin._types import Array
from distmargin.compute.packing import ColumnMatrix
from distmargin.data.columns import EXACT_INTEGERS
from distmargin.data.frames import as_frame, as_series


class Role(NamedTuple):
    """What a field of `Part` takes, beside a value for each row or a column's name."""

    argument: str  # of `fit`, by which messages name it
    is_feature: bool = False  # a column that it names stays one
    may_be_wide: bool = False  # it takes a matrix, or a list of names
    may_be_text: bool = True


# Engines carry all of these alike, beside the features.
ROLES = {
    "labels": Role("y", may_be_wide=True),
    "weights": Role("sample_weight", may_be_text=False),
    "groups": Role("groups", is_feature=True),
    "times": Role("times", is_feature=True),
    "init_score": Role("init_score", may_be_wide=True, may_be_text=False),
}


@dataclass(frozen=True)
class Named:
    """Stands for these columns of a part's features."""

    names: tuple[str, ...]
    are_features: bool = False  # and so stay in the frame


@dataclass(frozen=True)
class Part:
    """Rows as the user gave them: their features, and then a field for each of the `ROLES`."""

    features: Any
    labels: Any = None
    weights: Any = None
    groups: Any = None
    times: Any = None
    init_score: Any = None

    def __post_init__(self) -> None:
        # Now, since one partition's length could not tell a list of names from a list of labels.
        for field, value in self.given().items():
            if ROLES[field].may_be_wide and _lists_columns(value, self.features, ROLES[field]):
                object.__setattr__(self, field, Named(tuple(value)))

    def given(self) -> dict[str, Any]:
        """The fields beside the features that are not None."""
        return {field: value for field in ROLES if (value := getattr(self, field)) is not None}

    def named(self) -> dict[str, Named]:
        """The fields that name columns of the features."""
        return {
            field: Named((value,), ROLES[field].is_feature) if isinstance(value, str) else value
            for field, value in self.given().items()
            if isinstance(value, str | Named)
        }

    def set_aside(self) -> list[str]:
        """The named columns that are not features."""
        aside = (each for each in self.named().values() if not each.are_features)
        return [name for each in aside for name in each.names]


def _lists_columns(value: Any, features: Any, role: Role) -> bool:
    if not isinstance(value, list | tuple | pd.Index) or not len(value):
        return False
    if not all(isinstance(each, str) for each in value):
        return False
    if not role.may_be_text:
        return True
    columns = getattr(features, "column_names", getattr(features, "columns", ()))
    if len(set(value)) < len(value) or set(value).isdisjoint(columns):
        return False
    n_rows = getattr(features, "shape", [None])[0]  # which a lazy frame does not know
    return not isinstance(n_rows, int) or n_rows != len(value)


def is_per_row(value: Any) -> bool:
    """Whether a part's field must be cut as its rows are."""
    return not (value is None or np.isscalar(value) or isinstance(value, Named))


@dataclass(frozen=True)
class RankData:
    """The partitions that an engine placed on one rank."""

    training: Sequence[Part]
    evaluation: Sequence[Part] | None = None


def as_matrix(features: Any) -> Any:
    """Features as a pandas frame, a two-dimensional NumPy array or a CSR matrix."""
    if isinstance(features, ColumnMatrix):
        return features
    if (frame := as_frame(features)) is not None:
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"Two columns are named {repeated!r}. Rename or drop one of them.")
        return frame
    if isinstance(features, list | tuple):
        features = _from_list(features)
    matrix = check_array(
        features, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
    )
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix


def as_column(values: Any) -> Any:
    """One value for each row, as a pandas series or a one-dimensional NumPy array."""
    values = as_columns(values)
    return values if isinstance(values, pd.Series) else column_or_1d(np.asarray(values), warn=True)


def as_columns(values: Any) -> Any:
    """One or more values for each row, as pandas or NumPy holds them."""
    if (series := as_series(values)) is not None:
        return series
    if (frame := as_frame(values)) is not None:
        return frame
    if sparse.issparse(values):
        return values.toarray()
    return _from_list(values) if isinstance(values, list | tuple) else np.asarray(values)


def _from_list(values: Any) -> Array:
    """As objects where one type for all would turn numbers into text, or round an integer."""
    array = np.asarray(values)
    may_be_rounded = array.dtype.kind == "f" and (np.abs(array) >= EXACT_INTEGERS).any()
    return np.array(values, object) if array.dtype.kind == "U" or may_be_rounded else array


def column_names(matrix: Any) -> tuple[str, ...] | None:
    """A frame's column names as text, so that 2024 in pandas is "2024" in Spark."""
    return tuple(map(str, matrix.columns)) if isinstance(matrix, pd.DataFrame) else None


def has_string_names(matrix: Any) -> bool:
    return isinstance(matrix, pd.DataFrame) and any(isinstance(e, str) for e in matrix.columns)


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


def unpack(part: Part) -> Part:
    """A partition's matrix and values, without the rows whose weight is zero.

    No field is a name any more, and the weights are float64.
    """
    matrix, values = as_matrix(part.features), part.given()
    for field, named in part.named().items():
        values[field] = pick(matrix, named.names)
    n_rows, weights = matrix.shape[0], values.get("weights", 1.0)
    if np.isscalar(weights):
        values["weights"] = np.full(n_rows, weights)
    values = {field: checked(each, ROLES[field]) for field, each in values.items()}
    for field, each in values.items():
        check_lengths(n_rows, len(each), ROLES[field].argument)
    values["weights"] = weights = _as_weights(values["weights"])
    if aside := part.set_aside():
        matrix = matrix.drop(columns=aside)
    if weights.all():
        return Part(matrix, **values)
    kept = weights > 0
    return Part(matrix[kept], **{field: each[kept] for field, each in values.items()})


def checked(values: Any, role: Role) -> Any:
    """A field's values as one column, or as several if it has and may have them."""
    if np.isscalar(values):
        raise ValueError(
            f"{role.argument} is {values!r}, but must be a value for each row, or a column's name "
            "as a string."
        )
    if role is ROLES["labels"]:
        _refuse_tags(values)
    values = as_columns(values)
    if values.ndim == 1 or (values.ndim == 2 and role.may_be_wide):
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        return values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values[:, 0]
    raise ValueError(
        f"{role.argument} has the shape {values.shape}. Pass one value for each row, or the name "
        "of one column."
    )


def _refuse_tags(y: Any) -> None:
    """Lists of equal length are a matrix, unless they are cells of one column."""
    is_column = isinstance(y, pd.Series | np.ndarray) and y.ndim == 1 and y.dtype == object
    if not (is_column or isinstance(y, list | tuple)):
        return
    if not isinstance(first := next(iter(y), None), list | tuple | set | frozenset | np.ndarray):
        return
    if is_column or isinstance(first, set | frozenset) or len(set(map(np.shape, y))) > 1:
        raise ValueError(
            "y holds a list or a set in each row, and is no matrix. Turn "
            "tags into a 0/1 matrix with sklearn.preprocessing.MultiLabelBinarizer, or give "
            "each output a column."
        )


def pick(matrix: Any, names: Sequence[str]) -> Any:
    for name in names:
        if not isinstance(matrix, pd.DataFrame) or name not in matrix.columns:
            raise ValueError(
                f"X has no column named {name!r}. Pass the name of one of a frame's columns "
                f"({list(getattr(matrix, 'columns', []))[:30]}), or the values themselves."
            )
    return matrix[list(names) if len(names) > 1 else names[0]]


def _as_weights(given: Any) -> Array:
    weights: Array = pd.Series(given).to_numpy(np.float64, na_value=np.nan)
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        raise ValueError(
            f"sample_weight holds {weights[invalid][0]}, but weights must be finite and not "
            "negative. Correct those rows, or give them the weight zero."
        )
    return weights
