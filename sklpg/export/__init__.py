"""A fitted policy as an ONNX model or as C, to run without Python, or for python-control."""

from ._c import to_c
from ._control import to_control
from ._onnx import to_onnx

__all__ = ["to_c", "to_control", "to_onnx"]
