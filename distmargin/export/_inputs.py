"""The graph's inputs: raw columns, or one matrix for a model of unnamed numbers."""

from collections.abc import Sequence

import numpy as np

from distmargin._types import Array
from distmargin.data.columns import EXACT_INTEGERS
from distmargin.data.schema import Schema
from distmargin.export._graph import Graph


def input_names(schema: Schema, outputs: Sequence[str]) -> list[str]:
    """The columns' names, with underscores after any that ONNX could not take."""
    if _takes_a_matrix(schema):
        return ["X"]
    names = list(schema.names or (f"x{feature}" for feature in range(schema.n_features)))
    taken = {"", *outputs, *names}
    for feature, name in enumerate(names):
        if not name or name in outputs:
            while name in taken:
                name += "_"
            names[feature] = name
    return names


class Inputs:
    """Numbers are float64, because rounding one to float32 can carry it across a threshold."""

    def __init__(self, graph: Graph, schema: Schema, names: Sequence[str]) -> None:
        self._graph, self._schema, self._names = graph, schema, names
        if _takes_a_matrix(schema):
            graph.input(names[0], np.float64, schema.n_features)
        else:
            for feature, name in enumerate(names):
                graph.input(name, self._dtype(feature))

    def look_up(self, feature: int, results: Array, missing: int) -> str:
        """For each row, the integer in `results` at its category's position, or else `missing`."""
        keys = self._schema.categories.get(feature, np.empty(0)).astype(self._dtype(feature))
        return self._graph.look_up(self._names[feature], keys, results, missing)

    def cells(self, feature: int) -> str:
        """A column as `Schema.table` codes it, in float64. Free text, which it hashes, is NaN."""
        graph, schema = self._graph, self._schema
        if _takes_a_matrix(schema):
            return self._without_marks(graph("Gather", self._names[0], feature, axis=1))
        if feature in schema.times and schema.is_numeric(feature):
            return self._names[feature]
        if schema.is_numeric(feature):
            return self._without_marks(self._names[feature])
        codes = np.arange(len(schema.categories.get(feature, ())))
        return graph("Gather", np.append(codes, np.nan), self.look_up(feature, codes, len(codes)))

    def matrix(self, features: Array, coded: dict[int, str]) -> str:
        """These columns' `cells` side by side, with those in `coded` replaced.

        A model that takes a matrix has no categories, so it must ask for every column.
        """
        graph = self._graph
        if _takes_a_matrix(self._schema):
            return self._without_marks(self._names[0])
        columns = [
            graph.to_float(coded[feature]) if feature in coded else self.cells(feature)
            for feature in features.tolist()
        ]
        return graph("Concat", *map(graph.to_column, columns), axis=1)

    def _without_marks(self, numbers: str) -> str:
        """With NaN for the numbers that the training file's reader was told are missing."""
        graph = self._graph
        for mark in sorted(e for e in self._schema.missing_values if not isinstance(e, str)):
            numbers = graph("Where", graph("Equal", numbers, float(mark)), np.nan, numbers)
        return numbers

    def _dtype(self, feature: int) -> np.dtype:
        if feature in self._schema.texts:
            return np.dtype(object)
        values = self._schema.categories.get(feature, np.empty(0))
        is_huge = values.dtype.kind in "iu" and (np.abs(values) > EXACT_INTEGERS).any()
        return values.dtype if values.dtype == object else np.dtype("i8" if is_huge else "f8")


def _takes_a_matrix(schema: Schema) -> bool:
    return not (schema.names or schema.categories or schema.texts)
