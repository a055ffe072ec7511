"""Hashes that replace random numbers, so that no draw depends on where a row or node lives."""

import hashlib

import numpy as np

from distmargin._types import Array
from distmargin.compute.jit.kernel import inline, kernel


@inline
def mix(key: np.uint64, salt: int | np.uint64) -> np.uint64:
    """Hash a 64-bit key with a salt, using the constants of SplitMix64."""
    x = key + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def is_drawn(key: np.uint64, salt: int | np.uint64, fraction: float) -> bool:
    """True for about `fraction` of all keys."""
    return bool(np.int64(mix(key, salt) >> np.uint64(11)) < fraction * 2.0**53)


def seed_for(*purpose: str | int) -> np.uint64:
    """A salt that differs for each purpose, such as `(random_state, "subsample", round)`."""
    digest = hashlib.blake2b(" ".join(map(str, purpose)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def draw(keys: Array, salt: np.uint64, fraction: float) -> Array:
    """A mask of about `fraction` of the keys, which treats equal keys alike."""
    mask = np.empty(len(keys), np.bool_)
    _draw(keys, salt, float(fraction), mask)
    return mask


@kernel
def _draw(keys: Array, salt: np.uint64, fraction: float, mask: Array) -> None:
    """Fill `mask` (keys,)."""
    for i in range(len(keys)):
        mask[i] = is_drawn(keys[i], salt, fraction)


def mix_each(keys: Array, salts: Array | np.uint64) -> Array:
    """`mix` for each key, with one salt or with its own."""
    mixed = np.empty(len(keys), np.uint64)
    mixed[:] = salts
    _mix_each(np.ascontiguousarray(keys), mixed)
    return mixed


@kernel
def _mix_each(keys: Array, salts: Array) -> None:
    """Replace `salts` (keys,) with the hashes."""
    for i in range(len(keys)):
        salts[i] = mix(keys[i], salts[i])
