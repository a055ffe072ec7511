"""The tuner's choice of columns: which to leave out, how finely to bin them and what to derive."""

import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.boosting import automatic
from distmargin.boosting.dataset import RawRows
from distmargin.boosting.features.columns import FAMILIES, recipes_from, with_recipes
from distmargin.boosting.features.family import Evidence, Proposal, Recipe
from distmargin.boosting.tuning.candidates import Candidate
from distmargin.boosting.tuning.races import Races
from distmargin.boosting.tuning.trial import Log, Tuning
from distmargin.data.agreement import positions_of
from distmargin.trees.binning.edges import MAX_BINS, Bins
from distmargin.trees.growing.categories import FREE_CATEGORIES

_MOST_PROPOSALS = 12  # of one list, that get a trial
_MOST_MISSES = 2  # in a row, after which the rest of a list is not tried one by one
_MOST_FORESEEN = 3  # proposals, for whose trials spare ranks need not wait
_LOW_CATEGORY_PENALTY = 1 / 16
_ROWS_PER_CODE = 16  # that share a typical row's, for its statistics to mean much
_MOST_PROFILED = 64  # columns that may be ids
_NAMED_ID = re.compile(r"(^|[\W_])(id|ID|Id|index|key)$|[a-z](Id|ID)$|^Unnamed: 0$")


