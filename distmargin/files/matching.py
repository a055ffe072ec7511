"""Which of a table's columns are a model's features, and which are its labels."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distmargin.files import cells
from distmargin.files.conversion import Column
from distmargin.files.fileset import FileSet, abridged
from distmargin.files.formats.base import Batch, DataFile, shown
from distmargin.files.signature import Signature
from distmargin.files.survey import Tally


class Match(NamedTuple):
    features: dict[int, int]  # each one's position in the table, unless it is not needed
    labels: tuple[int, ...] = ()


@dataclass
class Matcher:
    fileset: FileSet
    signature: Signature
    labels: Collection[str]  # these three as the user gave them
    ignored: Collection[str]
    kept: Collection[str]
    needs_label: bool

    def match(self) -> Match:
        fileset, origin = self.fileset, self.signature.origin
        names = self.signature.schema.given_names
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
        labels = self.fileset.columns(self.labels, "--label", width)
        return {*labels, *self.fileset.columns(self.ignored, "--ignore", width)}

    def _by_name(self, names: tuple[str, ...]) -> Match:
        fileset, signature = self.fileset, self.signature
        found, needed = list(map(fileset.named, names)), signature.schema.needed_names
        unused = signature.schema.unused
        features = {i: at for i, at in enumerate(found) if at is not None and i not in unused}
        if len(set(features.values())) < len(needed):
            absent = [name for name in needed if fileset.named(name) is None]
            absent = absent or [name for name in needed if name not in fileset.names]
            raise ValueError(
                f"{fileset.name} lacks the model's columns {abridged(absent, 8)}. "
                f"{fileset.listing()}"
            )
        if signature.label_names:
            labels = map(fileset.named, signature.label_names)
            return Match(features, tuple(at for at in labels if at is not None))
        others = set(range(fileset.n_used)) - {*found, *self._spare(), *fileset.row_names}
        return Match(features, tuple(sorted(others)))

    def _by_position(self) -> Match:
        """The one arrangement that fits the table's width and its first rows."""
        fileset = self.fileset
        # The kept columns may be features, or ids that the training file did not have.
        whole = list(self._arrangements(()))
        found = [*whole, *self._arrangements(self.kept)]
        if any(match != found[0] for match in found):
            found = list(filter(self._is_possible, found))
        is_settled = bool(found) and all(match.features == found[0].features for match in found)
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
        needed, names = set(features), self.signature.label_names
        columns = origin.columns if needed <= set(origin.columns) else features
        others = [name for name in columns if name not in needed and name not in names]
        labels: list[list[str]] = [[]]
        if not self.labels and set(names) <= set(columns):
            labels = [names] if self.needs_label else [names, []]
        # An empty last column may be only a separator at the end of each row.
        for width in (fileset.n_used, len(fileset.names)):
            spare = fileset.row_names.union(
                self._spare(width), fileset.columns(ids, "--keep", width)
            )
            present = [i for i in range(width) if i not in spare]
            if len(present) == len(features):
                yield Match(dict(enumerate(present)))
                continue
            for label in labels:
                count = len(present) - len(features) - len(label)
                if 0 <= count <= len(others):
                    # If the first and the last of the others give one answer, so do all.
                    for some in (others[:count], others[len(others) - count :]):
                        wanted = needed.union(some, label)
                        at = dict(zip(filter(wanted.__contains__, columns), present, strict=True))
                        positions = {i: at[name] for i, name in enumerate(features)}
                        yield Match(positions, tuple(at[name] for name in label))

    def _is_possible(self, match: Match) -> bool:
        """Not if a number would come from a column of words, or no label would be a class."""
        is_varied = len(self._labels(match)) > 1
        if is_varied and not self._share_of_classes(match):
            return False
        for feature, position in match.features.items():
            if self.signature.feature(feature).kind in ("number", "code"):
                tally = Tally.of(Column(position, "", "number"), self._sample)
                if tally.texts and not (tally.n_numbers or any(map(cells.is_boolean, tally.texts))):
                    return False
        return True

    def _share_of_classes(self, match: Match) -> float:
        """Among the different values in the label's column; 1 if there are none."""
        labels = self._labels(match)
        classes = set(self.signature.schema.classes.tolist())
        known = [not classes.isdisjoint(readings) for readings in labels]
        if self.signature.schema.task != "classes":  # of which any may be the label's
            known = [any(isinstance(e, float) and e == e for e in each) for each in labels]
        return float(np.mean(known)) if known else 1.0

    def _labels(self, match: Match) -> list[tuple[Any, ...]]:
        """Each different value of the first label as text, as a number and as a boolean."""
        if not match.labels:
            return []
        texts = self.signature.label(match.labels[0]).words(self._sample).dictionary
        options = self.fileset.options.for_label()
        numbers = cells.exact_numbers(texts, cells.numbers(texts, options)[0], options)
        return list(zip(texts.tolist(), numbers, cells.booleans(texts.tolist()), strict=True))

    @functools.cached_property
    def _sample(self) -> Batch:
        return self.fileset.sample()

    def _check_header(self, file: DataFile, match: Match) -> None:
        """A row may go unpredicted only if the model could not have read it."""
        columns = [self.signature.feature(i, at) for i, at in match.features.items()]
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
