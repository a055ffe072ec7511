"""The calendar of a timestamp, on its column's own wall clock.

A zone is kept as its offsets from UTC and the moments at which they change. So a model gives the
same answers wherever it runs, whatever that machine's zone database says.
"""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.boosting.features.family import Derived, Evidence, Proposal, Recipe, TrainingRows
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.model_file import ModelFile, require

DAY, HOUR, MINUTE = 86_400, 3600, 60
LAST_DAY = 10**7  # either way from 1970; beyond it the calendar is missing

_YEARS = "1900", "2100"  # between which a zone's changes are kept
_QUARTER = 15 * MINUTE  # on whose multiples zones change


def month_and_day(seconds: Any) -> tuple[Any, Any]:
    """Gregorian, by whole-number arithmetic alone, so that it serves numbers, arrays and graphs."""
    days = (seconds // DAY + 719_468) % 146_097  # since a 1 March that began 400 years
    years = (days - days // 1460 + days // 36_524 - days // 146_096) // 365
    of_year = days - (years * 365 + years // 4 - years // 100)
    month = (of_year * 5 + 2) // 153  # since March
    return (month + 2) % 12 + 1, of_year - (month * 153 + 2) // 5 + 1


# Each from the wall clock's seconds since 1970.
PARTS = {
    "time of day": lambda seconds: seconds % DAY,  # in seconds
    "weekday": lambda seconds: (seconds // DAY + 3) % 7,  # from 0 on Monday
    "month": lambda seconds: month_and_day(seconds)[0],
    "day of month": lambda seconds: month_and_day(seconds)[1],
    "minute": lambda seconds: seconds % HOUR // MINUTE,
}


@dataclass(frozen=True, eq=False)
class Calendar(Derived):
    changes: Array  # int64 seconds since 1970 in UTC, rising
    offsets: Array  # int64 seconds: before the first change, and from each on

    kinds = tuple(PARTS)

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        """The week repeats in any data. The year may be a trend instead, so it is tried apart."""
        recipes = Calendar.presume(evidence)
        weekly: list[Proposal] = [
            (each,) for each in recipes if each.kind in ("time of day", "weekday")
        ]
        return [weekly, [(each,) for each in recipes if (each,) not in weekly]]

    @staticmethod
    def presume(evidence: Evidence) -> list[Recipe]:
        features = [each for each in sorted(evidence.schema.times) if evidence.is_free[each]]
        recipes = [Recipe(kind, (feature,)) for feature in features for kind in PARTS]
        return [each for each in recipes if Calendar.accepts(each, evidence.schema)]

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        feature = recipe.sources[0]
        is_date = schema.times.get(feature) == "date" and schema.is_numeric(feature)
        return len(recipe.sources) == 1 and is_date

    @classmethod
    def fit(cls, recipes: Sequence[Recipe], rows: TrainingRows) -> list[Self]:
        zones = rows.observations.shard.schema.zones
        # One rank's zone database speaks for all.
        return [
            cls(each, *rows.collective.broadcast(*_offsets(zones.get(each.sources[0]) or "UTC")))
            for each in recipes
        ]

    def names(self, schema: Schema) -> list[str]:
        return [self.title(schema)]

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        days = table.columns(np.array(self.recipe.sources), start, stop)
        is_known = np.abs(days) < LAST_DAY
        seconds = np.rint(np.where(is_known, days, 0) * DAY).astype(np.int64)
        seconds += self.offsets[self.changes.searchsorted(seconds, "right")]
        return np.where(is_known, PARTS[self.recipe.kind](seconds), np.nan)

    def compute_row(self, row: Row) -> Sequence[float]:
        days = row.cells.item(self.recipe.sources[0])
        if not abs(days) < LAST_DAY:
            return [math.nan]
        seconds = round(days * DAY)
        seconds += self.offsets.item(bisect.bisect_right(self.changes, seconds))
        return [PARTS[self.recipe.kind](seconds)]

    def arrays(self) -> dict[str, Array]:
        return {"changes": self.changes, "offsets": self.offsets}

    @classmethod
    def read(cls, recipe: Recipe, file: ModelFile, prefix: str, schema: Schema) -> Self:
        changes = file.array(f"{prefix}changes", np.int64, None)
        offsets = file.array(f"{prefix}offsets", np.int64, len(changes) + 1)
        is_sound = (changes[1:] > changes[:-1]).all() and ((offsets > -DAY) & (offsets < DAY)).all()
        require(is_sound, "a zone's offsets are impossible")
        return cls(recipe, changes, offsets)


@functools.cache
def _offsets(zone: str) -> tuple[Array, Array]:
    """`Calendar.changes` and `offsets`."""

    def at(seconds: Array) -> Array:
        moments = pd.DatetimeIndex(seconds.ravel().astype("M8[s]"), tz="UTC")
        wall = moments.tz_convert(zone).tz_localize(None).as_unit("s").asi8
        return np.asarray(wall.reshape(seconds.shape) - seconds)

    first, last = np.array(_YEARS, "M8[s]").astype(np.int64).tolist()
    days = np.arange(first, last, DAY)
    daily = at(days)
    (changed,) = np.diff(daily).nonzero()
    quarters = days[changed, None] + np.arange(_QUARTER, DAY + 1, _QUARTER)
    firsts = (at(quarters) != daily[changed, None]).argmax(axis=1)
    return quarters[np.arange(len(changed)), firsts], np.append(daily[0], daily[changed + 1])
