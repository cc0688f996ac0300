"""ONNX Runtime as a backend: `onnxruntime[:Provider]`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnxruntime
from onnx import ModelProto
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as OrtNotImplemented

from opcheck.runner.backends import ort_values
from opcheck.runner.backends.adapting import as_value, refusals
from opcheck.runner.backends.protocol import BackendOptions
from opcheck.runner.cases.case import Value, fed_inputs
from opcheck.support.errors import MachineError, UnavailableError, UnsupportedError

_SUFFIX = "ExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4  # every error also arrives as an exception

# Refusals that ONNX Runtime raises under a general status code.
_REFUSAL = re.compile(
    r"Current official support for domain \S* is till opset"
    r"|Unsupported model IR version"
    r"|is not a registered function/op"
    r"|No Op registered for"
    r"|MLDataType for: \S+ is not currently registered or supported"
    r"|fallback to CPU EP has been explicitly disabled"
    # A kernel that exists, and says that it leaves out an attribute, a rank or a type.
    r"|Batchwise recurrent operations .* are not supported"
    r"|operator does not support double"
    r"|data type is not supported with Scatter"
    r"|QuantizeLinear only supports precision"
    r"|Non per-tensor quantization is not supported"
    r"|Dilation not supported for"
    r"|Only \S+ or \S+ tensor is supported"
    r"|'\w+' mode only supports"
    r"|Unsupported (pooling size|value attribute datatype)"
)


class OnnxRuntimeBackend:
    def __init__(self, provider: str, options: BackendOptions) -> None:
        onnxruntime.disable_telemetry_events()
        self._provider = find_provider(provider)
        self._options = onnxruntime.SessionOptions()
        self._options.log_severity_level = _FATAL_ONLY
        self._options.intra_op_num_threads = options.threads or 0
        if self._provider != _CPU:
            self._check_provider_starts()
            self._options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            self._options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

    def prepare(self, model: ModelProto) -> "PreparedSession":
        with refusals(_is_refusal), _locale_needed():
            session = self._session(model)
        if self._provider != _CPU:
            used = {part.ep_name for part in session.get_provider_graph_assignment_info()}
            if used != {self._provider}:
                raise UnsupportedError(f"{self._provider} left the graph to the CPU")
        for value in (*session.get_inputs(), *session.get_outputs()):
            if not ort_values.can_cross(value.type):
                raise UnsupportedError(f"onnxruntime's Python API cannot carry a {value.type}")
        return PreparedSession(session, [value.name for value in fed_inputs(model.graph)])

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__}

    def _session(self, model: ModelProto) -> Any:
        return onnxruntime.InferenceSession(
            model.SerializeToString(),
            self._options,
            providers=[self._provider],
            enable_fallback=False,
            # Folding runs the CPU's kernels, whichever provider was asked for.
            disabled_optimizers=[] if self._provider == _CPU else ["ConstantFolding"],
        )

    def _check_provider_starts(self) -> None:
        """A provider whose driver or libraries are missing is still listed, and is dropped with a warning."""
        try:
            started = self._session(ort_values.identity_model("tensor(float)")).get_providers()
        except Exception as error:
            raise UnavailableError(f"onnxruntime cannot start {self._provider}: {error}") from error
        if self._provider not in started:
            raise UnavailableError(
                f"onnxruntime cannot start {self._provider}. Check its device, driver and libraries."
            )


class PreparedSession:
    def __init__(self, session: Any, input_names: list[str]) -> None:
        self._session = session
        self._input_names = input_names
        self._fetches_raw = any(ort_values.is_beyond_numpy(output.type) for output in session.get_outputs())

    def run(self, inputs: list[Value]) -> list[Value]:
        named = dict(zip(self._input_names, inputs, strict=True))
        with refusals(_is_refusal), _locale_needed():
            if not self._fetches_raw:
                feeds = {name: ort_values.to_feed(value) for name, value in named.items()}
                return [as_value(output) for output in self._session.run(None, feeds)]
            types = {value.name: value.type for value in self._session.get_inputs()}
            feeds = {
                name: ort_values.to_ort_value(value, types[name])
                for name, value in named.items()
                if value is not None
            }
            return [ort_values.from_ort_value(v) for v in self._session.run_with_ort_values(None, feeds)]

    def details(self) -> dict[str, Any]:
        return {}


def find_provider(name: str) -> str:
    available = onnxruntime.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.removesuffix(_SUFFIX).lower()):
            return provider
    raise UnavailableError(
        f"this build of onnxruntime has no provider {name!r}. "
        f"It has {', '.join(provider.removesuffix(_SUFFIX) for provider in available)}; "
        "install the onnxruntime package that holds yours."
    )


@contextmanager
def _locale_needed() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if found := re.search(r"Failed to construct locale with name:([^:]+)", str(error)):
            cause = f"onnxruntime needs the locale {found[1]}, which this machine lacks"
            raise MachineError(cause) from error
        raise


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, OrtNotImplemented) or bool(_REFUSAL.search(str(error)))
