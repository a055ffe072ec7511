"""`predict --explain N`: the columns that did most for each row's prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from distmargin._types import Array
from distmargin.files.signature import Signature

_BLOCK_CELLS = 2**22  # contributions at a time, since a row has one for each column and class


class Reasons:
    def __init__(self, model: Any, signature: Signature, most: int) -> None:
        self._model, self._signature = model, signature
        self._count = min(most, signature.schema.n_features - len(signature.schema.unused))

    @property
    def fields(self) -> list[Any]:
        kinds = {"reason": pa.string(), "contribution": pa.float64()}
        return [
            pa.field(f"{name}_{number}{suffix}", kind)
            for suffix in self._signature.suffixes
            for number in range(1, self._count + 1)
            for name, kind in kinds.items()
        ]

    def columns(self, features: Any, predicted: Array) -> Iterator[Any]:
        """An Arrow array for each of the `fields`."""
        classes, signature = self._signature.schema.classes, self._signature
        step = max(_BLOCK_CELLS // (signature.schema.n_features * len(classes)), 1)
        blocks = [
            self._strongest(features[i : i + step], predicted[i : i + step])
            for i in range(0, len(predicted), step)
        ]
        chosen, amounts = (np.concatenate(each).T for each in zip(*blocks, strict=True))
        for own, amount in zip(chosen, amounts, strict=True):
            distinct, codes = np.unique(own, return_inverse=True)
            yield pa.array(map(signature.name_of, distinct.tolist())).take(codes)
            yield pa.array(amount)

    def _strongest(self, features: Any, predicted: Array) -> tuple[Array, Array]:
        """Both are (rows, labels times reasons)."""
        schema = self._signature.schema
        start = {} if self._signature.init_score is None else {"init_score": 0}  # the base's part
        parts = np.atleast_3d(self._model.predict_contributions(features, **start)[:, :-1])
        if schema.task == "classes":
            predicted = schema.classes.searchsorted(predicted)[:, None]
        if schema.task == "classes" and not schema.has_one_score:
            parts = np.take_along_axis(parts, predicted[:, None], axis=2)
        elif schema.task != "numbers":  # these favour a 1
            parts = parts * (2 * predicted[:, None] - 1) + 0.0  # without negative zeros
        strengths = np.abs(parts) if schema.task == "numbers" else parts.copy()
        strengths[:, sorted(schema.unused)] = -np.inf
        chosen = np.argsort(-strengths, axis=1, kind="stable")[:, : self._count]
        amounts = np.take_along_axis(parts, chosen, axis=1)
        return np.hstack(list(chosen.transpose(2, 0, 1))), np.hstack(
            list(amounts.transpose(2, 0, 1))
        )
