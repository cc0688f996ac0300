"""onnxslim as a backend."""

from __future__ import annotations

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it folds constants with ONNX Runtime
import onnxslim

from opcheck.runner.backends.rewrite_pass import Pass
from opcheck.support import kit


class OnnxSlimPass(Pass):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        super().__init__(onnxslim.slim, options)

    def versions(self) -> dict[str, str]:
        return {"onnxslim": onnxslim.__version__}
