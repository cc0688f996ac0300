"""Turns a model's protos into steps that are ready to evaluate, and refuses what is invalid or unknown."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    defs,
    helper,
    numpy_helper,
)
from onnx.defs import OpSchema

from opcheck.engine import registry
from opcheck.spec import dtypes, graphs, schemas
from opcheck.spec.domains import is_onnx_domain, qualified_name
from opcheck.spec.dtypes import Array
from opcheck.support.errors import InvalidModelError, UnsupportedError

MAX_NESTING = 64  # of subgraphs and function calls
_MANY_WEIGHTS = 1 << 24

# onnxruntime runs these in any opset, so its optimiser writes them before the one that defines them.
_USED_EARLY = {"LayerNormalization": 17, "ThresholdedRelu": 10}


@dataclass(frozen=True)
class InputRule:
    """One input of an operator's schema."""

    name: str
    variable: str | None  # the type variable that binds it to other inputs
    tensor_types: frozenset[dtypes.DType]
    kinds: frozenset[str]  # of tensor, sequence, map and nothing


@dataclass(frozen=True)
class Implementation:
    """One version of an operator, with what is the same for all its nodes."""

    schema: OpSchema
    name: str  # such as Add-14
    version: int
    function: Callable[..., Any]
    defaults: dict[str, Any]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]
    required_inputs: dict[int, str]
    inputs: tuple[InputRule, ...]
    takes_node: bool


@dataclass
class Step:
    op: str
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    callee: Implementation | Graph  # a graph is the body of a model-local function
    attributes: dict[str, Any] = field(default_factory=dict)  # tensors are arrays, and graphs are `Graph`s
    captures: frozenset[str] = frozenset()  # what its subgraphs read from outside
    last_uses: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Graph:
    proto: GraphProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializers: dict[str, Array]
    steps: list[Step]
    captures: frozenset[str]


@dataclass(frozen=True)
class _Context:
    opsets: dict[str, int]
    functions: dict[tuple[str, str, str], FunctionProto]
    arguments: Mapping[str, AttributeProto]  # of the function call being expanded
    depth: int
    place: str = ""  # the nodes around, as a label's ending


def load_model(model: ModelProto) -> Graph:
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    opsets = graphs.opsets(model) or {"": 1}  # models before IR version 3 import nothing
    context = _Context({"com.microsoft": 1} | opsets, functions, {}, 0)  # which tools forget to import
    graph = _load_graph(model.graph, context)
    if graph.captures:  # tools that edit a graph often leave its nodes out of order
        graph = _load_graph(model.graph, context, graphs.in_order(model.graph.node))
    _refuse_captures(graph)
    return graph


def load_node(node: NodeProto, opsets: dict[str, int], functions: Iterable[FunctionProto] = ()) -> Step:
    """One node, for a caller that evaluates a graph as it grows."""
    return _load_node(
        node, 0, _Context(opsets, {(f.domain, f.name, f.overload): f for f in functions}, {}, 0)
    )


def _refuse_captures(graph: Graph) -> None:
    for step in graph.steps:
        for name in sorted(graph.captures & {*step.inputs, *step.captures}):
            raise InvalidModelError(f"{step.label}: nothing before it defines its input '{name}'")
    for name in sorted(graph.captures):
        raise InvalidModelError(f"nothing defines the graph's output '{name}'")


def _load_graph(proto: GraphProto, context: _Context, nodes: Sequence[NodeProto] = ()) -> Graph:
    if context.depth > MAX_NESTING:
        raise InvalidModelError(f"subgraphs and functions nest more than {MAX_NESTING} deep")
    initializers = dict(zip((x.name for x in proto.initializer), _arrays(proto.initializer), strict=True))
    initializers |= {sparse.values.name: densify(sparse) for sparse in proto.sparse_initializer}
    inputs = tuple(value.name for value in proto.input)
    outputs = tuple(value.name for value in proto.output)
    steps = [_load_node(node, position, context) for position, node in enumerate(nodes or proto.node)]

    wiring = [((*step.inputs, *step.captures), step.outputs) for step in steps]
    captures = graphs.captures(wiring, (*inputs, *initializers), outputs)
    _mark_last_uses(steps, outputs)
    return Graph(proto, inputs, outputs, initializers, steps, frozenset(captures))


