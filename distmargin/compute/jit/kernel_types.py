"""The argument types for which kernels are compiled, and their form in JSON."""

import ast
import pkgutil
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

Signature: TypeAlias = tuple[Any, ...]


def writable(kind: Any) -> Any:
    """The same type, with no array in it read-only."""
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseTuple):
        named = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([writable(each) for each in kind], named)
    return kind


def to_json(kind: Any) -> Any:
    """A number is `int64`, an array `int64 2C`, and a tuple a list that starts with its class."""
    if isinstance(kind, types.BaseTuple):
        named = getattr(kind, "instance_class", tuple)
        return [f"{named.__module__}:{named.__qualname__}", *map(to_json, kind)]
    if isinstance(kind, types.Array):
        return f"{as_dtype(kind.dtype)} {kind.ndim}{kind.layout}"
    return str(kind)


def from_json(described: Any) -> Any:
    if isinstance(described, list):
        named = pkgutil.resolve_name(described[0])
        members = [from_json(each) for each in described[1:]]
        return types.BaseTuple.from_types(members, None if named is tuple else named)
    element, _, shape = described.rpartition(" ")
    if not element:
        return types.none if described == "none" else numba.from_dtype(np.dtype(described))
    dtype = np.dtype(element if element.isalnum() else ast.literal_eval(element))
    return types.Array(numba.from_dtype(dtype), int(shape[:-1]), shape[-1])
