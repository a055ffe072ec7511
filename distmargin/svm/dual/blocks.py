"""The maths of one row's block of dual variables, for every machine, with a lane for each class.

Blocks are in units of the row's cost, so the feasible set is the same for all rows of a class.
"""

from distmargin.compute import simd
from distmargin.compute.jit.kernel import inline
from distmargin.compute.simd import Vector
from distmargin.svm.machines import Margins

ROUNDING = 1e-15
MAX_BISECTIONS = 64
MIN_CURVATURE = 1e-9  # a row of zeros, or of no cost, has none


@inline
def margins_at(margins: Margins, y: int, scores: Vector) -> Vector:
    """`A_y f`, for scores that already sum to zero where the machine demands it."""
    result = simd.load(margins.slopes, y) * scores
    if margins.relative:
        own = simd.total(simd.where_lane_is(y, scores, 0.0))
        result += simd.load(margins.own_slopes, y) * own
    return result


@inline
def raw_pull(margins: Margins, y: int, block: Vector) -> Vector:
    """`pull` before its centring."""
    result = simd.load(margins.slopes, y) * block
    if margins.relative:
        own = simd.total(simd.load(margins.own_slopes, y) * block)
        result = simd.where_lane_is(y, result + own, result)
    return result


@inline
def pull(margins: Margins, y: int, block: Vector) -> Vector:
    """`A_y' a`: the multiple of the row that a block adds to each class's coefficients."""
    result = raw_pull(margins, y, block)
    if margins.centred:
        result -= simd.load(margins.centring, y) * simd.total(result)
    return result


@inline
def loss(margins: Margins, y: int, violations: Vector) -> float:
    """L of a row of class y: the weighted sum or the largest of its violations' positive parts."""
    terms = simd.maximum(violations, 0.0) * simd.load(margins.weights, y)
    result: float = simd.largest(terms) if margins.maximum else simd.total(terms)
    return result


@inline
def project(margins: Margins, y: int, point: Vector) -> tuple[Vector, bool]:
    """The nearest feasible block, and whether its sum is tied to 1."""
    if not margins.maximum:
        return simd.minimum(simd.maximum(point, 0.0), simd.load(margins.weights, y)), False
    # Michelot's iteration, started where the largest lane is 1, which is the answer for most rows.
    top = simd.largest(point)
    tied = top > 1
    block = simd.maximum(point - top + 1.0 if tied else point, 0.0)
    excess, previous = simd.total(block) - 1, 0.0
    while excess > 0:
        count = simd.total(simd.exceeds(block, 0.0))
        if count == previous:
            break
        block = simd.maximum(block - excess / count, 0.0)
        excess, previous, tied = simd.total(block) - 1, count, True
    return block, tied


@inline
def free_lanes(margins: Margins, y: int, block: Vector) -> Vector:
    """1 in the lanes that lie off their bounds. With none, the block is at a corner of its set."""
    return simd.exceeds(block, 0.0) * simd.exceeds(simd.load(margins.weights, y), block)


@inline
def jacobian(margins: Margins, y: int, block: Vector, tied: bool, change: Vector) -> Vector:
    """How a projection that gave `block` responds to a change in its point."""
    free = free_lanes(margins, y, block)
    if tied:
        change -= simd.total(free * change) / max(simd.total(free), 1.0)
    return free * change


@inline
def best_block(
    margins: Margins, y: int, block: Vector, violations: Vector, curvature: float
) -> Vector:
    """The feasible `block + d` that maximises `violations . d - curvature / 2 * |A_y' d|^2`.

    The Gram matrix is a diagonal plus one outer product, so given the scalar `t = slopes . d` the
    answer is a projection. That makes t the root of a rising, piecewise linear function, which
    Newton's method finds exactly in a few steps, with bisection as its safeguard.
    """
    slopes = simd.load(margins.slopes, y)
    point = block + violations * (1 / (curvature * margins.diagonal))
    ratio = margins.coupling / margins.diagonal
    high = simd.total(simd.load(margins.weights, y))
    noise, low, t = ROUNDING * high, -high, 0.0
    for _ in range(MAX_BISECTIONS):
        best, tied = project(margins, y, point - slopes * (ratio * t))
        error = t - simd.total(slopes * (best - block))
        if ratio == 0 or abs(error) <= noise + 1e-9 * abs(t):
            break
        low, high = (low, t) if error > 0 else (t, high)
        t -= error / (1 + ratio * simd.total(slopes * jacobian(margins, y, best, tied, slopes)))
        if not low < t < high:
            t = (low + high) / 2
    return best
