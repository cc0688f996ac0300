"""Changes a model's float32 to another float type, wherever its operators' schemas allow.

Values that must have one type form a group. A group changes as a whole, unless an operator pins it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)
from onnx.defs import OpSchema

from opcheck.spec import dtype_attributes, graphs
from opcheck.spec.dtypes import FLOAT32, Array, DType


class RetypeError(Exception):
    """The model does not exist in the other type. The message says why."""


@dataclass(eq=False)
class _Group:
    edits: list[Callable[[], None]] = field(default_factory=list)  # one for each place that says float32
    pin: str = ""  # why it cannot change
    merged_into: _Group | None = None

    def root(self) -> _Group:
        group = self
        while group.merged_into:
            group = group.merged_into
        return group


_Scope = ChainMap[str, _Group]


def round_to(array: Array, dtype: DType) -> Array:
    """Rounds to nearest. A finite value stays finite, or an ordinary case would become an edge case."""
    if dtype.max < FLOAT32.max:
        array = np.where(np.isfinite(array), np.clip(array, dtype.min, dtype.max), array)
    return array.astype(dtype.numpy)


def retype(model: ModelProto, tested: NodeProto, dtype: DType) -> None:
    """Edits the model in place. `tested` is one of its nodes, or the node that its graph expands."""
    walk = _Walk(model, dtype)
    scope: _Scope = ChainMap()
    walk.graph(model.graph, scope)
    if tested not in model.graph.node:
        walk.node(tested, scope)
    own = [scope[name].root() for name in (*tested.input, *tested.output) if name in scope]
    floats = [group for group in dict.fromkeys([*own, *(g.root() for g in walk.groups)]) if group.edits]
    if not floats:
        raise RetypeError("it has no float32 tensor")
    if floats[0].pin:
        raise RetypeError(floats[0].pin)
    for edit in (edit for group in floats if not group.pin for edit in group.edits):
        edit()


@cache
def _takes(schema: OpSchema, dtype: DType) -> dict[str, bool]:
    """For each type variable or fixed type that admits float32, whether it admits `dtype`."""
    spelt = {formal.type_str: " ".join(formal.types) for formal in (*schema.inputs, *schema.outputs)}
    return {name: f"tensor({dtype.onnx_name})" in text for name, text in spelt.items() if "(float)" in text}


def _tie(*groups: _Group) -> None:
    for other in groups[1:]:
        kept, merged = groups[0].root(), other.root()
        if kept is not merged:
            kept.edits += merged.edits
            kept.pin = kept.pin or merged.pin
            merged.merged_into = kept


def _tie_pairs(first: Iterable[_Group], second: Iterable[_Group]) -> None:
    for pair in zip(first, second, strict=False):
        _tie(*pair)


def _pin(group: _Group, reason: str) -> None:
    group.root().pin = group.root().pin or reason


class _Walk:
    def __init__(self, model: ModelProto, dtype: DType) -> None:
        self.dtype = dtype
        self.groups: list[_Group] = []
        self.opsets = graphs.opsets(model)
        self.functions = {(f.domain, f.name, f.overload): (f, _Scope()) for f in model.functions}
        for function, scope in self.functions.values():
            self.opsets = graphs.opsets(function) | self.opsets
            for default in function.attribute_proto:
                self.attribute(default, self.group(scope, f"@{default.name}"))
            for info in function.value_info:
                self.declared(info.type, self.group(scope, info.name))
            for node in function.node:
                self.node(node, scope)

    def group(self, scope: _Scope, name: str) -> _Group:
        if not name or name not in scope:
            self.groups.append(_Group())
            scope[name] = self.groups[-1]
        return scope[name]

    def graph(self, graph: GraphProto, scope: _Scope) -> tuple[list[_Group], list[_Group]]:
        """Returns the groups of the graph's inputs and outputs."""
        for name in (*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)):
            scope[name] = self.group(ChainMap(), name)  # it may shadow a name outside
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
            self.tensor(tensor, self.group(scope, tensor.name))
        for node in graph.node:
            self.node(node, scope)
        for info in (*graph.input, *graph.output, *graph.value_info):
            self.declared(info.type, self.group(scope, info.name))
        return [scope[info.name] for info in graph.input], [scope[info.name] for info in graph.output]

    def node(self, node: NodeProto, scope: _Scope) -> None:
        inputs, outputs = ([self.group(scope, name) for name in names] for names in (node.input, node.output))
        key = node.domain, node.op_type, node.overload
        if key in self.functions:
            function, body = self.functions[key]
            _tie_pairs(inputs, (self.group(body, name) for name in function.input))
            _tie_pairs(outputs, (self.group(body, name) for name in function.output))
            for attribute in node.attribute:
                self.argument(attribute, self.group(body, f"@{attribute.name}"), scope)
            return
        schema = graphs.schema_of(node, self.opsets)
        if schema is None:
            raise RetypeError(f"{node.op_type} has no schema that says which types it takes")
        unbound = self.constrain(schema, node, inputs, outputs)
        bodies = list(graphs.subgraphs(node))
        for body_graph in bodies:
            self.tie_body(node, inputs, outputs, *self.graph(body_graph, scope.new_child()))
        for attribute in node.attribute:
            self.argument(attribute, outputs[0], scope)
        if unbound and not bodies:
            self.bind_outputs(schema, node, inputs, unbound)

    def constrain(
        self, schema: OpSchema, node: NodeProto, inputs: list[_Group], outputs: list[_Group]
    ) -> list[_Group]:
        """Applies the type constraints. Returns the outputs whose type no input decides."""
        takes, name = _takes(schema, self.dtype), f"{schema.name}-{schema.since_version}"
        holds_elements = "Sequence" in schema.name or "Optional" in schema.name or schema.name == "Gradient"
        has_body = schema.name in ("If", "Loop", "Scan", "SequenceMap")
        variables: dict[str, _Group] = {}
        unbound = []
        for formals, names, groups in (
            (schema.inputs, node.input, inputs),
            (schema.outputs, node.output, outputs),
        ):
            for position, group in enumerate(groups):
                formal = formals[min(position, len(formals) - 1)]
                if not names[position] or formal.type_str not in takes:
                    continue
                if not takes[formal.type_str] or schema.name == "BitCast":
                    _pin(group, f"{name} does not take {self.dtype} for its {formal.name}")
                variable = "" if holds_elements else formal.type_str
                if groups is outputs and variable not in variables:
                    unbound.append(group)
                if not has_body:
                    _tie(variables.setdefault(variable, group), group)
        return unbound

    def tie_body(
        self,
        node: NodeProto,
        inputs: list[_Group],
        outputs: list[_Group],
        body_inputs: list[_Group],
        body_outputs: list[_Group],
    ) -> None:
        if node.op_type == "Loop":
            _tie_pairs(inputs[2:], outputs)
            inputs, body_inputs, body_outputs = inputs[2:], body_inputs[2:], body_outputs[1:]
        elif node.op_type == "Scan":
            inputs = inputs[-len(body_inputs) :]
            _tie_pairs(inputs[: -helper.get_node_attr_value(node, "num_scan_inputs")], outputs)
        elif node.op_type not in ("If", "SequenceMap"):
            # A hook on an operator's intermediate values sees them in float32, or in double if that is wider.
            wider = self.dtype.bits > 32 and all(a.name != "softmax_precision" for a in node.attribute)
            for group in (*body_inputs, *body_outputs) if not wider else ():
                _pin(group, f"the subgraphs of {node.op_type} work in float32")
            return
        _tie_pairs(inputs, body_inputs)
        _tie_pairs(outputs, body_outputs)

    def bind_outputs(
        self, schema: OpSchema, node: NodeProto, inputs: list[_Group], unbound: Sequence[_Group]
    ) -> None:
        """For outputs whose type an attribute gives. Left out, it means float32 or the type of an input."""
        given = {attribute.name: attribute for attribute in node.attribute}
        name = next(
            (name for name in (*dtype_attributes.OF_OUTPUT, "value", "type") if name in schema.attributes), ""
        )
        edits = unbound[0].root().edits
        if not name and not schema.domain.endswith(".ml") and "stash_type" not in schema.attributes:
            _tie(*unbound, *inputs[:1])
        elif not name:
            for group in unbound if "values_tensor" not in given else ():
                _pin(group, f"{schema.name}-{schema.since_version} gives float32 whatever its inputs are")
        elif schema.name == "Constant" or (name in given and (given[name].i or name != "output_dtype")):
            return
        elif name == "value":
            zero = numpy_helper.from_array(np.zeros(1, self.dtype.numpy))
            edits.append(lambda: node.attribute.append(helper.make_attribute(name, zero)))
        elif schema.attributes[name].default_value.i == FLOAT32.code or not inputs:
            edits.append(lambda: node.attribute.append(helper.make_attribute(name, self.dtype.code)))
        else:
            _tie(unbound[0], inputs[schema.name == "DequantizeLinear"])

    def argument(self, attribute: AttributeProto, group: _Group, scope: _Scope) -> None:
        """An attribute of a node, which may pass on one of the enclosing function's."""
        if not attribute.ref_attr_name:
            self.attribute(attribute, group)
        elif attribute.name in dtype_attributes.OF_OUTPUT or attribute.type == AttributeProto.TENSOR:
            _tie(group, self.group(scope, f"@{attribute.ref_attr_name}"))
        elif attribute.name in ("value_float", "value_floats"):
            _pin(group, "a function's float attribute is float32")

    def attribute(self, attribute: AttributeProto, group: _Group) -> None:
        edits = group.root().edits
        if attribute.type == AttributeProto.TENSOR:
            self.tensor(attribute.t, group)
        elif attribute.type == AttributeProto.SPARSE_TENSOR:
            self.tensor(attribute.sparse_tensor.values, group)
        elif attribute.type == AttributeProto.TYPE_PROTO:
            self.declared(attribute.tp, group)
        elif attribute.name in ("value_float", "value_floats"):
            values = round_to(np.array(helper.get_attribute_value(attribute), np.float32), self.dtype)
            edits.append(
                partial(attribute.CopyFrom, helper.make_attribute("value", numpy_helper.from_array(values)))
            )
        elif attribute.name in dtype_attributes.OF_OUTPUT and attribute.i == FLOAT32.code:
            edits.append(partial(setattr, attribute, "i", self.dtype.code))
        elif attribute.name == "to" and attribute.s.upper() == b"FLOAT":  # as Cast-1 spells it
            edits.append(partial(setattr, attribute, "s", self.dtype.onnx_name.upper().encode()))

    def tensor(self, tensor: TensorProto, group: _Group) -> None:
        def edit() -> None:
            values = round_to(numpy_helper.to_array(tensor), self.dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

        if tensor.data_type == FLOAT32.code:
            group.root().edits.append(edit)

    def declared(self, declared: TypeProto, group: _Group) -> None:
        if (element := element_type(declared)) and element.elem_type == FLOAT32.code:
            group.root().edits.append(partial(setattr, element, "elem_type", self.dtype.code))


def element_type(declared: TypeProto) -> TypeProto.Tensor | None:
    """The tensor type inside any sequences and optionals. A map has none."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared.tensor_type if kind == "tensor_type" else None
