"""What a model expects of a file, and the part of that which `train` adds to the model file."""

from dataclasses import asdict, dataclass, field
from typing import Any, cast

import numpy as np

from distmargin._types import Array
from distmargin.data.schema import Schema
from distmargin.estimators.access import amend_schema, init_columns, save_annotated, schema_of
from distmargin.estimators.loading import load_annotated
from distmargin.files.conversion import Column, Kind

_KEY = "training_file"


@dataclass(frozen=True)
class Origin:
    """How the training file was read. A model that was trained in Python has the defaults."""

    label: str | None = None  # unless there were several, whose names the schema has
    columns: list[str] = field(default_factory=list)  # all of them, in the file's order
    has_header: bool = True
    dates: list[str] = field(default_factory=list)
    not_missing: list[str] = field(default_factory=list)
    first_index: int | None = None
    day_first: dict[str, bool] = field(default_factory=dict)  # where the dates settled it

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "Origin":
        if (saved := header.get(_KEY)) is None:
            return cls()
        return cls(
            label=None if saved["label"] is None else str(saved["label"]),
            has_header=bool(saved["has_header"]),
            first_index={None: None, 0: 0, 1: 1}[saved["first_index"]],
            day_first=dict(saved.get("day_first", ())),
            **{name: list(map(str, saved[name])) for name in ("columns", "dates", "not_missing")},
        )


@dataclass(frozen=True)
class Signature:
    schema: Schema
    origin: Origin
    allows_missing: bool
    init_score: tuple[str, ...] | None = None  # its columns; none if Python gave the values

    @classmethod
    def of(cls, model: Any, origin: Origin) -> "Signature":
        return cls(schema_of(model), origin, allows_missing(model), init_columns(model))

    @property
    def n_labels(self) -> int:
        return 1 if self.schema.task == "classes" else len(self.schema.classes)

    @property
    def label_names(self) -> list[str]:
        """As far as they are known."""
        if self.n_labels > 1:
            return [each for each in self.schema.classes.tolist() if isinstance(each, str)]
        return [] if self.origin.label is None else [self.origin.label]

    @property
    def suffixes(self) -> list[str]:
        """What tells apart the output's columns of each label."""
        return [f"_{each}" for each in self.schema.classes] if self.n_labels > 1 else [""]

    def feature(self, feature: int, position: int = 0, name: str = "") -> Column:
        if kind := self.schema.times.get(feature):
            return Column(position, name, cast(Kind, kind), np.empty(0))
        if feature in self.schema.texts or feature in self.schema.worded:
            listed = frozenset(self.schema.categories.get(feature, ()))
            is_typed = feature in self.schema.typed
            return Column(position, name, "text", as_learnt=None if is_typed else listed)
        if (known := self.schema.categories.get(feature)) is not None:
            return Column(position, name, _kind_of(known), known)
        return Column(position, name, "number", np.empty(0), not self.allows_missing)

    def label(self, position: int, name: str = "") -> Column:
        if self.schema.task != "classes":
            return Column(position, name, "number", np.empty(0), is_label=True)
        classes = self.schema.classes
        return Column(position, name, _kind_of(classes), classes, is_label=True)

    def name_of(self, feature: int) -> str | int:
        """Features without names are numbered as the training file was."""
        names = self.schema.given_names
        return names[feature] if names else feature + (self.origin.first_index or 0)


def allows_missing(model: Any) -> bool:
    return bool(model.__sklearn_tags__().input_tags.allow_nan)


def _kind_of(values: Array) -> Kind:
    return "text" if values.dtype == object or not len(values) else "code"


def save_model(model: Any, planned: Signature, path: str) -> None:
    schema = planned.schema
    amend_schema(
        model,
        missing=schema.missing,
        typed=schema.typed.intersection(schema_of(model).string_features),
        typed_marks=schema.typed_marks,
        class_order=schema.class_order,
    )
    save_annotated(model, path, {_KEY: asdict(planned.origin)})


def load_model(path: str) -> tuple[Any, Signature]:
    try:
        model, origin = load_annotated(path, Origin.from_header)
    except (FileNotFoundError, IsADirectoryError):
        raise ValueError(f"There is no model file at {path}. Check the path.") from None
    return model, Signature.of(model, origin)
