"""The first pass over training files: it sees every cell, so that no late value can surprise."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import dask
import numpy as np
import pyarrow as pa

from distmargin.files import cells
from distmargin.files.conversion import Column
from distmargin.files.formats.base import Batch, DataFile, Span
from distmargin.files.formats.delimited import QuoteError

FEW_VALUES = 12

_MOST_TEXTS = 100_000  # of one column; these tell its kind
_BATCHES_PER_SPAN = 16
_MOST_PASSES = 8  # each piece of a compressed file is reached by reading all before it
_BATCHES_PER_WORKER = 4  # so that even a small file can be shared out evenly


@dataclass
class Tally:
    """What a column holds, in counts that add up over batches and workers."""

    n_missing: int = 0
    n_missing_as_text: int = 0  # fewer, since among words "None" is a value
    n_numbers: int = 0
    n_dates: int = 0  # those stored as dates; dates that are written out count as text
    n_texts: int = 0
    n_undeclared: int = 0  # values that are not stored as strings in a typed file
    total: float = 0.0  # of the numbers
    last: float = np.nan
    texts: Counter[str] = field(default_factory=Counter)
    some_numbers: set[float] = field(default_factory=set)  # enough to tell few from many

    @classmethod
    def of(cls, column: Column, batch: Batch) -> "Tally":
        """In a column of the kind "text", numbers too are counted by their spelling."""
        raw, tally = column.cells(batch), cls()
        as_typed = batch.file.is_as_typed(column.position)
        if column.kind == "text":
            text = column.words(batch)
            tally.n_missing = tally.n_missing_as_text = text.null_count
        elif pa.types.is_temporal(raw.type):
            n_null, n_present = raw.null_count, len(raw) - raw.null_count
            n_dates = n_present * cells.is_calendar(raw.type)
            return cls(n_null, n_null, n_present - n_dates, n_dates, n_undeclared=n_present)
        else:
            values, text = cells.numbers(raw, column.options(batch))
            present = values[~np.isnan(values)]
            tally.n_numbers, tally.last = len(present), values[-1] if len(raw) else np.nan
            tally.total = float(present[np.isfinite(present)].sum())
            spread = present[:: 1 + len(present) // 512]
            tally.some_numbers = set(np.unique(spread)[: FEW_VALUES + 1].tolist())
            if len(present) < len(raw):
                gaps = raw.filter(np.isnan(values) & np.asarray(text.is_null()))
                marks = cells.words(gaps, column.options(batch), as_typed)
                tally.n_missing, tally.n_missing_as_text = len(gaps), marks.null_count
        if text.null_count < len(text):
            spellings, counts = text.drop_null().value_counts().flatten()
            for spelling, count in zip(spellings.tolist(), counts.tolist(), strict=True):
                tally.texts[spelling] += count
            tally.n_texts = tally.texts.total()
        if as_typed or not cells.is_string(raw.type):
            tally.n_undeclared = len(raw) - tally.n_missing
        return tally

    def add(self, later: "Tally") -> None:
        self.n_missing += later.n_missing
        self.n_missing_as_text += later.n_missing_as_text
        self.n_numbers += later.n_numbers
        self.n_dates += later.n_dates
        self.n_texts += later.n_texts
        self.n_undeclared += later.n_undeclared
        self.total += later.total
        self.last = later.last
        if len(self.texts) < _MOST_TEXTS:
            self.texts.update(later.texts)
        if len(self.some_numbers) <= FEW_VALUES:
            self.some_numbers |= later.some_numbers


@dataclass
class Survey:
    tallies: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    batches: list[tuple[int, int]] = field(default_factory=list)  # each one's origin and rows
    n_unlabelled: int = 0
    indices: set[int] = field(default_factory=set)  # of LIBSVM text; the lowest and highest count

    def add(self, later: "Survey") -> None:
        for position, tally in later.tallies.items():
            self.tallies[position].add(tally)
        self.batches += later.batches
        self.n_unlabelled += later.n_unlabelled
        self.indices |= later.indices


@dataclass(frozen=True)
class Piece:
    """One partition of the training data."""

    file: DataFile
    span: Span
    n_rows: int


def labelled(
    file: DataFile, span: Span, columns: Sequence[Column], size: int = 0
) -> Iterator[tuple[Batch, int]]:
    """Batches without blank or unlabelled rows, and how many were unlabelled."""
    for batch in file.read(span, [each.position for each in columns], size):
        batch = batch.without(batch.is_blank)
        lost = np.any([each.unlabelled(batch) for each in columns if each.is_label], axis=0)
        yield batch.without(lost), int(lost.sum())


def survey(
    files: Sequence[DataFile], columns: Sequence[Column], n_workers: int, scheduler: Any
) -> tuple[Survey, list[Piece]]:
    """Tally the columns on a Dask scheduler, and cut the files into even pieces."""
    sizes = np.array([file.location.size or 1 for file in files])
    shares = np.rint(n_workers * sizes / sizes.sum()).clip(1).astype(int).tolist()

    def tasks(file: DataFile, share: int, may_cut: bool = True) -> list[Any]:
        count = share * (1 + file.length // (share * file.batch_size * _BATCHES_PER_SPAN))
        fair = 1 + file.length // (share * _BATCHES_PER_WORKER) if share > 1 else file.batch_size
        cuts = {file.length * i // count for i in range(count if file.can_seek and may_cut else 1)}
        size = min(fair, file.batch_size)
        return [deferred(_survey_span, file, span, columns, size) for span in _spans(sorted(cuts))]

    results = dask.compute(*map(tasks, files, shares), scheduler=scheduler)
    total, pieces = Survey(), []
    for file, share, parts in zip(files, shares, results, strict=True):
        n_spans, own = len(parts), Survey()
        if n_spans > 1 and any(isinstance(part, QuoteError) for part in parts):
            # A cut may have fallen inside a cell of several lines. Only reading on can tell.
            parts = dask.compute(*tasks(file, share, may_cut=False), scheduler=scheduler)
        for part in parts:
            if isinstance(part, ValueError):
                raise part
            own.add(part)
        _refuse_total(file, own)
        total.add(own)
        for_memory = min(len(own.batches) // (4 * _BATCHES_PER_SPAN), _MOST_PASSES * share)
        pieces += _cut(file, own.batches, max(share, n_spans, for_memory))
    return total, pieces


def deferred(function: Callable[..., Any], *arguments: Any) -> Any:
    """A Dask task whose arguments Dask does not look into."""
    return dask.delayed(functools.partial(function, *arguments), traverse=False)()


def _spans(starts: Sequence[int]) -> list[Span]:
    return [Span(start, stop) for start, stop in zip_longest(starts, starts[1:])]


def _survey_span(
    file: DataFile, span: Span, columns: Sequence[Column], size: int
) -> Survey | ValueError:
    """Errors are returned, because only the first in the file's order can be trusted."""
    total = Survey()
    try:
        for batch, n_unlabelled in labelled(file, span, columns, size):
            total.n_unlabelled += n_unlabelled
            if len(batch):
                tallies = {each.position: Tally.of(each, batch) for each in columns}
                total.add(Survey(tallies, [(batch.origin, len(batch))]))
            if batch.matrix is not None and batch.matrix.nnz:
                total.indices |= {int(batch.matrix.indices.min()), int(batch.matrix.indices.max())}
    except ValueError as error:
        return error
    return total


def _refuse_total(file: DataFile, found: Survey) -> None:
    """Whatever a total is called, most of its numbers are the sums of those above."""
    ends = [each for each in found.tallies.values() if not np.isnan(each.last)]
    sums = [each for each in ends if np.isclose(each.total - each.last, each.last, 1e-3, 0)]
    # A few small numbers may add up by chance.
    if sum(len(each.some_numbers) > 4 and each.last != 0 for each in sums) > len(ends) - len(sums):
        raise ValueError(
            f"{file.name}: the last row is a total, since its numbers are the sums of those above. "
            "Remove it or, if it is data, move it up."
        )


def _cut(file: DataFile, batches: Sequence[tuple[int, int]], count: int) -> list[Piece]:
    total, passed = sum(n_rows for _, n_rows in batches), 0
    origins: dict[int, int] = {}
    sizes: Counter[int] = Counter()
    for origin, n_rows in batches:
        piece = (passed + n_rows // 2) * count // total
        origins.setdefault(piece, origin)
        sizes[piece] += n_rows
        passed += n_rows
    spans = _spans(list(origins.values()))
    return [Piece(file, *each) for each in zip(spans, sizes.values(), strict=True)]
