"""Reading files for a fitted model, a batch at a time and by the model's own column kinds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distmargin.files import cells, dates
from distmargin.files.conversion import Column, as_series
from distmargin.files.fileset import FileSet
from distmargin.files.formats.base import Batch, Span, shown
from distmargin.files.formats.libsvm import fitted_to
from distmargin.files.matching import Matcher
from distmargin.files.options import ReadOptions
from distmargin.files.signature import Signature

_BATCH_SCORES = 2**22  # bounds the memory of a narrow file's scores for many classes


@dataclass(frozen=True)
class ScoringBatch:
    features: Any
    labels: Any
    kept: list[Any]  # Arrow arrays
    share_read: float | None = None  # of the files, if their lengths are known

    def __len__(self) -> int:
        return int(self.features.shape[0])


class ScoringData:
    def __init__(
        self,
        pattern: str,
        options: ReadOptions,
        signature: Signature,
        *,
        needs_label: bool = False,
        label: str | None = None,
        ignored: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        self._schema, self._origin = schema, origin = signature.schema, signature.origin
        expected = [
            *(schema.given_names or ()),
            *filter(None, [label, origin.label]),
            *keep,
            *ignored,
        ]
        # What was missing in training is missing in every later file.
        options = replace(
            options,
            missing=(*schema.missing, *options.missing),
            not_missing=(*origin.not_missing, *options.not_missing),
        )
        self.fileset = fileset = FileSet(pattern, options, expected)
        self._is_ordered: set[int] = set()  # the date columns whose order has been looked for
        self._unseen: Counter[str] = Counter()
        self._examples: dict[str, object] = {}
        self._counts: Counter[str] = Counter()  # by what the user should hear of them
        self.unknown_label: str | None = None  # the first that the model never saw

        given = None if label is None else fileset.column(label, "--label")
        self._kept = fileset.columns(keep, "--keep")
        found: int | None = 0
        self._features: list[Column] = []
        if not fileset.is_sparse:
            match = Matcher(fileset, signature, label, ignored, keep, needs_label).match()
            found = match.label
            self._features = [
                signature.feature(i, at, fileset.names[at]) for i, at in enumerate(match.features)
            ]
        self._label = None
        if needs_label:
            found = found if given is None else given
            if found is None:
                named = "" if origin.label is None else f" {shown(origin.label)}"
                raise ValueError(
                    f"{pattern}: the label column{named} was not found. Name it with --label. "
                    f"{fileset.listing()}"
                )
            self._label = signature.label(found, fileset.names[found])
        used = (column.position for column in [*self._features, self._label] if column)
        self._columns = list(dict.fromkeys([*used, *self._kept]))
        fileset.require(self._columns)
        self._first_index = self._settle_first_index() if fileset.is_sparse else 0

    @property
    def kept_fields(self) -> list[Any]:
        return [pa.field(self.fileset.names[i], self.fileset.type_of(i)) for i in self._kept]

    def __iter__(self) -> Iterator[ScoringBatch]:
        step, files = max(1, _BATCH_SCORES // len(self._schema.classes)), self.fileset.files
        for number, file in enumerate(files):
            for batch in map(self._wanted, file.read(Span(), self._columns)):
                share = (
                    (number + batch.origin / file.length) / len(files) if file.can_seek else None
                )
                features = self._matrix(batch) if self.fileset.is_sparse else self._frame(batch)
                labels = self._labels(self._label, batch) if self._label else None
                kept = [self._kept_cells(batch, column) for column in self._kept]
                for part in (slice(i, i + step) for i in range(0, len(batch), step)):
                    some = None if labels is None else labels[part]
                    yield ScoringBatch(features[part], some, [each[part] for each in kept], share)

    def notes(self) -> Iterator[str]:
        """What the user should know of the rows read so far."""
        name = self.fileset.name
        for event, total in (+self._counts).items():
            yield f"{name}: {event} ({total:,})."
        for column, total in self._unseen.items():
            yield (
                f"{name}: categories that training never saw count as missing in column "
                f"{shown(column)}, such as {shown(self._examples[column])} ({total:,} in all)."
            )

    def _wanted(self, batch: Batch) -> Batch:
        if n_blank := int(np.sum(batch.is_blank)):
            # A blank row is data, unless it lacks a label or an id that the other rows all have.
            features = {batch.file.sources[column.position] for column in self._features}
            if self._label or not features.issuperset(batch.file.always_filled):
                self._counts["rows without any value were passed over"] += n_blank
                batch = batch.without(batch.is_blank)
            else:
                self._counts["rows without any value were predicted too"] += n_blank
        if self._label:
            lost = self._label.unlabelled(batch)
            self._counts["rows without a label were left out"] += int(lost.sum())
            batch = batch.without(lost)
        return batch

    def _kept_cells(self, batch: Batch, column: int) -> Any:
        kept = batch.columns[column]
        is_padded = batch.file.is_as_typed(column) and cells.is_string(kept.type)
        return pc.utf8_trim_whitespace(kept) if is_padded else kept

    def _frame(self, batch: Batch) -> Any:
        names = self._schema.given_names or range(len(self._features))
        return pd.DataFrame(
            {name: self._feature(i, batch) for i, name in enumerate(names)}, copy=False
        )

    def _feature(self, feature: int, batch: Batch) -> Any:
        column = self._features[feature]
        is_open = column.kind == "date" and feature not in self._is_ordered
        if is_open and dates.show_order(column.cells(batch).cast(pa.string())):
            self._is_ordered.add(feature)
            trained = self._origin.day_first.get(self._schema.display_names()[feature])
            order = self.fileset.day_first(column.position, trained)
            column = self._features[feature] = replace(column, day_first=order)
        if not column.codes:
            return as_series(column.values(batch))
        codes, unseen = column.encode(batch)
        if unseen.size:
            self._unseen[column.name] += unseen.size
            self._examples.setdefault(column.name, column.as_written(batch, unseen[0]))
        return pd.Categorical.from_codes(codes, pd.Index(list(column.codes), object))

    def _labels(self, label: Column, batch: Batch) -> Any:
        if label.kind == "number":
            return label.values(batch)
        classes = self._schema.classes
        codes, unseen = label.encode(batch)
        if unseen.size and self.unknown_label is None:
            self.unknown_label = label.as_written(batch, unseen[0])
        # All unknown labels count alike, so one value of the classes' type stands for them.
        known = classes.tolist()
        others = map(str, count()) if label.kind == "text" else count()
        other = next(each for each in others if each not in known)
        return np.array([*known, other], classes.dtype if classes.itemsize == 8 else None)[codes]

    def _settle_first_index(self) -> int:
        """LIBSVM text counts from 1, but scikit-learn writes it from 0, and no file says which."""
        given, trained = self.fileset.options.first_index, self._origin.first_index
        if given is not None or trained == 1:
            return 1 if given is None else given
        for batch in self.fileset.batches([]):
            indices = batch.matrix.indices
            if (indices == 0).any():
                return 0 if trained == 0 else 1
            if trained is None and (indices >= self._schema.n_features).any():
                return 1
        raise ValueError(
            f"{self.fileset.name} has no index 0, but may be numbered from 0 all the same"
            f"{', as the training file was' * (trained == 0)}. Pass --first-index 0 or 1."
        )

    def _matrix(self, batch: Batch) -> Any:
        first, matrix = self._first_index, batch.matrix
        if self.fileset.options.first_index is None and (matrix.indices < first).any():
            row = np.searchsorted(matrix.indptr, matrix.indices.argmin(), "right") - 1
            problem = (
                "indices were taken to start at 1, but here is a 0. Pass --first-index 0 if that "
                "is the model's first feature, or --first-index 1 to leave it out."
            )
            raise batch.error(row, problem)
        fitted = fitted_to(matrix, first, self._schema.n_features)
        self._counts["values of features that training never saw were left out"] += (
            matrix.nnz - fitted.nnz
        )
        return fitted
