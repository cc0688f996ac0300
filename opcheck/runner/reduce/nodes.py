"""Steps that leave a graph with fewer nodes and outputs.

A node that stays gets the very operands that it had, unless one before it is bypassed.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
from onnx import NodeProto, checker, inliner

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.execution.anatomy import Anatomy, with_graph, working, wrong_outputs
from opcheck.runner.reduce.candidates import attempt, each_alone, rewired, section, shrunk
from opcheck.runner.reduce.reducer import Check, Reducer
from opcheck.spec import graphs
from opcheck.spec.graphs import backward_slice, reads, writes


def drop_a_data_set(reducer: Reducer) -> bool:
    """Tries each alone first. A fault in what one run leaves for the next needs two."""
    case, sets = reducer.case, reducer.case.data_sets
    alone = [[each] for each in sets] * (len(sets) > 1)
    without = [sets[:k] + sets[k + 1 :] for k in range(len(sets))] * (len(sets) > 2)
    return any(reducer.consider(shrunk(replace(case, data_sets=kept))) for kept in alone + without)


def drop_outputs(reducer: Reducer) -> bool:
    """With the nodes that only they need. The case's own expected values stay, so this needs no oracle."""
    case = reducer.case
    graph = case.model.graph
    names = [info.name for info in graph.output]
    wrong = wrong_outputs(case, reducer.result)
    choices = [[name] for name in wrong] + [[other for other in names if other != name] for name in names]
    for outputs in dict.fromkeys(map(tuple, filter(None, [*choices, names]))):
        nodes = backward_slice(graph.node, outputs)
        if len(nodes) == len(graph.node) and len(outputs) == len(names):
            continue
        model, feeds = Anatomy(case).cut(nodes, outputs)
        places = [names.index(name) for name in outputs]
        data_sets = [
            DataSet(
                inputs,
                [old.outputs[k] for k in places],
                old.allowances and [old.allowances[k] for k in places],
            )
            for inputs, old in zip(feeds, case.data_sets, strict=True)
        ]
        if reducer.consider(shrunk(with_graph(case, model, data_sets))):
            return True
    return False


def inline_functions(reducer: Reducer) -> bool:
    case = reducer.case
    if not case.model.functions:
        return False
    with suppress(RuntimeError, checker.ValidationError):
        model = inliner.inline_local_functions(case.model)
        if len(model.functions) < len(case.model.functions):
            return reducer.consider(shrunk(with_graph(case, model, case.data_sets)))
    return False


def keep_one_node(reducer: Reducer) -> bool:
    anatomy = Anatomy(reducer.case)
    is_several = len(working(anatomy.nodes)) > 1
    return is_several and any(reducer.consider(shrunk(part)) for part in each_alone(anatomy))


def drop_nodes(reducer: Reducer) -> bool:
    """Drops runs of nodes, long ones first. What they computed is fed in, and what they read is put out."""
    length, before = len(reducer.case.model.graph.node) // 2, reducer.case
    while length:
        anatomy = Anatomy(reducer.case)
        start = len(anatomy.nodes) - length
        while start > -length:
            kept = anatomy.nodes[: max(start, 0)] + anatomy.nodes[start + length :]
            if any(map(reducer.consider, _sections(anatomy, kept))):
                anatomy = Anatomy(reducer.case)
                start = min(start, len(anatomy.nodes))
            start -= length
        length //= 2
    return reducer.case is not before


def _sections(anatomy: Anatomy, kept: Sequence[NodeProto]) -> Iterator[Case]:
    """With the outputs that keep every node alive, and then with all that the dropped nodes read."""
    read = {name for node in kept for name in reads(node)}
    constants = [node for node in anatomy.nodes if node.op_type == "Constant" and node.output[0] in read]
    written = [name for node in kept for name in writes(node) if node.op_type != "Constant"]
    ours = {id(node) for node in (*kept, *constants)}
    wanted = {name for node in anatomy.nodes if id(node) not in ours for name in reads(node)}
    still = [name for name in anatomy.outputs if name in written or name not in anatomy.producer]
    handed_on = [name for name in written if name in wanted and name not in still]
    loose = [name for name in handed_on if name not in read]
    nodes = [
        node
        for node in anatomy.nodes
        if id(node) in ours and (node.op_type != "Constant" or node.output[0] in read)
    ]
    if written and len(nodes) < len(anatomy.nodes):
        for outputs in dict.fromkeys(map(tuple, filter(None, (still + loose, still + handed_on)))):
            if part := attempt(section, anatomy, nodes, outputs):
                yield part


def bypass_a_node(is_decided: Check, reducer: Reducer) -> bool:
    """Hands a node's consumers one of its operands in place of its result."""
    anatomy = Anatomy(reducer.case)
    read = {name for node in graphs.nested_nodes(anatomy.nodes) for name in node.input}
    bypasses = (
        attempt(_bypassed, anatomy, node, result, operand)
        for node in anatomy.nodes
        for result in writes(node)
        if result in read
        for operand in dict.fromkeys(filter(None, node.input))
    )
    return any(reducer.consider(candidate, is_decided) for candidate in bypasses if candidate)


def _bypassed(anatomy: Anatomy, node: NodeProto, result: str, operand: str) -> Case | None:
    old, new = anatomy.values(result)[0], anatomy.values(operand)[0]
    outputs = [name for name in anatomy.outputs if name not in writes(node)]
    if not (
        outputs and isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.dtype == new.dtype
    ):
        return None
    nodes = [deepcopy(other) for other in anatomy.nodes if other is not node]
    for other in graphs.nested_nodes(nodes):
        other.input[:] = [operand if name == result else name for name in other.input]
    return rewired(anatomy, backward_slice(nodes, outputs), outputs)
