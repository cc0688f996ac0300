"""onnxslim as a backend."""

from __future__ import annotations

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it folds constants with ONNX Runtime
import onnxslim

from opcheck.runner.backends.rewrite import Optimiser
from opcheck.support import kit


class OnnxSlimBackend(Optimiser):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        super().__init__(onnxslim.slim, options)

    def versions(self) -> dict[str, str]:
        return {"onnxslim": onnxslim.__version__}
