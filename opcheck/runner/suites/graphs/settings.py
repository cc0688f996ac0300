"""Settings: other ways for a model to hold the same nodes, such as in a branch or with symbolic sizes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, shape_inference

from opcheck.runner.cases.case import DataSet
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites.graphs.batches import is_decided_for_rows
from opcheck.runner.suites.graphs.scoring import forget_sizes
from opcheck.spec import graphs
from opcheck.support.errors import InvalidModelError

# Edits the model, and gives its data sets.
Setting = Callable[[ModelProto, DataSet], list[DataSet]]

# Each pair is one name to a compiler that makes identifiers, folds case, or adds suffixes of its own.
_AWKWARD = (
    *("a.b", "a_b", "a/b", "a:0", "a", "A", "0", "1", "input.1", "a b", "int", "naïve", "a_1", "a_token_0"),
    *("/layer.0/Add_output_0", "onnx::Add_1", "a-b", "%a", "lambda", "a'", "a.0", "a:1"),
)


def _plain(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    return [data_set]


def _run_twice(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """The first run may leave a weight or a buffer changed."""
    return [data_set, data_set]


def _annotated(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """With the types of inner values, which go stale under a rewrite."""
    with suppress(shape_inference.InferenceError):
        model.CopyFrom(shape_inference.infer_shapes(model))
    return [data_set]


def _graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graphs.nested_nodes(graph.node):
        yield from graphs.subgraphs(node)


def _awkward_names(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    names = {"": ""}

    def renamed(name: str) -> str:
        rounds, position = divmod(len(names) - 1, len(_AWKWARD))
        return names.setdefault(name, _AWKWARD[position] + "'" * 2 * rounds)

    for graph in _graphs_in(model.graph):
        named: list[Any] = [*graph.input, *graph.initializer, *graph.output]
        for value in named:
            value.name = renamed(value.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
            node.name = node.output[0]  # nodes and values have separate names
    return [data_set]


def _unknown_sizes(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """Two sizes without a name need not be equal, and either may be 1."""
    forget_sizes(model)
    for info in model.graph.input:
        for dim in (
            info.type.tensor_type.shape.dim if info.type.tensor_type.elem_type != TensorProto.INT64 else ()
        ):
            dim.Clear()
    return [data_set]


def _symbolic_batch(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """Runs with a longer first axis too, and then with one of 1, if the nodes allow those, or else twice."""
    arrays: list[Any] = data_set.inputs
    if not arrays or not arrays[0].ndim or not arrays[0].size:
        return [data_set]
    forget_sizes(model)
    batch = len(arrays[0])
    batched = [array.ndim == arrays[0].ndim and len(array) == batch for array in arrays]
    for info, has_batch in zip(model.graph.input, batched, strict=True):
        if has_batch:
            info.type.tensor_type.shape.dim[0].dim_param = "batch"
    data_sets = [data_set]
    if arrays[0].ndim == 1:  # it may be a bias or a zero point, whose length is another operand's
        return data_sets
    for size in (batch + 1, *[1] * (batch > 1)):
        rows = np.arange(size)[::-1] % batch
        inputs = [
            array[rows] if has_batch else array for array, has_batch in zip(arrays, batched, strict=True)
        ]
        with suppress(InvalidModelError, UndecidedError):
            other = expect(model, inputs, rewrites=True)
            ranks = [[np.ndim(y) for y in each.outputs] for each in (other, data_set)]  # type: ignore[arg-type]
            is_like = ranks[0] == ranks[1] and all(np.size(y) for y in other.outputs)  # type: ignore[arg-type]
            if is_like and is_decided_for_rows(model, data_set, other, rows):
                data_sets.append(other)
    return data_sets if len(data_sets) > 1 else _run_twice(model, data_set)


def _overridable(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """Initializers that are inputs too, as older exporters write them."""
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return [data_set]


def _computes_outputs(graph: GraphProto) -> bool:
    computed = {name for node in graph.node for name in node.output}
    return all(info.name in computed for info in graph.output)


def _in_branch(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    """Inputs and weights are then captured from the graph around."""
    graph = model.graph
    if not _computes_outputs(graph):
        return [data_set]
    branch = GraphProto(name="branch", node=graph.node, output=graph.output)
    del graph.node[:]
    for info in graph.output:
        info.name += "_chosen"
    results = [info.name for info in graph.output]
    graph.node.append(helper.make_node("If", ["which"], results, then_branch=branch, else_branch=branch))
    graph.input.append(helper.make_tensor_value_info("which", TensorProto.BOOL, []))
    return [DataSet([*data_set.inputs, np.array(True)], data_set.outputs, data_set.allowances)]


def _in_function(model: ModelProto, data_set: DataSet) -> list[DataSet]:
    graph = model.graph
    if model.functions or not _computes_outputs(graph):
        return [data_set]
    inputs = [*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)]
    outputs = [info.name for info in graph.output]
    model.functions.append(
        helper.make_function("local", "Body", inputs, outputs, graph.node, model.opset_import)
    )
    model.opset_import.add(domain="local", version=1)
    del graph.node[:]
    graph.node.append(helper.make_node("Body", inputs, outputs, domain="local"))
    return [data_set]


SETTINGS: dict[str, Setting] = {
    "plain": _plain,
    "symbolic_batch": _symbolic_batch,
    "unknown_sizes": _unknown_sizes,
    "constant_nodes": _plain,  # the builder makes those
    "annotated": _annotated,
    "in_branch": _in_branch,
    "in_function": _in_function,
    "awkward_names": _awkward_names,
    "overridable": _overridable,
    "run_twice": _run_twice,
}
