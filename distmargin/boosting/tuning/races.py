"""The one rule by which the tuner keeps a candidate: its held-out loss is clearly the lower.

Both sides train briefly on the same rows and are measured on the same fold. The gain's standard
error comes from blocks of that fold, so rows of one group or one time count as one. A first heat on
few rows drops most candidates and passes the obvious ones. The rest meet again on more, for longer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distmargin._types import Array
from distmargin.boosting.dataset import Dataset, RawRows, TakenRows
from distmargin.boosting.features.columns import DerivedColumns, Features
from distmargin.boosting.features.family import Recipe
from distmargin.boosting.rows import LabelledRows
from distmargin.boosting.tuning.candidates import Candidate, CandidateColumns
from distmargin.boosting.tuning.plan import Plan
from distmargin.boosting.tuning.tree_size import tree_size
from distmargin.boosting.tuning.trial import Log, Trial, Tuning
from distmargin.boosting.validation.calibration import next_scale
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.compute.comm.collective import Collective
from distmargin.compute.hashing import draw, seed_for
from distmargin.trees.forest import Tree

_CLEAR, _BEYOND_LUCK, _CERTAIN = 1.5, 3, 5  # standard errors
_LEAST_GAIN = 2e-3  # of the loss, which a candidate must save to be worth its cost
_ROUNDS_PER_CHECK, _PATIENCE = 2, 2
_FIRST_ROWS, _FIRST_ROUNDS = (2**12, 2**15), 10
_FINAL_CELLS, _FINAL_ROWS, _FINAL_ROUNDS = 2**24, 2**17, 30
_FINAL_HELD_OUT, _FINAL_FOLDS = 2500, 3  # few rows meet on several folds
_MOST_GATHERED = 2 * _FINAL_ROWS
_WIDEST_ROW = 110
_RANKING_BINS, _RANKING_ROUNDS = 31, 4
_RANKING_SIZE = 4  # times the usual leaves, so that each of many recipes gets its chance


class Outcome(NamedTuple):
    losses: Array  # (blocks,): each one's part of the held-out mean loss, in the best round
    shares: Array  # (blocks,): of the held-out weight
    gains: Array  # (features,): of the splits
    rounds: Sequence[list[Tree]] = ()  # empty if trials ran side by side


class Verdict(NamedTuple):
    is_better: bool
    reason: str


class _Heat(NamedTuple):
    share: float  # of the rows
    n_rounds: int
    splits: tuple[int, ...] = (0,)


class _Entry(NamedTuple):
    """One trial."""

    candidate: Candidate
    share: float
    n_rounds: int
    split: int


class _Sample(NamedTuple):
    rows: TakenRows
    splits: list[Array]  # which rows each holds out
    # Exchanges would take far longer than a few rows' trial, so one rank runs it on all of them.
    is_gathered: bool


class Races:
    """Every rank must make every call, the constructor's too."""

    def __init__(self, raw: RawRows, plan: Plan, log: Log) -> None:
        self._raw, self._plan, self._log = raw, plan, log
        n_rows = min(raw.size.n_rows, raw.observations.shard.total_rows)
        most = min(_FINAL_ROWS, _FINAL_CELLS / (raw.size.cells_per_row + raw.objective.n_scores))
        first = min(max(n_rows / 4, _FIRST_ROWS[0]), _FIRST_ROWS[1], most)
        self._first = _Heat(min(first / n_rows, 1), _FIRST_ROUNDS)
        n_folds = min(math.ceil(_FINAL_HELD_OUT * N_FOLDS / raw.folds.n_independent), _FINAL_FOLDS)
        # The first heat's split comes last, so that its luck is soon found out.
        self._final = _Heat(min(most / n_rows, 1), _FINAL_ROUNDS, tuple(range(n_folds))[::-1])
        self._samples: dict[float, _Sample | None] = {}
        self._first_leaves = 0
        self.columns = CandidateColumns(raw)

    def are_possible(self) -> bool:
        return self._sample(self._first.share) is not None

    def compare(
        self,
        candidate: Candidate,
        incumbent: Candidate,
        n_changes: int = 1,
        upcoming: Sequence[Candidate] = (),
        is_seeded: bool = False,
    ) -> Tuning[Verdict]:
        """Several changes at once must together be as clear as each, or else beyond luck.

        A seeded candidate goes straight to the final, since few rows are harsh on many columns.
        Spare ranks meanwhile try the `upcoming` candidates, from the first.
        """
        clear = min(_CLEAR * math.sqrt(n_changes), _BEYOND_LUCK)
        # The smaller the first heat is beside the final, the less it may ask.
        final, n_folds = self._final, len(self._final.splits)
        first = self._first.share / final.share / math.sqrt(n_folds)
        heats = {} if is_seeded else {self._first: first}
        heats |= {final._replace(splits=final.splits[: k + 1]): k / n_folds for k in range(n_folds)}
        surplus = 0.0  # over the bars so far, so that one unlucky fold does not undo a clear lead
        for heat, promising in heats.items():
            old, new = yield from self._outcomes(heat, incumbent, candidate, upcoming=upcoming)
            gain, error = _paired_gain(old, new)
            loss = math.fsum(old.losses)
            lead = gain / max(error, 1e-9 * loss, 1e-300)
            surplus += lead - _CLEAR * promising
            if not (surplus > 0 and lead < _CERTAIN):
                break
        return Verdict(lead > clear and gain > _LEAST_GAIN * loss, _described(old, new))

    def shows_any_gain(self, candidate: Candidate, incumbent: Candidate) -> Tuning[Verdict]:
        """For a candidate that usually gains, but by less than a short trial can prove."""
        old, new = yield from self._outcomes(self._final, incumbent, candidate)
        return Verdict(_paired_gain(old, new)[0] > 0, _described(old, new))

    def input_gains(self, candidate: Candidate) -> Tuning[Array]:
        """Of the splits on each input column."""
        (outcome,) = yield from self._outcomes(self._first, candidate)
        return outcome.gains[: self._raw.schema.n_features]

    def further_gains(
        self, incumbent: Candidate, recipes: tuple[Recipe, ...]
    ) -> Tuning[dict[Recipe, float]]:
        """Of the splits on each recipe's columns, in a few rounds after the incumbent's.

        From the start, near copies of a strong column would take its gain and add nothing.
        """
        (known,) = yield from self._outcomes(self._first, incumbent)

        def run() -> list[float]:
            rounds = known.rounds or self._job(*self._entries(self._first, incumbent))().rounds
            own, parts = self.columns.features(incumbent), self.columns.fitted(recipes)
            bins = own.bins.then(*self._raw.derived_bins(parts, _RANKING_BINS))
            features = Features(DerivedColumns((*own.derived.parts, *parts)), bins)
            trial = self._trial(incumbent, features, self._first.share, 0, rounds)()
            trial.advance(_RANKING_ROUNDS)
            cuts = np.cumsum([len(own.bins.categorical), *(each.width for each in parts)])
            return list(map(math.fsum, np.split(trial.gains, cuts)[1:-1]))

        gains = yield from self._log.result((incumbent, self._first, recipes), run)
        return dict(zip(recipes, gains, strict=True))

    def _sample(self, share: float) -> _Sample | None:
        if share not in self._samples:
            raw = self._raw
            salt = seed_for(raw.params.random_state, "trials")
            is_drawn = draw(raw.observations.keys, salt, share) | raw.observations.is_needed
            rows = np.flatnonzero(is_drawn & (raw.observations.weights > 0))
            splits = raw.folds.splits(1 / N_FOLDS, len(self._final.splits), rows)
            self._samples[share] = None
            if splits:  # its rows are many only if they are repeated
                is_few = raw.collective.count(len(rows)) <= _MOST_GATHERED
                self._samples[share] = _Sample(raw.take(rows), splits, is_few)
        return self._samples[share]

    def _entries(self, heat: _Heat, candidate: Candidate) -> list[_Entry]:
        sample = self._sample(heat.share)
        assert sample is not None
        splits = dict.fromkeys(each % len(sample.splits) for each in heat.splits)
        return [_Entry(candidate, heat.share, heat.n_rounds, split) for split in splits]

    def _outcomes(
        self, heat: _Heat, *candidates: Candidate, upcoming: Sequence[Candidate] = ()
    ) -> Tuning[list[Outcome]]:
        """The splits' blocks differ, so a candidate's outcomes on them add up."""
        queue = [e for each in (*candidates, *upcoming) for e in self._entries(heat, each)]
        totals = []
        for candidate in candidates:
            outcomes = []
            for entry in self._entries(heat, candidate):
                if entry not in self._log:
                    yield from self._run([e for e in dict.fromkeys(queue) if e not in self._log])
                outcomes.append(self._log[entry])
            losses, shares = np.mean([each[:2] for each in outcomes], axis=0)
            totals.append(outcomes[0]._replace(losses=losses, shares=shares))
        return totals

    def _run(self, queue: list[_Entry]) -> Tuning[None]:
        """The first trial, and as many more as there are other ranks. No result depends on that."""
        collective, sample = self._raw.collective, self._sample(queue[0].share)
        entries = queue[: collective.size if sample and sample.is_gathered else 1]
        for number, entry in enumerate(entries):
            job = self._job(entry)
            if number == collective.rank % len(entries):
                mine = job
        outcomes = [mine()]
        if len(entries) > 1:
            outcomes = [Outcome(a, b, c) for a, b, c in collective.allgather(*outcomes[0][:3])]
        for entry, outcome in zip(entries, outcomes, strict=False):
            yield self._log.keep(entry, outcome)

    def _trial(
        self,
        candidate: Candidate,
        features: Features,
        share: float,
        split: int,
        rounds: Sequence[list[Tree]] = (),
    ) -> Callable[[], Trial]:
        raw, sample = self._raw, self._sample(share)
        assert sample is not None
        is_held_out = sample.splits[split]
        features = features.without_fold(raw.folds.number_of(is_held_out, sample.rows.positions))
        rows = raw.binned(
            features, self.columns.inputs(candidate.max_bins)[1], candidate.ignored, sample.rows
        )
        plan = replace(
            self._plan,
            learning_rate=raw.objective.raced_rate * raw.objective.rate_unit,
            max_leaves=self._tree_size(share) * (_RANKING_SIZE if rounds else 1),
            category_penalty=candidate.category_penalty,
            subsample=1.0,
        )
        # As if the rows were narrower, or so few trees would miss the useful columns.
        cells = min(raw.size.cells_per_row, _WIDEST_ROW)
        size = raw.size._replace(n_rows=raw.size.n_rows * share, cells_per_row=cells)
        params = plan.round_params(raw, size)
        rows, is_held_out, collective = self._placed(sample, rows, is_held_out)
        dataset = Dataset(features.bins, rows).split(is_held_out)
        return partial(Trial, raw, params, dataset, rounds, collective)

    def _placed(
        self, sample: _Sample, rows: LabelledRows, is_held_out: Array
    ) -> tuple[LabelledRows, Array, Collective]:
        """A sample's rows where its trials run."""
        collective = self._raw.collective
        if collective.size == 1 or not sample.is_gathered:
            return rows, is_held_out, collective
        return rows.gathered(collective), collective.joined(is_held_out), collective.apart()

    def _job(self, entry: _Entry) -> Callable[[], Outcome]:
        """All ranks prepare it. Where the sample is gathered, any one can then run it."""
        candidate, share, n_rounds, split = entry
        sample = self._sample(share)
        assert sample is not None
        blocks = self._raw.folds.blocks(np.asarray(sample.rows.positions)[sample.splits[split]])
        trial = self._trial(candidate, self.columns.features(candidate), share, split)
        blocks = self._raw.collective.joined(blocks) if sample.is_gathered else blocks
        return lambda: _best_of(trial(), n_rounds, blocks)

    def _tree_size(self, share: float) -> int:
        """One for all candidates, which suits the input's own columns."""
        raw, first = self._raw, self._first.share
        if not self._first_leaves and (sample := self._sample(first)):
            plain = Candidate(self._plan.max_bins, 1.0, self._plan.ignored)
            groups = self.columns.inputs(plain.max_bins)[1]
            rows = raw.binned(self.columns.features(plain), groups, plain.ignored, sample.rows)
            rows, is_held_out, collective = self._placed(sample, rows, sample.splits[0])
            row_set, n_rows = raw.row_set(rows, collective), raw.size.n_rows * first
            self._first_leaves, _ = tree_size(raw, row_set, is_held_out, n_rows)
        # Half the fit's size, because long steps on large trees would learn mostly noise.
        leaves = max(
            round(self._first_leaves * math.sqrt(share / first) / 2),
            raw.objective.fewest_raced_leaves,
        )
        return min(leaves, self._plan.max_leaves)


