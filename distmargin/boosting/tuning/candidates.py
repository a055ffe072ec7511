"""What the tuner chooses between, and the columns that each choice has."""

from dataclasses import dataclass

from distmargin.boosting.dataset import Groups, RawRows
from distmargin.boosting.features.columns import DerivedColumns, Features
from distmargin.boosting.features.family import Derived, Recipe
from distmargin.trees.binning.edges import Bins


@dataclass(frozen=True)
class Candidate:
    """What trials can tell apart."""

    max_bins: int
    category_penalty: float
    ignored: frozenset[int]
    recipes: tuple[Recipe, ...] = ()


class CandidateColumns:
    """Fits and bins each column once, for all candidates. Every rank must make every call."""

    def __init__(self, raw: RawRows) -> None:
        self._raw = raw
        self._inputs: dict[int, tuple[Bins, Groups]] = {}
        self._fitted: dict[Recipe, Derived] = {}
        self._bins: dict[tuple[Recipe, int], Bins] = {}

    def fitted(self, recipes: tuple[Recipe, ...]) -> list[Derived]:
        """Those that are new are fitted together, in one pass over the rows."""
        new = [each for each in recipes if each not in self._fitted]
        self._fitted.update(zip(new, self._raw.fit(new), strict=True))
        return [self._fitted[each] for each in recipes]

    def inputs(self, max_bins: int) -> tuple[Bins, Groups]:
        if max_bins not in self._inputs:
            bins = self._raw.input_bins(max_bins)
            self._inputs[max_bins] = bins, self._raw.groups(bins)
        return self._inputs[max_bins]

    def features(self, candidate: Candidate) -> Features:
        most, recipes = candidate.max_bins, candidate.recipes
        new = tuple(each for each in recipes if (each, most) not in self._bins)
        found = self._raw.derived_bins(self.fitted(new), most)
        self._bins.update(zip(((each, most) for each in new), found, strict=True))
        bins = self.inputs(candidate.max_bins)[0].then(
            *(self._bins[each, most] for each in recipes)
        )
        return Features(DerivedColumns(tuple(self.fitted(recipes))), bins)
