"""The optimiser of onnxscript as a backend."""

from __future__ import annotations

import onnxscript.optimizer

from opcheck.runner.backends.rewrite_pass import Pass
from opcheck.support import kit


class OnnxScriptPass(Pass):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        super().__init__(onnxscript.optimizer.optimize, options)

    def versions(self) -> dict[str, str]:
        return {"onnxscript": onnxscript.__version__}
