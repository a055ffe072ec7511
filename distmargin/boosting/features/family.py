"""The seam between a family of derived columns and all that uses them.

A family is one subclass of `Derived`. It proposes *recipes*, fits them, computes their columns and
saves them. The tuner decides which to keep, and contributions go to a recipe's source columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from distmargin._types import Array
from distmargin.boosting.validation.folds import N_FOLDS
from distmargin.boosting.validation.observations import Observations
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.one_row import Row
from distmargin.data.schema import Schema
from distmargin.data.table import Table
from distmargin.model_file import ModelFile

ALL_FOLDS = N_FOLDS  # in place of a fold, for a new row


class Recipe(NamedTuple):
    """What to derive from which input columns."""

    kind: str
    sources: tuple[int, ...]


# Recipes that are kept or left together.
Proposal = tuple[Recipe, ...]


class Evidence(NamedTuple):
    """What a family may know of the input columns when it proposes. It is alike on all ranks."""

    schema: Schema
    gains: Array  # (inputs,): in a short trial
    n_edges: Array  # (inputs,)
    max_bins: int  # of a numeric column; 255 where the user has fixed them, since they must stay
    is_free: Array  # (inputs,): neither left out nor under a monotonic constraint
    codes: frozenset[int]  # numeric columns that may be ids: many whole numbers, which repeat
    n_independent: float  # rows, or groups
    text_features: frozenset[int] | None  # the user's choice, if there is one
    kept: tuple[Recipe, ...] = ()  # by the tuner so far. It must not change the number of lists


class TrainingRows(NamedTuple):
    """One rank's rows, from which recipes are fitted."""

    observations: Observations
    folds: Array  # uint8 (rows,)
    responses: Array | None  # see `Objective.responses`
    collective: Collective
    threads: Threads


@dataclass(frozen=True, eq=False)
class Derived(ABC):
    """The columns of one fitted recipe. They travel to workers with the model."""

    recipe: Recipe

    kinds: ClassVar[tuple[str, ...]]
    # Then a training row's columns leave out its own fold, and only the ranks that fitted them
    # can compute those.
    learns_from_rows: ClassVar[bool] = False
    has_all_bins: ClassVar[bool] = False  # whatever `max_bins` is
    has_exclusive_kinds: ClassVar[bool] = False  # so one replaces another of the same sources

    @staticmethod
    @abstractmethod
    def propose(evidence: Evidence) -> list[list[Proposal]]:
        """Lists of proposals that compete with each other, in the order in which to try them."""

    @staticmethod
    def expect(evidence: Evidence) -> list[Recipe]:
        """What helps so often that any gain in a trial will do."""
        return []

    @staticmethod
    def presume(evidence: Evidence) -> list[Recipe]:
        """What a fit takes where it runs no trials."""
        return []

    @staticmethod
    @abstractmethod
    def accepts(recipe: Recipe, schema: Schema) -> bool:
        """Whether its sources are of the number and the types that it needs."""

    @classmethod
    def fit(cls, recipes: Sequence[Recipe], rows: TrainingRows) -> list[Self]:
        """Every rank must call this, and gets the same bits."""
        return [cls(recipe) for recipe in recipes]

    @abstractmethod
    def names(self, schema: Schema) -> list[str]:
        """Of its columns."""

    def title(self, schema: Schema) -> str:
        names = schema.display_names()
        return f"{self.recipe.kind}({', '.join(names[each] for each in self.recipe.sources)})"

    @property
    def width(self) -> int:
        return 1

    def edges(self) -> Array | None:
        """The bin edges of each of its columns, if quantiles would serve badly."""
        return None

    @abstractmethod
    def compute(self, table: Table, start: int, stop: int, folds: Array | None) -> Array:
        """(width, rows). Training rows give their `folds`."""

    @abstractmethod
    def compute_row(self, row: Row) -> Sequence[float]:
        """The same bits for one new row, in microseconds."""

    def direct_effect(self) -> tuple[float, float]:
        """The factor with which its columns add to the scores, one to each; and its gain."""
        return 0.0, 0.0

    def relearnt(self) -> Recipe:
        """What a warm start fits to new rows, beside this."""
        return self.recipe

    def without_fold(self, fold: int) -> Self:
        """For a fit that holds this fold out, whose training rows must not learn from it."""
        return self

    def for_new_rows(self) -> Self:
        """Without what only the training rows need."""
        return self

    def arrays(self) -> dict[str, Array]:
        """All that `read` needs beside the recipe."""
        return {}

    @classmethod
    def read(cls, recipe: Recipe, file: ModelFile, prefix: str, schema: Schema) -> Self:
        """From `arrays`, whose names follow `prefix` in the file. Check every index."""
        return cls(recipe)
