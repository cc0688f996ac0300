"""Steps that leave an If, Loop or Scan with fewer nodes in its bodies, or with only those."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from onnx import GraphProto, NodeProto, helper

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.anatomy import Anatomy
from opcheck.runner.execution.bodies import opened
from opcheck.runner.reduce.candidates import attempt, rewired, shrunk
from opcheck.runner.reduce.reducer import Check, Reducer
from opcheck.spec.graphs import backward_slice, nested_nodes, reads, subgraphs, writes


def has_bodies(case: Case) -> bool:
    return any(_bodies(case.model.graph.node))


def open_the_body(reducer: Reducer) -> bool:
    body = attempt(opened, reducer.case)
    return body is not None and reducer.consider(shrunk(body))


def bypass_in_a_body(is_decided: Check, reducer: Reducer) -> bool:
    """Hands on an operand in place of a node's result, and drops what is then unused."""
    anatomy = Anatomy(reducer.case)
    bypasses = (
        attempt(_bypassed, anatomy, which, result, operand)
        for which, body in enumerate(_bodies(anatomy.nodes))
        for node in body.node
        for result in writes(node)
        for operand in reads(node)
    )
    return any(reducer.consider(candidate, is_decided) for candidate in bypasses if candidate)


def _bodies(nodes: Sequence[NodeProto]) -> Iterator[GraphProto]:
    """Not those of a Loop that computes its condition, which an edit might keep from ever ending."""
    for node in nodes:
        for body in subgraphs(node):
            deciding = backward_slice(body.node, [body.output[0].name]) if node.op_type == "Loop" else []
            if all(each.op_type in ("Identity", "Constant") for each in deciding):
                yield body
                yield from _bodies(body.node)


def _bypassed(anatomy: Anatomy, which: int, result: str, operand: str) -> Case | None:
    nodes = deepcopy(anatomy.nodes)
    body = list(_bodies(nodes))[which]
    [node] = (each for each in body.node if result in each.output)
    outputs = [info.name for info in body.output]
    if result not in outputs:
        for other in nested_nodes(body.node):
            other.input[:] = [operand if name == result else name for name in other.input]
    elif node.op_type != "Identity":  # a body must compute its outputs itself
        node.CopyFrom(helper.make_node("Identity", [operand], [result]))
    needed = deepcopy(backward_slice(body.node, outputs))
    if needed == list(list(_bodies(anatomy.nodes))[which].node):
        return None
    read = {name for each in needed for name in reads(each)}.union(outputs)
    weights = deepcopy([tensor for tensor in body.initializer if tensor.name in read])
    del body.node[:], body.initializer[:]
    body.node.extend(needed)
    body.initializer.extend(weights)
    return rewired(anatomy, backward_slice(nodes, anatomy.outputs), anatomy.outputs)
