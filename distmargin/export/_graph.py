"""Writing an ONNX graph as a sequence of calls."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from distmargin._types import Array
from distmargin._version import __version__

ROWS = "rows"

_ML = "ai.onnx.ml"
_ML_OPERATORS = {"LabelEncoder", "TreeEnsemble"}
# The first with TreeEnsemble, whose splits test sets and whose sums are float64.
_OPSETS = {"": 21, _ML: 5}
_IR_VERSION = 10
_MAX_BYTES = 2**31 - 1  # of a protobuf message


class Graph:
    """A value is named by a string. An operand that is no string becomes a constant."""

    def __init__(self, reserved: Iterable[str]) -> None:
        """No inner value takes a `reserved` name."""
        self._model = onnx.ModelProto(
            ir_version=_IR_VERSION,
            opset_import=[helper.make_opsetid(*each) for each in _OPSETS.items()],
            producer_name="distmargin",
            producer_version=__version__,
        )
        self._graph = self._model.graph
        taken = set(reserved)
        self._names = (name for i in itertools.count() if (name := f"v{i}") not in taken)

    def input(self, name: str, dtype: DTypeLike, *width: int) -> str:
        self._graph.input.append(_typed(name, dtype, width))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *width: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_typed(name, dtype, width))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add an operator and return its result. An array attribute becomes a tensor."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        node = self._graph.node.add(op_type=operator, input=inputs, output=[next(self._names)])
        node.domain = _ML if operator in _ML_OPERATORS else ""
        for name, value in attributes.items():
            if isinstance(value, list):  # make_attribute would check millions of items, one by one
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=value)
            else:
                is_array = isinstance(value, np.ndarray)
                value = numpy_helper.from_array(value) if is_array else value
                node.attribute.append(helper.make_attribute(name, value))
        return str(node.output[0])

    def to_float(self, value: Any) -> str:
        return self("Cast", value, to=onnx.TensorProto.DOUBLE)

    def to_index(self, value: str) -> str:
        return self("Cast", value, to=onnx.TensorProto.INT64)

    def to_column(self, vector: str) -> str:
        return self("Unsqueeze", vector, [1])

    def look_up(self, value: str, keys: Array, results: Array, default: int) -> str:
        """The integer in `results` at the position of each value's key, or else `default`."""
        return self(
            "LabelEncoder",
            value,
            keys_tensor=keys,
            values_tensor=results.astype(np.int64),
            default_tensor=np.array([default], np.int64),
        )

    def search_sorted(self, rising: Array, value: str) -> str:
        """How many of the integers in `rising` are at most each value, by bisection."""
        n_steps = len(rising).bit_length()
        padded = np.full(2**n_steps, np.iinfo(np.int64).max)
        padded[1 : len(rising) + 1] = rising
        table, count = self._constant(padded), self._constant(np.zeros((), np.int64))
        for step in 2 ** np.arange(n_steps)[::-1]:
            further = self("Add", count, step)
            is_passed = self("LessOrEqual", self("Gather", table, further), value)
            count = self("Where", is_passed, further, count)
        return count

    def finish(self, name: str, metadata: dict[str, str]) -> onnx.ModelProto:
        self._graph.name = name
        helper.set_model_props(self._model, metadata)
        return self._model

    def _constant(self, value: Array) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def check_size(n_bytes: int) -> None:
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"This model would take about {n_bytes / 2**30:.1f} GiB, and an ONNX file holds 2. "
            "Train fewer or smaller trees."
        )


def _typed(name: str, dtype: DTypeLike, width: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, [ROWS, *width])
