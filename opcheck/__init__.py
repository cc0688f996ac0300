"""Tells ONNX runtimes and compilers which operators, opsets and dtypes they get right."""

import os

# Official builds of onnxruntime report to Microsoft as they load, before any call can turn that off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
