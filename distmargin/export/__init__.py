"""Fitted models as ONNX graphs, which predict from raw columns without Python."""

from distmargin._extras import importing

with importing("onnx", "onnx", "Exporting"):
    import onnx as _onnx  # noqa: F401

from distmargin.export._model import to_onnx

__all__ = ["to_onnx"]
