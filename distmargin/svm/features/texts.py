"""Which columns a linear machine reads as words, and the terms that all ranks agree on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.agreement import positions_of
from distmargin.data.part import Part
from distmargin.data.schema import MAX_CATEGORIES
from distmargin.data.shard import Shard, load_shard
from distmargin.data.table import Chunk, chunks_of
from distmargin.text.terms import batches
from distmargin.text.vocabulary import MAX_TERMS, TermCounts, Vocabulary

_MIN_TEXTS = 50  # with fewer, a proper category may well differ in most rows
_MAX_TERM_COEFFICIENTS = 2**23  # of all text columns and classes, in each of a solver's copies
_MAX_REPEATS = 2**20  # so that counts are exact


def load_with_texts(
    parts: Sequence[Part], categorical_features: Any, text_features: Any, collective: Collective
) -> Shard:
    """`load_shard`, with the text columns as the schema's `texts`. Every rank must call this."""
    if text_features is False:
        return load_shard(parts, collective, categorical_features)
    shard = load_shard(parts, collective, categorical_features, text_features=text_features)
    schema = shard.schema
    named = positions_of(categorical_features, schema, "categorical_features")
    if isinstance(text_features, str):
        # The schema lists up to a few hundred strings, even if they seldom repeat.
        sizes = {i: len(each) for i, each in schema.categories.items() if each.dtype == object}
        varied = {i for i in sizes if sizes[i] >= _MIN_TEXTS and 2 * sizes[i] > shard.total_rows}
        worded = (schema.texts | varied) - named
    else:
        worded = frozenset(positions_of(text_features, schema, "text_features"))
        if unlisted := schema.texts - worded:
            categorical = sorted(named | unlisted)
            shard = load_shard(parts, collective, categorical, text_features=text_features)
    if unlisted := shard.schema.texts - worded:
        raise ValueError(
            f"Column {schema.name_of(min(unlisted))} has over {MAX_CATEGORIES:,} categories. Drop "
            "it if it is an id, or list it in text_features and not in categorical_features."
        )
    schema = shard.schema
    categories = {i: each for i, each in schema.categories.items() if i not in worded}
    return replace(
        shard, schema=replace(schema, categories=categories, texts=worded, worded=worded)
    )


def agree_on_terms(shard: Shard, collective: Collective, threads: Threads) -> dict[int, Vocabulary]:
    """Each text column's commonest terms. Every rank must call this.

    A whole weight counts as so many rows. Counts are integers, so partitioning has no say.
    """
    features = sorted(shard.schema.texts)
    if not features:
        return {}
    most = min(MAX_TERMS, _MAX_TERM_COEFFICIENTS // (len(features) * len(shard.schema.classes)))
    repeats = np.floor(shard.weights).clip(1, _MAX_REPEATS)
    n_rows = collective.count(int(repeats.sum()))

    def vocabulary(feature: int) -> Vocabulary:
        def count(chunk: Chunk) -> TermCounts:
            texts, times = (
                chunk.table.strings(feature, chunk.start, chunk.stop),
                repeats[chunk.rows],
            )
            return TermCounts.sum(
                [TermCounts.of(each, times[rows]) for rows, each in batches(texts)]
            )

        mine = TermCounts.sum(threads.map(count, chunks_of(shard.tables)))
        return Vocabulary.of(_commonest_of_all(mine, most, collective), n_rows)

    return {feature: vocabulary(feature) for feature in features}


def _commonest_of_all(mine: TermCounts, most: int, collective: Collective) -> TermCounts:
    """Each rank adds up one range of keys, so none holds all the rare terms."""
    cuts = np.searchsorted(mine.keys, np.arange(1, collective.size) * 2**32 // collective.size)
    shares = list(zip(np.split(mine.keys, cuts), np.split(mine.counts, cuts), strict=True))
    owned = TermCounts.sum([TermCounts(*each) for each in collective.all_to_all(shares)])
    offers = collective.allgather(*owned.commonest(most))
    return TermCounts.sum([TermCounts(*each) for each in offers]).commonest(most)
