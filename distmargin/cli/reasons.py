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
        self._count = min(most, signature.schema.n_features)

    @property
    def fields(self) -> list[Any]:
        kinds = {"reason": pa.string(), "contribution": pa.float64()}
        numbers = range(1, self._count + 1)
        return [pa.field(f"{name}_{i}", kind) for i in numbers for name, kind in kinds.items()]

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
        parts = self._model.predict_contributions(features)[:, :-1]
        schema = self._signature.schema
        if schema.task == "numbers":  # the largest either way
            towards, strengths = parts, np.abs(parts)
        elif parts.ndim == 2:  # these favour the second class
            signs = 2 * schema.classes.searchsorted(predicted) - 1
            towards = strengths = parts * signs[:, None] + 0.0  # without negative zeros
        else:
            positions = schema.classes.searchsorted(predicted)
            towards = strengths = parts[np.arange(len(parts)), :, positions]
        chosen = np.argsort(-strengths, axis=1, kind="stable")[:, : self._count]
        return chosen.copy(), np.take_along_axis(towards, chosen, axis=1)
