"""XGBoost's trees as plain arrays.

Unlike a booster they can be sent a round at a time, joined, cut short, checked index by index,
and read under any version of XGBoost.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xgboost

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require
from distmargin.xgboost import _ubjson

# One entry for each node, under XGBoost's own names. A right child follows its left sibling.
_NODE_FIELDS = {
    "left_children": np.int32,  # within the tree; -1 at a leaf
    "split_indices": np.int32,
    "split_conditions": np.float32,  # a threshold, or a leaf's value
    "default_left": np.uint8,
    "base_weights": np.float32,
    "loss_changes": np.float32,
    "sum_hessian": np.float32,
}
_NO_PARENT = 2**31 - 1
# XGBoost walks trees by recursion, so a deeper one could overflow the stack.
_LOG2_MAX_DEPTH = 13


@dataclass(frozen=True)
class Trees:
    """Trees in boosting order: each round has one for each class."""

    sizes: Array  # nodes in each tree
    nodes: dict[str, Array]  # `_NODE_FIELDS`, and "category_counts"
    categories: Array  # those that go right, node after node

    @classmethod
    def of(cls, booster: xgboost.Booster) -> Self:
        model = _ubjson.loads(booster.save_raw("ubj"))["learner"]["gradient_booster"]["model"]
        return cls.join([cls._of_tree(tree) for tree in model["trees"]])

    @classmethod
    def _of_tree(cls, tree: dict[str, Any]) -> Self:
        nodes = {name: np.asarray(tree[name], dtype) for name, dtype in _NODE_FIELDS.items()}
        counts = np.zeros(len(nodes["left_children"]), np.int32)
        counts[tree["categories_nodes"]] = tree["categories_sizes"]
        nodes["category_counts"] = counts
        return cls(np.array([len(counts)], np.int64), nodes, tree["categories"])

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([each.sizes for each in pieces]),
            {
                name: np.concatenate([each.nodes[name] for each in pieces])
                for name in pieces[0].nodes
            },
            np.concatenate([each.categories for each in pieces]),
        )

    def split(self, count: int) -> list[Self]:
        """Views of `count` trees each."""
        node_starts = np.cumsum([0, *self.sizes])[::count]
        counts = np.add.reduceat(self.nodes["category_counts"], node_starts[:-1], dtype=np.int64)
        category_starts = np.cumsum([0, *counts])
        return [
            type(self)(
                self.sizes[i * count : (i + 1) * count],
                {name: values[start:stop] for name, values in self.nodes.items()},
                self.categories[category_starts[i] : category_starts[i + 1]],
            )
            for i, (start, stop) in enumerate(itertools.pairwise(node_starts))
        ]

    def with_new_categories(self, old: Schema, new: Schema) -> Self:
        """The same trees under a schema with more categories, which go on as missing values did."""
        if all(len(new.categories[i]) == len(each) for i, each in old.categories.items()):
            return self
        counts, features = self.nodes["category_counts"].copy(), self.nodes["split_indices"]
        splits = np.flatnonzero(counts)
        sets = np.split(self.categories, np.cumsum(counts[splits])[:-1])
        for index, node in enumerate(splits):
            if not self.nodes["default_left"][node]:
                first, end = (len(each.categories[features[node]]) for each in (old, new))
                sets[index] = np.append(sets[index], np.arange(first, end, dtype=np.int32))
                counts[node] += end - first
        return type(self)(
            self.sizes, self.nodes | {"category_counts": counts}, np.concatenate(sets)
        )

    @property
    def leaves(self) -> Array:
        """How many each tree has."""
        return np.asarray((self.sizes + 1) // 2)

    @property
    def most_leaves(self) -> int:
        return int(self.leaves.max())

    def least_gains(self) -> Array:
        """The gain of each tree's weakest split, or infinity if it has none."""
        gains = np.where(self.nodes["left_children"] >= 0, self.nodes["loss_changes"], np.inf)
        return np.minimum.reduceat(gains, np.cumsum(self.sizes) - self.sizes, dtype=np.float64)

    def gains(self, n_features: int) -> Array:
        """The total gain of each feature's splits."""
        splits = self.nodes["left_children"] >= 0
        features, gains = self.nodes["split_indices"][splits], self.nodes["loss_changes"][splits]
        return np.bincount(features, gains, n_features).astype(np.float64)

    def documents(self, n_features: int) -> list[dict[str, Any]]:
        """The trees as XGBoost's model format lists them."""
        return [tree._document(number, n_features) for number, tree in enumerate(self.split(1))]

    def _document(self, number: int, n_features: int) -> dict[str, Any]:
        left, counts = self.nodes["left_children"], self.nodes["category_counts"]
        splits, categorical = np.flatnonzero(left >= 0), np.flatnonzero(counts)
        parents = np.full(len(left), _NO_PARENT, np.int32)
        parents[left[splits]] = parents[left[splits] + 1] = splits
        sizes = counts[categorical].astype(np.int64)
        return {
            **{name: self.nodes[name] for name in _NODE_FIELDS},
            "id": number,
            "right_children": np.where(left < 0, left, left + 1),
            "parents": parents,
            "split_type": (counts > 0).astype(np.uint8),
            "categories": self.categories,
            "categories_nodes": categorical.astype(np.int32),
            "categories_segments": np.cumsum(sizes) - sizes,
            "categories_sizes": sizes,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(n_features),
                "num_nodes": str(len(left)),
                "size_leaf_vector": "1",
            },
        }

    def to_arrays(self) -> dict[str, Array]:
        return {"tree_sizes": self.sizes, "categories": self.categories, **self.nodes}

    @classmethod
    def read(cls, file: ModelFile, schema: Schema) -> Self:
        """Read and check trees, because XGBoost trusts the indices in a model."""
        counts = file.array("category_counts", np.int32, None)
        nodes = {name: file.array(name, dtype, len(counts)) for name, dtype in _NODE_FIELDS.items()}
        trees = cls(
            file.array("tree_sizes", np.int64, None),
            {**nodes, "category_counts": counts},
            file.array("categories", np.int32, None),
        )
        trees._check_shapes(len(schema.classes))
        trees._check_splits(schema)
        return trees

    def _check_shapes(self, n_classes: int) -> None:
        sizes, left = self.sizes, self.nodes["left_children"].astype(np.int64)
        require(len(sizes) and len(sizes) % n_classes == 0, "a round lacks trees")
        require(
            sizes.min() > 0 and sizes.max() <= len(left) == sizes.sum(), "tree sizes do not add up"
        )
        roots = np.cumsum(sizes) - sizes
        splits = np.flatnonzero(left != -1)
        tree = np.repeat(np.arange(len(sizes)), sizes)[splits]
        first = left[splits] + roots[tree]
        require(
            ((first > splits) & (left[splits] + 1 < sizes[tree])).all(), "a child is out of range"
        )
        arrivals = np.bincount(np.concatenate([roots, first, first + 1]), minlength=len(left))
        require((arrivals == 1).all(), "the nodes do not form trees")
        ancestors = np.arange(len(left))
        ancestors[first] = ancestors[first + 1] = splits
        for _ in range(_LOG2_MAX_DEPTH):
            ancestors = ancestors[ancestors]
        require(np.array_equal(ancestors, np.repeat(roots, sizes)), "a tree is too deep")

    def _check_splits(self, schema: Schema) -> None:
        features, counts = self.nodes["split_indices"], self.nodes["category_counts"]
        is_leaf = self.nodes["left_children"] < 0
        require(features.min() >= 0 and features.max() < schema.n_features, "a feature is unknown")
        require(np.isfinite(self.nodes["split_conditions"][is_leaf]).all(), "a leaf is not finite")
        require(self.nodes["default_left"].max() <= 1, "a direction is unknown")
        require(
            counts.min() >= 0
            and counts.sum(dtype=np.int64) == len(self.categories)
            and not counts[is_leaf].any(),
            "category counts do not add up",
        )
        used, position = np.unique(np.repeat(features, counts), return_inverse=True)
        limits = np.array([len(schema.categories.get(each, ())) for each in used.tolist()], int)
        require(
            ((self.categories >= 0) & (self.categories < limits[position])).all(),
            "a category is unknown",
        )
