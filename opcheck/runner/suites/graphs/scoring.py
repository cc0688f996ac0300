"""From a built graph to a case: its model, the oracle's expected values, and whether they are sharp."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import IR_VERSION, ModelProto, checker, shape_inference

from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.judge.sharpness import SCORED, Standard, undecided
from opcheck.runner.suites.graphs.builder import Builder, Wire, info_of, initializer_of
from opcheck.runner.suites.matrix.choices import InvalidCombinationError
from opcheck.spec import graphs
from opcheck.spec.ir_version import stamp


def loose_ends(g: Builder) -> list[Wire]:
    """The computed values that no node reads."""
    read = {name for node in g.nodes for name in graphs.reads(node)}
    return [wire for wire in g.wires if wire.origin == "computed" and wire.name not in read]


def model_of(g: Builder, outputs: Sequence[Wire], name: str = "graph") -> ModelProto:
    model = ModelProto(ir_version=IR_VERSION, functions=g.functions)
    graph = model.graph
    graph.name = name
    graph.node.extend(g.nodes)
    graph.input.extend([info_of(wire) for wire in g.wires if wire.origin == "fed"])
    graph.initializer.extend([initializer_of(wire) for wire in g.wires if wire.origin == "stored"])
    graph.output.extend(map(info_of, outputs))
    if g.open_sizes:
        forget_sizes(model)
        for info in graph.input:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim if info.name in g.open_sizes else ()):
                dim.dim_param = f"{info.name}_{axis}"
    for domain, version in g.opsets.items():
        model.opset_import.add(domain=domain, version=version)
    return model


def forget_sizes(model: ModelProto) -> None:
    """Leaves only the ranks of the outputs, and of the subgraphs' inputs and outputs."""
    bodies = [body for node in graphs.nested_nodes(model.graph.node) for body in graphs.subgraphs(node)]
    for info in (*model.graph.output, *(info for body in bodies for info in (*body.input, *body.output))):
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()


def data_set_of(g: Builder, outputs: Sequence[Wire]) -> DataSet:
    fed: list[Value] = [wire.data for wire in g.wires if wire.origin == "fed"]
    return g.oracle.data_set(fed, [wire.name for wire in outputs])


def scored(name: str, model: ModelProto, data_sets: list[DataSet], standard: Standard = SCORED) -> Case:
    """A case whose `undecided` says if it is blunt.

    Raises `InvalidCombinationError` if onnx's checker refuses the model, or infers other shapes.
    """
    stamp(model)
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise InvalidCombinationError(str(error)) from error
    case = Case(name, model, data_sets, standing="self-only", kind="graph", retypable=False)
    blunt = undecided(case, standard)
    return replace(case, undecided=blunt) if blunt else case
