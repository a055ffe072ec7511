"""An allgather for arrays that only a few ranks hold."""

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective

_FEW_RANKS = 8  # to whom one rank sends its whole array sooner than a second exchange would


def allgather_evenly(array: Array, collective: Collective) -> list[Array]:
    """Every rank's flat array, all of one dtype, in rank order. Every rank must call this.

    In a plain allgather a rank sends its array once for each peer. Here each peer passes on one
    piece of it, so no rank sends more than twice the total, however many ranks there are.
    """
    if collective.size <= _FEW_RANKS:
        return [each for (each,) in collective.allgather(array)]
    outgoing = [(piece,) for piece in np.array_split(array, collective.size)]
    held = [piece for (piece,) in collective.all_to_all(outgoing)]
    ends = np.cumsum([0, *map(len, held)], dtype=np.uint32)
    relayed = collective.allgather(np.concatenate(held), ends)
    return [
        np.concatenate([pieces[ends[rank] : ends[rank + 1]] for pieces, ends in relayed])
        for rank in range(collective.size)
    ]
