"""How ranks that each see only some rows arrive at one schema."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.relay import allgather_evenly
from distmargin.data import columns, dates, strings, times
from distmargin.data.findings import Findings, report
from distmargin.data.part import column_at, column_names, has_string_names
from distmargin.data.partition import Partition
from distmargin.data.schema import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_FEATURES,
    Schema,
    Task,
    values_from_json,
    values_to_json,
)
from distmargin.data.targets import agree_on_order, agree_on_task

_LABEL = "y"  # as messages name it
_MANY_CLASSES = 100
_FEW_STRINGS = 254  # each of which can have a bin, so they are never free text


class _Sort(NamedTuple):
    """What one partition's column holds, if not plain numbers."""

    feature: int
    kind: str  # one of `times.KINDS`, or of those below
    zone: str | None = None


_STRINGS, _BLANKS = "strings", "strings, all missing"
_WRITTEN = {kind: f"{kind} in text" for kind in times.KINDS}
_CODES, _UNDECLARED = "other categories", "strings of which the user said nothing"


def agree_on_schema(
    partitions: Sequence[Partition],
    categorical_features: Any,
    text_features: Any,
    tasks: Sequence[Task],
    collective: Collective,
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

    named = positions_of(categorical_features, bare, "categorical_features")
    is_listed = not (text_features is None or isinstance(text_features, str | bool | np.bool_))
    texts = positions_of(text_features if is_listed else None, bare, "text_features")
    mine = {each for matrix in matrices(exact=False) for each in _sorts(matrix, named | texts)}
    sorts = {_Sort(*each) for some in collective.allgather_json(list(mine)) for each in some}

    def holding(*kinds: str) -> set[int]:
        return {each.feature for each in sorts if each.kind in kinds}

    timed = {i: kind for kind in times.KINDS for i in sorted(holding(kind))}
    for kind, written in _WRITTEN.items():
        others = holding(_STRINGS, _CODES, *{*_WRITTEN.values()} - {written})
        timed |= dict.fromkeys(sorted(holding(written) - others), kind)
    with_strings = holding(_STRINGS) | (holding(*_WRITTEN.values()) - timed.keys())
    bare = replace(bare, times=timed, zones=_zones(sorts, timed, bare))
    _check_texts(texts, named, holding(_STRINGS, _BLANKS), bare)
    categorical = (
        named | with_strings | holding(_CODES) | (holding(_BLANKS) - timed.keys())
    ) - texts
    if text_features is not None:
        unnamed = with_strings - named
        texts |= _too_varied(matrices(exact=True), sorted(categorical), unnamed, bare, collective)

    task, classes = agree_on_task([each.targets for each in partitions], tasks, collective)
    if task == "classes":
        classes = _classes(partitions, collective)
        order = agree_on_order((each.labels for each in partitions), classes, collective)
        bare = replace(bare, class_order=order)
    categories = _categories(matrices(exact=True), sorted(categorical - texts), bare, collective)
    schema = replace(
        bare, categories=categories, classes=classes, texts=frozenset(texts), task=task
    )
    _warn_of_dates(matrices(exact=True), sorted(holding(_UNDECLARED)), schema, collective)
    return schema


def _warn_of_dates(
    matrices: Iterable[Any], features: list[int], schema: Schema, collective: Collective
) -> None:
    """Of strings that are mostly dates. Reading them would take a guess at the day and month."""
    if not features:
        return
    counts = np.zeros((schema.n_features, 2), np.int64)  # of dates, and of all strings

    def count(feature: int, cells: Any) -> None:
        for texts in strings.chunks(cells, f"Column {schema.name_of(feature)}"):
            counts[feature] += dates.count_datelike(texts), len(texts) - texts.null_count

    for feature in schema.categories.keys() & features:
        count(feature, schema.categories[feature])
    if unlisted := schema.texts.intersection(features):
        for matrix in matrices:
            for feature in unlisted:
                count(feature, schema.cells(column_at(matrix, feature), feature))
    for feature, (n_dates, n_all) in zip(
        features, collective.allreduce(counts[features]), strict=True
    ):
        if 2 * n_dates > n_all:
            remark = (
                f"Column {schema.name_of(feature)} holds dates as text, but not all in ISO 8601 "
                "form (2024-03-05 14:30), so they are read as strings without any order. Convert "
                "it with pandas.to_datetime, or to_timestamp in Spark. To keep the strings, name "
                "it in categorical_features."
            )
            report(Findings([remark]))


def _classes(partitions: Sequence[Partition], collective: Collective) -> Array:
    local = _union((columns.factorize(each.labels, _LABEL)[1] for each in partitions), _LABEL)
    (classes,) = _union_over_ranks([local], [_LABEL], collective)
    if len(classes) < 2:
        raise ValueError(
            f"y holds only one class, {classes.tolist()[0]!r}. Pass rows of at least two classes."
        )
    if _look_like_counts(classes):
        remark = (
            f"y's whole numbers from {classes[0]:g} to {classes[-1]:g} are trained as "
            f"{len(classes)} classes without any order. If they are counts or amounts, use "
            "BoostedRegressor, or --task regression on the command line."
        )
        report(Findings([remark]))
    return classes


def _look_like_counts(classes: Array) -> bool:
    """Many whole numbers, with the gaps that numbered classes lack, but fewer than codes have."""
    if classes.dtype.kind not in "iuf" or len(classes) < _MANY_CLASSES:
        return False
    return len(classes) < float(classes[-1]) - float(classes[0]) < 10 * len(classes)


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


def _check_texts(texts: set[int], named: set[int], with_strings: set[int], schema: Schema) -> None:
    if both := texts & named:
        raise ValueError(
            f"Column {schema.name_of(min(both))} is in both text_features and "
            "categorical_features. Leave it out of one."
        )
    if others := texts - with_strings:
        raise ValueError(
            f"text_features names column {schema.name_of(min(others))}, which does not hold "
            "strings. Leave it out, or convert it with astype(str)."
        )


def _too_varied(
    matrices: Iterable[Any],
    features: list[int],
    may_be_text: set[int],
    schema: Schema,
    collective: Collective,
) -> set[int]:
    """Those with too many values to list, and those that `may_be_text` and seldom repeat one.

    Values are counted by their hashes, and only up to the limit, so memory is bounded.
    """
    if not features:
        return set()
    distinct = [np.empty(0) for _ in features]
    n_present = np.zeros(len(features), np.int64)
    for matrix in matrices:
        for i, feature in enumerate(features):
            if len(distinct[i]) > MAX_CATEGORIES:
                continue
            cells = schema.cells(column_at(matrix, feature), feature)
            n_present[i] += np.count_nonzero(pd.notna(cells))
            if isinstance(cells.dtype, pd.CategoricalDtype):  # whose codes are quick to thin
                cells = cells.unique()
            for chunk in strings.hashed_chunks(cells, f"Column {schema.name_of(feature)}"):
                distinct[i] = pd.unique(np.concatenate([distinct[i], chunk[~np.isnan(chunk)]]))
                if len(distinct[i]) > MAX_CATEGORIES:
                    break
    # Each hash goes to one rank, which counts it once.
    received = collective.all_to_all(
        [
            tuple(each[each % collective.size == rank] for each in distinct)
            for rank in range(collective.size)
        ]
    )
    owned = np.array([len(pd.unique(np.concatenate(each))) for each in zip(*received, strict=True)])
    n_distinct, n_present = collective.allreduce(np.array([owned, n_present], np.int64))
    return {
        feature
        for feature, count, n_cells in zip(features, n_distinct, n_present, strict=True)
        if count > MAX_CATEGORIES
        or (feature in may_be_text and count > _FEW_STRINGS and 2 * count > n_cells)
    }


def _zones(sorts: set[_Sort], timed: dict[int, str], schema: Schema) -> dict[int, str]:
    """Each date column's zone."""
    found: dict[int, set[str]] = {}
    for feature, _, zone in sorts:
        if zone is not None and timed.get(feature) == "date":
            found.setdefault(feature, set()).add(zone)
    for feature, zones in sorted(found.items()):
        if times.NO_ZONE in zones and len(zones) > 1:
            raise ValueError(
                f"Column {schema.name_of(feature)} holds times with a time zone and times without "
                "one, which cannot be put in order. Give all of them a zone, or none."
            )
    return {feature: times.common_zone(zones) for feature, zones in sorted(found.items())}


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


def _sorts(matrix: Any, declared: set[int]) -> Iterator[_Sort]:
    """Strings in a column that the user has `declared` are never taken for times."""
    if not isinstance(matrix, pd.DataFrame) and matrix.dtype.kind in "biuf":
        return  # without a visit to each of what may be millions of sparse columns
    dtypes = matrix.dtypes if isinstance(matrix, pd.DataFrame) else [matrix.dtype] * matrix.shape[1]
    for feature, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf":
            column = column_at(matrix, feature)
            if kind := times.kind_of(column):
                zones = times.zones_of(column) if kind == "date" else ()
                yield from (_Sort(feature, kind, zone) for zone in (None, *zones))
            if columns.is_categorical(column):
                yield from _sorts_of_categories(column, feature, feature in declared)


def _sorts_of_categories(column: Any, feature: int, is_declared: bool) -> list[_Sort]:
    if not strings.holds_strings(column):
        return [_Sort(feature, _CODES)]
    is_declared |= isinstance(column.dtype, pd.CategoricalDtype)
    if is_declared:
        return [_Sort(feature, _STRINGS)]
    if (read := times.read_text(column)) is None:
        return [_Sort(feature, _STRINGS), _Sort(feature, _UNDECLARED)]
    if read.kind is None:
        return [_Sort(feature, _BLANKS)]
    return [_Sort(feature, _WRITTEN[read.kind], zone) for zone in (None, *read.zones)]


def positions_of(requested: Any, schema: Schema, parameter: str) -> set[int]:
    """The positions that a `parameter` gives as names, positions or a mask."""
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
                f"{parameter} holds {entry!r}, which is not a column of X. Give names, "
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
            "Check that it is not an id column, or merge rare classes. To predict a number, use "
            "BoostedRegressor, or --task regression on the command line."
        )
    return values
