"""Words: each class's margin in a linear SVM on a column's text.

"words" gives the margins to the trees as columns. "word scores" also adds a multiple of them to the
model's scores, so that the trees need only learn what the SVM has missed. Among many classes they
would otherwise spend their rows on learning to copy it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.optimize import minimize_scalar
from scipy.special import entr, log_softmax

from distmargin._types import Array
from distmargin.boosting.features.family import Derived, Evidence, Proposal, Recipe, TrainingRows
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.compute.exact import to_fixed_point
from distmargin.compute.hashing import mix_each
from distmargin.compute.keys import smallest_distinct, tally
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table, batches_of
from distmargin.model_file import ModelFile, require
from distmargin.svm.words.model import WordModel
from distmargin.text.terms import terms
from distmargin.trees.binning.edges import MAX_BINS

_MOST_ROWS, _MOST_BYTES, _MOST_MARGINS = (
    2**16,
    2**24,
    2**24,
)  # of the sample that the SVMs learn from
_ROWS_PER_TEXT = 5  # with more, each text's own statistics say more than its words
_MAX_SLOPE = 20.0
_EDGES = np.linspace(-1, 1, 31)  # a class's rows are too few for quantiles to part its margins


class _Texts(NamedTuple):
    """A sample that is alike on all ranks, in the order of its rows' hashes."""

    texts: Any
    labels: Array
    weights: Array
    folds: Array


@dataclass(frozen=True, eq=False)
class Words(Derived):
    # Model f leaves out the rows of fold f, and the last none. A fitted booster keeps only that.
    models: tuple[WordModel, ...]
    slope: float
    gain: float

    kinds = "words", "word scores"
    learns_from_rows = True
    has_exclusive_kinds = True

    @staticmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        features = _text_features(evidence)
        columns: list[Proposal] = [(Recipe("words", (each,)),) for each in features]
        scores: list[list[Proposal]] = [[(Recipe("word scores", (each,)),)] for each in features]
        return [columns, *scores] if evidence.schema.task == "classes" else [columns]

    @staticmethod
    def presume(evidence: Evidence) -> list[Recipe]:
        return [Recipe("words", (each,)) for each in _text_features(evidence)]

    @staticmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        if recipe.kind == "word scores" and schema.task != "classes":
            return False
        return len(recipe.sources) == 1 and recipe.sources[0] in schema.string_features

    @classmethod
    def fit(cls, recipes: Sequence[Recipe], rows: TrainingRows) -> list[Self]:
        """Each rank fits them all, because sending a model would take about as long."""
        features = dict.fromkeys(recipe.sources[0] for recipe in recipes)
        fitted = {each: _fit_models(_sample(each, rows), rows) for each in features}
        return [
            cls(recipe, *fitted[recipe.sources[0]])
            if recipe.kind == "word scores"
            else cls(recipe, fitted[recipe.sources[0]][0], slope=0.0, gain=0.0)
            for recipe in recipes
        ]

    @property
    def width(self) -> int:
        return self.models[-1].n_classes

    def names(self, schema: Schema) -> list[str]:
        if schema.task != "classes":
            return [f"{self.title(schema)} {i + 1}" for i in range(self.width)]
        return [f"{self.title(schema)} for {name}" for name in schema.classes.tolist()]

    def edges(self) -> Array:
        return _EDGES

    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        texts = table.strings(self.recipe.sources[0], start, stop)
        if folds is None or len(self.models) == 1:
            return self.models[-1].margins(texts).T
        margins = np.empty((stop - start, self.width), np.float32)
        for fold in range(N_FOLDS):
            own = np.flatnonzero(folds == fold)
            margins[own] = self.models[fold].margins(texts.take(own))
        return margins.T

    def compute_row(self, row: Row) -> Sequence[float]:
        margins: list[float] = (
            self.models[-1].row_margins(row.strings[self.recipe.sources[0]]).tolist()
        )
        return margins

    def for_new_rows(self) -> Self:
        return replace(self, models=self.models[-1:])

    def arrays(self) -> dict[str, Array]:
        return {**self.models[-1].arrays(), "slope_and_gain": np.array([self.slope, self.gain])}

    @classmethod
    def read(cls, recipe: Recipe, file: ModelFile, prefix: str, schema: Schema) -> Self:
        slope, gain = file.array(f"{prefix}slope_and_gain", np.float64, 2).tolist()
        require(0 <= slope <= _MAX_SLOPE and math.isfinite(gain), "its words' slope is impossible")
        return cls(recipe, (WordModel.read(file, schema.n_strata, prefix),), slope, gain)

    def relearnt(self) -> Recipe:
        return self.recipe._replace(kind="words")  # or the scores would count the words twice

    def direct_effect(self) -> tuple[float, float]:
        return self.slope, self.gain


