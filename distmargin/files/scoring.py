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

from distmargin.data import dates
from distmargin.estimators.init_score import InitScore
from distmargin.files import cells, starts
from distmargin.files.conversion import Column, as_series
from distmargin.files.fileset import FileSet, abridged
from distmargin.files.formats.base import Batch, Span, shown
from distmargin.files.formats.libsvm import fitted_to
from distmargin.files.matching import Match, Matcher
from distmargin.files.options import ReadOptions
from distmargin.files.signature import Signature

_BATCH_SCORES = 2**22  # bounds the memory of a narrow file's scores for many classes


@dataclass(frozen=True)
class ScoringBatch:
    features: Any
    labels: Any
    start: dict[str, Any]  # the `init_score` argument, if the model takes it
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
        labels: Sequence[str] = (),
        init_score: Sequence[str] = (),
        ignored: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        self._schema, self._origin = schema, origin = signature.schema, signature.origin
        if signature.init_score and not init_score:  # its columns are found as the features are
            signature = replace(signature, schema=InitScore(signature.init_score).widened(schema))
        expected = [*(signature.schema.given_names or ()), *signature.label_names, *labels]
        # What was missing in training is missing in every later file.
        options = replace(
            options,
            missing=(*schema.missing, *options.missing),
            not_missing=(*origin.not_missing, *options.not_missing),
        )
        expected += [each for each in init_score if starts.as_number(each) is None]
        self.fileset = fileset = FileSet(pattern, options, [*expected, *keep, *ignored])
        self._constant = starts.constant(fileset, init_score)
        named = starts.columns(fileset, init_score) if self._constant is None else []
        ignored = [*ignored, *(init_score if named else ())]
        self._is_ordered: set[int] = set()  # the date columns whose order has been looked for
        self._unseen: Counter[str] = Counter()
        self._examples: dict[str, object] = {}
        self._counts: Counter[str] = Counter()  # by what the user should hear of them
        self.unknown_label: str | None = None  # the first that the model never saw

        given = fileset.columns(labels, "--label")
        self._kept = fileset.columns(keep, "--keep")
        match = Match({}, (0,))
        if not fileset.is_sparse:
            match = Matcher(fileset, signature, labels, ignored, keep, needs_label).match()
        names, n_features = fileset.names, schema.n_features
        self._features = {
            i: signature.feature(i, at, names[at])
            for i, at in match.features.items()
            if i < n_features
        }
        named = named or [at for i, at in match.features.items() if i >= n_features]
        if signature.init_score is None and init_score:
            raise ValueError("The model was trained without --init-score. Leave it out.")
        if signature.init_score is not None and not (named or init_score):
            raise ValueError(
                "The model needs scores to start from. Name them with --init-score, or pass "
                "--init-score 0 for the trees' part alone."
            )
        self._starts = [Column(at, names[at], "number", np.empty(0)) for at in named]
        found = (given or match.labels) if needs_label else ()
        if needs_label and len(found) != signature.n_labels:
            wanted = abridged(signature.label_names, 8) or f"{signature.n_labels} in all"
            raise ValueError(
                f"{pattern}: the model's label columns ({wanted}) were not found. Name them with "
                f"--label. {fileset.listing()}"
            )
        if found and set(map(fileset.named, signature.label_names)) == set(given):
            found = match.labels or found  # in the model's order
        self._labels = [signature.label(at, names[at]) for at in found]
        used = (each.position for each in [*self._features.values(), *self._starts, *self._labels])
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
                labels = self._targets(batch)
                scores = [column.values(batch) for column in self._starts]
                kept = [self._kept_cells(batch, column) for column in self._kept]
                for part in (slice(i, i + step) for i in range(0, len(batch), step)):
                    given = np.transpose(scores)[part] if scores else self._constant
                    start = {} if given is None else {"init_score": given}
                    some = [each[part] for each in kept]
                    yield ScoringBatch(features[part], labels[part], start, some, share)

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
            features = {batch.file.sources[column.position] for column in self._features.values()}
            if self._labels or not features.issuperset(batch.file.always_filled):
                self._counts["rows without any value were passed over"] += n_blank
                batch = batch.without(batch.is_blank)
            else:
                self._counts["rows without any value were predicted too"] += n_blank
        for label in self._labels:
            lost = label.unlabelled(batch)
            self._counts["rows without a label were left out"] += int(lost.sum())
            batch = batch.without(lost)
        return batch

    def _kept_cells(self, batch: Batch, column: int) -> Any:
        kept = batch.columns[column]
        is_padded = batch.file.is_as_typed(column) and cells.is_string(kept.type)
        return pc.utf8_trim_whitespace(kept) if is_padded else kept

    def _frame(self, batch: Batch) -> Any:
        names = self._schema.given_names or range(self._schema.n_features)
        columns = {names[i]: self._feature(i, batch) for i in self._features}
        return pd.DataFrame(columns, range(len(batch)), copy=False)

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

    def _targets(self, batch: Batch) -> Any:
        if self._schema.task != "classes" or not self._labels:
            return np.transpose([label.values(batch) for label in self._labels])
        (label,), classes = self._labels, self._schema.classes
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
