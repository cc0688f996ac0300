"""Converts between values in memory and ONNX's protobuf forms, guided by the graph's types.

Whole cases are written and read by `suites.layout`.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto, helper, numpy_helper

from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.kit import Value, as_array

ValueProto: TypeAlias = TensorProto | SequenceProto | OptionalProto | MapProto

MAX_TENSOR_BYTES = 2 << 30  # the most that one protobuf message holds

# By kind of type: its message, its code in a container, and its field there less `_value` or `_values`.
_KINDS: dict[str | None, tuple[Any, Any, str]] = {
    "tensor_type": (TensorProto, SequenceProto.TENSOR, "tensor"),
    "sequence_type": (SequenceProto, SequenceProto.SEQUENCE, "sequence"),
    "map_type": (MapProto, SequenceProto.MAP, "map"),
    "optional_type": (OptionalProto, SequenceProto.OPTIONAL, "optional"),
}


def _kind(declared: TypeProto) -> tuple[Any, Any, str]:
    kind = declared.WhichOneof("value") or "tensor_type"
    if kind not in _KINDS:
        raise ValueError(f"the case layout has no form for a value of {kind}")
    return _KINDS[kind]


def from_bytes(data: bytes, declared: TypeProto) -> Value:
    """The value in a .pb file. Raises `ValueError` if the file holds no value of the declared kind."""
    message, _, kind = _kind(declared)
    if not data:
        raise ValueError("the file is empty")
    try:
        return from_proto(message.FromString(data), declared)
    except DecodeError as error:
        raise ValueError(f"not a serialised {kind}: it is cut short, or another kind of file") from error


def to_bytes(value: Value, declared: TypeProto, name: str = "") -> bytes:
    return to_proto(value, declared, name).SerializeToString()


def from_proto(proto: ValueProto, declared: TypeProto) -> Value:
    if isinstance(proto, TensorProto):
        return _from_tensor(proto, declared.tensor_type.elem_type)
    if isinstance(proto, SequenceProto):
        return _from_sequence(proto, declared.sequence_type.elem_type)
    if isinstance(proto, MapProto):
        keys = [key.decode() for key in proto.string_keys] or list(proto.keys)
        return dict(zip(keys, _from_sequence(proto.values, declared.map_type.value_type), strict=True))
    element = declared.optional_type.elem_type
    _, code, kind = _kind(element)
    if proto.elem_type not in (code, OptionalProto.UNDEFINED):
        raise ValueError(f"not an optional {kind}")
    present = proto.HasField(f"{kind}_value")
    return from_proto(getattr(proto, f"{kind}_value"), element) if present else None


def _from_sequence(proto: SequenceProto, element: TypeProto) -> list[Value]:
    _, code, kind = _kind(element)
    items = getattr(proto, f"{kind}_values")
    # A tensor's bytes can parse as a sequence, but leave fields that a sequence does not have.
    size = proto.ByteSize()
    proto.DiscardUnknownFields()
    if proto.ByteSize() != size or proto.elem_type not in (code, SequenceProto.UNDEFINED):
        raise ValueError(f"not a sequence of {kind}s")
    return [from_proto(item, element) for item in items]


def _from_tensor(proto: TensorProto, declared_code: int) -> Array:
    dtype = dtypes.from_code(proto.data_type)
    shape = tuple(proto.dims)
    if proto.data_location == TensorProto.EXTERNAL:
        raise ValueError("its data is in another file, which only a model's tensors may use")
    if min(shape, default=0) < 0 or math.prod(shape) * max(dtype.bits, 8) > 8 * MAX_TENSOR_BYTES:
        raise ValueError(f"shape {shape} is negative, or over the limit of {MAX_TENSOR_BYTES >> 30} GiB")
    try:
        array = numpy_helper.to_array(proto)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"its data does not make a {dtype} tensor of shape {shape}: {error}") from error
    if dtype is dtypes.UINT16 and declared_code == TensorProto.BFLOAT16:
        return array.view(dtypes.BFLOAT16.numpy)  # as onnx wrote bfloat16 before NumPy could hold it
    return as_array(array)


def to_proto(value: Value, declared: TypeProto, name: str = "") -> ValueProto:
    proto: Any = _kind(declared)[0]()
    if isinstance(proto, TensorProto):
        proto = numpy_helper.from_array(np.asarray(value))
    elif isinstance(proto, SequenceProto):
        assert isinstance(value, list)
        element = declared.sequence_type.elem_type
        _, proto.elem_type, kind = _kind(element)
        getattr(proto, f"{kind}_values").extend(to_proto(item, element) for item in value)
    elif isinstance(proto, MapProto):
        assert isinstance(value, dict)
        proto.key_type = declared.map_type.key_type
        if proto.key_type == TensorProto.STRING:
            proto.string_keys.extend(key.encode() for key in value)
        else:
            proto.keys.extend(int(key) for key in value)
        element = declared.map_type.value_type
        items = [from_python(item, element) for item in value.values()]
        values: Any = to_proto(items, helper.make_sequence_type_proto(element))
        proto.values.CopyFrom(values)
    else:
        element = declared.optional_type.elem_type
        _, proto.elem_type, kind = _kind(element)
        if value is not None:
            getattr(proto, f"{kind}_value").CopyFrom(to_proto(value, element))
    if name:
        proto.name = name
    return proto


def from_python(value: Any, declared: TypeProto) -> Value:
    """A value given loosely, as protos, scalars or tuples, in the one form that the runner uses."""
    if declared.HasField("optional_type") and not isinstance(value, OptionalProto):
        declared = declared.optional_type.elem_type
    if value is None:
        return None
    if isinstance(value, ValueProto):
        return from_proto(value, declared)
    if isinstance(value, list | tuple):
        return [from_python(item, declared.sequence_type.elem_type) for item in value]
    if isinstance(value, dict):
        return {key: from_python(item, declared.map_type.value_type) for key, item in value.items()}
    if type(value) in (int, float) and declared.tensor_type.elem_type:
        return np.array(value, dtypes.from_code(declared.tensor_type.elem_type).numpy)
    return as_array(value)


def type_name(declared: TypeProto) -> str:
    """Such as `float32`, `seq(int64)` or `map(string,float32)`; `?` where the graph does not say."""
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({type_name(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(declared.optional_type.elem_type)})"
        case "map_type":
            key = dtypes.from_code(declared.map_type.key_type)
            return f"map({key},{type_name(declared.map_type.value_type)})"
    code = declared.tensor_type.elem_type or declared.sparse_tensor_type.elem_type
    return dtypes.from_code(code).name if code else "?"
