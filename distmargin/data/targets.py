"""What y holds beyond plain classes: numbers, a 0/1 matrix of labels, or the classes' order."""

import graphlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.data import times
from distmargin.data.columns import positions_in
from distmargin.data.part import column_names, has_string_names
from distmargin.data.schema import MAX_CLASSES, Schema, Task

_LARGEST = 1e300  # so that a difference of two targets is finite


def agree_on_task(
    targets: Sequence[Any], tasks: Sequence[Task], collective: Collective
) -> tuple[Task, Array]:
    """Which of an estimator's `tasks` these pieces of y pose, and the names of their columns.

    Every rank must call this.
    """
    own = sorted({(_width(y), _names(y)) for y in targets})
    forms = {(k, tuple(names)) for some in collective.allgather_json(own) for k, names in some}
    (width, names), *others = sorted(forms)
    if others:
        raise ValueError("y has other columns in some partitions than in others. Make them alike.")
    if not 1 <= width <= MAX_CLASSES:
        raise ValueError(f"y has {width:,} columns. Pass from 1 to {MAX_CLASSES:,}.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns of y have one name, among {list(names[:10])}. Rename one.")
    columns = np.array(names, object) if names else np.arange(width)
    if "numbers" in tasks:
        return "numbers", columns
    return "labels" if width > 1 and "labels" in tasks else "classes", columns


def code_targets(given: Any, schema: Schema) -> Array:
    """One partition's y, (n, outputs): float64 numbers, or uint8 labels."""
    wanted = schema.classes.tolist()
    if _width(given) != len(wanted):
        raise ValueError(
            f"y has {_width(given)} columns, but the model's has {len(wanted)}. Pass the columns "
            "that training had."
        )
    if (names := _names(given)) and schema.classes.dtype == object:
        if absent := [name for name in wanted if name not in names]:
            raise ValueError(f"y lacks the training columns {absent[:10]}. Add them.")
        given = given.iloc[:, [names.index(name) for name in wanted]]
    values = _as_numbers(given, schema.task)
    if n_missing := np.count_nonzero(np.isnan(values).any(axis=1)):
        raise ValueError(
            f"y is missing (NaN or None) in {n_missing:,} or more rows. Drop those rows, or give "
            "them a value."
        )
    if schema.task == "labels":
        if len(others := values[(values != 0) & (values != 1)]):
            raise ValueError(
                f"Unknown label type: y has several columns and holds {others[0]:g}, but a matrix "
                "of labels holds only 0 and 1. For numbers use BoostedRegressor, or --task "
                "regression on the command line. For several columns of classes, fit a model "
                "to each."
            )
        return values.astype(np.uint8, order="C")
    if len(huge := values[np.abs(values) > _LARGEST]):
        raise ValueError(
            f"y holds {huge[0]}, but must be free of infinity and within {_LARGEST:g} of zero. "
            "Drop those rows, or correct them."
        )
    return np.asarray(np.add(values, 0.0, order="C"))  # with one form of zero


def _width(given: Any) -> int:
    return 1 if given.ndim == 1 else int(given.shape[1])


def _names(given: Any) -> tuple[str, ...]:
    """A single column's name is left out, since an engine may or may not keep it."""
    return (column_names(given) or ()) if _width(given) > 1 and has_string_names(given) else ()


def _as_numbers(given: Any, task: Task) -> Array:
    if isinstance(given, np.ndarray) and given.dtype.kind in "biuf":
        return given.astype(np.float64, copy=False).reshape(len(given), -1)
    columns = []
    for _, column in pd.DataFrame(given).items():
        try:
            if (kind := times.kind_of(column)) or column.dtype.kind == "c":
                raise TypeError(f"it holds {times.KINDS.get(kind or '', 'complex numbers')}")
            columns.append(column.to_numpy(np.float64, na_value=np.nan))
        except (TypeError, ValueError) as error:
            cure = (
                "for classes use MarginBoostClassifier"
                if task == "numbers"
                else "use 0 and 1, as MultiLabelBinarizer makes of tags"
            )
            raise ValueError(
                f"Unknown label type: y must hold numbers, but {error}. Convert it, or {cure}."
            ) from error
    return np.column_stack(columns)


def agree_on_order(
    labels: Iterable[Any], classes: Array, collective: Collective
) -> tuple[int, ...]:
    """The order that ordered Categoricals give the classes. Every rank must call this."""
    position = positions_in(classes)
    mine = {
        tuple(position[each] for each in column.dtype.categories.tolist() if each in position)
        for column in labels
        if getattr(column.dtype, "ordered", False)
    }
    chains = [chain for some in collective.allgather_json(list(mine)) for chain in some]
    return merged_order(chains, len(classes))


def merged_order(chains: Iterable[Sequence[int]], n_classes: int) -> tuple[int, ...]:
    """The positions of all classes, in an order that keeps each chain's.

    It is empty if the chains contradict each other, or leave out a class.
    """
    sorter = graphlib.TopologicalSorter[int]()
    for before, after in sorted({pair for chain in chains for pair in pairwise(chain)}):
        sorter.add(after, before)
    try:
        order = tuple(sorter.static_order())
    except graphlib.CycleError:
        return ()
    return order if len(order) == n_classes else ()
