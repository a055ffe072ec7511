"""Training data from files: surveyed, then read into a Dask collection."""

import contextlib
import operator
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from types import MappingProxyType
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.system import CPU_COUNT
from scipy import sparse

from distmargin.data import dates
from distmargin.data.part import Named
from distmargin.data.schema import Schema, Task
from distmargin.data.targets import merged_order
from distmargin.data.times import KINDS, common_zone
from distmargin.files import cells, kinds, starts
from distmargin.files.conversion import Column, Kind, as_series
from distmargin.files.fileset import FileSet
from distmargin.files.formats.base import DataFile, shown
from distmargin.files.formats.libsvm import fitted_to
from distmargin.files.signature import Origin, Signature
from distmargin.files.survey import Piece, Tally, deferred, labelled, survey

_LABEL_NAMES = ("label", "class", "target", "y")
_FILES_TO_PROBE = 8
_BYTES_PER_THREAD = 2**23


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns, as positions in the data set."""

    labels: list[int]
    weight: int | None
    ignored: list[int]
    categorical: list[int]
    context: dict[str, int]  # the groups and times, by their argument of `fit`
    init_score: list[int]

    @classmethod
    def resolve(
        cls,
        fileset: FileSet,
        labels: Sequence[str],
        weight: str | None,
        ignored: Sequence[str],
        categorical: Sequence[str],
        context: Mapping[str, str] = MappingProxyType({}),
        init_score: Sequence[str] = (),
    ) -> "Roles":
        if fileset.is_sparse:
            if (
                weight
                or ignored
                or context
                or init_score
                or {*labels, *categorical} - {"label", "0"}
            ):
                raise ValueError(
                    f"{fileset.name} is LIBSVM text, which has a label and numbered features but "
                    "no columns. Leave out --label, --weight, --groups, --times, --init-score, "
                    "--ignore and --categorical."
                )
            labels = ["label"]
        if not labels:
            raise ValueError(
                f"Say which column of {fileset.name} to predict, as in "
                f"--label {shlex.quote(_likely_label(fileset))}. {fileset.listing()}"
            )
        roles = cls(
            fileset.columns(labels, "--label"),
            None if weight is None else fileset.column(weight, "--weight"),
            fileset.columns(ignored, "--ignore"),
            fileset.columns(categorical, "--categorical"),
            {argument: fileset.column(name, f"--{argument}") for argument, name in context.items()},
            starts.columns(fileset, init_score),
        )
        if len({*roles.special, *roles.ignored}) < len(roles.special) + len(roles.ignored):
            raise ValueError(
                "--label, --weight, --init-score and --ignore must name different columns."
            )
        for argument, position in roles.context.items():
            if position in roles.special:
                raise ValueError(
                    f"--{argument} must name another column than --label, --weight and "
                    "--init-score."
                )
        return roles

    @property
    def special(self) -> list[int]:
        """The columns that training reads, but never as features."""
        return [*self.labels, *self.init_score, *([] if self.weight is None else [self.weight])]


class TrainingData:
    """Surveys the files when it is made. `note` is told of whatever the user should check."""

    def __init__(
        self,
        fileset: FileSet,
        roles: Roles,
        client: Any,
        note: kinds.Note,
        is_regression: bool = False,
    ) -> None:
        self.fileset, self._client, self._note = fileset, client, note
        names, named = fileset.names, {*roles.special, *roles.categorical}
        self.left_out = sorted({*roles.ignored, *(fileset.row_names - named)})
        others = [i for i in range(len(names)) if i not in (*self.left_out, *roles.special)]
        fileset.require([*others, *roles.special, *roles.context.values()])
        fileset.require_named_start({*named, *roles.ignored})
        columns = [
            Column(i, names[i], "text" if i in roles.categorical else "number") for i in others
        ]
        self.weight = None if roles.weight is None else names[roles.weight]
        self.init_score = tuple(names[i] for i in roles.init_score)
        self._numbers = [Column(i, names[i], "number") for i in roles.special[len(roles.labels) :]]
        # Left out of the features, groups are read as text, so that no long id is rounded.
        aside = [
            Column(i, names[i], "number" if i == roles.context.get("times") else "text")
            for i in self.left_out
            if i in roles.context.values()
        ]
        self.task: Task = (
            "numbers" if is_regression else "labels" if roles.labels[1:] else "classes"
        )
        kind: Kind = "text" if self.task == "classes" else "number"
        labels = [Column(i, names[i], kind, is_label=True) for i in roles.labels]
        self.is_read_by_workers = client is not None and _is_within_reach(fileset.files, client)
        found, self._pieces = survey(
            fileset.files,
            [*columns, *aside, *labels],
            _count_readers(fileset.files, client),
            client if self.is_read_by_workers else "threads",
        )
        self.tallies, self.n_unlabelled = found.tallies, found.n_unlabelled
        self.n_rows = sum(piece.n_rows for piece in self._pieces)
        if not self.n_rows:
            raise ValueError(f"{fileset.name} has no labelled rows. Check that it was saved whole.")

        self.features = list(filter(None, map(self._feature, columns)))
        self._aside = [each if each.kind == "text" else self._feature(each) for each in aside]
        self.context = {name: self._context_column(name, i) for name, i in roles.context.items()}
        if self.task == "classes":
            self.labels = [self._label(labels[0], roles.labels[0] in roles.categorical)]
            self.class_rows = self._count_classes(self.labels[0])
        else:
            self.labels, self.class_rows = list(map(self._target, labels)), {}
        self.first_index, self.n_features = self._width(found.indices)

    @property
    def n_missing(self) -> int:
        tallies = ((column.kind, self.tallies[column.position]) for column in self.features)
        return sum(t.n_missing_as_text if kind == "text" else t.n_missing for kind, t in tallies)

    @property
    def label_names(self) -> list[str]:
        return [each.name for each in self.labels]

    def class_order(self) -> tuple[int, ...]:
        """As `Schema` keeps it. A writer gives each file the whole order, so a few are enough."""
        position = {str(each): i for i, each in enumerate(self.class_rows)}
        files = self.fileset.files[:_FILES_TO_PROBE]
        listed = (file.order_of(self.labels[0].position) for file in files)
        chains = [[position[each] for each in names if each in position] for names in listed]
        return merged_order(chains, len(position))

    def signature(self, allows_missing: bool) -> Signature:
        """The signature of the model to come, apart from the values of its categories."""
        fileset, features = self.fileset, self.features
        stand_ins = {"text": np.array([""], object), "code": np.zeros(1)}
        labels, is_numbered = self.label_names, self.labels[0].kind in ("code", "boolean")
        schema = Schema(
            self.n_features,
            tuple(column.name for column in features) or None,
            {i: stand_ins[c.kind] for i, c in enumerate(features) if c.kind in stand_ins},
            np.array([*self.class_rows] or labels, None if is_numbered else object),
            times={i: column.kind for i, column in enumerate(features) if column.kind in KINDS},
            missing=fileset.options.missing,
            typed=frozenset(
                i
                for i, column in enumerate(features)
                if column.kind == "text"
                and all(file.is_as_typed(column.position) for file in fileset.files)
            ),
            typed_marks=cells.usual_marks(fileset.options),
            class_order=self.class_order() if self.class_rows else (),
            task=self.task,
        )
        origin = Origin(
            None if labels[1:] else labels[0],
            fileset.names[: max([fileset.n_used, *(column.position + 1 for column in features)])],
            fileset.first.has_header,
            [column.name for column in features if column.kind == "date"],
            list(fileset.options.not_missing),
            self.first_index,
            {column.name: column.day_first for column in features if column.day_first is not None},
        )
        return Signature(schema, origin, allows_missing, self.init_score or None)

    def require_complete_numbers(self, algorithm: str) -> None:
        gaps = [
            column.name
            for column in self.features
            if column.kind not in ("text", "code") and self.tallies[column.position].n_missing
        ]
        if gaps:
            listed = shlex.quote(",".join(gaps))
            raise ValueError(
                f"{self.fileset.name} has missing numbers, which {algorithm} cannot use. Fill them "
                f"in, use --algorithm marginboost, or pass --ignore or --categorical {listed}."
            )

    def collections(self) -> tuple[Any, Any, Any]:
        """The X, y and sample_weight of `fit`."""
        columns = [*self.features, *filter(None, self._aside), *self._numbers, *self.labels]
        how = columns, self.first_index, self.n_features
        if self._client is None or self.is_read_by_workers:
            parts = [deferred(_read, piece, *how) for piece in self._pieces]
        else:
            parts = [
                dask.delayed(self._client.scatter([_read(piece, *how)], [worker], hash=False)[0])
                for piece, worker in zip(self._pieces, cycle(sorted(self._client.nthreads())))
            ]
        if self.fileset.is_sparse:
            return *self._arrays(parts), None
        import dask.dataframe as dd

        meta = pd.DataFrame(columns=[each.name for each in columns], dtype=float)
        frame = dd.from_delayed(parts, meta=meta, verify_meta=False)
        names = self.label_names
        return frame, Named(tuple(names)) if names[1:] else names[0], self.weight

    def named_context(self) -> dict[str, Named]:
        """The groups, times and init_score of `fit`."""
        named = {
            argument: Named((column.name,), are_features=column.position not in self.left_out)
            for argument, column in self.context.items()
        }
        return named | ({"init_score": Named(self.init_score)} if self.init_score else {})

    def _context_column(self, argument: str, position: int) -> Column:
        for column in filter(None, [*self.features, *self._aside]):
            if column.position == position:
                return column
        raise ValueError(
            f"{self.fileset.name}: column {shown(self.fileset.names[position])} has no values. "
            f"Check --{argument}."
        )

    def _arrays(self, parts: Sequence[Any]) -> tuple[Any, Any]:
        import dask.array as da

        def column(item: int, meta: Any) -> Any:
            blocks = [
                da.from_delayed(
                    dask.delayed(operator.getitem)(part, item),
                    (piece.n_rows, *meta.shape[1:]),
                    meta=meta,
                )
                for part, piece in zip(parts, self._pieces, strict=True)
            ]
            return da.concatenate(blocks)

        labels = np.array([*self.class_rows], object if self.labels[0].kind == "text" else None)[:0]
        return column(0, sparse.csr_matrix((0, self.n_features))), column(1, labels)

    def _feature(self, column: Column) -> Column | None:
        """With its kind settled, or None if it has no values."""
        fileset, tally = self.fileset, self.tallies[column.position]
        subject = f"{fileset.name}: column {shown(column.name)}"
        kind: Kind | None = None
        if column.kind != "text":
            kind = kinds.feature_kind(subject, tally, self._note)
        elif tally.n_texts:
            kind = kinds.category_kind(subject, tally, fileset.options, self._note)
            kind = "code" if kind == "boolean" else kind
        if kind is None:
            if column.position < fileset.n_used:
                self._note(f"{subject} has no values, and is left out.")
            return None
        column, texts = replace(column, kind=kind), pa.array(list(tally.texts), pa.string())
        if kind == "date" and dates.show_order(texts):
            column = replace(column, day_first=fileset.day_first(column.position))
        has_strays = kind == "number" and tally.n_texts
        if has_strays or (kind == "date" and dates.certain(texts, column.day_first).null_count):
            for batch in fileset.batches([column.position]):
                column.values(batch)  # refuses the first, with its line
        return column

    def _target(self, label: Column) -> Column:
        """A label of numbers, or one of several that are 0 or 1."""
        tally = self.tallies[label.position]
        if tally.n_dates or not (tally.n_numbers or all(map(cells.is_boolean, tally.texts))):
            cure = "leave out --task regression"
            if self.task == "labels":
                cure = "train a model for each, since several labels must be 0 or 1"
            raise ValueError(
                f"{self.fileset.name}: the label column {shown(label.name)} holds no numbers. "
                f"Check --label, or {cure}."
            )
        if tally.n_texts:
            for batch in self.fileset.batches([label.position]):
                label.values(batch)  # refuses the first, with its line
        return label

    def _label(self, label: Column, is_categorical: bool) -> Column:
        fileset, tally = self.fileset, self.tallies[label.position]
        subject = f"{fileset.name}: the label column {shown(label.name)}"
        options = fileset.options.for_label()
        if not is_categorical:
            kinds.check_classes(subject, label.name, tally, options, self._note)
        first, count = next(iter(tally.texts.items()))
        if options.header is None and not fileset.first.has_header and count == 1:
            self._note(
                f"{fileset.name}: only the first row has the class {shown(first)}. If that row "
                "holds the column names, pass --header."
            )
        return replace(label, kind=kinds.category_kind(subject, tally, options, self._note))

    def _count_classes(self, label: Column) -> dict[Any, int]:
        tally = self.tallies[label.position]
        classes: list[Any] = list(tally.texts)
        if label.kind == "code":
            values, _ = cells.numbers(pa.array(classes), self.fileset.options.for_label())
            classes = values.astype(int).tolist()
        elif label.kind == "boolean":
            classes = cells.booleans(classes).astype(bool).tolist()
        rows: Counter[Any] = Counter()
        for each, count in zip(classes, tally.texts.values(), strict=True):
            rows[each] += count
        if len(rows) < 2:
            raise ValueError(
                f"{self.fileset.name}: the label column {shown(label.name)} holds only "
                f"{shown(classes[0])}, but training needs two classes or more. Check --label."
            )
        return dict(sorted(rows.items()))

    def _width(self, indices: set[int]) -> tuple[int | None, int]:
        """The first LIBSVM index, and the number of features."""
        first, width = None, len(self.features)
        if self.fileset.is_sparse:
            lowest, highest = min({1, *indices}), max({0, *indices})
            first = self.fileset.options.first_index
            if first is not None and first > lowest:
                raise ValueError(f"{self.fileset.name} has the index 0. Pass --first-index 0.")
            first = lowest if first is None else first
            width = highest + 1 - first
        if width < 1:
            raise ValueError(
                f"{self.fileset.name} has no features beside the label. If its columns were not "
                "told apart, pass --separator."
            )
        return first, width


def _read(piece: Piece, columns: Sequence[Column], first_index: int | None, width: int) -> Any:
    """A frame, or a sparse matrix and its labels. The last of the columns is a label."""
    values: list[list[Any]] = [[] for _ in columns]
    matrices, label = [], columns[-1]
    for batch, _ in labelled(piece.file, piece.span, columns):
        for column, parts in zip(columns, values, strict=True):
            parts.append(_narrowed(column.values(batch)))
        if first_index is not None:
            matrices.append(fitted_to(batch.matrix, first_index, width))
    if sum(map(len, values[-1])) != piece.n_rows:
        raise ValueError(f"{piece.file.name} changed while it was being read. Train again.")
    series = {column.name: as_series(_joined(values.pop(0), column)) for column in columns}
    dtype = {"code": np.int64, "boolean": bool, "number": float}.get(label.kind, "category")
    series[label.name] = labels = series[label.name].astype(dtype)
    if matrices:
        return sparse.vstack(matrices, "csr"), np.asarray(labels)
    return pd.DataFrame(series, copy=False)


def _narrowed(values: Any) -> Any:
    """Numbers in the smallest type that holds them exactly, which changes no model."""
    if isinstance(values, np.ndarray):
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in (np.int8, np.int16, np.float32):
                if np.array_equal(small := values.astype(dtype), values, dtype is np.float32):
                    return small
    return values


def _joined(parts: Sequence[Any], column: Column) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    kind, *others = {each.type for each in parts if each.null_count < len(each)} or [parts[0].type]
    if others:  # which can differ only in their zones
        if not all(zones := {each.tz for each in (kind, *others)}):
            raise ValueError(
                f"Column {shown(column.name)} holds times with a time zone and times without one. "
                "Give all of them a zone, or none."
            )
        kind = pa.timestamp(kind.unit, common_zone(zones))
    return pa.chunked_array([each.cast(kind) for each in parts])


def _count_readers(files: Sequence[DataFile], client: Any) -> int:
    """The workers, or as many of this process's threads as the files can keep busy."""
    if client is not None:
        return max(1, len(client.nthreads()))
    size = sum(file.location.size or 0 for file in files)
    return int(min(CPU_COUNT, 1 + size // _BYTES_PER_THREAD))


def _is_within_reach(files: Sequence[DataFile], client: Any) -> bool:
    """Whether every worker finds the same files as we do, judging by a few."""
    some = files[:: -(-len(files) // _FILES_TO_PROBE)]
    # A worker may lack the file, or the package or credentials for the store, and fail in any way.
    with contextlib.suppress(Exception):
        ours = _fingerprints(some)
        return all(theirs == ours for theirs in client.run(_fingerprints, some).values())
    return False


def _fingerprints(files: Sequence[DataFile]) -> list[object]:
    return [file.fingerprint() for file in files]


def _likely_label(fileset: FileSet) -> str:
    """For an example in a message: a usual name, or else the end that looks more like classes."""
    for name in _LABEL_NAMES:
        if (found := fileset.named(name)) is not None:
            return fileset.names[found]
    last, is_first = fileset.n_used - 1, False
    with contextlib.suppress(ValueError, pa.ArrowException):
        sample = fileset.sample()
        head, tail = (Tally.of(Column(i, "", "number"), sample) for i in (0, last))
        is_first = 0 < 2 * len(head.texts) < head.n_texts and not tail.n_texts
    if fileset.first.names[0]:
        return fileset.names[0 if is_first else last]
    return "0" if is_first else "-1"