def likely_words(schema: Schema, n_independent: float) -> frozenset[int]:
    """Free text, and categories of several words that are too many to learn one by one."""

    def has_phrases(values: Array) -> bool:
        some = values[:: len(values) // MAX_BINS + 1].tolist()
        # A script without spaces shows no boundary between its words.
        return 4 * sum(" " in each.strip() or not each.isascii() for each in some) > len(some)

    fewest = max(n_independent / _ROWS_PER_TEXT, 2 * N_FOLDS)
    listed = {f: schema.categories[f] for f in schema.string_features if f not in schema.texts}
    return schema.texts | {
        f for f, each in listed.items() if len(each) >= fewest and has_phrases(each)
    }


def _text_features(evidence: Evidence) -> list[int]:
    if evidence.text_features is not None:
        return sorted(evidence.text_features)
    found = likely_words(evidence.schema, evidence.n_independent)
    return [each for each in sorted(found) if evidence.is_free[each]]


def _sample(feature: int, rows: TrainingRows) -> _Texts:
    observations, collective = rows.observations, rows.collective
    shard = observations.shard
    chunks = (chunk for batch in batches_of(shard.tables) for chunk in batch)
    lengths = (pc.binary_length(c.table.strings(feature, c.start, c.stop)) for c in chunks)
    n_bytes = collective.count(sum(pc.sum(each).as_py() or 0 for each in lengths))
    size = min(_MOST_ROWS, _MOST_MARGINS // observations.n_strata)
    size = min(size, max(_MOST_BYTES * shard.total_rows // max(n_bytes, 1), N_FOLDS))

    keys = mix_each(mix_each(observations.hashes, shard.labels), rows.folds)
    drawn = np.flatnonzero(keys <= smallest_distinct(keys, size, collective)[1])
    weights = to_fixed_point(observations.weights, shard.total_rows, collective)[0]
    weights, numbers = tally(keys[drawn], weights[drawn], collective)
    drawn, weights = drawn[numbers == 0], weights[numbers == 0]
    own = [each.strings(feature, 0, each.n_rows) for each in observations.take(drawn)]
    texts = pa.chunked_array(own, pa.large_string()).fill_null("").combine_chunks()
    content = np.frombuffer(b"".join(texts.cast(pa.large_binary()).to_pylist()), np.uint8)
    sizes = pc.binary_length(texts).to_numpy()

    gathered = collective.allgather(
        content, sizes, keys[drawn], shard.labels[drawn], weights, rows.folds[drawn]
    )
    content, sizes, keys, labels, weights, folds = map(np.concatenate, zip(*gathered, strict=True))
    buffers = pa.py_buffer(np.append(0, np.cumsum(sizes))), pa.py_buffer(content)
    order = np.argsort(keys)
    texts = pa.LargeStringArray.from_buffers(len(keys), *buffers).take(order)
    return _Texts(texts, labels[order], weights[order] / max(weights.max(), 1), folds[order])


def _fit_models(sample: _Texts, rows: TrainingRows) -> tuple[tuple[WordModel, ...], float, float]:
    """The models, the slope that best predicts each fold from the others, and its gain."""
    known, labels, weights = terms(sample.texts), sample.labels, sample.weights
    fit = functools.partial(WordModel.fit, known, labels, n_classes=rows.observations.n_strata)
    sides = [weights * (sample.folds != fold) for fold in range(N_FOLDS + 1)]
    models = tuple(rows.threads.map(fit, sides))
    margins = np.empty((len(labels), rows.observations.n_strata), np.float32)
    for fold in range(N_FOLDS):
        margins[sample.folds == fold] = models[fold].margins(known[sample.folds == fold])

    def log_loss(slope: float) -> float:
        own = log_softmax(margins * np.float32(slope), axis=1)[np.arange(len(labels)), labels]
        return -math.fsum(own * weights) / math.fsum(weights)

    best = minimize_scalar(log_loss, bounds=(0, _MAX_SLOPE), options={"xatol": 0.05})
    fall = entr(np.bincount(labels, weights) / math.fsum(weights)).sum() - best.fun
    # A split's gain is about twice the fall in the summed loss.
    total = rows.observations.mean_weight / rows.observations.weight_unit * rows.observations.count
    return models, round(float(best.x), 1), 2 * max(float(fall), 0.0) * total
