"""Checks what a caller feeds a model against its declared types."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from opcheck.engine.graph import to_array
from opcheck.engine.registry import Map, boxed
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import InvalidModelError


def reader(name: str, declared: TypeProto) -> Callable[[Any], Any]:
    """A function that checks a fed value against its declared type, and gives it its plain form."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        present = reader(name, declared.optional_type.elem_type)
        return lambda value: None if value is None else present(value)
    if kind == "sequence_type":
        # Official cases feed sequences whose elements differ from the declared shape.
        element_type = TypeProto()
        element_type.CopyFrom(declared.sequence_type.elem_type)
        if element_type.HasField("tensor_type"):
            element_type.tensor_type.ClearField("shape")
        element = reader(name, element_type)
        return lambda value: list(map(element, _expect(name, value, (list, tuple), "a sequence")))
    if kind == "map_type":
        value_type = dtypes.from_code(declared.map_type.value_type.tensor_type.elem_type or TensorProto.FLOAT)
        return lambda value: Map(boxed(dict(_expect(name, value, Mapping, "a map"))), value_type)

    tensor = declared.tensor_type
    dtype = dtypes.from_code(tensor.elem_type) if tensor.elem_type else None
    sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    fixed, ranked = tuple(sizes), tensor.HasField("shape")

    usual = dtype.numpy if dtype and dtype is not dtypes.STRING else None
    accepted = fixed  # the latest shape that has passed

    def read(value: Any) -> Array:
        nonlocal accepted
        if type(value) is np.ndarray and value.dtype is usual and (not ranked or value.shape == accepted):
            return value
        if type(value) is not np.ndarray:
            value = _as_array(name, value, dtype)
        if value.dtype.kind in "UT":
            value = value.astype(object)
        elif value.dtype.kind == "S" or (value.dtype.kind == "O" and not _holds_only_text(value)):
            texts = [text.decode() if isinstance(text, bytes) else text for text in value.ravel().tolist()]
            value = np.array(texts, object).reshape(value.shape)
        if dtype and value.dtype != dtype.numpy:
            raise InvalidModelError(f"the input '{name}' is {value.dtype}, but the model declares {dtype}")
        if ranked and value.shape != fixed and not _matches(value.shape, sizes):
            wanted = ", ".join("?" if size is None else str(size) for size in sizes)
            raise InvalidModelError(f"the input '{name}' has shape {value.shape}, but must have ({wanted})")
        accepted = value.shape
        return value

    return read


def _holds_only_text(objects: Array) -> bool:
    try:
        "".join(objects.ravel().tolist())  # twice as quick as asking each for its type
    except TypeError:
        return False
    return True


def _as_array(name: str, value: Any, dtype: dtypes.DType | None) -> Array:
    """Python numbers and lists take the declared type, unless that would change an integer's value."""
    if value is None:
        raise InvalidModelError(f"the input '{name}' is missing")
    if isinstance(value, TensorProto):
        return to_array(value)
    if dtype is None or isinstance(value, np.generic | np.ndarray):
        return np.asarray(value)
    try:
        array = np.asarray(value, dtype.numpy)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidModelError(f"the input '{name}' is not a tensor of {dtype}: {error}") from error
    if dtype.kind in ("int", "uint", "bool") and array.tolist() != np.asarray(value, object).tolist():
        raise InvalidModelError(f"the input '{name}' has values that {dtype} cannot hold")
    return array


def _matches(shape: tuple[int, ...], sizes: list[int | None]) -> bool:
    pairs = zip(shape, sizes, strict=False)
    return len(shape) == len(sizes) and all(size is None or size in (got, -1) for got, size in pairs)


def _expect(name: str, value: Any, kinds: Any, description: str) -> Any:
    if not isinstance(value, kinds):
        raise InvalidModelError(f"the input '{name}' must be {description}, not {type(value).__name__}")
    return value
