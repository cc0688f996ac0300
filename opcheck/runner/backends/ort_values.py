"""Carries values in and out of ONNX Runtime, whose NumPy bridge lacks bfloat16 and the narrow types."""

import ctypes
import re
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnxruntime import InferenceSession, OrtValue

from opcheck.runner.cases.case import Value
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType


def is_beyond_numpy(type_string: str) -> bool:
    """Whether a type such as `tensor(int4)` can only cross as raw bytes."""
    dtype = _element_type(type_string)
    return dtype is not None and _is_raw(dtype)


def can_cross(type_string: str) -> bool:
    """The Python API has no form for a sequence of narrow tensors, or for a map to anything but float32."""
    if type_string.startswith("map("):
        return _element_type(type_string) is dtypes.FLOAT32
    return not ("seq(" in type_string and is_beyond_numpy(type_string))


def to_feed(value: Value) -> Any:
    """A value as `InferenceSession.run` takes it."""
    if isinstance(value, np.ndarray) and _is_raw(dtypes.from_numpy(value.dtype)):
        return _from_bytes(value)
    return value


def to_ort_value(value: Value, type_string: str) -> OrtValue:
    """A value as `run_with_ort_values` takes it. Python cannot make a string or sequence; a graph can."""
    if isinstance(value, np.ndarray):
        return _computed([_constant("y", value)]) if value.dtype == object else _from_bytes(value)
    dtype = _element_type(type_string)
    if not isinstance(value, list) or dtype is None:
        raise TypeError(f"onnxruntime's Python API cannot feed a {type_string} beside a narrow output")
    if not value:
        return _computed([helper.make_node("SequenceEmpty", [], ["y"], dtype=dtype.code)])
    constants = [_constant(f"x{index}", np.asarray(element)) for index, element in enumerate(value)]
    names = [constant.output[0] for constant in constants]
    return _computed([*constants, helper.make_node("SequenceConstruct", names, ["y"])])


def from_ort_value(value: OrtValue) -> Value:
    if not value.has_value():
        return None
    if value.is_sparse_tensor():
        return value.as_sparse_tensor()
    if not value.is_tensor():
        return _session(identity_model(value.data_type())).run(None, {"x": value})[0]
    if not _is_raw(dtypes.from_code(value.element_type())):
        return value.numpy().copy()
    size = value.tensor_size_in_bytes()
    raw = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(
        TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
    )


def identity_model(type_string: str) -> ModelProto:
    """Copies `x`, a tensor or a sequence of tensors, to `y`."""
    dtype = _element_type(type_string) or dtypes.FLOAT32
    declare = (
        helper.make_tensor_sequence_value_info if "seq(" in type_string else helper.make_tensor_value_info
    )
    return _model([helper.make_node("Identity", ["x"], ["y"])], [declare("x", dtype.code, None)])


def _is_raw(dtype: DType) -> bool:
    return dtype.is_narrow or dtype is dtypes.BFLOAT16


def _element_type(type_string: str) -> DType | None:
    found = re.search(r"tensor\((\w+)\)", type_string)
    return dtypes.BY_NAME.get(found[1].lower()) if found else None


def _from_bytes(array: Array) -> OrtValue:
    tensor = numpy_helper.from_array(array)  # packs the types that are under 8 bits
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if raw := tensor.raw_data:
        if len(raw) != value.tensor_size_in_bytes():
            raise ValueError(f"onnxruntime and onnx disagree on the size in bytes of a {array.dtype} tensor")
        ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def _constant(name: str, array: Array) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def _computed(nodes: list[NodeProto]) -> OrtValue:
    return _session(_model(nodes, [])).run_with_ort_values(None, {})[0]


def _model(nodes: list[NodeProto], inputs: list[ValueInfoProto]) -> ModelProto:
    graph = helper.make_graph(nodes, "carrier", inputs, [ValueInfoProto(name="y")])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 16)])


def _session(model: ModelProto) -> InferenceSession:
    return InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
