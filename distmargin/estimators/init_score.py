"""`init_score` in predictions: finding each partition's scores, wherever its rows are."""

from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from distmargin._types import Array
from distmargin.data.context import code_scores
from distmargin.data.part import Part, as_matrix, check_lengths, pick
from distmargin.data.schema import Schema
from distmargin.engines.choice import is_lazy


@dataclass(frozen=True)
class InitScore:
    """It travels to workers. It is in the `names` columns, the last few, or else the `values`."""

    names: tuple[str, ...] = ()
    n_last: int = 0
    values: Any = None  # for each row, or one number for all

    def split(self, features: Any, schema: Schema) -> tuple[Any, Array]:
        """The features without it, and the scores (rows, k)."""
        matrix, given = as_matrix(features), self.values
        if self.names:
            given = pick(matrix, self.names)
            matrix = matrix.drop(columns=self._beside(schema))
        elif self.n_last:
            matrix, given = matrix[:, : -self.n_last], matrix[:, -self.n_last :]
        return matrix, _coded(given, matrix.shape[0], schema)

    def of_row(self, features: Any, schema: Schema) -> Array:
        """The scores of a single row, without the cost of a frame."""
        if not self.names:
            return _coded(self.values, 1, schema)
        if type(features) is dict and all(name in features for name in self.names):
            return _coded([[features[name] for name in self.names]], 1, schema)
        return self.split(features, schema)[1]

    def widened(self, schema: Schema) -> Schema:
        """The columns that an engine must read."""
        if not (schema.names and (more := self._beside(schema))):
            return schema
        names = (*schema.names, *more)
        return replace(schema, names=names, n_features=len(names))

    def _beside(self, schema: Schema) -> list[str]:
        return [name for name in self.names if name not in (schema.column_names or ())]


def columns_of(part: Part) -> tuple[str, ...] | None:
    """Those that a part's `init_score` names: none for values, and None if it has none."""
    if part.init_score is None:
        return None
    named = part.named().get("init_score")
    return named.names if named else ()


def locate(
    X: Any, given: Any, trained_with: tuple[str, ...] | None
) -> tuple[Any, InitScore | None]:
    """The rows, with a lazy `init_score` joined to them, and where it is then."""
    if given is None:
        if trained_with == ():
            raise ValueError(
                "This model was fitted with init_score, and its trees only add to that. Pass "
                "these rows' init_score too, or init_score=0 for the trees' part alone."
            )
        return X, InitScore(trained_with) if trained_with else None
    if names := columns_of(Part(X, init_score=given)):
        return X, InitScore(names)
    if np.isscalar(given) or not is_lazy(X):
        return X, InitScore(values=given)
    if hasattr(X, "chunks"):
        import dask.array as da

        scores = da.asarray(given)
        scores = scores[:, None] if scores.ndim == 1 else scores
        return da.concatenate([X, scores], 1, True), InitScore(n_last=scores.shape[1])
    if dask.is_dask_collection(X) and hasattr(given, "divisions"):
        columns = [given] if given.ndim == 1 else [given[name] for name in given.columns]
        joined = {f"(init_score {i})": each for i, each in enumerate(columns)}
        return X.assign(**joined), InitScore(tuple(joined))
    raise TypeError(
        "The rows of a lazy frame have no order to match separate values by. Put init_score in "
        "the frame, and pass the names of its columns."
    )


def _coded(given: Any, n_rows: int, schema: Schema) -> Array:
    width = 1 if schema.has_one_score else len(schema.classes)
    if np.isscalar(given):
        given = np.full((n_rows, width), given)
    check_lengths(n_rows, len(given), "init_score")
    return code_scores(given).values if n_rows else np.empty((0, width))
