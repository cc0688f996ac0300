"""ONNX Runtime as a backend: `onnxruntime[:Provider]`."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

with suppress(ImportError):  # on the CPU, only the narrow types need onnx
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # official builds report as they load
import onnxruntime
from onnxruntime import InferenceSession, OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as OrtNotImplemented

from opcheck.runner.backends import ort_refusals
from opcheck.support import kit

_SUFFIX = "ExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4  # every error also arrives as an exception
_LEVELS = {"none": "ORT_DISABLE_ALL"}
_LEVELS.update({name: f"ORT_ENABLE_{name.upper()}" for name in ("basic", "extended", "all")})


class OnnxRuntimeBackend(kit.Backend):
    def __init__(self, provider: str, options: kit.BackendOptions) -> None:
        onnxruntime.disable_telemetry_events()
        self._provider = _find_provider(provider)
        self._options = onnxruntime.SessionOptions()
        self._options.log_severity_level = _FATAL_ONLY
        own = kit.settings_of(
            options, opt_level="all", threads=0, session={}, provider={}, disabled_optimizers=[]
        )
        if own["opt_level"] not in _LEVELS:
            raise kit.UsageError(f"opt_level is {own['opt_level']!r}. Choose from {', '.join(_LEVELS)}.")
        level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[own["opt_level"]])
        self._options.graph_optimization_level = level
        self._options.intra_op_num_threads = own["threads"] or options.threads or 0
        for key, value in _entries(own["session"]).items():
            self._options.add_session_config_entry(key, value)
        self._provider_options = _entries(own["provider"])
        self._disabled = list(own["disabled_optimizers"])
        if self._provider != _CPU:
            self._disabled.append("ConstantFolding")  # which runs the CPU's kernels
            self._check_provider_starts()
            self._options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            self._options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

    def prepare(self, model: ModelProto) -> kit.Prepared:
        with kit.refusals(_is_refusal), _locale_needed():
            session = self._session(model)
        if self._provider != _CPU and hasattr(session, "get_provider_graph_assignment_info"):
            used = {part.ep_name for part in session.get_provider_graph_assignment_info()}
            if used != {self._provider}:
                raise kit.UnsupportedError(f"{self._provider} left the graph to the CPU")
        for value in (*session.get_inputs(), *session.get_outputs()):
            if not _can_cross(value.type):
                raise kit.UnsupportedError(f"onnxruntime's Python API cannot carry a {value.type}")
        names = [value.name for value in kit.fed_inputs(model.graph)]
        fetches_raw = any(_is_beyond_numpy(output.type) for output in session.get_outputs())
        return kit.Prepared(partial(_run, session, names, fetches_raw))

    def versions(self) -> dict[str, str]:
        return {"onnxruntime": onnxruntime.__version__}

    def _session(self, model: ModelProto) -> Any:
        return InferenceSession(
            model.SerializeToString(),
            self._options,
            providers=[self._provider],
            provider_options=[self._provider_options],
            enable_fallback=False,
            disabled_optimizers=self._disabled,
        )

    def _check_provider_starts(self) -> None:
        """A provider whose driver or libraries are missing is still listed, and is dropped with a warning."""
        try:
            import_module("onnx")
            started = self._session(_identity_model("tensor(float)")).get_providers()
        except Exception as error:
            raise kit.UnavailableError(f"onnxruntime cannot start {self._provider}: {error}") from error
        if self._provider not in started:
            raise kit.UnavailableError(
                f"onnxruntime cannot start {self._provider}. Check its device, driver and libraries."
            )


def _run(session: Any, input_names: list[str], fetches_raw: bool, inputs: list[kit.Value]) -> list[kit.Value]:
    named = dict(zip(input_names, inputs))
    with kit.refusals(_is_refusal), _locale_needed():
        if not fetches_raw:
            feeds = {name: _to_feed(value) for name, value in named.items()}
            return [kit.as_value(output) for output in session.run(None, feeds)]
        types = {value.name: value.type for value in session.get_inputs()}
        feeds = {
            name: _to_ort_value(value, types[name]) for name, value in named.items() if value is not None
        }
        return [_from_ort_value(v) for v in session.run_with_ort_values(None, feeds)]


def _entries(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """As ONNX Runtime takes them: text, under keys with the dots that TOML reads as nested tables."""
    entries = {}
    for key, value in table.items():
        if isinstance(value, dict):
            entries.update(_entries(value, f"{prefix}{key}."))
        else:
            entries[prefix + key] = str(int(value) if isinstance(value, bool) else value)
    return entries


def _find_provider(name: str) -> str:
    available = onnxruntime.get_available_providers()
    for provider in available:
        if name.lower() in (provider.lower(), provider.replace(_SUFFIX, "").lower()):
            return provider
    raise kit.UnavailableError(
        f"this build of onnxruntime has no provider {name!r}. "
        f"It has {', '.join(provider.replace(_SUFFIX, '') for provider in available)}; "
        "install the onnxruntime package that holds yours."
    )


@contextmanager
def _locale_needed() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if found := re.search(r"Failed to construct locale with name:([^:]+)", str(error)):
            cause = f"onnxruntime needs the locale {found[1]}, which this machine lacks"
            raise kit.MachineError(cause) from error
        raise


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, OrtNotImplemented) or bool(ort_refusals.IN_WORDS.search(str(error)))


# ONNX Runtime's NumPy bridge lacks bfloat16 and the narrow types, so they cross as raw bytes.


def _is_beyond_numpy(type_string: str) -> bool:
    return bool(re.search(r"\((bfloat16|float\de\w+|u?int[24])\)", type_string))


def _can_cross(type_string: str) -> bool:
    """The Python API has no form for a sequence of narrow tensors, or for a map to anything but float32."""
    if type_string.startswith("map("):
        return "tensor(float)" in type_string
    has_raw_bytes = hasattr(OrtValue, "tensor_size_in_bytes")  # older releases have no way in or out
    return not _is_beyond_numpy(type_string) or (has_raw_bytes and "seq(" not in type_string)


def _to_feed(value: kit.Value) -> Any:
    """A value as `InferenceSession.run` takes it."""
    if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
        return _from_bytes(value)
    return value


def _to_ort_value(value: kit.Value, type_string: str) -> OrtValue:
    """A value as `run_with_ort_values` takes it. Python cannot make a string or sequence; a graph can."""
    if isinstance(value, np.ndarray):
        return _computed([_constant("y", value)]) if value.dtype == object else _from_bytes(value)
    dtype = _element_type(type_string)
    if not isinstance(value, list) or not dtype:
        raise TypeError(f"onnxruntime's Python API cannot feed a {type_string} beside a narrow output")
    if not value:
        return _computed([helper.make_node("SequenceEmpty", [], ["y"], dtype=dtype)])
    constants = [_constant(f"x{index}", np.asarray(element)) for index, element in enumerate(value)]
    names = [constant.output[0] for constant in constants]
    return _computed([*constants, helper.make_node("SequenceConstruct", names, ["y"])])


def _from_ort_value(value: OrtValue) -> kit.Value:
    if not value.has_value():
        return None
    if value.is_sparse_tensor():
        return value.as_sparse_tensor()
    if not value.is_tensor():
        return _session(_identity_model(value.data_type())).run(None, {"x": value})[0]
    if value.element_type() < TensorProto.BFLOAT16:
        return value.numpy().copy()
    size = value.tensor_size_in_bytes()
    raw = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(
        TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
    )


def _identity_model(type_string: str) -> ModelProto:
    """Copies `x`, a tensor or a sequence of tensors, to `y`."""
    dtype = _element_type(type_string) or TensorProto.FLOAT
    make = helper.make_tensor_sequence_value_info if "seq(" in type_string else helper.make_tensor_value_info
    return _model([helper.make_node("Identity", ["x"], ["y"])], [make("x", dtype, None)])


def _element_type(type_string: str) -> int:
    """The number that ONNX gives it, or 0."""
    found = re.search(r"tensor\((\w+)\)", type_string)
    return getattr(TensorProto, found[1].upper(), 0) if found else 0


def _from_bytes(array: kit.Array) -> OrtValue:
    tensor = numpy_helper.from_array(array)  # packs the types that are under 8 bits
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if raw := tensor.raw_data:
        if len(raw) != value.tensor_size_in_bytes():
            raise ValueError(f"onnxruntime and onnx disagree on the size in bytes of a {array.dtype} tensor")
        ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def _constant(name: str, array: kit.Array) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def _computed(nodes: list[NodeProto]) -> OrtValue:
    return _session(_model(nodes, [])).run_with_ort_values(None, {})[0]


def _model(nodes: list[NodeProto], inputs: list[ValueInfoProto]) -> ModelProto:
    graph = helper.make_graph(nodes, "carrier", inputs, [ValueInfoProto(name="y")])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 16)])


def _session(model: ModelProto) -> InferenceSession:
    return InferenceSession(model.SerializeToString(), providers=[_CPU])
