"""How ranks that each see only some rows arrive at one schema."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.collective import Collective
from distmargin.data import columns
from distmargin.data.part import column_at, column_names
from distmargin.data.schema import Schema, values_from_json, values_to_json

MAX_CLASSES = 1000
MAX_CATEGORIES = 100_000


def agree_on_schema(
    matrices: Sequence[Any], labels: Sequence[Any], requested: Any, collective: Collective
) -> Schema:
    """Find the columns, categories and classes of all ranks' rows. Every rank must call this."""
    headers = collective.allgather_json([[each.shape[1], column_names(each)] for each in matrices])
    n_features, names = next(header for rank in headers for header in rank)
    if n_features == 0:
        raise ValueError("X has no feature columns. Pass at least one beside the label.")
    bare = Schema(n_features, tuple(names) if names else None, {}, np.empty(0))
    matrices = [bare.align(matrix, "another partition") for matrix in matrices]

    typed = sorted({feature for matrix in matrices for feature in _typed_as_categories(matrix)})
    categorical = sorted(_resolve(requested, bare).union(*collective.allgather_json(typed)))

    subjects = ["y", *(f"Column {bare.name_of(feature)}" for feature in categorical)]
    sources = [labels, *([column_at(each, i) for each in matrices] for i in categorical)]
    local = [
        _union([columns.factorize(piece, subject)[1] for piece in pieces], subject)
        for subject, pieces in zip(subjects, sources, strict=True)
    ]
    _check_sizes(local, subjects)
    gathered = collective.allgather_json([values_to_json(values) for values in local])
    merged = [
        _union([values_from_json(rank[i]) for rank in gathered], subject)
        for i, subject in enumerate(subjects)
    ]
    _check_sizes(merged, subjects)
    if len(merged[0]) < 2:
        raise ValueError(
            f"y holds only one class, {merged[0].tolist()[0]!r}. Pass rows of at least two classes."
        )
    return Schema(
        n_features, bare.names, dict(zip(categorical, merged[1:], strict=True)), merged[0]
    )


def _typed_as_categories(matrix: Any) -> list[int]:
    if not isinstance(matrix, pd.DataFrame) and matrix.dtype.kind in "biuf":
        return []  # without a visit to each of what may be millions of sparse columns
    dtypes = matrix.dtypes if isinstance(matrix, pd.DataFrame) else [matrix.dtype] * matrix.shape[1]
    return [
        feature
        for feature, dtype in enumerate(dtypes)
        if dtype.kind not in "biuf" and columns.is_categorical(column_at(matrix, feature))
    ]


def _resolve(requested: Any, schema: Schema) -> set[int]:
    """The positions that `categorical_features` gives as names, positions or a mask."""
    entries = [] if requested is None else list(requested)
    if len(entries) == schema.n_features and all(isinstance(e, bool | np.bool_) for e in entries):
        return set(np.flatnonzero(entries).tolist())
    positions = set()
    for entry in entries:
        is_position = isinstance(entry, Integral) and not isinstance(entry, bool)
        if is_position and 0 <= int(entry) < schema.n_features:
            positions.add(int(entry))
        elif schema.names and entry in schema.names:
            positions.add(schema.names.index(entry))
        else:
            raise ValueError(
                f"categorical_features holds {entry!r}, which is not a column of X. Give names, "
                f"positions below {schema.n_features}, or one boolean for each column."
            )
    return positions


def _union(pieces: list[Array], subject: str) -> Array:
    pieces = [piece for piece in pieces if len(piece)]
    if len({piece.dtype == object for piece in pieces}) > 1:
        raise ValueError(
            f"{subject} holds strings in some partitions and numbers in others. "
            "Give it one type with astype."
        )
    return np.unique(np.concatenate(pieces)) if pieces else np.empty(0)


def _check_sizes(vocabularies: list[Array], subjects: list[str]) -> None:
    classes = vocabularies[0]
    if classes.dtype.kind == "f":
        fractional = classes[~np.isfinite(classes) | (classes != np.rint(classes))]
        if len(fractional):
            raise ValueError(
                f"Unknown label type: y holds continuous values such as {fractional[0]}, but a "
                "classifier needs classes. Check the label column, or cut it into ranges."
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} or more classes, and the limit is {MAX_CLASSES:,}. "
            "Check that it is not an id column, or merge rare classes."
        )
    for values, subject in zip(vocabularies[1:], subjects[1:], strict=True):
        if len(values) > MAX_CATEGORIES:
            raise ValueError(
                f"{subject} has {len(values):,} or more categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Drop it if it is an id, or merge rare values."
            )
