"""Makes the cases that passes propose. The oracle gives their expected values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import ParamSpec, TypeVar

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from opcheck.engine.graph import to_array
from opcheck.runner.cases.case import Case, Value, fed_inputs
from opcheck.runner.execution.anatomy import Anatomy, all_working, with_graph
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.oracle import expect
from opcheck.runner.suites.matrix.generate import with_signed_zeros
from opcheck.spec.checker import check_model
from opcheck.spec.dtypes import Array
from opcheck.spec.graphs import forget_shapes, nested_nodes, subgraphs

Edit = Callable[[Array], Array]
P = ParamSpec("P")
T = TypeVar("T")


def attempt(make: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T | None:
    """None if it raises: an edit may break any rule, and the checker and the oracle say so in many ways."""
    with suppress(Exception):
        return make(*arguments, **keywords)
    return None


def shrunk(case: Case) -> Case:
    """Named as a reduced case, and marked if its expected values check too little."""
    named = replace(case, name=f"{case.name.removesuffix('_shrunk')}_shrunk")
    return replace(named, undecided=undecided(named) if named.data_sets[0].allowances else case.undecided)


def has_open_values(case: Case) -> bool:
    bounds = (bound for data_set in case.data_sets for bound in data_set.allowances or ())
    return any(isinstance(bound, np.ndarray) and np.isinf(bound).any() for bound in bounds)


def each_alone(anatomy: Anatomy) -> Iterator[Case]:
    return filter(None, (attempt(anatomy.alone, place) for place in anatomy.places(anatomy.nodes)))


def section(anatomy: Anatomy, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> Case:
    """Some of the graph's own nodes."""
    return _with_expected(anatomy.case, *anatomy.cut(nodes, outputs))


def rewired(anatomy: Anatomy, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> Case:
    """Nodes that read other values than they did, so that shapes may change."""
    return _restated(anatomy.case, *anatomy.cut(nodes, outputs))


def operands(case: Case) -> dict[str, Array]:
    """The tensors that the graph is fed in its first data set, and those that it stores."""
    names = (info.name for info in fed_inputs(case.model.graph))
    fed = zip(names, case.data_sets[0].inputs, strict=True)
    found = {name: value for name, value in fed if isinstance(value, np.ndarray)}
    return found | {name: to_array(tensor) for name, tensor in stored_tensors(case.model).items()}


def stored_tensors(model: ModelProto) -> dict[str, TensorProto]:
    constants = (node for node in model.graph.node if node.op_type == "Constant")
    held = {node.output[0]: a.t for node in constants for a in node.attribute if a.HasField("t")}
    return held | {tensor.name: tensor for tensor in model.graph.initializer}


def edited(case: Case, edits: Mapping[str, Edit]) -> Case:
    """The case with these operands changed, in every data set."""
    model = deepcopy(case.model)
    for name, tensor in stored_tensors(model).items():
        if name in edits:
            tensor.CopyFrom(numpy_helper.from_array(value := edits[name](to_array(tensor)), tensor.name))
            _restate((info for info in model.graph.input if info.name == name), [[value]])
    names = [info.name for info in fed_inputs(model.graph)]
    feeds = [
        [
            edits[name](value) if name in edits and isinstance(value, np.ndarray) else value
            for name, value in zip(names, data_set.inputs, strict=True)
        ]
        for data_set in case.data_sets
    ]
    _restate(fed_inputs(model.graph), feeds)
    return _restated(case, model, feeds)


def _restated(case: Case, model: ModelProto, feeds: list[list[Value]]) -> Case:
    del model.graph.value_info[:]
    for body in (body for node in nested_nodes(model.graph.node) for body in subgraphs(node)):
        del body.value_info[:]
        forget_shapes(body.output)
    changed = _with_expected(case, model, feeds)
    _restate(model.graph.output, [data_set.outputs for data_set in changed.data_sets])
    check_model(model)
    for data_set in changed.data_sets:
        infos = [*fed_inputs(model.graph), *model.graph.output]
        _check_symbols(infos, [*data_set.inputs, *data_set.outputs])
    return changed


def _with_expected(case: Case, model: ModelProto, feeds: list[list[Value]]) -> Case:
    # What the oracle left open in a graph, such as an integer overflow, stays open in its last node.
    rewrites = len(all_working(case.model)) > 1 or has_open_values(case)
    data_sets = [expect(model, inputs, rewrites=rewrites) for inputs in feeds]
    bounds = (bound for bound in case.data_sets[0].allowances or () if isinstance(bound, np.ndarray))
    if any(np.signbit(bound).any() for bound in bounds):
        data_sets = list(map(with_signed_zeros, data_sets))
    return shrunk(with_graph(case, model, data_sets))


def _restate(infos: Iterable[ValueInfoProto], rows: list[list[Value]]) -> None:
    """Gives each tensor the sizes that it has in these rows, one for each data set. Symbols stay."""
    for position, info in enumerate(infos):
        shapes = [value.shape for row in rows if isinstance(value := row[position], np.ndarray)]
        if not shapes or not info.type.HasField("tensor_type"):
            continue
        shape = info.type.tensor_type.shape
        if len(shape.dim) != len(shapes[0]):
            del shape.dim[:]
            for _ in shapes[0]:
                shape.dim.add(dim_value=0)
        shape.SetInParent()
        for dim, sizes in zip(shape.dim, zip(*shapes, strict=True), strict=True):
            if dim.HasField("dim_value"):
                dim.dim_value = sizes[0]
                if len(set(sizes)) > 1:
                    dim.ClearField("dim_value")


def _check_symbols(infos: Sequence[ValueInfoProto], values: Sequence[Value]) -> None:
    sizes = defaultdict(set)
    for info, value in zip(infos, values, strict=True):
        for dim, size in zip(info.type.tensor_type.shape.dim, getattr(value, "shape", ()), strict=False):
            sizes[dim.dim_param].add(size)
    if any(symbol and len(own) > 1 for symbol, own in sizes.items()):
        raise ValueError("one symbol stands for two sizes")
