"""Says an old operator's case again in a newer opset, so that today's runtimes can be witnesses to it.

Each rewrite follows the old version's text and shares no code with the engine.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, version_converter

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.matrix.models import describe_inputs
from opcheck.spec import graphs
from opcheck.spec.ir_version import stamp
from tools.decompose import decompositions

_CONVERTER_TARGETS = (7, 13, 21)

# From a node's attributes and inputs, those of its newer form.
Rewrite = Callable[[dict[str, Any], list[Any]], tuple[dict[str, Any], list[Any]]]


def restatements(case: Case) -> Iterator[Case]:
    yield from decompositions(case)
    opset = graphs.opsets(case.model).get("")
    if opset is None:
        return
    node = case.model.graph.node[-1]
    names = {attribute.name for attribute in node.attribute}
    if "broadcast" in names and node.op_type != "Gemm":
        yield _rewritten(case, 7, _aligned_operand)
    elif "sparse_value" in names:
        yield _rewritten(case, opset, _dense_value)
    elif opset == 1 and node.op_type in _FIRST_VERSIONS:
        yield _rewritten(case, *_FIRST_VERSIONS[node.op_type])
    for target in (target for target in _CONVERTER_TARGETS if target > opset):
        with suppress(RuntimeError, version_converter.ConvertError):
            model = version_converter.convert_version(case.model, target)
            stamp(model)
            yield replace(case, model=model)


def _rewritten(case: Case, opset: int, rewrite: Rewrite) -> Case:
    [data_set], [old] = case.data_sets, case.model.graph.node
    attributes = graphs.attributes(old)
    attributes, inputs = rewrite(attributes, list(data_set.inputs))
    model = ModelProto()
    model.CopyFrom(case.model)
    names = list(old.input[: len(inputs)])
    node: NodeProto = helper.make_node(old.op_type, names, old.output, **attributes)
    model.graph.node[0].CopyFrom(node)
    del model.graph.input[len(inputs) :]
    describe_inputs(model, inputs)
    model.opset_import[0].version = opset
    stamp(model)
    return replace(case, model=model, data_sets=[replace(data_set, inputs=inputs)])


def _aligned_operand(attributes: dict[str, Any], inputs: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    left, right = inputs
    trailing = left.ndim - right.ndim - attributes["axis"] if "axis" in attributes else 0
    return {}, [left, right.reshape(right.shape + (1,) * trailing)]


def _dense_value(attributes: dict[str, Any], inputs: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    sparse = attributes["sparse_value"]
    values, places = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    for value, place in zip(values, places, strict=True):
        dense[tuple(place) if place.ndim else np.unravel_index(place, dense.shape)] = value
    return {"value": numpy_helper.from_array(dense)}, inputs


def _numbered_type(attributes: dict[str, Any], inputs: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    return {"to": TensorProto.DataType.Value(attributes["to"].decode())}, inputs


def _lengths_as_attribute(attributes: dict[str, Any], inputs: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    given = {"split": [int(length) for length in inputs[1]]} if len(inputs) > 1 else {}
    return attributes | given, inputs[:1]


def _repeats_per_axis(attributes: dict[str, Any], inputs: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    data, tiles, axis = inputs
    return {}, [data, np.where(np.arange(data.ndim) == axis, int(tiles), 1)]


_FIRST_VERSIONS: dict[str, tuple[int, Rewrite]] = {
    "Cast": (9, _numbered_type),
    "Split": (11, _lengths_as_attribute),
    "Tile": (7, _repeats_per_axis),
}
