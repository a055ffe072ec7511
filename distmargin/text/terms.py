"""The terms of a text: its words, its pairs of neighbouring words and each word's trigrams.

Texts are compared in Unicode's form NFKC, with the case folded. A word is a run of letters, marks
and digits. A symbol or a punctuation mark is a word of its own, and so is each of East Asia's wide
letters, whose pairs then stand in for the words that no space sets apart. The two ends of a text
take part in its pairs, and those of a word in its trigrams. A missing text is an empty one.

A term is known by its *key*, a 32-bit hash. Model files hold keys, so a change to the terms or to
their hash needs a new model format.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from distmargin._types import Array
from distmargin.compute.hashing import mix
from distmargin.compute.jit.kernel import inline, kernel, subroutine

_SPACE, _LETTER, _ALONE = 0, 1, 2  # what a character is to a word
_LAST_LISTED = 0x20000  # an ideograph, like nearly all characters after it
_WORD, _PAIR, _TRIGRAM = np.uint64(1), np.uint64(2), np.uint64(3)  # a key's lowest two bits
_EDGE = np.uint64(0)  # stands for what lies beyond a word or a text
_BATCH_BYTES = 2**21


class Bags(NamedTuple):
    """Each text's distinct terms, in the order of their first occurrence."""

    starts: Array  # (texts + 1,) int64
    keys: Array  # uint32
    counts: Array  # int32: how often the text has that term


@dataclass(frozen=True)
class Terms:
    """Rows of text. Equal texts share a bag, and `terms[rows]` shares them all."""

    texts: Any  # the distinct ones, in Arrow
    bags: Bags
    ids: Array  # (n,) int64: each row's text

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | slice) -> "Terms":
        return replace(self, ids=np.ascontiguousarray(self.ids[rows]))


def terms(texts: Any) -> Terms:
    """Tokenise an Arrow array of strings."""
    coded = texts.fill_null("").dictionary_encode()
    bags = bags_of(coded.dictionary.to_pylist())
    owned = Bags(bags.starts, bags.keys.copy(), bags.counts.copy())  # without their spare room
    return Terms(coded.dictionary, owned, coded.indices.to_numpy().astype(np.int64))


def batches(texts: Any) -> Iterator[tuple[slice, Terms]]:
    """The terms of an Arrow array, a few megabytes at a time, each with its rows."""
    sizes = pc.binary_length(texts).fill_null(0).to_numpy() + 8  # an empty text has a bag too
    firsts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BATCH_BYTES, prepend=-1))
    for start, stop in itertools.pairwise([*firsts.tolist(), len(texts)]):
        yield slice(start, stop), terms(texts[start:stop])


def bags_of(texts: Sequence[str]) -> Bags:
    folded = [_folded(text) for text in texts]
    lengths = [len(text) for text in folded]
    # A character brings at most two terms, and a text one more.
    most, most_in_one = 2 * sum(lengths) + len(texts), 2 * max(lengths, default=0) + 1
    bags = Bags(
        np.zeros(len(texts) + 1, np.int64), np.empty(most, np.uint32), np.empty(most, np.int32)
    )
    slots = np.zeros(4 * most_in_one, np.int64)
    used = _fill_bags(_code_points(folded), np.array(lengths, np.int64), _roles(), slots, *bags)
    return Bags(bags.starts, bags.keys[:used], bags.counts[:used])


def is_word(keys: Array) -> Array:
    return np.asarray(keys % 4 == _WORD)


def spell(key: int, text: str) -> str:
    """The word of `text` that has this key, folded. It is empty if there is none."""
    folded = _folded(text)
    begin, end = _find_word(_code_points([folded]), _roles(), np.uint32(key))
    return folded[begin:end]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _code_points(texts: Sequence[str]) -> Array:
    return np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")


@functools.cache
def _roles() -> Array:
    return np.array([_role(chr(point)) for point in range(_LAST_LISTED + 1)], np.uint8)


def _role(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf", "Cs"):
        return _SPACE
    is_wide_letter = category[0] == "L" and unicodedata.east_asian_width(character) == "W"
    return _ALONE if category[0] in "PS" or is_wide_letter else _LETTER


@inline
def _key(hashed: np.uint64, kind: np.uint64) -> np.uint32:
    """The key of a term of this kind."""
    return np.uint32(hashed >> np.uint64(34) << np.uint64(2) | kind)


@subroutine
def _next_word(points: Array, roles: Array, begin: int, stop: int) -> tuple[int, int, np.uint64]:
    """The bounds and hash of the first word in `points[begin:stop]`, or bounds at `stop`."""
    while begin < stop and roles[min(points[begin], _LAST_LISTED)] == _SPACE:
        begin += 1
    end, hashed = begin, _WORD
    while end < stop:
        role = roles[min(points[end], _LAST_LISTED)]
        if role != _LETTER and end > begin:
            break
        hashed = mix(hashed, points[end])
        end += 1
        if role == _ALONE:
            break
    return begin, end, hashed


@inline
def _add(key: np.uint32, slots: Array, first: int, used: int, keys: Array, counts: Array) -> int:
    """Count a term in the bag `keys[first:used]`, and return its new end.

    `slots` is a hash table of places in `keys`, plus 1. Those of earlier bags count as free.
    """
    slot: Any = np.int64(np.uint64(key) * np.uint64(len(slots)) >> np.uint64(32))
    while slots[slot] > first:
        if keys[slots[slot] - 1] == key:
            counts[slots[slot] - 1] += 1
            return used
        slot = slot + 1 if slot + 1 < len(slots) else 0
    keys[used], counts[used], slots[slot] = key, 1, used + 1
    return used + 1


@kernel
def _fill_bags(
    points: Array,
    lengths: Array,
    roles: Array,
    room: Array,
    starts: Array,
    keys: Array,
    counts: Array,
) -> int:
    """Fill the arrays of `Bags`, and return how many keys they hold.

    `points` are the code points of n texts end to end, and `lengths` is (n,). `room` is zeros,
    four for each term that the longest text could have.
    """
    used = stop = 0
    for text in range(len(lengths)):
        first, start, stop = used, stop, stop + lengths[text]
        slots, previous = room[: 8 * lengths[text] + 4], _EDGE
        begin, end, word = _next_word(points, roles, start, stop)
        while begin < stop:
            used = _add(_key(word, _WORD), slots, first, used, keys, counts)
            used = _add(_key(mix(previous, word), _PAIR), slots, first, used, keys, counts)
            if end - begin > 1:  # or its trigram would only repeat it
                window = np.uint64(points[begin])  # the latest three characters, of 21 bits each
                for i in range(begin + 1, end + 1):
                    following = np.uint64(points[i]) if i < end else _EDGE
                    window = (window % np.uint64(2**42)) << np.uint64(21) | following
                    used = _add(_key(mix(window, 0), _TRIGRAM), slots, first, used, keys, counts)
            previous = word
            begin, end, word = _next_word(points, roles, end, stop)
        used = _add(_key(mix(previous, _EDGE), _PAIR), slots, first, used, keys, counts)
        starts[text + 1] = used
    return used


@kernel
def _find_word(points: Array, roles: Array, key: np.uint32) -> tuple[int, int]:
    """The bounds in `points`, (characters,), of the first word with this key."""
    begin, end, word = _next_word(points, roles, 0, len(points))
    while begin < len(points) and _key(word, _WORD) != key:
        begin, end, word = _next_word(points, roles, end, len(points))
    return begin, end
