"""How ranks that each see only some rows arrive at one schema."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.relay import allgather_evenly
from distmargin.data import columns, times
from distmargin.data.part import column_at, column_names, has_string_names
from distmargin.data.partition import Partition
from distmargin.data.schema import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_FEATURES,
    Schema,
    values_from_json,
    values_to_json,
)

_LABEL = "y"  # as messages name it
_CATEGORY, _ZONE = "category", "zone"


def agree_on_schema(
    partitions: Sequence[Partition], requested: Any, collective: Collective
) -> Schema:
    """Find the columns, categories and classes of all ranks' rows. Every rank must call this."""
    n_features, names, are_strings = first_header(partitions, collective)
    if n_features == 0:
        raise ValueError("X has no feature columns. Pass at least one beside the label.")
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"X has {n_features:,} features, and the limit is {MAX_FEATURES:,}. "
            "Drop its empty columns, or hash the features into fewer."
        )
    names = tuple(names) if names else None
    bare = Schema(n_features, None, {}, np.empty(0))
    bare = replace(bare, names=names) if are_strings else replace(bare, other_names=names)

    def matrices(exact: bool) -> Iterator[Any]:
        return (bare.align(each.matrix(exact), "another partition") for each in partitions)

    typed = {each for matrix in matrices(exact=False) for each in _typed_columns(matrix)}
    typed = {tuple(each) for some in collective.allgather_json(sorted(typed)) for each in some}
    timed = {feature: kind for feature, kind, _ in sorted(typed) if kind in times.KINDS}
    bare = replace(bare, times=timed, zones=_zones(typed, bare))
    categorical = _resolve(requested, bare) | {i for i, kind, _ in typed if kind == _CATEGORY}

    local = _union((columns.factorize(each.labels, _LABEL)[1] for each in partitions), _LABEL)
    (classes,) = _union_over_ranks([local], [_LABEL], collective)
    if len(classes) < 2:
        raise ValueError(
            f"y holds only one class, {classes.tolist()[0]!r}. Pass rows of at least two classes."
        )
    categories = _categories(matrices(exact=True), sorted(categorical), bare, collective)
    return replace(bare, categories=categories, classes=classes)


def with_new_categories(
    schema: Schema, partitions: Sequence[Partition], collective: Collective
) -> Schema:
    """Append the categories that these rows bring, in sorted order. Every rank must call this."""
    matrices = (schema.align(each.matrix(exact=True)) for each in partitions)
    categories = {}
    for feature, found in _categories(matrices, [*schema.categories], schema, collective).items():
        known, subject = schema.categories[feature], f"Column {schema.name_of(feature)}"
        new = found[columns.encode(found, known, subject) < 0]
        categories[feature] = _checked(_joined([known, new], subject), subject)
    return replace(schema, categories=categories)


def _categories(
    matrices: Iterable[Any], features: list[int], schema: Schema, collective: Collective
) -> dict[int, Array]:
    """The sorted values of these columns on all ranks."""
    if not features:
        return {}
    subjects = [f"Column {schema.name_of(feature)}" for feature in features]
    found: list[list[Array]] = [[] for _ in features]
    for matrix in matrices:
        for feature, subject, pieces in zip(features, subjects, found, strict=True):
            cells = schema.cells(column_at(matrix, feature), feature)
            pieces.append(_checked(columns.factorize(cells, subject)[1], subject))
    merged = _union_over_ranks(list(map(_union, found, subjects)), subjects, collective)
    return dict(zip(features, merged, strict=True))


def _zones(typed: set[tuple[int, str, str]], schema: Schema) -> dict[int, str]:
    """Each date column's zone, which is UTC where it has several."""
    zones: dict[int, str] = {}
    for feature, zone in sorted((i, zone) for i, kind, zone in typed if kind == _ZONE):
        if bool(zones.setdefault(feature, zone)) != bool(zone):
            raise ValueError(
                f"Column {schema.name_of(feature)} holds times with a time zone and times without "
                "one, which cannot be put in order. Give all of them a zone, or none."
            )
        if zones[feature] != zone:
            zones[feature] = "UTC"
    return zones


def first_header(partitions: Sequence[Partition], collective: Collective) -> Any:
    """The first partition with rows: its width, its names, and whether any is a string.

    Every rank must call this.
    """
    first = -collective.max(-collective.rank if partitions else -np.inf)
    header = None
    if collective.rank == first:
        matrix = partitions[0].matrix()
        header = [matrix.shape[1], column_names(matrix), has_string_names(matrix)]
    return json.loads(allgather_evenly(_as_bytes(header), collective)[int(first)].tobytes())