def _best_of(trial: Trial, n_rounds: int, blocks: Array) -> Outcome:
    """Advance it until it stops improving. `blocks` are its held-out rows'."""
    lowest, scale, best_check = math.inf, 1.0, 0
    for check in range(n_rounds // _ROUNDS_PER_CHECK):
        trial.advance(_ROUNDS_PER_CHECK)
        scale = next_scale(scale, trial.held_out.measure(scale))
        if (loss := trial.held_out.measure(scale, differentiate=False).loss) < lowest:
            lowest, best, best_check = loss, trial.held_out.losses.copy(), check
        elif check >= best_check + _PATIENCE:
            break
    return Outcome(
        *trial.held_out.by_block(best, blocks),
        trial.gains,
        trial.rounds[: _ROUNDS_PER_CHECK * (best_check + 1)],
    )


def _described(old: Outcome, new: Outcome) -> str:
    loss, (gain, error) = math.fsum(old.losses), _paired_gain(old, new)
    return f"held-out loss {loss:.4g} to {loss - gain:.4g}, with a standard error of {error:.2g}"


def _paired_gain(old: Outcome, new: Outcome) -> tuple[float, float]:
    """The fall in the mean loss, and its standard error."""
    falls, n_blocks = old.losses - new.losses, np.count_nonzero(old.shares)
    gain = math.fsum(falls)
    if n_blocks < 2:
        return gain, math.inf
    squares = math.fsum((falls - gain * old.shares) ** 2)
    return gain, math.sqrt(squares * n_blocks / (n_blocks - 1))
