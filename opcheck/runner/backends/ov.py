"""OpenVINO as a backend: `openvino[:Device]`."""

import re
import sys
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from opcheck.runner.backends.adapting import refusals
from opcheck.runner.backends.ov_ngraph import add_ngraph_domain
from opcheck.runner.backends.protocol import BackendOptions
from opcheck.runner.cases.case import Value, fed_inputs
from opcheck.runner.cases.values import as_array
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import UnavailableError, UnsupportedError

TYPE_NAMES = {
    dtypes.FLOAT16: "f16",
    dtypes.BFLOAT16: "bf16",
    dtypes.FLOAT32: "f32",
    dtypes.FLOAT64: "f64",
    dtypes.BOOL: "boolean",
    dtypes.STRING: "string",
    dtypes.FLOAT8E4M3FN: "f8e4m3",
    dtypes.FLOAT8E5M2: "f8e5m2",
    dtypes.FLOAT8E8M0: "f8e8m0",
    dtypes.FLOAT4E2M1: "f4e2m1",
} | {dtype: f"{dtype.kind[0]}{dtype.bits}" for dtype in dtypes.ALL if dtype.is_integer}
_DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}

_REFUSAL = re.compile(
    r"No conversion rule found for operations"
    r"|\b(unsupported|not (yet |currently )?(supported|implemented)|only supported|supported only)\b"
    r"|\b(does not|doesn't|do not|don't) support\b",
    re.IGNORECASE,
)
# Names from the model, and the C++ conditions that failed, may hold any word.
_QUOTED = re.compile(r"(?<!\w)'.*?'(?!\w)")


@cache
def _openvino() -> Any:
    # The model converter, which is not needed here, reports each import to Intel's telemetry service.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise UnavailableError(f"cannot load OpenVINO ({error}). Install it: pip install openvino") from error
    finally:
        if sys.modules["openvino.tools.ovc"] is None:
            del sys.modules["openvino.tools.ovc"]
    return openvino


class OpenVinoBackend:
    def __init__(self, device: str, options: BackendOptions) -> None:
        self._core = _openvino().Core()
        add_ngraph_domain(self._core)
        self._device = device.upper()
        available = self._core.available_devices
        if not any(self._device in (name, name.partition(".")[0]) for name in available):
            raise UnavailableError(f"OpenVINO finds no device {device!r} here, only {', '.join(available)}.")
        # By default OpenVINO computes float32 models in bfloat16 or float16 where the hardware has them.
        wanted = {
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_NUM_THREADS": options.threads or 0,
            "ENABLE_CPU_PINNING": False,  # or every worker would pin itself to the same core
        }
        supported = self._core.get_property(self._device, "SUPPORTED_PROPERTIES")
        self._config = {name: value for name, value in wanted.items() if name in supported}

    def prepare(self, model: ModelProto) -> "PreparedOpenVino":
        with refusals(_is_refusal):
            converted = self._core.read_model(model.SerializeToString())
            compiled = self._core.compile_model(converted, self._device, self._config)
        return PreparedOpenVino(compiled, [value.name for value in fed_inputs(model.graph)])

    def versions(self) -> dict[str, str]:
        return {"openvino": _openvino().__version__}


class PreparedOpenVino:
    def __init__(self, compiled: Any, input_names: list[str]) -> None:
        self._compiled = compiled
        self._input_names = input_names

    def run(self, inputs: list[Value]) -> list[Value]:
        named = dict(zip(self._input_names, inputs, strict=True))
        with refusals(_is_refusal):
            request = self._compiled.create_infer_request()
            for index, name in enumerate(self._port_names()):
                request.set_input_tensor(index, _to_tensor(named[name]))
            request.infer()
            return [_from_tensor(request.get_output_tensor(k)) for k in range(len(self._compiled.outputs))]

    def details(self) -> dict[str, Any]:
        return {}

    def _port_names(self) -> list[str]:
        """OpenVINO may rename an input that flows straight to an output, and may drop an unused one."""
        ports = self._compiled.inputs
        if len(ports) == len(self._input_names):
            return self._input_names
        return [min(port.names.intersection(self._input_names)) for port in ports]


def _to_tensor(value: Value) -> Any:
    if not isinstance(value, np.ndarray):
        raise UnsupportedError("OpenVINO's API takes no sequence, map or empty optional as an input")
    openvino = _openvino()
    dtype = dtypes.from_numpy(value.dtype)
    if not hasattr(openvino.Type, TYPE_NAMES.get(dtype, "")):
        raise UnsupportedError(f"OpenVINO has no {dtype} type")
    tensor = openvino.Tensor(getattr(openvino.Type, TYPE_NAMES[dtype]), list(value.shape))
    if value.size and dtype is dtypes.STRING:
        tensor.str_data = value.astype(str)
    elif value.size:
        packed = numpy_helper.from_array(value).raw_data
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(packed, np.uint8)
    return tensor


def _from_tensor(tensor: Any) -> Array:
    """Goes by the element type, since `data` shows bfloat16 as float16 and narrow types as bytes."""
    dtype, shape = _DTYPES[tensor.element_type.to_string()], tuple(tensor.shape)
    if not tensor.size:
        return np.empty(shape, dtype.numpy)
    if dtype is dtypes.STRING:
        return as_array(tensor.bytes_data).reshape(shape)
    return numpy_helper.to_array(
        TensorProto(data_type=dtype.code, dims=shape, raw_data=tensor.data.tobytes())
    )


def _is_refusal(error: Exception) -> bool:
    return bool(_REFUSAL.search(_QUOTED.sub("", str(error))))
