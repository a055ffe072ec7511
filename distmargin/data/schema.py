"""What a model knows about its inputs: columns, categories and classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.data import columns
from distmargin.data.part import as_matrix, column_at, column_names, each_column
from distmargin.data.table import ColumnTable, DenseTable, SparseTable, Table

MAX_CLASSES = 1000
MAX_CATEGORIES = 100_000
MAX_FEATURES = 2**27


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None
    categories: dict[int, Array]  # the sorted values of each categorical column
    classes: Array

    def name_of(self, feature: int) -> str:
        """A column as messages name it."""
        return repr(self.names[feature]) if self.names else str(feature)

    def align(self, features: Any, owner: str = "the model") -> Any:
        """The training columns of `features`, matched by name where both sides have names."""
        matrix = as_matrix(features)
        names = column_names(matrix)
        if self.names and names and names != self.names:
            position = {name: index for index, name in enumerate(names)}
            absent = [name for name in self.names if name not in position]
            if absent:
                raise ValueError(
                    f"X lacks the training columns {absent[:10]}. Add them, under the names in "
                    "feature_names_in_."
                )
            return matrix.iloc[:, [position[name] for name in self.names]]
        if matrix.shape[1] != self.n_features:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {owner} is expecting {self.n_features} "
                "features as input."
            )
        return matrix

    def table(self, matrix: Any) -> Table:
        """Code an aligned matrix. A category that training did not see counts as missing."""
        coded = {feature: self._codes(matrix, feature) for feature in self.categories}
        if hasattr(matrix, "indptr"):
            return SparseTable(matrix, coded)
        if isinstance(matrix, np.ndarray) and matrix.dtype.kind in "biuf" and not coded:
            return DenseTable(matrix)
        return ColumnTable(
            [
                coded[feature]
                if feature in coded
                else columns.as_numbers(column, self.name_of(feature))
                for feature, column in enumerate(each_column(matrix))
            ]
        )

    def _codes(self, matrix: Any, feature: int) -> Array:
        name = f"Column {self.name_of(feature)}"
        codes = columns.encode(column_at(matrix, feature), self.categories[feature], name)
        return np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))

    def to_json(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "names": self.names,
            "categories": {str(key): values_to_json(each) for key, each in self.categories.items()},
            "classes": values_to_json(self.classes),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        schema = cls(
            int(saved["n_features"]),
            tuple(saved["names"]) if saved["names"] else None,
            {int(key): values_from_json(each) for key, each in saved["categories"].items()},
            values_from_json(saved["classes"]),
        )
        if (
            (schema.names and len(schema.names) != schema.n_features)
            or not all(isinstance(name, str) for name in schema.names or ())
            or not all(0 <= feature < schema.n_features for feature in schema.categories)
        ):
            raise ValueError("the schema contradicts itself")
        if not (
            1 <= schema.n_features <= MAX_FEATURES
            and 2 <= len(schema.classes) <= MAX_CLASSES
            and all(len(values) <= MAX_CATEGORIES for values in schema.categories.values())
        ):
            raise ValueError("the number of features, classes or categories is impossible")
        for values in (schema.classes, *schema.categories.values()):
            if not ((values == values).all() and (values[:-1] < values[1:]).all()):
                raise ValueError("the classes or categories are not distinct and sorted")
        return schema


def values_to_json(values: Array) -> dict[str, Any]:
    return {"dtype": values.dtype.name, "values": values.tolist()}


def values_from_json(saved: dict[str, Any]) -> Array:
    dtype = np.dtype(saved["dtype"])
    if dtype.kind not in "biufO":
        raise ValueError(f"labels and categories cannot have the type {dtype}")
    by_kind: dict[str, set[type]] = {"b": {bool}, "f": {int, float}, "O": {str}}
    kinds = by_kind.get(dtype.kind, {int})
    if not (isinstance(saved["values"], list) and set(map(type, saved["values"])) <= kinds):
        raise ValueError(f"some labels or categories are not of the type {dtype}")
    return np.array(saved["values"], dtype)