class ColumnTuner:
    """`best` only ever gives way to a candidate that beats it. Every rank must make every call."""

    def __init__(self, raw: RawRows, races: Races, log: Log, first: Candidate) -> None:
        self._raw, self._races, self._log, self.best = raw, races, log, first
        self._names = raw.schema.display_names() if raw.schema.column_names else None
        self._left_out = _named(raw, "ignored_features") or frozenset()  # as sources too
        self._doubted_dates: set[int] = set()

    def run(self) -> Tuning[Candidate]:
        raw, params = self._raw, self._raw.params
        has_trials = raw.algorithm.is_tuned and raw.size.n_rows >= automatic.FEWEST_ROWS
        has_trials = has_trials and not raw.size.is_like_text and self._races.are_possible()
        if params.ignored_features == "auto":
            yield from self._leave_out(has_trials)
        if not isinstance(params.derived_features, str | int):
            self._take(recipes_from(params.derived_features, raw.schema))
        elif params.derived_features and has_trials:
            yield from self._try_families()
        elif params.derived_features:
            self._take(presumed_recipes(raw, self._bins(), self._left_out))
        if has_trials:
            # A trend may show only once the calendar explains the rest.
            yield from self._try_columns(self._doubted_dates)
            # Only now, since statistics often tell as much as a low penalty, with less noise.
            yield from self._try_category_penalty()
            yield from self._try_all_bins()
        return self.best

    def _name(self, feature: int) -> str:
        return self._names[feature] if self._names else f"x{feature}"

    def _bins(self) -> Bins:
        return self._races.columns.inputs(self.best.max_bins)[0]

    def _take(self, recipes: list[Recipe]) -> None:
        self.best = replace(self.best, recipes=with_recipes(self.best.recipes, recipes))

    def _try(self, choice: str, candidate: Candidate, **terms: Any) -> Tuning[bool]:
        """`terms` are those of `Races.compare`."""
        if self._log.is_closed:
            return False
        is_better, reason = yield from self._races.compare(candidate, self.best, **terms)
        yield from self._log.decide(choice, is_better, reason)
        if is_better:
            self.best = candidate
        return is_better

    def _leave_out(self, has_trials: bool) -> Tuning[None]:
        """Ids only identify rows, and all later rows lie in a date's last bin.

        A column that is named as an id gets no trial, which it would win if the rows were sorted.
        """
        shard = self._raw.observations.shard
        ids = set(shard.identifiers) - self._raw.directions.keys()
        named = {each for each in ids if _NAMED_ID.search(self._name(each))}
        for feature in sorted(named):
            yield from self._log.decide(
                f"column {self._name(feature)}", False, "it only identifies rows"
            )
        dates = set(self._raw.dates)
        doubtful = ids if self._raw.objective.has_trends else ids | dates
        doubtful -= named | self._raw.directions.keys()
        doubtful = doubtful if has_trials and len(doubtful) <= _MOST_PROPOSALS else set()
        self.best = replace(self.best, ignored=self.best.ignored | named | doubtful)
        yield from self._try_columns(doubtful - dates)
        self._left_out = self.best.ignored & ids
        self._doubted_dates = doubtful & dates

    def _try_columns(self, features: set[int]) -> Tuning[None]:
        for feature in sorted(features):
            with_it = replace(self.best, ignored=self.best.ignored - {feature})
            yield from self._try(f"column {self._name(feature)}", with_it)

    def _try_category_penalty(self) -> Tuning[None]:
        params, bins = self._raw.params, self._bins()
        n_edges = np.diff(bins.starts)
        if (
            params.category_penalty == "auto"
            and (n_edges[bins.categorical] > FREE_CATEGORIES).any()
        ):
            low = replace(self.best, category_penalty=_LOW_CATEGORY_PENALTY)
            yield from self._try(f"category_penalty={_LOW_CATEGORY_PENALTY}", low)

    def _try_all_bins(self) -> Tuning[None]:
        params, bins = self._raw.params, self._bins()
        is_short_of_bins = (2 * np.diff(bins.starts)[~bins.categorical] > self.best.max_bins).any()
        if params.max_bins == "auto" and is_short_of_bins and self.best.max_bins < MAX_BINS:
            yield from self._try(f"max_bins={MAX_BINS}", replace(self.best, max_bins=MAX_BINS))

    def _try_families(self) -> Tuning[None]:
        raw = self._raw
        self._take([Recipe("words", (e,)) for e in sorted(_named(raw, "text_features") or ())])
        if self._log.is_closed:
            return
        gains = yield from self._races.input_gains(self.best)
        evidence = _evidence(raw, self._bins(), self._left_out, gains)
        for family in FAMILIES:
            expected: list[Proposal] = [(each,) for each in family.expect(evidence)]
            if expected and not self._log.is_closed:
                verdict = yield from self._races.shows_any_gain(self._with(expected), self.best)
                yield from self._log.decide(self._titles(expected), *verdict)
                self.best = self._with(expected) if verdict.is_better else self.best
            for number in range(len(family.propose(evidence))):
                lists = family.propose(evidence._replace(kept=self.best.recipes))
                if family.has_exclusive_kinds and not self._log.is_closed:  # which share one fit
                    self._races.columns.fitted(tuple(itertools.chain(*itertools.chain(*lists))))
                yield from self._select(list(filter(self._is_open, lists[number])))

    def _is_open(self, proposal: Proposal) -> bool:
        """Trees of one split are meant to be additive, so no column may join two inputs."""
        params = self._raw.params
        is_additive = params.max_depth == 1 or params.max_leaf_nodes == 2
        return proposal[0] not in self.best.recipes and not (
            is_additive and len(proposal[0].sources) > 1
        )

    def _with(self, proposals: list[Proposal]) -> Candidate:
        return replace(
            self.best, recipes=with_recipes(self.best.recipes, itertools.chain(*proposals))
        )

    def _titles(self, proposals: list[Proposal]) -> str:
        parts = self._races.columns.fitted(tuple(itertools.chain(*proposals)))
        return ", ".join(each.title(self._raw.schema) for each in parts)

    def _ranked(self, proposals: list[Proposal]) -> Tuning[list[Proposal]]:
        """By their splits' gain, without those that no tree uses."""
        gains = yield from self._races.further_gains(self.best, tuple(itertools.chain(*proposals)))
        totals = {each: sum(gains[recipe] for recipe in each) for each in proposals}
        return sorted((each for each in proposals if totals[each] > 0), key=lambda e: -totals[e])

    def _foreseen(self, proposals: list[Proposal]) -> list[Candidate]:
        """Those that the next few trials may meet, whichever of the proposals are kept."""
        paths: list[list[Proposal]] = [[]]
        for each in proposals[:_MOST_FORESEEN]:
            paths += [[*kept, each] for kept in reversed(paths)]
        return [self._with(each) for each in paths[1:]]

    def _select(self, proposals: list[Proposal]) -> Tuning[None]:
        """Try them one by one from the likeliest, for as long as all together would still gain."""
        most = self._raw.params.derived_features
        most = most if type(most) is int else _MOST_PROPOSALS
        if len(proposals) > 1 and not self._log.is_closed:
            proposals = (yield from self._ranked(proposals))[:most]
        before, together, missed = self.best, self._with(proposals), 0
        for number, each in enumerate(proposals, 1):
            upcoming = together, *self._foreseen(proposals[number - 1 :])
            is_kept = yield from self._try(
                self._titles([each]), self._with([each]), upcoming=upcoming
            )
            if len(proposals) == 1 or self._log.is_closed:
                return
            if (missed := 0 if is_kept else missed + 1) == _MOST_MISSES:
                break
            if (is_kept or number == 1) and together != self.best:
                is_better, reason = yield from self._races.compare(
                    together, self.best, is_seeded=is_kept
                )
                if not is_better:
                    rest = [each for each in proposals if self._is_open(each)]
                    yield from self._log.decide(self._titles(rest), False, reason)
                    return
        # Each may add too little to show, or nothing without another.
        if rest := list(filter(self._is_open, proposals)):
            yield from self._try(
                self._titles(rest),
                self._with(rest),
                n_changes=len(rest),
                is_seeded=self.best != before,
            )


