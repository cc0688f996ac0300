"""ONNX Runtime's WebAssembly build, under node, as a backend: `onnxruntime-web`. `ort_web.js` serves it."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from opcheck.runner.backends import ort_refusals, serve, tensors_only
from opcheck.support import kit

_DTYPES = tensors_only.NUMPY_REALS | {"string", "int4", "uint4"}
_LEVELS = {"none": "disabled", "basic": "basic", "extended": "extended", "all": "all"}
# NOT_IMPLEMENTED, and a type that the JavaScript API cannot return.
_REFUSAL = re.compile(r"ERROR_CODE: 9,|^unsupported (data )?type: ")


class OnnxRuntimeWebBackend(serve.ServedBackend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        settings = kit.settings_of(options, node="node", folder=".", opt_level="all")
        if settings["opt_level"] not in _LEVELS:
            raise kit.UsageError(f"opt_level is {settings['opt_level']!r}. Choose from {', '.join(_LEVELS)}.")
        if not shutil.which(settings["node"]):
            raise kit.UnavailableError(f"backend onnxruntime-web: {settings['node']} is not installed.")
        script = str(Path(__file__).with_suffix(".js"))
        words = [
            settings["node"],
            script,
            settings["folder"],
            _LEVELS[settings["opt_level"]],
        ]
        self.start("onnxruntime-web", words, options)

    def prepare(self, model: ModelProto) -> kit.Prepared:
        tensors_only.check("onnxruntime-web", (*kit.fed_inputs(model.graph), *model.graph.output), _DTYPES)
        with kit.refusals(_is_refusal):
            prepared = super().prepare(model)
        return replace(prepared, run=kit.refusals(_is_refusal)(prepared.run))


def _is_refusal(error: Exception) -> bool:
    message = str(error) if isinstance(error, kit.ReportedError) else ""
    return bool(_REFUSAL.search(message) or ort_refusals.IN_WORDS.search(message))