def _union_over_ranks(
    local: list[Array], subjects: list[str], collective: Collective
) -> list[Array]:
    """Each value goes to one rank, which drops its repeats before it tells the others."""
    if collective.size == 1:
        return local

    def merge(messages: list[Any]) -> list[Array]:
        return [
            _union((values_from_json(message[i]) for message in messages), subject)
            for i, subject in enumerate(subjects)
        ]

    owners = [
        np.array([zlib.crc32(repr(value).encode()) for value in values.tolist()]) % collective.size
        for values in local
    ]
    shares = [
        [values_to_json(values[owner == rank]) for values, owner in zip(local, owners, strict=True)]
        for rank in range(collective.size)
    ]
    received = collective.all_to_all([(_as_bytes(share),) for share in shares])
    mine = merge([json.loads(text.tobytes()) for (text,) in received])
    return merge(collective.allgather_json([values_to_json(values) for values in mine]))


def _as_bytes(value: Any) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _typed_columns(matrix: Any) -> Iterator[tuple[int, str, str]]:
    """Facts about columns: that one holds categories, a kind of time, or times in a zone."""
    if not isinstance(matrix, pd.DataFrame) and matrix.dtype.kind in "biuf":
        return  # without a visit to each of what may be millions of sparse columns
    dtypes = matrix.dtypes if isinstance(matrix, pd.DataFrame) else [matrix.dtype] * matrix.shape[1]
    for feature, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf":
            column = column_at(matrix, feature)
            if columns.is_categorical(column):
                yield feature, _CATEGORY, ""
            if kind := times.kind_of(column):
                yield feature, kind, ""
            if kind == "date":
                yield from ((feature, _ZONE, zone) for zone in times.zones_of(column))


def _resolve(requested: Any, schema: Schema) -> set[int]:
    """The positions that `categorical_features` gives as names, positions or a mask."""
    entries = [] if requested is None else list(requested)
    if len(entries) == schema.n_features and all(isinstance(e, bool | np.bool_) for e in entries):
        return set(np.flatnonzero(entries).tolist())
    names = schema.column_names or ()
    # Where a number could be either, all are positions.
    go_by_name = not any(name.isdecimal() and int(name) < len(names) for name in names)
    positions = set()
    for entry in entries:
        is_position = isinstance(entry, Integral) and not isinstance(entry, bool)
        if is_position and 0 <= int(entry) < schema.n_features:
            positions.add(int(entry))
        elif str(entry) in names and (go_by_name or not is_position):
            positions.add(names.index(str(entry)))
        else:
            raise ValueError(
                f"categorical_features holds {entry!r}, which is not a column of X. Give names, "
                f"positions below {schema.n_features}, or one boolean for each column."
            )
    return positions


def _union(pieces: Iterable[Array], subject: str) -> Array:
    """The sorted values of all the pieces, each of which repeats none."""
    # Each is checked as it comes, so that an id column is refused before it is all read and sorted.
    checked = [_checked(piece, subject) for piece in pieces if len(piece)]
    return np.sort(_checked(pd.unique(_joined(checked, subject)), subject))


def _joined(pieces: Sequence[Array], subject: str) -> Array:
    """The pieces end to end, in a type that keeps every value."""
    pieces = [piece for piece in pieces if len(piece)]
    if len({piece.dtype == object for piece in pieces}) > 1:
        raise ValueError(
            f"{subject} holds strings in some partitions and numbers in others. "
            "Give it one type with astype."
        )
    joined = np.concatenate(pieces) if pieces else np.empty(0)
    if joined.dtype.kind == "f" and any(piece.dtype.kind in "iu" for piece in pieces):
        return columns.exact_numbers([e for piece in pieces for e in piece.tolist()], subject)
    return joined


def _checked(values: Array, subject: str) -> Array:
    if subject != _LABEL:
        if len(values) > MAX_CATEGORIES:
            raise ValueError(
                f"{subject} has {len(values):,} or more categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Drop it if it is an id, or merge rare values."
            )
        return values
    columns.refuse_continuous(values)
    if len(values) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(values):,} or more classes, and the limit is {MAX_CLASSES:,}. "
            "Check that it is not an id column, or merge rare classes."
        )
    return values
