"""`monotonic_cst`: a score may only rise with some columns, and only fall with others.

A tree obeys if, at each split on such a column, no leaf on the lower side has a greater value than
any on the higher side. The search for splits sees only drawn rows and two children at a time, so
the leaves' final values are clipped until that holds. A sum of such trees obeys too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.boosting.settings import Directions
from distmargin.compute.jit.kernel import inline, kernel
from distmargin.data.schema import Schema

_BISECTIONS = 24  # the bits of a float32 step


def read_directions(given: Any, schema: Schema) -> Directions:
    """The meaning of the parameter."""
    directions = {} if given is None else _by_feature(given, schema)
    if directions and schema.task != "classes" and not schema.has_one_score:
        raise ValueError(
            f"monotonic_cst needs one output, and y has {len(schema.classes)} columns. Fit a model "
            "to each, or drop the constraints."
        )
    if directions and not schema.has_one_score:
        raise ValueError(
            f"monotonic_cst needs two classes, and y has {len(schema.classes)}. With more, no one "
            "score rises or falls. Fit one class against the rest, or drop the constraints."
        )
    if categorical := sorted(directions.keys() & {*schema.categories, *schema.texts}):
        raise ValueError(
            f"monotonic_cst constrains column {schema.name_of(categorical[0])}, whose categories "
            "have no order. Code it as numbers in the order that you mean, or give it 0."
        )
    return directions


def check_obeyed(directions: Directions, earlier: Directions) -> None:
    """`earlier` is what the trees so far obey."""
    if not directions.items() <= earlier.items():
        raise ValueError(
            "monotonic_cst has a constraint that the trees so far need not obey. Begin again, "
            "without warm_start or the checkpoint."
        )


def _by_feature(given: Any, schema: Schema) -> Directions:
    if isinstance(given, Mapping):
        positions = {name: i for i, name in enumerate(schema.column_names or ())}
        if unknown := [name for name in given if str(name) not in positions]:
            raise ValueError(
                f"monotonic_cst names {unknown[:10]}, which X does not have. Use the names of a "
                "frame's columns, or pass a list with an entry for each column."
            )
        signs = [(positions[str(name)], sign) for name, sign in given.items()]
    else:
        signs = list(enumerate(given))
        if len(signs) != schema.n_features:
            raise ValueError(
                f"monotonic_cst has {len(signs)} entries, but X has {schema.n_features} features. "
                "Give one for each, or pass a dict by name."
            )
    for feature, sign in signs:
        if np.ndim(sign) or sign not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst has {sign!r} for column {schema.name_of(feature)}. Give 1 for "
                "rising, -1 for falling or 0 for free."
            )
    return {feature: int(sign) for feature, sign in sorted(signs) if sign}


def enforce(
    splits: Array, directions: Array, features: Array, steps: Array, weights: Array
) -> None:
    """Clip one output's or two classes' `steps` (leaves, k), as little as their `weights` allow.

    `directions` (features,) is 1, -1 or 0, and `features` is the layout's.
    """
    parts_numbers = splits["threshold"] < features["missing_bin"][splits["feature"]] - 1
    signs = directions[splits["feature"]] * parts_numbers
    if signs.any():
        values, spans = steps[:, -1].copy(), np.zeros((len(splits), 3), np.int64)
        _enforce(splits, signs, spans, np.empty(len(steps), np.int64), values, weights)
        steps[:, :-1], steps[:, -1] = -values[:, None], values


@kernel
def _enforce(
    splits: Array, signs: Array, spans: Array, order: Array, values: Array, weights: Array
) -> None:
    """Clip `values` (leaves,) at each split that has a sign, from the root down.

    `order` (leaves,) is room for the leaves from left to right, and `spans` (splits, 3) for where
    each split's leaves start in it, and how many it has on each side.
    """
    for index in range(len(splits) - 1, -1, -1):
        for side in range(2):
            child = splits[index].children[side]
            spans[index, 1 + side] = 1 if child < 0 else spans[child, 1] + spans[child, 2]
    for index in range(len(splits)):
        for side in range(2):
            child, start = splits[index].children[side], spans[index, 0] + side * spans[index, 1]
            if child < 0:
                order[start] = ~child
            else:
                spans[child, 0] = start
    for index in range(len(splits)):
        if signs[index]:
            middle = spans[index, 0] + spans[index, 1]
            left, right = order[spans[index, 0] : middle], order[middle : middle + spans[index, 2]]
            lower, higher = (left, right) if signs[index] > 0 else (right, left)
            _separate(lower, higher, values, weights)


@inline
def _separate(lower: Array, higher: Array, values: Array, weights: Array) -> None:
    """Clip two lists of leaves at the bound that changes their weighted squares least.

    It lies among their values, so it undoes no clipping nearer the root.
    """
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for leaf in higher:
        low = min(low, values[leaf])
    for leaf in lower:
        high = max(high, values[leaf])
    if high <= low:
        return
    for _ in range(_BISECTIONS):
        bound, pull = (low + high) * np.float32(0.5), 0.0
        for leaf in lower:
            pull += weights[leaf] * max(values[leaf] - bound, 0.0)
        for leaf in higher:
            pull -= weights[leaf] * max(bound - values[leaf], 0.0)
        low, high = (bound, high) if pull > 0 else (low, bound)
    for leaf in lower:
        values[leaf] = min(values[leaf], low)
    for leaf in higher:
        values[leaf] = max(values[leaf], low)