def _mark_last_uses(steps: list[Step], outputs: Iterable[str]) -> None:
    last_user = {name: step for step in steps for name in (*step.inputs, *step.captures, *step.outputs)}
    if all(step.op != "Gradient" for step in steps):  # which may go back to any value
        for name in last_user.keys() - {"", *outputs}:
            last_user[name].last_uses.append(name)


def _load_node(node: NodeProto, position: int, context: _Context) -> Step:
    op, domain = node.op_type, schemas.canonical_domain(node.domain)
    inputs, outputs = tuple(node.input), tuple(node.output)
    label = (f"{op} node '{node.name}'" if node.name else f"{op} node #{position}") + context.place
    given = {}
    for attribute in node.attribute:
        if _says_nothing(attribute):
            continue
        if not attribute.ref_attr_name:
            given[attribute.name] = attribute
        elif attribute.ref_attr_name in context.arguments:
            given[attribute.name] = context.arguments[attribute.ref_attr_name]
    if function := context.functions.get((node.domain, op, node.overload)):
        if len(inputs) > len(function.input):
            raise InvalidModelError(f"{label}: the function does not take {len(inputs)} inputs")
        body = _load_function(function, given, replace(context, place=f" in {label}"))
        return Step(op, label, inputs, outputs, body)
    if domain not in context.opsets:
        raise InvalidModelError(f"{label}: the model imports no opset for the domain '{domain or 'ai.onnx'}'")

    signature = signature_of(domain, op, context.opsets[domain])
    while inputs and not inputs[-1]:
        inputs = inputs[:-1]
    if problem := _misuse(signature, inputs, outputs, given):
        raise InvalidModelError(f"{label}: {problem}")
    attributes = signature.defaults.copy()
    for name, attribute in given.items():
        if attribute.type == AttributeProto.GRAPH:
            inner = replace(context, depth=context.depth + 1, place=f" in {name} of {label}")
            attributes[name] = _load_graph(attribute.g, inner)
        elif name != "consumed_inputs":  # a memory hint of opset 1
            attributes[name] = _attribute_value(attribute)
    captures = [value.captures for value in attributes.values() if isinstance(value, Graph)]
    name = qualified_name(signature.schema.domain, op)
    return Step(name, label, inputs, outputs, signature, attributes, frozenset().union(*captures))


def _says_nothing(attribute: AttributeProto) -> bool:
    """A tool's own note, or an `auto_pad` that an exporter left blank."""
    name = attribute.name
    return name.startswith("__") or (name == "auto_pad" and not (attribute.s or attribute.ref_attr_name))


def _misuse(
    signature: Implementation,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    given: dict[str, AttributeProto],
) -> str | None:
    for position, name in signature.required_inputs.items():
        if position >= len(inputs) or not inputs[position]:
            return f"its input {name} is missing"
    schema = signature.schema
    if not (schema.min_input <= len(inputs) <= schema.max_input) or not (
        schema.min_output <= len(outputs) <= schema.max_output
    ):
        return f"{signature.name} does not take {len(inputs)} inputs and {len(outputs)} outputs"
    for name in signature.required_attributes - given.keys():
        return f"its attribute {name} is missing"
    for name, attribute in given.items():
        if name not in signature.attribute_types:
            return f"{signature.name} has no attribute {name}"
        if attribute.type != signature.attribute_types[name]:
            wanted = AttributeProto.AttributeType.Name(signature.attribute_types[name])
            return f"its attribute {name} must be of type {wanted}"
    return None


def _load_function(function: FunctionProto, given: dict[str, AttributeProto], context: _Context) -> Graph:
    body = GraphProto(name=function.name, node=function.node)
    body.input.extend(helper.make_empty_tensor_value_info(name) for name in function.input)
    body.output.extend(helper.make_empty_tensor_value_info(name) for name in function.output)
    arguments = {default.name: default for default in function.attribute_proto} | given
    opsets = context.opsets | graphs.opsets(function)
    graph = _load_graph(body, replace(context, opsets=opsets, arguments=arguments, depth=context.depth + 1))
    _refuse_captures(graph)
    return graph


