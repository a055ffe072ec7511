"""The word model: each class's margin against the rest, from the TF-IDF of a text's terms."""

import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distmargin._types import Array
from distmargin.compute.jit.kernel import kernel
from distmargin.model_file import ModelFile, require
from distmargin.svm.words.descent import solve
from distmargin.text.terms import Bags, Terms, bags_of, batches, is_word, spell
from distmargin.text.vocabulary import TermCounts, TfIdf, Vocabulary

MAX_COEFFICIENTS = 2**20  # of all classes together
MAX_TELLING_WORDS = 10  # for each class

_C, _TOL = 1.0, 2e-3
_MAX_STEPS = 127  # a coefficient is a byte
_MAX_MAGNITUDE = 1e6
_ONLY_BAG = np.zeros(1, np.int64)


class _Coefficients(NamedTuple):
    """CSR with a row for each term. Most terms say nothing of most classes."""

    starts: Array  # (p + 1,) uint32
    classes: Array  # uint16
    steps: Array  # int8: the coefficient, in units of its class's scale
    scales: Array  # (m,) float32
    intercepts: Array  # (m,) float32


@dataclass(frozen=True, eq=False)
class WordModel:
    """A text's margins depend on no other row, and not on the CPU."""

    vocabulary: Vocabulary
    coefficients: _Coefficients
    words: tuple[tuple[str, ...], ...]  # each class's most telling

    @classmethod
    def fit(cls, terms: Terms, labels: Array, weights: Array, n_classes: int) -> "WordModel":
        """The same rows in the same order give the same bits. Only the weights' ratios matter.

        A class without rows has a margin of -1 for every text.
        """
        terms, labels, weights = terms[weights > 0], labels[weights > 0], weights[weights > 0]
        vocabulary = Vocabulary.of(TermCounts.of(terms).commonest(), len(terms))
        ids, labels, costs = _merged(terms.ids, labels, weights, n_classes)
        rows = vocabulary.weigh(terms.bags, ids)
        coefficients = _fit_coefficients(rows, len(vocabulary), labels, _C * costs, n_classes)
        examples = terms.texts.take(ids)
        return cls(vocabulary, coefficients, _telling(coefficients, vocabulary, rows, examples))

    @property
    def n_classes(self) -> int:
        return len(self.coefficients.intercepts)

    def margins(self, texts: Terms | Any) -> Array:
        """Float32 of shape (n, m), from `Terms` or an Arrow array of strings."""
        if isinstance(texts, Terms):
            ids, places = np.unique(texts.ids, return_inverse=True)
            return np.asarray(self._margins(texts.bags, ids)[places])
        margins = np.empty((len(texts), self.n_classes), np.float32)
        for rows, terms in batches(texts):
            margins[rows] = self.margins(terms)
        return margins

    def row_margins(self, text: str | None) -> Array:
        """One row of `margins`, of shape (m,)."""
        return np.asarray(self._margins(bags_of([text or ""]), _ONLY_BAG)[0])

    def telling_words(self, count: int = MAX_TELLING_WORDS) -> list[list[str]]:
        """For each class, the words with the largest coefficients. They are users' text."""
        return [list(words[:count]) for words in self.words]

    def arrays(self, prefix: str = "") -> dict[str, Array]:
        words = "\n".join(" ".join(each) for each in self.words).encode()
        own = {**self.coefficients._asdict(), "words": np.frombuffer(words, np.uint8)}
        return self.vocabulary.arrays(prefix) | {prefix + name: own[name] for name in own}

    @classmethod
    def read(cls, file: ModelFile, n_classes: int, prefix: str = "") -> "WordModel":
        """The inverse of `arrays`. It checks every index."""
        vocabulary = Vocabulary.read(file, prefix)
        starts = file.array(f"{prefix}starts", np.uint32, len(vocabulary) + 1)
        require((starts[1:] >= starts[:-1]).all(), "its terms' coefficients are out of order")
        classes = file.array(f"{prefix}classes", np.uint16, int(starts[-1]))
        require((classes < n_classes).all(), "a term has a coefficient for an unknown class")
        steps = file.array(f"{prefix}steps", np.int8, len(classes))
        scales = file.array(f"{prefix}scales", np.float32, n_classes)
        intercepts = file.array(f"{prefix}intercepts", np.float32, n_classes)
        require((np.abs([scales, intercepts]) < _MAX_MAGNITUDE).all(), "its margins are too large")
        lines = file.array(f"{prefix}words", np.uint8, None).tobytes().decode().split("\n")
        require(len(lines) == n_classes, "its telling words do not match its classes")
        coefficients = _Coefficients(starts, classes, steps, scales, intercepts)
        return cls(vocabulary, coefficients, tuple(tuple(line.split()) for line in lines))

    def _margins(self, bags: Bags, ids: Array) -> Array:
        margins = np.zeros((len(ids), self.n_classes), np.float32)
        _fill_margins(*self.vocabulary.weigh(bags, ids), *self.coefficients, margins)
        return margins


