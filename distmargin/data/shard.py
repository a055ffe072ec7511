"""Turning one rank's partitions into coded rows, under a schema that all ranks agree on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import MAX_ROWS, to_fixed_point
from distmargin.compute.hashing import mix_each
from distmargin.data import columns
from distmargin.data.agreement import agree_on_schema, with_new_categories
from distmargin.data.context import join_context
from distmargin.data.findings import Findings, Unseen, gathering, report
from distmargin.data.identifiers import find_identifiers
from distmargin.data.part import Part
from distmargin.data.partition import Partition
from distmargin.data.schema import Schema, Task
from distmargin.data.table import Table
from distmargin.data.targets import code_targets


@dataclass(frozen=True)
class Shard:
    """One rank's rows, which may be none. Rows of weight zero are gone."""

    schema: Schema
    tables: list[Table]
    labels: Array  # int32 positions in `schema.classes`, or the strata of the `targets`
    weights: Array  # float64 sample weights, without class weights
    total_rows: int  # on all ranks
    identifiers: frozenset[int] = frozenset()  # see `load_shard`
    # The context. Each is None on all ranks or on none.
    groups: Array | None = None  # uint64: a hash of the group's value, whatever its type
    times: Array | None = None  # float64: numbers as they were given, and dates as days
    init_score: Array | None = None  # float64 (n, k)
    targets: Array | None = None  # (n, outputs), unless the task is classes

    def with_target(self, hashes: Array) -> Array:
        """All rows' `hashes`, with what y holds mixed in."""
        if self.targets is None:
            return mix_each(hashes, self.labels)
        return _mixed(hashes, self.targets)

    def with_context(self, hashes: Array, rows: slice = slice(None)) -> Array:
        """These rows' `hashes`, with whatever context and `targets` they have mixed in."""
        for salt, values in enumerate((self.groups, self.times, self.init_score, self.targets)):
            if values is not None:
                hashes = _mixed(mix_each(hashes, np.uint64(salt)), values[rows])
        return hashes


def _mixed(hashes: Array, values: Array) -> Array:
    for column in np.atleast_2d(values.T):
        hashes = mix_each(hashes, column.view(f"u{column.itemsize}").astype(np.uint64))
    return hashes


def load_shard(
    parts: Sequence[Part],
    collective: Collective,
    categorical_features: Any = None,
    schema: Schema | None = None,
    role: str = "training",
    *,
    extend: bool = False,
    text_features: Any = None,
    tasks: Sequence[Task] = ("classes",),
) -> Shard:
    """Code partitions under `schema`, or under a new one. Every rank must call this.

    `extend` appends the rows' new categories to the schema's, so old codes keep their meaning.

    `text_features` is None for an estimator that cannot read text. Otherwise a new schema gets
    `texts`, and the shard lists its `identifiers`.

    A new schema has one of the estimator's `tasks`. With `targets`, all labels are 0.
    """
    # Before unpacking, which allocates for every row.
    _check_rows(sum(sum(getattr(part.features, "shape", ())[:1]) for part in parts))
    partitions = [each for each in map(Partition, parts) if len(each.weights)]
    weights = [each.weights for each in partitions]
    total_rows = collective.count(sum(map(len, weights)))
    if total_rows == 0:
        raise ValueError(
            f"The {role} data has 0 samples, or all its sample weights are zero. "
            "Pass at least one row of positive weight."
        )
    _check_rows(total_rows)
    for each in partitions:
        is_missing = np.asarray(pd.isna(each.targets)).reshape(len(each.weights), -1)
        if missing := np.count_nonzero(is_missing.any(axis=1)):
            raise ValueError(
                f"y is missing (NaN or None) in {missing} or more {role} rows. "
                "Drop those rows, or label them."
            )
    with gathering() as found:
        is_new = schema is None
        if schema is not None and extend:
            schema = with_new_categories(schema, partitions, collective)
        schema = schema or agree_on_schema(
            partitions, categorical_features, text_features, tasks, collective
        )
        remarks = [*found.remarks]
        tables = [each.lasting(schema) for each in partitions]
    if is_new:  # so that no category is unseen
        report(Findings(remarks))
    else:
        _report_from_all(found, collective)
    identifiers: frozenset[int] = frozenset()
    if is_new and text_features is not None:
        identifiers = find_identifiers(schema, tables, total_rows, collective)
    labels, targets = _code_y(partitions, schema, role)
    return Shard(
        schema,
        tables,
        labels,
        np.concatenate([np.empty(0), *weights]),
        total_rows,
        identifiers,
        targets=targets,
        **join_context([each.context for each in partitions], collective),
    )


def _report_from_all(found: Findings, collective: Collective) -> None:
    """A column may be mostly new on one rank and not on the whole, or the other way round."""
    total = Findings()
    for remarks, unseen in collective.allgather_json([found.remarks, found.unseen]):
        total.add(Findings(remarks, {name: Unseen(*each) for name, each in unseen.items()}))
    report(Findings(total.messages()))


def _check_rows(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"X has {n_rows:,} or more rows, and the limit is {MAX_ROWS:,}. Use a sample, or "
            "merge equal rows and pass their counts as sample_weight."
        )


def _code_y(
    partitions: Sequence[Partition], schema: Schema, role: str
) -> tuple[Array, Array | None]:
    """A shard's labels and targets."""
    if schema.task == "classes":
        labels = [_encode_labels(each.labels, schema, role) for each in partitions]
        return np.concatenate([np.empty(0, np.int32), *labels]), None
    none = np.empty((0, len(schema.classes)), np.uint8 if schema.task == "labels" else np.float64)
    targets = np.concatenate([none, *(code_targets(each.targets, schema) for each in partitions)])
    return np.zeros(len(targets), np.int32), targets


def _encode_labels(labels: Any, schema: Schema, role: str) -> Array:
    codes = columns.encode(labels, schema.classes, "y")
    if codes.min() < 0:
        raise ValueError(
            f"The {role} data has the label {np.asarray(labels, object)[codes.argmin()]!r}, which "
            "is not among the model's classes. Drop those rows, or train a new model with them."
        )
    return codes


def class_weights(shard: Shard, class_weight: Any, collective: Collective) -> Array:
    """The factor on each class's sample weights. Every rank must call this."""
    classes = shard.schema.classes.tolist()
    if class_weight is None:
        return np.ones(shard.schema.n_strata)
    if shard.targets is not None:
        raise ValueError("class_weight needs one class for each row. Use sample_weight instead.")
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in classes]
        # A fold of a cross-validation may lack a class; only a likely typo is refused.
        if unknown and any(label not in class_weight for label in classes):
            raise ValueError(f"class_weight names {unknown}, but the classes are {classes[:20]}.")
        factors = np.array([class_weight.get(label, 1.0) for label in classes], np.float64)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
            raise ValueError("class_weight must be finite, not negative, and not all zero.")
        return factors
    integers, _ = to_fixed_point(shard.weights, shard.total_rows, collective)
    local = np.zeros(len(classes), np.int64)
    np.add.at(local, shard.labels, integers)
    totals = np.maximum(collective.allreduce(local), 1)
    return np.asarray(totals.sum() / len(classes) / totals)