@cache
def signature_of(domain: str, op: str, opset: int) -> Implementation:
    if domain in registry.KNOWN_OPSETS:
        installed = defs.C.schema_version_map().get(domain, (0, 0))[1]
        if opset > (newest := min(registry.KNOWN_OPSETS[domain], installed)):
            raise UnsupportedError(f"{op}: opset {opset} of {domain or 'ai.onnx'} is newer than {newest}")
    registry.load_operators()
    schema = schemas.resolve(domain, op, opset if domain else max(opset, _USED_EARLY.get(op, 0)))
    if schema is None:
        hint = "" if is_onnx_domain(domain) else "; a plugin can add it"
        raise UnsupportedError(f"opset {opset} of {domain or 'ai.onnx'} has no operator {op}{hint}")
    name = f"{op}-{schema.since_version}"
    function = registry.implementation(schema.domain, op, schema.since_version)
    if function is None:
        raise UnsupportedError(f"{name} is not implemented")

    parameters = inspect.signature(function).parameters
    attributes = schema.attributes
    needed = [
        key for key in attributes if key in parameters and parameters[key].default is inspect.Parameter.empty
    ]
    defaults = dict.fromkeys(needed) | {
        key: _attribute_value(a) for key, a in graphs.defaults(schema).items()
    }
    single = OpSchema.FormalParameterOption.Single
    return Implementation(
        schema,
        name,
        schema.since_version,
        function,
        defaults,
        {key: int(attribute.type) for key, attribute in attributes.items()},  # type: ignore[call-overload]
        frozenset(key for key, attribute in attributes.items() if attribute.required),
        {position: formal.name for position, formal in enumerate(schema.inputs) if formal.option == single},
        tuple(map(_formal, schema.inputs)),
        "node" in parameters,
    )


def _formal(parameter: OpSchema.FormalParameter) -> InputRule:
    # A plain value also stands for an optional that holds it.
    outermost = {text.removeprefix("optional(").partition("(")[0] for text in parameter.types}
    kinds = {"sequence" if kind == "seq" else kind for kind in outermost}
    if parameter.option == OpSchema.FormalParameterOption.Optional or "optional(" in "".join(parameter.types):
        kinds.add("nothing")
    variable = parameter.type_str if parameter.is_homogeneous else None
    return InputRule(
        parameter.name, variable, frozenset(schemas.tensor_types(parameter.types)), frozenset(kinds)
    )


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.STRING:
            return value.decode()
        case AttributeProto.STRINGS:
            return [text.decode() for text in value]
        case AttributeProto.TENSOR:
            return to_array(value)
        case AttributeProto.SPARSE_TENSOR:
            return densify(value)
    return value


def _arrays(tensors: Sequence[TensorProto]) -> list[Array]:
    """Touching fresh memory is most of the time. NumPy asks for large pages, and lets threads share that."""
    if sum(prod(tensor.dims) for tensor in tensors) < _MANY_WEIGHTS:
        return list(map(to_array, tensors))
    with ThreadPoolExecutor(2) as copiers:
        return list(copiers.map(lambda tensor: to_array(tensor).copy(), tensors))


def to_array(tensor: TensorProto) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise InvalidModelError(f"the data of '{tensor.name}' is in another file: give the model by its path")
    try:
        return numpy_helper.to_array(tensor).astype(dtypes.from_code(tensor.data_type).numpy, copy=False)
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidModelError(f"the tensor '{tensor.name}' is malformed: {error}") from error


def densify(sparse: SparseTensorProto) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    try:
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), dense.shape)
        np.put(dense, np.ravel_multi_index((indices,), (dense.size,)), values.reshape(indices.shape))
    except ValueError as error:
        raise InvalidModelError(f"the sparse tensor '{sparse.values.name}' has invalid indices") from error
    return dense