def presumed_recipes(raw: RawRows, bins: Bins, left_out: frozenset[int]) -> list[Recipe]:
    """What to derive without trials. Every rank must call this."""
    evidence = _evidence(raw, bins, left_out, gains=None)
    return [recipe for family in FAMILIES for recipe in family.presume(evidence)]


def _evidence(raw: RawRows, bins: Bins, left_out: frozenset[int], gains: Array | None) -> Evidence:
    schema = raw.schema
    is_free = np.ones(schema.n_features, np.bool_)
    is_free[[*left_out, *raw.directions]] = False  # a derived column could undo a constraint
    return Evidence(
        schema,
        np.zeros(schema.n_features) if gains is None else gains,
        np.diff(bins.starts)[: schema.n_features],
        automatic.first_bins(raw.size) if raw.params.max_bins == "auto" else MAX_BINS,
        is_free,
        frozenset() if gains is None else _codes(raw, is_free),
        raw.folds.n_independent,
        _named(raw, "text_features"),
    )


def _named(raw: RawRows, parameter: str) -> frozenset[int] | None:
    """The columns that a parameter names, unless it is "auto"."""
    given = getattr(raw.params, parameter)
    if isinstance(given, str):
        return None
    return frozenset(positions_of(None if given is False else given, raw.schema, parameter))


def _codes(raw: RawRows, is_free: Array) -> frozenset[int]:
    """The numeric columns of whole numbers that repeat, and are more than bins can tell apart."""
    lowest, highest = raw.facts.lowest, raw.facts.highest
    is_whole = (lowest == np.rint(lowest)) & (highest == np.rint(highest))
    may_be = is_free & is_whole & (np.maximum(lowest, highest) - MAX_BINS > lowest)
    may_be[[*raw.schema.categories, *raw.schema.times, *raw.schema.texts]] = False
    features, found = np.flatnonzero(may_be)[:_MOST_PROFILED], set()
    for feature, cells in zip(
        features, raw.observations.profile(features).T if len(features) else (), strict=True
    ):
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        n_alike = raw.size.n_rows * (counts @ (counts - 1)) / len(cells) ** 2
        if (
            len(values) > MAX_BINS
            and n_alike >= _ROWS_PER_CODE
            and (values == np.rint(values)).all()
        ):
            found.add(int(feature))
    return frozenset(found)
