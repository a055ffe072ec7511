"""The losses on relative margins f_y - f_c, compiled for one row at a time.

    exponential    sum over c != y of exp(-(f_y - f_c) / 2)
    logit          sum over c != y of log(1 + exp(-(f_y - f_c)))
    multinomial    log of the sum over all c of exp(-(f_y - f_c))

Each is minimised at f_c = log p_c + constant, so softmax is the link of all three.

A row's `terms` are three entries of float32 `blocks`, with a lane for each class: its coded leads
f_c - f_y, its negative gradient and its diagonal curvature. The exponential loss codes a lead as
its odds, exp(lead / 2). A tree then only multiplies them, and no row takes an exponential.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import extending

from distmargin._types import Array
from distmargin.compute import blocks, simd
from distmargin.compute.jit.kernel import inline
from distmargin.compute.simd import Vector

LEADS, GRADIENT, CURVATURE = range(3)

# Exponents are clamped here, so that float32 terms neither overflow nor turn subnormal (and slow).
_MAX_EXPONENT = 40.0
_MAX_ODDS = math.exp(_MAX_EXPONENT)
_TABLE_STEPS = 32  # for each unit of a lead
TABLE_LEADS = np.arange(2 * _MAX_EXPONENT * _TABLE_STEPS + 2) / _TABLE_STEPS - _MAX_EXPONENT
_LN2_HIGH = 0.693359375  # few enough bits that its whole multiples are exact in float32
_LN2_LOW = math.log(2) - _LN2_HIGH


class Exponential(NamedTuple):
    """A loss is a type, so that a kernel which takes one is compiled for that loss alone.

    `rivals` stores the gradient and curvature of the classes other than the row's own. It returns
    the loss, which must be at least the gradient, and the own class's gradient and curvature.
    """

    curvature_per_gradient: float = 0.5  # or 0, where their sizes have no fixed ratio

    @staticmethod
    @inline
    def rivals(loss: Any, terms: Array, label: int, n_classes: int) -> tuple[Any, Any, Any]:
        sums = simd.zero(terms)
        for block in range(blocks.count(terms)):
            odds = _clamped(blocks.load(terms, LEADS, block), _MAX_ODDS)
            slopes = _of_rivals(odds, block, label, n_classes) * 0.5
            _store(terms, block, slopes, slopes * 0.5)
            sums = _add(sums, block, slopes)
        own_slope = simd.total(sums)
        return own_slope + own_slope, own_slope, own_slope * np.float32(0.5)


class Logit(NamedTuple):
    curvature_per_gradient: float = 0.0

    @staticmethod
    @inline
    def rivals(loss: Any, terms: Array, label: int, n_classes: int) -> tuple[Any, Any, Any]:
        sums, curvatures, ahead = simd.zero(terms), simd.zero(terms), simd.zero(terms)
        factors = simd.convert(sums, np.float64) + 1.0
        for block in range(blocks.count(terms)):
            leads = blocks.load(terms, LEADS, block)
            odds = _of_rivals(exp(leads), block, label, n_classes)
            complement = 1.0 / (odds + 1.0)
            slopes = odds * complement
            _store(terms, block, slopes, slopes * complement)
            sums, curvatures = (
                _add(sums, block, slopes),
                _add(curvatures, block, slopes * complement),
            )
            # log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), and a sum of logs is a product's log.
            ahead += _of_rivals(simd.maximum(leads, 0.0), block, label, n_classes)
            rest = _of_rivals(exp(simd.minimum(leads, 0.0 - leads)), block, label, n_classes)
            factors *= simd.convert(rest, np.float64) + 1.0
        value = simd.total(ahead) + math.log(simd.product(factors))
        return value, simd.total(sums), simd.total(curvatures)


class Multinomial(NamedTuple):
    curvature_per_gradient: float = 0.0

    @staticmethod
    @inline
    def rivals(loss: Any, terms: Array, label: int, n_classes: int) -> tuple[Any, Any, Any]:
        largest, sums, slopes = simd.zero(terms), simd.zero(terms), simd.zero(terms)
        for block in range(blocks.count(terms)):
            leads = _of_classes(blocks.load(terms, LEADS, block), block, n_classes)
            largest = simd.maximum(largest, leads)
        shift, exact = simd.largest(largest), simd.convert(sums, np.float64)
        for block in range(blocks.count(terms)):
            odds = _of_classes(exp(blocks.load(terms, LEADS, block) - shift), block, n_classes)
            blocks.store(terms, GRADIENT, block, odds)
            sums, exact = (
                _add(sums, block, odds),
                _add(exact, block, simd.convert(odds, np.float64)),
            )
        total = simd.total(sums)
        for block in range(blocks.count(terms)):
            shares = _of_rivals(
                blocks.load(terms, GRADIENT, block) / total, block, label, n_classes
            )
            _store(terms, block, shares, shares * (1.0 - shares))
            slopes = _add(slopes, block, shares)
        own_slope = simd.total(slopes)
        curvature = own_slope * max(np.float32(1) - own_slope, np.float32(0))
        return shift + math.log(simd.total(exact)), own_slope, curvature


class Tabulated(NamedTuple):
    """Any sum over the rivals of one function of their leads."""

    table: Array  # float32 (`TABLE_LEADS`, 3): its value, slope and curvature, none negative
    curvature_per_gradient: float = 0.0

    @staticmethod
    @inline
    def rivals(loss: Any, terms: Array, label: int, n_classes: int) -> tuple[Any, Any, Any]:
        value = own_slope = own_curvature = np.float32(0)
        for block in range(blocks.count(terms)):
            _store(terms, block, simd.zero(terms), simd.zero(terms))
        for c in range(n_classes):
            if c != label:
                lead = min(max(blocks.lane(terms, LEADS, c), -_MAX_EXPONENT), _MAX_EXPONENT)
                place = (lead + _MAX_EXPONENT) * _TABLE_STEPS
                below, above = loss.table[np.uint32(place)], loss.table[np.uint32(place) + 1]
                share = np.float32(place - np.floor(place))
                slope = below[1] + share * (above[1] - below[1])
                curvature = below[2] + share * (above[2] - below[2])
                blocks.set_lane(terms, GRADIENT, c, -slope)
                blocks.set_lane(terms, CURVATURE, c, curvature)
                value += below[0] + share * (above[0] - below[0])
                own_slope, own_curvature = own_slope + slope, own_curvature + curvature
        return value, own_slope, own_curvature


RelativeLoss = Exponential | Logit | Multinomial | Tabulated
RELATIVE_LOSSES: dict[str, RelativeLoss] = {
    "exponential": Exponential(),
    "logit": Logit(),
    "multinomial": Multinomial(),
}


@inline
def code(loss: RelativeLoss, leads: Array, entry: Any) -> None:
    """Put an entry of leads, or of steps, in the form that the loss takes."""
    if _takes_odds(loss):
        for block in range(blocks.count(leads)):
            blocks.store(leads, entry, block, exp(blocks.load(leads, entry, block) * 0.5))


@inline
def move(loss: RelativeLoss, leads: Array, row: Any, steps: Array, leaf: Any, label: Any) -> None:
    """Add a leaf's steps to the scores behind a row's leads. Both are coded."""
    own = blocks.lane(steps, leaf, label)
    for block in range(blocks.count(leads)):
        before, step = blocks.load(leads, row, block), blocks.load(steps, leaf, block)
        if _takes_odds(loss):
            after = _clamped(before * (step * (np.float32(1) / own)), _MAX_ODDS**2)
        else:
            after = before + (step - own)
        blocks.store(leads, row, block, after)


@inline
def _clamped(odds: Vector, most: float) -> Vector:
    return simd.minimum(simd.maximum(odds, 1 / most), most)


@inline
def differentiate(loss: RelativeLoss, terms: Array, label: Any, n_classes: int) -> tuple[Any, Any]:
    """Fill a row's `terms` from its coded leads. Returns its loss and its own, largest gradient.

    Lanes from `n_classes` on are ignored, and come out zero.
    """
    value, own_slope, curvature = _rivals(loss, terms, label, n_classes)
    block = 0 if terms.ndim == 1 else label // blocks.BLOCK_LANES
    lane = label - block * blocks.BLOCK_LANES
    for entry, own in ((GRADIENT, own_slope), (CURVATURE, curvature)):
        # An addition, since a choice would compile to a masked store, which later loads wait for.
        alone = simd.where_lane_is(lane, own, simd.zero(terms))
        blocks.store(terms, entry, block, blocks.load(terms, entry, block) + alone)
    return value, own_slope


def _rivals(loss: RelativeLoss, terms: Array, label: int, n_classes: int) -> tuple[Any, Any, Any]:
    return loss.rivals(loss, terms, label, n_classes)


def _takes_odds(loss: RelativeLoss) -> bool:
    return isinstance(loss, Exponential)


_INLINE = {"jit_options": {"forceinline": True, "_nrt": False}, "strict": False}


@extending.overload(_takes_odds, **_INLINE)  # type: ignore[untyped-decorator]
def _know_if_odds(loss: Any) -> Callable[..., Any]:
    answer = loss.instance_class is Exponential
    return lambda loss: answer


@extending.overload(_rivals, **_INLINE)  # type: ignore[untyped-decorator]
def _choose_rivals(loss: Any, terms: Any, label: Any, n_classes: Any) -> Callable[..., Any]:
    rivals = loss.instance_class.rivals
    return lambda loss, terms, label, n_classes: rivals(loss, terms, label, n_classes)


@inline
def _store(terms: Array, block: int, slopes: Vector, curvatures: Vector) -> None:
    """A rival's score is pulled down."""
    blocks.store(terms, GRADIENT, block, 0.0 - slopes)
    blocks.store(terms, CURVATURE, block, curvatures)


