"""Finds the lowest IR version that a model needs, so that no runtime refuses it for its stamp alone."""

from collections.abc import Iterable, Iterator
from functools import cache

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from opcheck.spec import dtype_attributes, dtypes

_FIRST_IR_OF_DTYPE = {
    dtypes.BY_NAME[name].code: version
    for version, names in {
        4: "bfloat16",
        9: "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz",
        10: "int4 uint4",
        11: "float4e2m1",
        12: "float8e8m0",
        13: "int2 uint2",
        14: "float6e2m3 float6e3m2",
    }.items()
    for name in names.split()
}
_OLDEST = 3  # the first with opset imports
_OPSET_COLUMNS = {"": 2, "ai.onnx": 2, "ai.onnx.ml": 3, "ai.onnx.training": 4, "ai.onnx.preview.training": 4}


def stamp(model: ModelProto) -> None:
    """Sets the model's IR version to the lowest that has its opsets, types and features."""
    if not model.opset_import:
        return
    needs = [_OLDEST, *_graph_needs(model.graph)]
    needs += [_opset_needs(opset.domain, opset.version) or model.ir_version for opset in model.opset_import]
    for function in model.functions:
        needs += [10 if function.overload or function.value_info else 9 if function.attribute_proto else 8]
        needs += _node_needs(function.node)
    needs += [7] * bool(model.training_info) + [11] * bool(model.configuration)
    model.ir_version = max(needs)


@cache
def _opset_needs(domain: str, version: int) -> int | None:
    """The IR version of the first release with this opset; None for an opset that no release has."""
    if domain not in _OPSET_COLUMNS:
        return _OLDEST
    column = _OPSET_COLUMNS[domain]
    releases = (row for row in helper.VERSION_TABLE if len(row) > column and int(row[column]) >= version)
    return next((row[1] for row in releases), None)


def _graph_needs(graph: GraphProto) -> Iterator[int]:
    inputs = {info.name for info in graph.input}
    for tensor in graph.initializer:
        yield _OLDEST if tensor.name in inputs else 4
        yield _dtype_needs(tensor.data_type)
    for sparse in graph.sparse_initializer:
        yield max(6, _dtype_needs(sparse.values.data_type))
    if graph.quantization_annotation:
        yield 5
    for info in (*graph.input, *graph.output, *graph.value_info):
        yield _type_needs(info.type)
    yield from _node_needs(graph.node)


def _node_needs(nodes: Iterable[NodeProto]) -> Iterator[int]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.INT:
                if attribute.name in dtype_attributes.OF_OUTPUT:
                    yield _dtype_needs(attribute.i)
            elif attribute.type == AttributeProto.TENSOR:
                yield _dtype_needs(attribute.t.data_type)
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                yield max(6, _dtype_needs(attribute.sparse_tensor.values.data_type))
            elif attribute.type == AttributeProto.TYPE_PROTO:
                yield max(8, _type_needs(attribute.tp))
            elif attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
                for graph in attribute.graphs or [attribute.g]:
                    yield from _graph_needs(graph)


def _type_needs(declared: TypeProto) -> int:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return _type_needs(declared.sequence_type.elem_type)
        case "map_type":
            return _type_needs(declared.map_type.value_type)
        case "optional_type":
            return max(8, _type_needs(declared.optional_type.elem_type))
        case "sparse_tensor_type":
            return max(8, _dtype_needs(declared.sparse_tensor_type.elem_type))
    return _dtype_needs(declared.tensor_type.elem_type or TensorProto.FLOAT)


def _dtype_needs(code: int) -> int:
    return _FIRST_IR_OF_DTYPE.get(code, _OLDEST)
