"""A row's context as numbers: its group, its time and the scores that it starts from."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import mix_each, seed_for
from distmargin.data import columns, times
from distmargin.data.part import Part


class Coded(NamedTuple):
    """One partition's values, and what they were given as, which all partitions must share."""

    values: Array
    kinds: set[str]


def code_context(rows: Part) -> dict[str, Coded]:
    """Those of the groups, times and scores that an unpacked part has."""
    coded = {}
    for field, given in rows.given().items():
        if field in _CODERS:
            _refuse(np.asarray(pd.isna(given)), field, "missing (NaN or None)")
            coded[field] = _CODERS[field](given)
    return coded


def join_context(pieces: Sequence[Mapping[str, Coded]], collective: Collective) -> dict[str, Array]:
    """The partitions' values end to end, also on a rank with no rows. Every rank must call this."""
    own = {
        (field, kind, values.dtype.str, *values.shape[1:])
        for piece in pieces
        for field, (values, kinds) in piece.items()
        for kind in kinds
    }
    forms = {tuple(each) for some in collective.allgather_json(sorted(own)) for each in some}
    no_rows = {}
    for field, group in itertools.groupby(sorted(forms), operator.itemgetter(0)):
        (_, kind, dtype, *width), *others = group
        if others:
            raise ValueError(
                f"{field} holds {kind} in some rows and {others[0][1]} in others, which cannot be "
                "compared. Convert them all to one type."
            )
        no_rows[field] = np.empty((0, *width), dtype)
    return {
        field: np.concatenate([empty, *(piece[field].values for piece in pieces)])
        for field, empty in no_rows.items()
    }


def _code_groups(column: Any) -> Coded:
    """Hashes (n,) of the values, so that no rank needs to know another's groups."""
    name = "numbers"
    if kind := times.kind_of(column):
        column, name = times.as_days(column), times.KINDS[kind]
    codes, values = columns.factorize(column, "groups")
    if values.dtype == object:
        return Coded(pd.util.hash_array(values, categorize=False)[codes], {"strings"})
    _refuse(np.isinf(values)[codes], "groups", "infinite")
    return Coded(_hash_numbers(values)[codes], {name})


def _hash_numbers(values: Array) -> Array:
    """Equal numbers get one hash, whatever their type."""
    if values.dtype.kind == "f":
        sizes = np.abs(values, dtype=np.float64)
        is_whole = (sizes == np.rint(sizes)) & (sizes < 2.0**64)
        keys = sizes.view(np.uint64).copy()
        keys[is_whole] = sizes[is_whole]
    else:
        is_whole, keys = np.True_, values.astype(np.uint64)
        np.negative(keys, out=keys, where=values < 0)
    hashed = mix_each(keys, seed_for("group"))
    return mix_each(hashed, (2 * is_whole + (values < 0)).astype(np.uint64))


def _code_times(column: Any) -> Coded:
    """Numbers (n,) that order the rows. Dates are days since 1970, in UTC if they have a zone."""
    kind = times.kind_of(column)
    if kind == "date":
        days, kinds = times.as_days(column), _date_kinds(times.zones_of(column))
    elif kind:
        days, kinds = times.as_days(column), {times.KINDS[kind]}
    elif not _holds_text(column):
        return Coded(_finite(columns.as_numbers(column, "times"), "times"), {"numbers"})
    elif (read := times.read_text(column)) and read.kind in ("date", None):
        days, kinds = read.days, _date_kinds(read.zones)
    else:
        raise ValueError(
            'times holds other text than ISO 8601 dates, such as "2024-03-05" or '
            '"2024-03-05T14:30:00". Convert it with pandas.to_datetime or pandas.to_numeric.'
        )
    return Coded(_finite(days, "times"), kinds)


def _holds_text(column: Any) -> bool:
    """Whether it holds strings, rather than numbers or a Categorical of numbers."""
    categories = getattr(column.dtype, "categories", None)
    return columns.is_categorical(column if categories is None else categories)


def _date_kinds(zones: Iterable[str]) -> set[str]:
    return {"dates with a time zone" if zone else "dates without a time zone" for zone in zones}


def code_scores(given: Any) -> Coded:
    """Scores (n, k)."""
    try:
        scores = np.asarray(given, np.float64).reshape(len(given), -1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"init_score must hold numbers, or name columns of X: {error}") from error
    return Coded(_finite(scores, "init_score"), {f"{scores.shape[1]} columns"})


def _finite(numbers: Array, field: str) -> Array:
    """As float64, with one form of zero, so that equal values have equal bits."""
    values: Array = np.add(numbers, 0.0, dtype=np.float64)
    _refuse(np.isnan(values), field, "missing (NaN or None)")
    _refuse(np.isinf(values), field, "infinite")
    return values


def _refuse(is_bad: Array, field: str, fault: str) -> None:
    if n_rows := np.count_nonzero(is_bad.reshape(len(is_bad), -1).any(axis=1)):
        raise ValueError(
            f"{field} is {fault} in {n_rows:,} or more rows. Drop those rows, or give them a value."
        )


_CODERS = {"groups": _code_groups, "times": _code_times, "init_score": code_scores}