@inline
def _add(sums: Vector, block: int, vector: Vector) -> Vector:
    """A running sum. The compiler may not drop an addition of 0.0, so the first block has none."""
    return sums + vector if block else vector


@inline
def _of_classes(vector: Vector, block: int, n_classes: int) -> Vector:
    """A block, with zero in the lanes past the classes."""
    return simd.where_lane_below(n_classes - block * blocks.BLOCK_LANES, vector, 0.0)


@inline
def _of_rivals(vector: Vector, block: int, label: int, n_classes: int) -> Vector:
    """A block, with zero in the own class's lane too."""
    lane = label - block * blocks.BLOCK_LANES
    return simd.where_lane_is(lane, 0.0, _of_classes(vector, block, n_classes))


@inline
def exp(exponents: Vector) -> Vector:
    """e^x = 2^k e^r with |r| <= ln(2) / 2, where Taylor's degree 6 reaches float32 precision."""
    x = simd.minimum(simd.maximum(exponents, -_MAX_EXPONENT), _MAX_EXPONENT)
    k = simd.rint(x * (1 / math.log(2)))
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    square = r * r
    tail = (r * (1 / 120) + 1 / 24) + square * (1 / 720)
    series = (r + 1.0) + square * ((r * (1 / 6) + 0.5) + square * tail)
    return series * simd.as_float32_bits((simd.convert(k, np.int32) + 127) * 2**23)
