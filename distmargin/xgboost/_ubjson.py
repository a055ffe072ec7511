"""Universal Binary JSON, as far as XGBoost's model format uses it.

A large model has millions of numbers, which take seconds as JSON text. Here they stay arrays.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

_NUMBERS: dict[bytes, np.dtype[Any]] = {
    b"i": np.dtype(">i1"),
    b"U": np.dtype(">u1"),
    b"I": np.dtype(">i2"),
    b"l": np.dtype(">i4"),
    b"L": np.dtype(">i8"),
    b"d": np.dtype(">f4"),
    b"D": np.dtype(">f8"),
}
_MARKERS = {dtype: marker for marker, dtype in _NUMBERS.items()}


def loads(document: bytes | bytearray) -> Any:
    """Decode what XGBoost has just written. This is no parser for files from elsewhere."""
    stream = io.BytesIO(document)

    def numbers(marker: bytes, count: int) -> Any:
        dtype = _NUMBERS[marker]
        values = np.frombuffer(stream.read(count * dtype.itemsize), dtype)
        return values.astype(dtype.newbyteorder("="))

    def text(marker: bytes) -> str:
        return stream.read(value(marker)).decode()

    def value(marker: bytes) -> Any:
        if marker == b"{":
            keys = iter(lambda: stream.read(1), b"}")
            return {text(key): value(stream.read(1)) for key in keys}
        if marker == b"[":
            element = stream.read(2)[:1] if stream.read(1) == b"$" else None  # "$type#" or "#"
            count = value(stream.read(1))
            if element:
                return numbers(element, count)
            return [value(stream.read(1)) for _ in range(count)]
        return text(stream.read(1)) if marker == b"S" else numbers(marker, 1).item()

    return value(stream.read(1))


def dumps(document: Any) -> bytearray:
    """Encode dicts, lists, strings, integers and one-dimensional arrays."""
    return bytearray().join(_pieces(document))


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for key, member in value.items():
            yield _text(key)
            yield from _pieces(member)
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _integer(len(value))
        for member in value:
            yield from _pieces(member)
    elif isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder(">")
        yield b"[$" + _MARKERS[dtype] + b"#" + _integer(len(value))
        yield value.astype(dtype).tobytes()
    else:
        yield b"S" + _text(value) if isinstance(value, str) else _integer(value)


def _integer(number: int) -> bytes:
    return b"L" + number.to_bytes(8, "big", signed=True)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _integer(len(encoded)) + encoded
