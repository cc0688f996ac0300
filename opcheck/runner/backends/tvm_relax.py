"""Apache TVM, through its Relax frontend, as a backend: `tvm`."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np
import tvm
from onnx import GraphProto, ModelProto, ValueInfoProto
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from opcheck.runner.backends import tensors_only
from opcheck.support import kit

_FLOAT8 = {f"float8{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0")}
_DTYPES = tensors_only.NUMPY_REALS | _FLOAT8 | {"bfloat16", "float4e2m1fn"}

_REFUSAL = re.compile(
    r"\b(unsupported|not (yet |currently )?supported|only supports?|supported only|does not support)\b"
    r"|^only .*\bsupported\b|^unknown dtype|cannot handle ShapeExpr"
    r"|for Relax frontend|datatype should be one of"
    r"|must be a constant|requires (a statically|known input rank)|requires the input .* to have \w+ dtype",
    re.IGNORECASE,
)
# What Python and NumPy say of a slip in the frontend's own code.
_SLIP = re.compile(r"unsupported (operand|format)|not supported (between|for the input types)|' object ")


class TvmBackend(kit.Backend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        settings = kit.settings_of(options, target=None, pipeline="default")
        self._pipeline = settings["pipeline"]
        try:
            relax.get_pipeline(self._pipeline)
            self._target = tvm.target.Target(settings["target"] or "llvm")
        except (ValueError, TypeError, RuntimeError) as error:
            raise kit.UsageError(f"TVM does not take these options: {error}") from error
        self._device = tvm.device_from_target(self._target)
        if not self._device.exist:
            raise kit.UnavailableError(f"TVM finds no device for the target {self._target.kind.name} here.")

    def prepare(self, model: ModelProto) -> kit.Prepared:
        tensors = [info for info in model.graph.output if info.type.HasField("tensor_type")]
        tensors_only.check("TVM", (*kit.fed_inputs(model.graph), *tensors), _DTYPES)
        with kit.refusals(_is_refusal):
            module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
            executable = tvm.compile(module, self._target, relax_pipeline=self._pipeline)
        machine = relax.VirtualMachine(executable, self._device)
        return kit.Prepared(partial(_run, machine, self._device, model.graph))

    def versions(self) -> dict[str, str]:
        return {"tvm": tvm.__version__}


def _run(machine: Any, device: Any, graph: GraphProto, inputs: list[kit.Value]) -> list[kit.Value]:
    result = machine["main"](*(tvm.runtime.tensor(value, device) for value in inputs))
    outputs = [result] if len(graph.output) == 1 else result
    return [_from_tvm(output, info) for output, info in zip(outputs, graph.output)]


def _from_tvm(value: Any, info: ValueInfoProto) -> kit.Value:
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    if isinstance(value, tvm.runtime.ShapeTuple):
        return np.array(value, np.int64)
    if isinstance(value, (int, float)):  # a Python number has no width of its own
        number, declared = np.array(value), tensors_only.declared_dtype(info)
        return (
            number.astype(declared) if declared is not None and declared.kind == number.dtype.kind else number
        )
    return None if value is None else [_from_tvm(item, info) for item in value]


def _is_refusal(error: Exception) -> bool:
    text = str(error)
    in_words = isinstance(error, (AssertionError, ValueError, TypeError)) and _REFUSAL.search(text)
    return isinstance(error, NotImplementedError) or bool(in_words and not _SLIP.search(text))
