"""What an objective may learn of all ranks' targets, with the same bits on any layout."""

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.exact import ExactSums
from distmargin.compute.keys import gather_distinct, smallest_distinct
from distmargin.compute.threads import Threads
from distmargin.data.shard import Shard

_SAMPLED_ROWS = 2**13


class Targets:
    """One rank's. Every rank must call each method, on arrays with an entry for each row."""

    def __init__(
        self, shard: Shard, hashes: Array, collective: Collective, threads: Threads
    ) -> None:
        self.labels, self.init_score = shard.labels, shard.init_score
        self.values: Array = np.empty((len(hashes), 0)) if shard.targets is None else shard.targets
        self._shard, self._hashes, self._collective = shard, hashes, collective
        self._sums = ExactSums(collective, threads)
        # Not cached properties: in Python 3.11 the ranks of one process would share their lock.
        self._weighing: tuple[Array, float] | None = None
        self._drawn: tuple[Array, Array] | None = None

    def less_init_score(self) -> Array:
        return self.values if self.init_score is None else self.values - self.init_score

    def largest(self, columns: Array) -> Array:
        return self._collective.allreduce(columns.max(axis=0, initial=-np.inf), "max")

    def mean(self, columns: Array) -> Array:
        """Of each column, by the sample weights."""
        weights, total = self._weighing = self._weighing or self._weigh()
        sizes = self._sizes(columns)
        sums = self._sums(*((weights, each) for each in np.divide(columns, sizes).T.copy()))
        return np.asarray(np.array(sums) / total * sizes)

    def root_mean_square(self, columns: Array) -> Array:
        sizes = self._sizes(columns)
        return np.asarray(np.sqrt(self.mean((columns / sizes) ** 2)) * sizes)

    def sample(self, values: Array) -> Array:
        """The `values` of some distinct rows, alike on all ranks."""
        rows, keys = self._drawn = self._drawn or self._draw()
        return gather_distinct(self._collective, keys, values[rows])[1]

    def _sizes(self, columns: Array) -> Array:
        """Powers of two, by which to divide so that no sum or square leaves the range of floats."""
        return np.asarray(np.ldexp(1.0, np.frexp(self.largest(np.abs(columns)))[1] - 1))

    def _weigh(self) -> tuple[Array, float]:
        """The scaled weights, and their total on all ranks."""
        weights = self._shard.weights / self._sizes(self._shard.weights[:, None])
        return weights, self._sums((weights, np.ones(len(weights))))[0]

    def _draw(self) -> tuple[Array, Array]:
        keys = self._shard.with_context(self._hashes)
        rows = np.flatnonzero(keys <= smallest_distinct(keys, _SAMPLED_ROWS, self._collective)[1])
        return rows, keys[rows]
