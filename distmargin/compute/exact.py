"""Sums whose result does not depend on the order or the placement of their terms."""

import functools
import math

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.compute.threads import Threads

# A term adds less than 2**32 to any int64 sum in the package, or is scaled by the row count.
MAX_ROWS = 2**31 - 1

_EXPONENTS_PER_BUCKET = 8
_BUCKETS = 2048 // _EXPONENTS_PER_BUCKET
_LIMB_BITS = 30  # a mantissa shifted within its bucket has 53 + 7 bits: two limbs
_COPIES = 4  # of each bucket, so that a row need not wait for the previous row's addition
_BLOCK, _WORD_BITS = 512, 52  # so many words of that size sum within int64


def power_of_two_above(value: float) -> int:
    """The exponent of the smallest power of two that is at least `value`."""
    mantissa, exponent = math.frexp(value)
    return exponent - (mantissa == 0.5)


def fixed_point_bits(n_rows: int) -> int:
    """The bits that each of `n_rows` terms may have if their sum must stay below 2**62."""
    return min(52, 62 - n_rows.bit_length())


def to_fixed_point(weights: Array, n_rows: int, collective: Collective) -> tuple[Array, int]:
    """Round non-negative weights to `integers * 2**exponent`. Every rank must call this.

    The integers of all `n_rows` rows, on all ranks, can be summed in int64.
    """
    exponent = power_of_two_above(collective.max(weights.max(initial=0))) - fixed_point_bits(n_rows)
    return np.rint(np.ldexp(weights, -exponent)).astype(np.int64), exponent


class ExactSums:
    """Weighted sums over the rows of all ranks, exact until their one final rounding.

    Each product is added, as an integer, to the bucket of its exponent (Neal, "Fast exact
    summation using small and large superaccumulators"), so no global scale must be agreed first.
    """

    def __init__(self, collective: Collective, threads: Threads) -> None:
        self._collective = collective
        self._threads = threads

    def __call__(self, *terms: tuple[Array, Array]) -> list[float]:
        """Sum `weights * values` for each pair, in one exchange. Every rank must call this."""
        buckets = np.array([self._local(weights, values) for weights, values in terms])
        return [round_buckets(each) for each in self._collective.allreduce(buckets)]

    def _local(self, weights: Array, values: Array) -> Array:
        parts = self._threads.over_rows(
            lambda a, b: bucket_sums(weights[a:b], values[a:b]), len(weights)
        )
        return functools.reduce(np.add, parts)


def bucket_sums(weights: Array, values: Array) -> Array:
    """The sum of `weights * values` as integers, which any others can be added to."""
    buckets = np.zeros((_COPIES, _BUCKETS, 2), np.int64)
    _add_products(weights, values, np.empty(_BLOCK), buckets)
    return np.asarray(buckets[0])


@kernel
def _add_products(weights: Array, values: Array, products: Array, buckets: Array) -> None:
    """Add `weights * values`, each (n,), to the first of `buckets` (copies, buckets, 2)."""
    for first in range(0, len(weights), len(products)):
        factors, others = weights[first : first + len(products)], values[first:]
        largest = np.int64(0)  # sizes order as their bits do, and integers vectorise
        for i in range(len(factors)):
            products[i] = factors[i] * others[i]
            largest = max(largest, np.float64(abs(products[i])).view(np.int64))
        if not _add_together(products[: len(factors)], int(largest >> 52) - 1023, buckets):
            for i in range(len(factors)):
                _add_term(products[i], buckets[i % _COPIES])
    for copy in range(1, _COPIES):
        for bucket in range(_BUCKETS):
            buckets[0, bucket, 0] += buckets[copy, bucket, 0]
            buckets[0, bucket, 1] += buckets[copy, bucket, 1]


@inline
def _add_together(terms: Array, exponent: int, buckets: Array) -> bool:
    """Add terms below 2**(exponent + 1) as two words each, unless some have bits below those."""
    if not -900 < exponent < _WORD_BITS or len(terms) < 4:
        return False
    scale = np.int64((_WORD_BITS - 1 - exponent + 1023) << 52).view(np.float64)
    high, low, is_exact = np.int64(0), np.int64(0), True
    for i in range(len(terms)):
        whole = np.rint(terms[i] * scale)
        rest = (terms[i] * scale - whole) * 2.0**_WORD_BITS
        high += np.int64(whole)
        low += np.int64(rest)
        is_exact &= rest == np.rint(rest)
    if is_exact:
        for word, step in ((high, 1 / scale), (low, 2.0**-_WORD_BITS / scale)):
            _add_term(float(word >> _LIMB_BITS << _LIMB_BITS) * step, buckets[0])
            _add_term(float(word & (2**_LIMB_BITS - 1)) * step, buckets[1])
    return is_exact


@inline
def _add_term(value: float, buckets: Array) -> None:
    bits = np.float64(value).view(np.int64)
    exponent = (bits >> 52) & 2047
    mantissa = (bits & (2**52 - 1)) | (np.int64(exponent > 0) << 52)
    exponent += exponent == 0  # subnormal numbers share the smallest normal exponent
    term = mantissa << (exponent & (_EXPONENTS_PER_BUCKET - 1))
    term = -term if bits < 0 else term
    bucket = np.uint64(exponent // _EXPONENTS_PER_BUCKET)
    buckets[bucket, 0] += term & (2**_LIMB_BITS - 1)
    buckets[bucket, 1] += term >> _LIMB_BITS


def round_buckets(buckets: Array) -> float:
    """The float nearest to some `bucket_sums`."""
    total, limbs = 0, buckets.ravel()
    for place in limbs.nonzero()[0].tolist():
        total += limbs.item(place) << (place // 2 * _EXPONENTS_PER_BUCKET + place % 2 * _LIMB_BITS)
    try:
        return total / (1 << 1075)
    except OverflowError:
        return math.inf if total > 0 else -math.inf
