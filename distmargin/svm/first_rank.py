"""Solving on rank 0 alone, where a problem's rows cost less to send than its coefficients."""

from collections.abc import Iterator

import numpy as np

from distmargin.compute.comm.collective import Collective
from distmargin.data.memory import check_memory
from distmargin.data.part import RankData
from distmargin.svm.dual.rows import FeatureRows
from distmargin.svm.solvers.descent import CELLS_PER_FEATURE
from distmargin.svm.solvers.risks import Risk, Task
from distmargin.svm.solvers.solving import Solution

_BYTES_PER_CELL = 24  # a value and its feature, as they arrive and once they are joined


def suits_one_rank(rows: FeatureRows, risk: Risk, task: Task, data: RankData) -> bool:
    """Whether the rows are too few for two sweepers, and fit on rank 0. Every rank must call this.

    Each sweep on several ranks exchanges all coefficients, and they need about twice the sweeps.
    Newton steps are no more numerous on many ranks than on one, so they stay where the rows are.
    """
    collective = task.collective
    if collective.size == 1 or task.params.solver == "newton":
        return False
    n_rows, cells = collective.allreduce(np.array([len(task.labels), len(rows.values)])).tolist()
    if n_rows > rows.width or cells >= 2 * CELLS_PER_FEATURE * rows.width:
        return False
    needed = _BYTES_PER_CELL * cells + risk.working_bytes(n_rows, rows.width, task)
    try:
        check_memory(data, needed * (collective.rank == 0), collective)
    except ValueError:
        return False
    return True


def handed_over(rows: FeatureRows, task: Task) -> tuple[FeatureRows, Task]:
    """On rank 0 all ranks' rows, to be solved alone. Every rank must call this."""
    features = np.tile(rows.features, len(task.labels)) if rows.dense else rows.features
    own = np.diff(rows.starts), features, rows.values, task.labels, task.weights
    shares = task.collective.gather(*own)
    if task.collective.rank == 0:
        lengths, features, values, labels, weights = map(np.concatenate, zip(*shares, strict=True))
        rows = FeatureRows(np.append(0, np.cumsum(lengths)), features, values, rows.width, False)
        task = task._replace(labels=labels, weights=weights, collective=Collective.alone())
    return rows, task


def on_first_rank(solutions: Iterator[Solution], collective: Collective) -> Iterator[Solution]:
    """Only rank 0 draws the solutions. An exchange after each lets the fit be stopped."""
    if collective.rank == 0:
        for solution in solutions:
            yield solution
            collective.count(1)
    while collective.count(0):
        pass
