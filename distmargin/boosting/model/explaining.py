"""What a fitted booster says of its own predictions. Each class here travels to workers."""

from dataclasses import dataclass

import numpy as np

from distmargin._types import Array
from distmargin.boosting.model.boosted import BoostedModel
from distmargin.compute.threads import Threads
from distmargin.data.table import Table
from distmargin.trees.shapley import shapley_values


def has_leaf_weights(model: BoostedModel) -> bool:
    return not np.isnan(model.forest.weights).any()


@dataclass(frozen=True)
class TreeContributions:
    model: BoostedModel

    def __post_init__(self) -> None:
        if not has_leaf_weights(self.model):
            raise ValueError(
                "Contributions need each leaf's training weight, and this model has trees from a "
                "release that did not keep it. Fit the model again, without warm_start: "
                "sklearn.base.clone(model).fit(X, y)."
            )

    def starting_from(self, init_score: Array) -> "TreeContributions":
        return TreeContributions(self.model.starting_from(init_score))

    def scores(self, table: Table, threads: Threads) -> Array:
        """The margins' parts, flat: (rows, (inputs + 1) * classes), or one part for two classes."""
        forest, derived = self.model.forest, self.model.derived
        leaves, m, objective = forest.leaf_values, forest.n_classes, self.model.objective
        is_binary = m == 2 and objective.is_centred
        values = leaves.values.astype(np.float64) * self.model.scale
        if is_binary:  # explain f_1 - f_0 alone
            is_pair = values.shape[1] == 2
            values = np.diff(values) if is_pair else values * (2.0 * leaves.classes[:, None] - 1)
            leaves = leaves._replace(classes=np.zeros_like(leaves.classes))
        inputs = np.arange(table.n_features)
        sources = np.vstack([np.column_stack([inputs, inputs]), derived.sources])
        out = np.zeros((table.n_rows, len(inputs) + 1, 1 if is_binary else m))
        leaves = leaves._replace(values=values)
        shapley_values(forest, leaves, sources, derived.extend(table), out, threads)
        for _, part in derived.direct:
            direct = part.compute(table, 0, table.n_rows, None).T.astype(np.float64)
            direct *= part.direct_effect()[0] * self.model.scale
            out[:, part.recipe.sources[0]] += np.diff(direct) if is_binary else direct
        if self.model.offsets is not None:
            given = self.model.offsets * self.model.scale
            out[:, -1] += np.diff(given) if is_binary else given
        if not objective.is_centred:
            out *= objective.spreads
            out[:, -1] += objective.margins(np.zeros((1, m)))
        elif m > 2:  # as the margins are
            out -= out.mean(axis=2, keepdims=True)
        return out.reshape(len(out), out.shape[1] * out.shape[2])


@dataclass(frozen=True)
class LeafNumbers:
    model: BoostedModel

    def scores(self, table: Table, threads: Threads) -> Array:
        """int32 (rows, trees)."""
        return self.model.forest.leaves(self.model.derived.extend(table), threads)
