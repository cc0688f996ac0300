"""Other ways in which converters write the same node. Each edits the last node of a model."""

from onnx import AttributeProto, ModelProto
from onnx.defs import OpSchema

from opcheck.spec import graphs

_SINGLE = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING)


def unstated_defaults(model: ModelProto) -> list[AttributeProto]:
    node = model.graph.node[-1]
    if node.domain == "ai.onnx.ml":  # where the very presence of an attribute chooses a behaviour
        return []
    given = {attribute.name for attribute in node.attribute}
    defaults = graphs.defaults(graphs.schema_of(node, graphs.opsets(model)))
    return [value for name, value in sorted(defaults.items()) if name not in given and value.type in _SINGLE]


def state_defaults(model: ModelProto) -> None:
    model.graph.node[-1].attribute.extend(unstated_defaults(model))


def omitted_inputs(model: ModelProto) -> int:
    """How many optional inputs follow the last one that is given."""
    node = model.graph.node[-1]
    schema = graphs.schema_of(node, graphs.opsets(model))
    rest = schema.inputs[len(node.input) :] if schema else []
    return sum(formal.option == OpSchema.FormalParameterOption.Optional for formal in rest)


def name_omitted_inputs(model: ModelProto) -> None:
    model.graph.node[-1].input.extend([""] * omitted_inputs(model))
