"""Takes the nodes out of an If, Loop, Scan or local function. Raises what the oracle does.

Each function is given a case whose one working node may hold others.
"""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, inliner

from opcheck.runner.cases.case import Case, DataSet, Value
from opcheck.runner.execution.anatomy import Anatomy, with_graph, working
from opcheck.spec import dtypes, graphs
from opcheck.spec.ir_version import stamp


def opened(case: Case) -> Case | None:
    """The nodes that it runs, as a graph of their own. For a Loop or a Scan, on the first trip."""
    node, *others = working(case.model.graph.node)
    if others:
        return None
    if _is_call(case, node):
        model = inliner.inline_local_functions(case.model)
        return with_graph(case, model, case.data_sets) if not model.functions else None
    if node.domain or node.op_type not in ("If", "Loop", "Scan"):
        return None
    anatomy = Anatomy(case)
    operands = [anatomy.values(name)[0] if name else None for name in node.input]
    body, arguments = _first_trip(node, operands)
    if not body.node or not all(isinstance(value, np.ndarray) for value in arguments):
        return None
    model = deepcopy(case.model)
    graph = model.graph
    del graph.node[:], graph.output[:]
    graph.node.extend([*(other for other in anatomy.nodes if other.op_type == "Constant"), *body.node])
    graph.initializer.extend(body.initializer)
    graph.input.extend(_info(info.name, value) for info, value in zip(body.input, arguments, strict=True))
    flat = Anatomy(with_graph(case, model, [DataSet([*case.data_sets[0].inputs, *arguments], [])]))
    outputs = list(dict.fromkeys(info.name for info in body.output if info.name in flat.producer))
    model, [inputs] = flat.cut(graphs.backward_slice(flat.nodes, outputs), outputs)

    from opcheck.runner.oracle import expect  # a run in which no graph goes wrong never loads the engine

    return with_graph(flat.case, model, [expect(model, inputs, rewrites=True)] * len(case.data_sets))


def hollowed(case: Case) -> Case | None:
    """An If or a call whose body only copies a value. None for any other node."""
    [node] = working(case.model.graph.node)
    if node.op_type != "If" and not _is_call(case, node):
        return None
    result, shell = np.ones(2, np.float32), deepcopy(case.model)
    graph, copy = GraphProto(name="shell"), helper.make_node("Identity", ["x"], ["copy"])
    graph.input.append(_info("x", result))
    graph.output.append(_info("y", result))
    del shell.functions[:]
    if _is_call(case, node):
        shell.functions.append(
            helper.make_function(node.domain, node.op_type, ["x"], ["copy"], [copy], shell.opset_import)
        )
        graph.node.append(helper.make_node(node.op_type, ["x"], ["y"], domain=node.domain))
        inputs: list[Value] = [result]
    else:
        branch = GraphProto(name="branch", node=[copy], output=[_info("copy", result)])
        graph.node.append(helper.make_node("If", ["which"], ["y"], then_branch=branch, else_branch=branch))
        graph.input.append(_info("which", np.array(True)))
        inputs = [result, np.array(True)]
    shell.graph.CopyFrom(graph)
    stamp(shell)
    return with_graph(case, shell, [DataSet(inputs, [result], [None])])


def _is_call(case: Case, node: NodeProto) -> bool:
    return any((each.domain, each.name) == (node.domain, node.op_type) for each in case.model.functions)


def _first_trip(node: NodeProto, operands: Sequence[Value]) -> tuple[GraphProto, list[Value]]:
    attributes = graphs.attributes(node)
    if node.op_type == "If":
        return attributes["then_branch" if np.all(np.asarray(operands[0])) else "else_branch"], []
    if node.op_type == "Loop":
        return attributes["body"], [np.array(0, np.int64), np.array(True), *operands[2:]]
    count = attributes["num_scan_inputs"]
    axes, backward = (attributes.get(f"scan_input_{name}", [0] * count) for name in ("axes", "directions"))
    scanned = zip(operands[-count:], backward, axes, strict=True)
    rows = [np.asarray(np.take(np.asarray(x), -is_backward, axis)) for x, is_backward, axis in scanned]
    return attributes["body"], [*operands[:-count], *rows]


def _info(name: str, value: Value) -> ValueInfoProto:
    assert isinstance(value, np.ndarray)
    return helper.make_tensor_value_info(name, dtypes.from_numpy(value.dtype).code, value.shape)
