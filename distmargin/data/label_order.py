"""The order that an ordered Categorical gives its classes, in which results show them."""

import graphlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.data.columns import positions_in


def agree_on_order(
    labels: Iterable[Any], classes: Array, collective: Collective
) -> tuple[int, ...]:
    """From each partition's labels. Every rank must call this."""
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
