"""Tells ONNX runtimes and compilers which operators, opsets and dtypes they get right."""

__version__ = "0.1.0"
