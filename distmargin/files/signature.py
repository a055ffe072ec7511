"""What a model expects of a file, and the part of that which `train` adds to the model file."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from distmargin._types import Array
from distmargin.estimators.access import accept_days, mark_missing, save_annotated, schema_of
from distmargin.estimators.loading import load_annotated
from distmargin.files.conversion import Column, Kind
from distmargin.files.options import ReadOptions

_KEY = "training_file"


@dataclass(frozen=True)
class Origin:
    """How the training file was read. A model that was trained in Python has the defaults."""

    label: str | None = None
    columns: list[str] = field(default_factory=list)  # all of them, in the file's order
    has_header: bool = True
    dates: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    not_missing: list[str] = field(default_factory=list)
    first_index: int | None = None

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "Origin":
        if (saved := header.get(_KEY)) is None:
            return cls()
        lists = ("columns", "dates", "missing", "not_missing")
        return cls(
            label=str(saved["label"]),
            has_header=bool(saved["has_header"]),
            first_index={None: None, 0: 0, 1: 1}[saved["first_index"]],
            **{name: [str(each) for each in saved[name]] for name in lists},
        )

    def applied_to(self, options: ReadOptions) -> ReadOptions:
        """What was missing in training is missing in every later file."""
        return replace(
            options,
            missing=(*self.missing, *options.missing),
            not_missing=(*self.not_missing, *options.not_missing),
        )


@dataclass(frozen=True)
class Signature:
    n_features: int
    names: tuple[str, ...] | None
    categories: dict[int, Array]
    classes: Array
    allows_missing: bool
    origin: Origin
    dates: Collection[int] = ()  # the features that the model itself knows as dates

    @classmethod
    def of(cls, model: Any, origin: Origin) -> "Signature":
        schema = schema_of(model)
        return cls(
            schema.n_features,
            schema.given_names,
            schema.categories,
            schema.classes,
            allows_missing(model),
            origin,
            {feature for feature, kind in schema.times.items() if kind == "date"},
        )

    def kind_of(self, feature: int) -> Kind:
        if feature in self.categories:
            return _kind_of(self.categories[feature])
        was_date = self.names and self.names[feature] in self.origin.dates
        return "date" if was_date or feature in self.dates else "number"

    def feature(self, feature: int, position: int, name: str) -> Column:
        kind = self.kind_of(feature)
        known = _known(self.categories.get(feature, np.empty(0)))
        is_category = feature in self.categories
        return Column(position, name, kind, known, not (self.allows_missing or is_category))

    def label(self, position: int, name: str) -> Column:
        return Column(
            position, name, _kind_of(self.classes), _known(self.classes, str), is_label=True
        )


def allows_missing(model: Any) -> bool:
    return bool(model.__sklearn_tags__().input_tags.allow_nan)


def _kind_of(values: Array) -> Kind:
    return "text" if values.dtype == object or not len(values) else "code"


def _known(values: Array, kind: type = object) -> Collection[Any]:
    return frozenset(each for each in values.tolist() if isinstance(each, kind))


def save_model(model: Any, origin: Origin, path: str) -> None:
    mark_missing(model, origin.missing)
    save_annotated(model, path, {_KEY: asdict(origin)})


def load_model(path: str) -> tuple[Any, Origin]:
    try:
        model, origin = load_annotated(path, Origin.from_header)
    except (FileNotFoundError, IsADirectoryError):
        raise ValueError(f"There is no model file at {path}. Check the path.") from None
    accept_days(model)
    return model, origin
