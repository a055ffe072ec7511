"""The two kinds of margin: each turns raw scores G into losses, derivatives and probabilities.

With z = onehot(y) - 1/m, a row's absolute margin is f_y = z . G, its gradient is phi'(f_y) z and
its diagonal Hessian is phi''(f_y) z^2. Relative margins are the differences G_y - G_c.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import softmax

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.threads import Threads
from distmargin.losses import LOSS_NAMES, Loss, get_loss, relative
from distmargin.losses.relative import CURVATURE, GRADIENT, LEADS, RELATIVE_LOSSES, RelativeLoss

Allreduce: TypeAlias = Callable[[Array, Literal["sum", "max"]], Array]

# Curvature is floored at |slope| / MAX_STEP, or a linear tail would ask for an endless Newton step.
MAX_STEP = 4.0
# Lighter rows count as this heavy, which keeps float32 products clear of slow subnormal numbers.
_MIN_CURVATURE = 1e-20
# Within this margin every loss and its derivatives fit in float64, with room for sums.
_FAR_MARGIN = 300.0


class ScoredRows(NamedTuple):
    """What kernels read. They check no bounds, so labels must lie in 0 to m - 1."""

    scores: Array  # (n, m) float32, C order
    labels: Array  # int32
    weights: Array  # float64


@dataclass(frozen=True)
class AbsoluteMargin:
    loss: Loss

    def values(self, rows: ScoredRows, threads: Threads) -> Array:
        """Each row's loss."""
        return self.loss.value(np.maximum(_own_margins(rows, threads), -_FAR_MARGIN))

    def probabilities(self, margins: Array) -> Array:
        return self.loss.probabilities(margins)

    def derivatives(
        self, rows: ScoredRows, threads: Threads, allreduce: Allreduce, max_step: float = MAX_STEP
    ) -> tuple[Array, Array]:
        """The gradient and Hessian, rescaled. Every worker must call this.

        The paper's boosting weights phi''(f_y) shrink geometrically, and XGBoost's regularisation
        would soon outweigh them. One common factor keeps their mean at 1 over all workers.
        """
        margins = _own_margins(rows, threads)
        steps, log_curvatures = np.empty((2, len(margins)))

        def differentiate(start: int, stop: int) -> None:
            block = slice(start, stop)
            steps[block], log_curvatures[block] = self._newton_terms(margins[block], max_step)
            with np.errstate(divide="ignore"):
                log_curvatures[block] += np.log(rows.weights[block])

        threads.over_rows(differentiate, len(margins), cost=4)
        peak = allreduce(np.array([log_curvatures.max(initial=-np.inf)]), "max")[0]
        log_curvatures -= peak if np.isfinite(peak) else 0.0  # every row may be past the hinge
        with np.errstate(under="ignore"):
            curvatures = np.exp(log_curvatures, out=log_curvatures)
        mass, total = allreduce(np.array([rows.weights.sum(), curvatures.sum()]), "sum")
        scale = mass / total if total > 0 else 0.0

        gradient, hessian = np.empty((2, *rows.scores.shape), np.float32)

        def spread(start: int, stop: int) -> None:
            _spread(rows.labels, steps, curvatures, scale, start, stop, gradient, hessian)

        threads.over_rows(spread, len(margins))
        return gradient, hessian

    def _newton_terms(self, margins: Array, max_step: float) -> tuple[Array, Array]:
        """phi' / phi'' and log phi'', with phi'' floored. Neither overflows at any margin."""
        near = np.clip(margins, -_FAR_MARGIN, _FAR_MARGIN)
        slopes = self.loss.derivative(near)
        curvatures = np.maximum(self.loss.second_derivative(near), np.abs(slopes) / max_step)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_curvatures = np.log(curvatures)
            if (far := near != margins).any():
                # In the tails the curvature keeps its proportion to the slope, whose log is exact.
                excess = self.loss.log_slope(margins[far]) - self.loss.log_slope(near[far])
                log_curvatures[far] += np.nan_to_num(excess)
        return np.divide(slopes, curvatures, out=slopes, where=curvatures > 0), log_curvatures


@dataclass(frozen=True)
class RelativeMargin:
    loss: RelativeLoss

    def values(self, rows: ScoredRows, threads: Threads) -> Array:
        """Each row's loss."""
        values = np.empty(len(rows.labels))

        def evaluate(start: int, stop: int) -> None:
            _relative_values(self.loss, rows, start, stop, *_scratch(rows), values)

        threads.over_rows(evaluate, len(values), cost=4)
        return values

    def probabilities(self, margins: Array) -> Array:
        return np.asarray(softmax(margins, axis=-1))

    def derivatives(
        self, rows: ScoredRows, threads: Threads, allreduce: Allreduce, max_step: float = MAX_STEP
    ) -> tuple[Array, Array]:
        """The gradient and Hessian. They fade only as rows are learnt, so nothing is rescaled."""
        gradient, hessian = np.empty((2, *rows.scores.shape), np.float32)

        def differentiate(start: int, stop: int) -> None:
            _relative_derivatives(
                self.loss, rows, 1 / max_step, start, stop, *_scratch(rows), gradient, hessian
            )

        threads.over_rows(differentiate, len(rows.labels), cost=4)
        return gradient, hessian


