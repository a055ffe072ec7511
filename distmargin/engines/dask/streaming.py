"""Reading lazy Dask collections once, a partition at a time, into memory or a `Spill`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
from dask.task_spec import DataNode, TaskRef

from distmargin.data.memory import size_of
from distmargin.data.part import Part, is_per_row
from distmargin.data.spill import Spill
from distmargin.engines.dask.partitions import Blocks, split_into_parts, whole_rows
from distmargin.engines.dask.together import blocks_together

_BYTES_OF_ROWS = 2**14  # a smaller value in a graph is rather a seed or a list of files


def _is_worth_spilling(whole: Part) -> bool:
    """Not if the features come from rows in memory, which would stay there all the same."""
    if not dask.is_dask_collection(features := whole.features):
        return False
    n_held = sum(map(_holds_rows, features.__dask_graph__().values()))
    return bool(n_held < (len(features.chunks[0]) if _is_array(features) else features.npartitions))


def _is_array(collection: Any) -> bool:
    return isinstance(getattr(collection, "chunks", None), tuple)


def _holds_rows(task: Any) -> bool:
    value = task.value if isinstance(task, DataNode) else task
    is_future = isinstance(value, TaskRef)
    return is_future or (hasattr(value, "shape") and size_of(value) >= _BYTES_OF_ROWS)


class Stream:
    """Its `parts` keep the blocks of the lazy collections, the first with the first and so on.

    One task takes a block's features and labels, so that a loss takes both or neither.
    """

    def __init__(self, whole: Part, spill: Spill | None, n_workers: int = 1) -> None:
        self._whole, self._spill = whole, spill if spill and _is_worth_spilling(whole) else None
        given = vars(whole)
        lazy = {name: each for name, each in given.items() if dask.is_dask_collection(each)}
        uncut = [whole_rows(each) if _is_array(each) else each for each in lazy.values()]
        blocks = blocks_together(uncut) if uncut else []  # an eval_set may be all in memory
        self._counts = dict(zip(lazy, map(len, blocks), strict=True))
        plain = {name: None if is_per_row(each) else each for name, each in given.items()}
        self.may_line_up = len(set(self._counts.values())) == 1 and all(
            name in lazy or each is plain[name] for name, each in given.items()
        )
        n_expected = max(self._counts.values(), default=0) // n_workers
        keep = dask.delayed(functools.partial(_keep_blocks, self._spill, n_expected))
        self.parts = [
            keep(*(plain | dict(zip(lazy, each, strict=True))).values())
            for each in itertools.zip_longest(*blocks)
        ]

    def lined_up(self, computed: Sequence[Any], compute: Callable[..., Any]) -> list[Any]:
        """Delayed parts whose fields have the same rows, from the `parts` or their futures."""
        field = dask.delayed(getattr)
        blocks = {
            name: Blocks(field(part, name) for part in computed[:count])
            for name, count in self._counts.items()
        }
        parts = split_into_parts(replace(self._whole, **blocks), compute)
        return list(map(dask.delayed(self._spill.keep), parts)) if self._spill else parts


def _keep_blocks(spill: Spill | None, n_expected: int, *values: Any) -> Part:
    return spill.keep(Part(*values), n_expected) if spill else Part(*values)
