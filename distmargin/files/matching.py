"""Which of a table's columns are a model's features, and which is its label."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin.files import cells
from distmargin.files.conversion import Column
from distmargin.files.fileset import FileSet, abridged
from distmargin.files.formats.base import Batch, DataFile, shown
from distmargin.files.signature import Signature
from distmargin.files.survey import Tally


@dataclass(frozen=True)
class Match:
    features: tuple[int, ...]  # positions in the table, in the model's order
    label: int | None


@dataclass
class Matcher:
    fileset: FileSet
    signature: Signature
    label: str | None  # these three as the user gave them
    ignored: Collection[str]
    kept: Collection[str]
    needs_label: bool

    def match(self) -> Match:
        fileset, origin, names = (
            self.fileset,
            self.signature.origin,
            self.signature.schema.given_names,
        )
        for file in fileset.files:
            # Names such as 2023 and 2024 pass for a row.
            if names and not file.has_header and set(names) <= set(file.first_row):
                self._refuse_first_row(file)
        if origin.columns[:1] != ["column0"] or not origin.has_header:
            fileset.require_named_start({*self._spare(), *fileset.columns(self.kept, "--keep")})
        if names and fileset.first.has_header and origin.has_header:
            return self._by_name(names)
        match = self._by_position()
        for file in fileset.files:
            if file.has_header and file.first_row:
                self._check_header(file, match)
        return match

    def _spare(self, width: int | None = None) -> set[int]:
        label = [] if self.label is None else [self.fileset.column(self.label, "--label", width)]
        return {*label, *self.fileset.columns(self.ignored, "--ignore", width)}

    def _by_name(self, names: tuple[str, ...]) -> Match:
        fileset, label = self.fileset, self.signature.origin.label
        found = [fileset.named(name) for name in names]
        positions = tuple(position for position in found if position is not None)
        if len(set(positions)) < len(names):
            absent = [name for name, at in zip(names, found, strict=True) if at is None]
            absent = absent or [name for name in names if name not in fileset.names]
            raise ValueError(
                f"{fileset.name} lacks the model's columns {abridged(absent, 8)}. "
                f"{fileset.listing()}"
            )
        if label is not None:
            return Match(positions, fileset.named(label))
        others = set(range(fileset.n_used)) - {*positions, *self._spare(), *fileset.row_names}
        return Match(positions, others.pop() if len(others) == 1 else None)

    def _by_position(self) -> Match:
        """The one arrangement that fits the table's width and its first rows."""
        fileset = self.fileset
        # The kept columns may be features, or ids that the training file did not have.
        whole = list(self._arrangements(()))
        found = list(dict.fromkeys([*whole, *self._arrangements(self.kept)]))
        if len(found) > 1:
            found = list(filter(self._is_possible, found))
        is_settled = len({match.features for match in found}) == 1
        is_settled &= not whole or any(match in found for match in whole)
        if is_settled and (self.needs_label or max(map(self._share_of_classes, found)) > 0.5):
            return found[0]
        raise ValueError(
            f"{fileset.name} ({fileset.first.summary}) has {fileset.n_used} columns, and it is not "
            f"clear which are the model's {self.signature.schema.n_features:,} features: without "
            "names on both sides they match by position. Give the others, with --label for the "
            "label and --ignore for the rest."
        )

    def _arrangements(self, ids: Collection[str]) -> Iterator[Match]:
        """The training file's columns in their order, less some that are not features."""
        fileset, schema, origin = self.fileset, self.signature.schema, self.signature.origin
        features: list[Any] = list(schema.given_names or range(schema.n_features))
        columns = origin.columns if schema.given_names and origin.columns else features
        needed = set(features)
        others = [name for name in columns if name not in needed and name != origin.label]
        labels: list[list[Any]] = [[]]
        if self.label is None and origin.label in columns:
            labels = [[origin.label]] if self.needs_label else [[origin.label], []]
        # An empty last column may be only a separator at the end of each row.
        for width in (fileset.n_used, len(fileset.names)):
            spare = fileset.row_names.union(
                self._spare(width), fileset.columns(ids, "--keep", width)
            )
            present = [i for i in range(width) if i not in spare]
            if len(present) == len(features):
                yield Match(tuple(present), None)
                continue
            for label in labels:
                count = len(present) - len(features) - len(label)
                if 0 <= count <= len(others):
                    # If the first and the last of the others give one answer, so do all.
                    for some in (others[:count], others[len(others) - count :]):
                        wanted = needed.union(some, label)
                        at = dict(zip(filter(wanted.__contains__, columns), present, strict=True))
                        yield Match(tuple(at[name] for name in features), at.get(origin.label))

    def _is_possible(self, match: Match) -> bool:
        """Not if a number would come from a column of words, or no label would be a class."""
        is_varied = match.label is not None and len(self._labels(match.label)) > 1
        if is_varied and not self._share_of_classes(match):
            return False
        for feature, position in enumerate(match.features):
            if self.signature.feature(feature).kind in ("number", "code"):
                tally = Tally.of(Column(position, "", "number"), self._sample)
                if tally.texts and not (tally.n_numbers or any(map(cells.is_boolean, tally.texts))):
                    return False
        return True

    def _share_of_classes(self, match: Match) -> float:
        """Among the different values in the label's column; 1 if there are none."""
        labels = [] if match.label is None else self._labels(match.label)
        classes = set(self.signature.schema.classes.tolist())
        known = [not classes.isdisjoint(readings) for readings in labels]
        if self.signature.schema.task == "numbers":  # of which any may be the label's
            known = [any(isinstance(e, float) and e == e for e in each) for each in labels]
        return float(np.mean(known)) if known else 1.0

    def _labels(self, position: int) -> list[tuple[Any, ...]]:
        """Each different value of a column as text, as a number and as a boolean."""
        texts = self.signature.label(position).words(self._sample).dictionary
        options = self.fileset.options.for_label()
        numbers = cells.exact_numbers(texts, cells.numbers(texts, options)[0], options)
        return list(zip(texts.tolist(), numbers, cells.booleans(texts.tolist()), strict=True))

    @functools.cached_property
    def _sample(self) -> Batch:
        return self.fileset.sample()

    def _check_header(self, file: DataFile, match: Match) -> None:
        """A row may go unpredicted only if the model could not have read it."""
        columns = [self.signature.feature(i, at) for i, at in enumerate(match.features)]
        are_all_text = all(column.kind == "text" for column in columns)
        for column in columns:
            if isinstance(source := file.sources.get(column.position), int):
                name = file.first_row[source]
                if are_all_text or name in column.codes or cells.is_missing(name, file.options):
                    self._refuse_first_row(file)

    def _refuse_first_row(self, file: DataFile) -> None:
        if self.fileset.options.header is None:
            raise ValueError(
                f"{file.name}: the row {shown(', '.join(file.first_row))} could be column names "
                "or data. Pass --header or --no-header."
            )