Margin: TypeAlias = AbsoluteMargin | RelativeMargin


def get_margin(loss: str, margin: str) -> Margin:
    """The margin of this kind, with this loss."""
    names = {"absolute": LOSS_NAMES, "relative": tuple(RELATIVE_LOSSES)}
    if margin not in tuple(names):
        raise ValueError(f"margin is {margin!r}, but must be 'absolute' or 'relative'.")
    if loss not in names[margin]:
        other = "relative" if margin == "absolute" else "absolute"
        raise ValueError(
            f"The {margin} margin has no loss {loss!r}. Choose one of {', '.join(names[margin])}"
            + (f", or pass margin={other!r}." if loss in names[other] else ".")
        )
    if margin == "absolute":
        return AbsoluteMargin(get_loss(loss))
    return RelativeMargin(RELATIVE_LOSSES[loss])


def centred(scores: Array) -> Array:
    """Raw scores as float64 margin vectors, which sum to zero."""
    return np.asarray(scores - scores.mean(axis=-1, keepdims=True, dtype=np.float64))


def _own_margins(rows: ScoredRows, threads: Threads) -> Array:
    margins = np.empty(len(rows.labels))
    threads.over_rows(lambda start, stop: _centre(rows, start, stop, margins), len(margins))
    return margins


def _scratch(rows: ScoredRows) -> tuple[Array, Array]:
    """A row's terms, and a view of their lanes, since XGBoost's rows are not padded."""
    vectors = blocks.zeros(3, np.float32, blocks.width_for(rows.scores.shape[1]))
    return vectors, blocks.as_matrix(vectors)


@kernel
def _centre(rows: ScoredRows, start: int, stop: int, margins: Array) -> None:
    """Set these rows' `margins` (n,) to their own class's score less their mean score."""
    n_classes = rows.scores.shape[1]
    for i in range(start, stop):
        total = 0.0
        for c in range(n_classes):
            total += rows.scores[i, c]
        margins[i] = rows.scores[i, rows.labels[i]] - total / n_classes


@kernel
def _spread(
    labels: Array,
    steps: Array,
    curvatures: Array,
    scale: float,
    start: int,
    stop: int,
    gradient: Array,
    hessian: Array,
) -> None:
    """Fill these rows of `gradient` and `hessian` (n, m) from `steps` and `curvatures` (n,)."""
    share = 1 / gradient.shape[1]
    for i in range(start, stop):
        curvature = max(curvatures[i] * scale, _MIN_CURVATURE) if curvatures[i] > 0 else 0.0
        slope = steps[i] * curvature
        for c in range(gradient.shape[1]):
            gradient[i, c] = -slope * share
            hessian[i, c] = curvature * share**2
        gradient[i, labels[i]] = slope * (1 - share)
        hessian[i, labels[i]] = curvature * (1 - share) ** 2


@inline
def _differentiate(
    loss: RelativeLoss, rows: ScoredRows, i: int, terms: Array, lanes: Array
) -> float:
    """Fill row i's `terms`, whose `lanes` (3, classes or more) view them. Returns its loss."""
    for c in range(rows.scores.shape[1]):
        lanes[LEADS, c] = rows.scores[i, c]
    for block in range(blocks.count(terms)):
        leads = blocks.load(terms, LEADS, block) - rows.scores[i, rows.labels[i]]
        # Two finite scores can differ by infinity in float32, and so can a sum of leads.
        blocks.store(terms, LEADS, block, simd.minimum(simd.maximum(leads, -1e30), 1e30))
    relative.code(loss, terms, LEADS)
    return float(relative.differentiate(loss, terms, rows.labels[i], rows.scores.shape[1])[0])


@kernel
def _relative_values(
    loss: RelativeLoss,
    rows: ScoredRows,
    start: int,
    stop: int,
    vectors: Array,
    lanes: Array,
    values: Array,
) -> None:
    """Set these rows' losses in `values` (n,). `vectors` and `lanes` come from `_scratch`."""
    for i in range(start, stop):
        values[i] = _differentiate(loss, rows, i, vectors, lanes)


@kernel
def _relative_derivatives(
    loss: RelativeLoss,
    rows: ScoredRows,
    floor: float,
    start: int,
    stop: int,
    vectors: Array,
    lanes: Array,
    gradient: Array,
    hessian: Array,
) -> None:
    """Fill these rows of `gradient` and `hessian` (n, m). A curvature is >= `floor` * |slope|."""
    n_classes = rows.scores.shape[1]
    for i in range(start, stop):
        _differentiate(loss, rows, i, vectors, lanes)
        for block in range(blocks.count(vectors)):
            slopes = blocks.load(vectors, GRADIENT, block)
            least = simd.maximum(slopes, 0.0 - slopes) * floor
            curvatures = simd.maximum(blocks.load(vectors, CURVATURE, block), least)
            blocks.store(vectors, GRADIENT, block, slopes * -rows.weights[i])
            blocks.store(vectors, CURVATURE, block, curvatures * rows.weights[i])
        for c in range(n_classes):
            gradient[i, c] = lanes[GRADIENT, c]
            hessian[i, c] = lanes[CURVATURE, c]
