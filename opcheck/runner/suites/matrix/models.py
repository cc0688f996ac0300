"""Turns a finished draft into a model and its inputs."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import IR_VERSION, AttributeProto, ModelProto, TypeProto, helper, numpy_helper

from opcheck.runner.cases.case import Value, fed_inputs
from opcheck.runner.suites.matrix.draft import Draft, Typed
from opcheck.spec import dtypes
from opcheck.spec.domains import written_domain
from opcheck.spec.dtypes import Array, DType
from opcheck.spec.ir_version import stamp


def tensor_type(dtype: DType, shape: Iterable[int | None] | None = None) -> TypeProto:
    return helper.make_tensor_type_proto(dtype.code, None if shape is None else list(shape))


def sequence_type(dtype: DType) -> TypeProto:
    return helper.make_sequence_type_proto(tensor_type(dtype))


def build(draft: Draft) -> tuple[ModelProto, list[Value]]:
    """The model and its inputs. Tensor outputs get their shapes later, from `state_shapes`."""
    model = ModelProto()
    graph = model.graph
    graph.name = draft.name
    graph.node.extend(draft.nodes_before)
    node = graph.node.add(op_type=draft.op)
    if domain := written_domain(draft.cell.schema.domain, draft.op):
        node.domain = domain
    values: list[Value] = []

    def add_input(name: str, value: Any) -> None:
        if isinstance(value, Typed):
            graph.input.add(name=name).type.CopyFrom(value.type)
            values.append(value.value)
        else:
            array = np.asarray(value, order="C")
            _state(graph.input.add(name=name).type, dtypes.from_numpy(array.dtype), array.shape)
            values.append(array)

    for formal in draft.signature.inputs:
        given = draft.inputs.get(formal, [""])
        for name, value in zip(value_names(formal, len(given)), given, strict=True):
            node.input.append(value if isinstance(value, str) else name)
            if not isinstance(value, str):
                add_input(name, value)
    for name, value in draft.extra_inputs.items():
        add_input(name, value)

    for formal in draft.signature.outputs:
        types = draft.outputs.get(formal, [None])
        stem = f"{formal}_out" if formal in draft.signature.inputs else formal
        for name, kind in zip(value_names(stem, len(types)), types, strict=True):
            node.output.append("" if kind is None else name)
            if isinstance(kind, DType):
                graph.output.add(name=name).type.tensor_type.elem_type = kind.code
            elif kind is not None:
                graph.output.add(name=name).type.CopyFrom(kind)

    for names in (node.input, node.output):
        while names and not names[-1]:
            names.pop()
    for name, value in sorted(draft.attributes.items()):
        node.attribute.append(attribute_of(name, value, draft.signature.attributes[name]))
    for domain, version in draft.opsets.items():
        model.opset_import.add(domain=domain, version=version)
    model.ir_version = IR_VERSION
    stamp(model)
    return model, values


def tensor_in(given: Array | Typed | str) -> Array | None:
    """The tensor that a draft gives an input. None if it is a container, or another node's output."""
    if isinstance(given, Typed):
        return np.asarray(given.value) if given.type.HasField("tensor_type") else None
    return None if isinstance(given, str) else np.asarray(given)


def state_shapes(model: ModelProto, outputs: list[Value]) -> None:
    """Complete the types of the tensor outputs, with the shapes of these values."""
    for declared, value in zip(model.graph.output, outputs, strict=True):
        if declared.type.HasField("tensor_type") and not declared.type.tensor_type.HasField("shape"):
            _state(declared.type, dtypes.from_code(declared.type.tensor_type.elem_type), np.shape(value))  # type: ignore[arg-type]


def describe_inputs(model: ModelProto, inputs: list[Value]) -> None:
    """Give the tensor inputs the types and shapes of these values."""
    for declared, value in zip(fed_inputs(model.graph), inputs, strict=True):
        if isinstance(value, np.ndarray) and declared.type.HasField("tensor_type"):
            declared.type.Clear()
            _state(declared.type, dtypes.from_numpy(value.dtype), value.shape)


def _state(kind: TypeProto, dtype: DType, shape: tuple[int, ...]) -> None:
    kind.tensor_type.elem_type = dtype.code
    kind.tensor_type.shape.SetInParent()
    for size in shape:
        kind.tensor_type.shape.dim.add(dim_value=size)


def value_names(formal: str, count: int) -> list[str]:
    stem = re.sub(r"(_0|\.+)$", "", formal)
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


def attribute_of(name: str, value: Any, kind: Any) -> AttributeProto:
    if isinstance(value, DType):
        value = value.onnx_name.upper() if kind == AttributeProto.STRING else value.code
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value) if kind == AttributeProto.TENSOR else value.tolist()
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    return helper.make_attribute(name, value, attr_type=kind)
