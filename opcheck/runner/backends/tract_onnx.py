"""tract as a backend: `tract`."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnx import ModelProto

os.environ["RUST_BACKTRACE"] = "0"  # a trace in every error and panic makes a run many times slower
import tract

from opcheck.runner.backends import tensors_only
from opcheck.support import kit

# Every error is a TractError, so only its words tell a refusal.
_REFUSAL = re.compile(
    r"Unimplemented\(|Unknown DatumType|Unknown scatter reduction|can not be typed"
    r"|\b([Uu]nsupported|not supported|does not support|only .* (is|are) supported)\b"
    # An operand that tract must know when it loads the model.
    r"|\b(as|be|is|expects?) (a )?const(ants?)?\b|Expect constant|are not const|must be a known scalar"
    r"|shape input is variable|Expected dim and value to be determined"
)
_NAME = re.compile(r'".*?"|`.*?`|(?<=Building node ).*')  # from the model, so it may hold any word


class TractBackend(kit.Backend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        name = kit.settings_of(options, runtime="default")["runtime"]
        try:
            self._runtime = tract.runtime_for_name(name)
        except tract.TractError as error:
            raise kit.UnavailableError(f"tract cannot start the runtime {name!r}: {error}") from error

    def prepare(self, model: ModelProto) -> kit.Prepared:
        interface = (*kit.fed_inputs(model.graph), *model.graph.output)
        tensors_only.check("tract", interface, tensors_only.NUMPY_REALS)
        with kit.refusals(_is_refusal), TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(model.SerializeToString())
            runnable = self._runtime.prepare(tract.onnx().load(path).into_model())
        return kit.Prepared(partial(_run, runnable))

    def versions(self) -> dict[str, str]:
        return {"tract": tract.version()}


def _run(runnable: Any, inputs: list[kit.Value]) -> list[kit.Value]:
    with kit.refusals(_is_refusal):
        return [_from_tensor(output) for output in runnable.run(inputs)]


def _from_tensor(tensor: Any) -> kit.Array:
    try:
        return tensor.to_numpy()
    except tract.TractError as error:
        if "TDim" not in str(error):  # tract's own type for sizes, which stands for int64
            raise
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, tract.TractError) and bool(_REFUSAL.search(_NAME.sub("", str(error))))
