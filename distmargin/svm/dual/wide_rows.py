"""The maths of `blocks.py` and `rows.py` for more classes than one vector should hold.

A row's numbers are here a *strip*: a one-dimensional array of 16-lane vectors, whose length is
known only at run time. Results overwrite the last argument.
"""

from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.compute import simd
from distmargin.compute.jit.kernel import subroutine
from distmargin.svm.dual.blocks import MAX_BISECTIONS, ROUNDING
from distmargin.svm.dual.rows import FeatureRows, span
from distmargin.svm.machines import STRIP_LANES, Margins

_FEATURES_AHEAD = np.uint64(4)


@subroutine
def combine(first: Array, factor: float, second: Array, out: Array) -> None:
    """`out = first + factor * second`."""
    for b in range(len(out)):
        simd.store(out, b, simd.load(first, b) + simd.load(second, b) * factor)


@subroutine
def scale(strip: Array, factor: float, out: Array) -> None:
    """`out = factor * strip`."""
    for b in range(len(out)):
        simd.store(out, b, simd.load(strip, b) * factor)


@subroutine
def dot(first: Array, second: Array) -> Any:
    """The sum of the lanes' products."""
    sums = simd.zero(first)
    for b in range(len(first)):
        sums += simd.load(first, b) * simd.load(second, b)
    return simd.total(sums)


@subroutine
def total(strip: Array) -> Any:
    """The sum of all lanes."""
    sums = simd.zero(strip)
    for b in range(len(strip)):
        sums += simd.load(strip, b)
    return simd.total(sums)


@subroutine
def any_nonzero(strip: Array) -> bool:
    """Whether some lane is not zero."""
    found = False
    for b in range(len(strip)):
        found |= simd.any_nonzero(simd.load(strip, b))
    return found


@subroutine
def clear(strip: Array) -> None:
    """Set every lane to zero."""
    for b in range(len(strip)):
        simd.store(strip, b, simd.zero(strip))


@subroutine
def scores_of(rows: FeatureRows, row: int, coef: Array, out: Array) -> None:
    """`W x`, where `coef` is (p,) strips."""
    value, feature, count = span(rows, row)
    n_vectors = len(out)
    if rows.dense:  # a vector at a time, whose sums stay in registers
        for b in range(n_vectors):
            sums = simd.zero(out)
            for j in range(count):
                sums += simd.load(coef, np.int64(j) * n_vectors + b) * rows.values[value + j]
            simd.store(out, b, sums)
        return
    clear(out)
    for k in range(count):
        ahead = rows.features[feature + min(k + _FEATURES_AHEAD, count - np.uint64(1))] * n_vectors
        first, x = rows.features[feature + k] * n_vectors, rows.values[value + k]
        for b in range(n_vectors):
            simd.prefetch_vector(coef, ahead + b)
            simd.store(out, b, simd.load(out, b) + simd.load(coef, first + b) * x)


@subroutine
def add_row(rows: FeatureRows, row: int, multiples: Array, scales: Array, coef: Array) -> None:
    """`W += multiples x'`, with each feature times its entry of `scales` unless that is empty."""
    value, feature, count = span(rows, row)
    for k in range(count):
        j, x = rows.features[feature + k], np.float64(rows.values[value + k])
        x, first = scales[j] * x if len(scales) else x, j * len(multiples)
        for b in range(len(multiples)):
            simd.store(coef, first + b, simd.load(coef, first + b) + simd.load(multiples, b) * x)