def _merged(ids: Array, labels: Array, weights: Array, n_classes: int) -> tuple[Array, ...]:
    """Each pair of a text and a label once, with its rows' weight in units of the mean weight.

    They keep the rows' order, since the ids' own depends on texts that are not among these rows.
    """
    _, firsts, pairs = np.unique(ids * n_classes + labels, return_index=True, return_inverse=True)
    totals = np.bincount(pairs, weights / weights.max(initial=0), len(firsts))
    order = np.argsort(firsts)
    costs = totals[order] * (len(ids) / max(totals[order].sum(), 1))
    return ids[firsts[order]], labels[firsts[order]], costs


def _fit_coefficients(
    rows: TfIdf, width: int, labels: Array, costs: Array, n_classes: int
) -> _Coefficients:
    """Each class keeps its largest coefficients, rounded to whole steps."""
    present = np.unique(labels)
    scales, intercepts = np.zeros(n_classes, np.float32), np.full(n_classes, -1, np.float32)
    by_class = [sparse.csr_array((1, width), dtype=np.int8)] * n_classes
    for c, solved in zip(present, solve(rows, width, labels, costs, present, _TOL), strict=True):
        coef, intercepts[c] = solved[:-1], solved[-1]
        scales[c] = np.abs(coef).max(initial=1e-30) / np.float32(_MAX_STEPS)
        steps = np.rint(coef / scales[c]).astype(np.int8)
        smallest_first = np.argsort(np.abs(steps), kind="stable")
        steps[smallest_first[: -(MAX_COEFFICIENTS // len(present))]] = 0
        by_class[c] = sparse.csr_array(steps[None])
    by_term = sparse.vstack(by_class).tocsc()
    starts, classes = by_term.indptr.astype(np.uint32), by_term.indices.astype(np.uint16)
    return _Coefficients(starts, classes, by_term.data, scales, intercepts)


def _telling(
    coefficients: _Coefficients, vocabulary: Vocabulary, rows: TfIdf, texts: Any
) -> tuple[tuple[str, ...], ...]:
    """A key cannot be read, so each word is looked up in one of the `texts` of `rows`."""
    holders = np.zeros(len(vocabulary), np.int64)
    np.maximum.at(holders, rows.columns, np.repeat(np.arange(len(texts)), np.diff(rows.starts)))
    starts, classes, steps, scales, _ = coefficients
    terms = np.repeat(np.arange(len(vocabulary)), np.diff(starts))
    telling = np.flatnonzero((steps > 0) & is_word(vocabulary.keys)[terms])
    telling = telling[np.argsort(-steps[telling], kind="stable")]
    words: list[list[str]] = [[] for _ in scales]
    for term, c in zip(terms[telling].tolist(), classes[telling].tolist(), strict=True):
        if len(words[c]) < MAX_TELLING_WORDS:
            word = spell(vocabulary.keys[term], texts[holders[term]].as_py())
            if not unicodedata.category(word[0]).startswith("P"):  # punctuation
                words[c].append(word)
    return tuple(map(tuple, words))


@kernel
def _fill_margins(
    row_starts: Array,
    columns: Array,
    values: Array,
    starts: Array,
    classes: Array,
    steps: Array,
    scales: Array,
    intercepts: Array,
    margins: Array,
) -> None:
    """Fill `margins`, (n, m) zeros, from the arrays of a `TfIdf` and of `_Coefficients`."""
    for row in range(len(margins)):
        sums = margins[row]
        for k in range(row_starts[row], row_starts[row + 1]):
            term, value = columns[k], values[k]
            for j in range(starts[term], starts[term + 1]):
                sums[classes[j]] += np.float32(steps[j]) * value
        for c in range(len(sums)):
            sums[c] = sums[c] * scales[c] + intercepts[c]