@subroutine
def margins_at(margins: Margins, y: int, scores: Array) -> None:
    """`A_y f`."""
    own, slopes = scores[y // STRIP_LANES].lanes[y % STRIP_LANES], margins.slopes[y]
    for b in range(len(scores)):
        simd.store(scores, b, simd.load(slopes, b) * simd.load(scores, b))
    if margins.relative:
        combine(scores, own, margins.own_slopes[y], scores)


@subroutine
def pull(margins: Margins, y: int, centred: bool, factor: float, block: Array) -> None:
    """`factor A_y' a`, or with `centred` false the same before its centring."""
    own = dot(margins.own_slopes[y], block) if margins.relative else 0.0
    for b in range(len(block)):
        simd.store(block, b, simd.load(margins.slopes[y], b) * simd.load(block, b) * factor)
    block[y // STRIP_LANES].lanes[y % STRIP_LANES] += own * factor
    if centred:
        combine(block, -total(block), margins.centring[y], block)


@subroutine
def loss(margins: Margins, y: int, violations: Array) -> Any:
    """L of a row of class y."""
    result = simd.zero(violations)
    for b in range(len(violations)):
        terms = simd.maximum(simd.load(violations, b), 0.0) * simd.load(margins.weights[y], b)
        result = simd.maximum(result, terms) if margins.maximum else result + terms
    return simd.largest(result) if margins.maximum else simd.total(result)


@subroutine
def project(margins: Margins, y: int, point: Array) -> bool:
    """The nearest feasible block. Returns whether its sum is tied to 1."""
    if not margins.maximum:
        for b in range(len(point)):
            positive = simd.maximum(simd.load(point, b), 0.0)
            simd.store(point, b, simd.minimum(positive, simd.load(margins.weights[y], b)))
        return False
    tops = simd.load(point, 0)
    for b in range(1, len(point)):
        tops = simd.maximum(tops, simd.load(point, b))
    top = simd.largest(tops)
    tied: bool = top > 1
    excess, count = _lower(top, 1.0, point) if tied else _lower(0.0, 0.0, point)
    previous = 0.0
    while excess > 0 and count != previous:
        previous, tied = count, True
        excess, count = _lower(excess / count, 0.0, point)
    return tied


@subroutine
def _lower(amount: float, then: float, point: Array) -> tuple[Any, Any]:
    """`max(point - amount + then, 0)`. Returns its sum less 1, and how many lanes are positive."""
    sums = counts = simd.zero(point)
    for b in range(len(point)):
        lowered = simd.maximum(simd.load(point, b) - amount + then, 0.0)
        simd.store(point, b, lowered)
        sums, counts = sums + lowered, counts + simd.exceeds(lowered, 0.0)
    return simd.total(sums) - 1, simd.total(counts)


@subroutine
def free_lanes(margins: Margins, y: int, block: Array, out: Array) -> None:
    """1 in the lanes that lie off their bounds."""
    for b in range(len(out)):
        lanes, upper = simd.load(block, b), simd.load(margins.weights[y], b)
        simd.store(out, b, simd.exceeds(lanes, 0.0) * simd.exceeds(upper, lanes))


@subroutine
def response(margins: Margins, y: int, free: Array, tied: bool, scores: Array) -> None:
    """`A_y' J A_y scores`, for a block with these `free_lanes`."""
    margins_at(margins, y, scores)
    mean = dot(free, scores) / max(total(free), 1.0) if tied else 0.0
    for b in range(len(scores)):
        simd.store(scores, b, simd.load(free, b) * (simd.load(scores, b) - mean))
    pull(margins, y, margins.centred, 1.0, scores)


@subroutine
def best_block(
    margins: Margins,
    y: int,
    block: Array,
    violations: Array,
    curvature: float,
    spare: Array,
    best: Array,
) -> None:
    """As in `blocks.py`. `spare` is room for a strip."""
    slopes, ratio = margins.slopes[y], margins.coupling / margins.diagonal
    high = total(margins.weights[y])
    noise, low, t = ROUNDING * high, -high, 0.0
    for _ in range(MAX_BISECTIONS):
        combine(block, 1 / (curvature * margins.diagonal), violations, best)
        combine(best, -ratio * t, slopes, best)
        tied = project(margins, y, best)
        if ratio == 0:
            break
        combine(best, -1.0, block, spare)
        error = t - dot(slopes, spare)
        if abs(error) <= noise + 1e-9 * abs(t):
            break
        low, high = (low, t) if error > 0 else (t, high)
        free_lanes(margins, y, best, spare)
        shared = dot(spare, slopes) ** 2 / max(total(spare), 1.0) if tied else 0.0
        for b in range(len(spare)):
            simd.store(spare, b, simd.load(spare, b) * simd.load(slopes, b))
        t -= error / (1 + ratio * (dot(spare, slopes) - shared))
        if not low < t < high:
            t = (low + high) / 2
