"""Judges random operators by what the spec promises, since it prescribes no random stream."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value, fed_inputs
from opcheck.runner.judge import distributions
from opcheck.runner.judge.compare import Verdict, judge
from opcheck.spec import graphs
from opcheck.spec.dtypes import Array

RANDOM_NOTE = "random: judged by dtype, shape, support and distribution, not by the expected values"

_ALWAYS_RANDOM = frozenset(distributions.CHECKS) - {"Dropout"}


@dataclass(frozen=True)
class Draws:
    """Where a case draws random numbers."""

    reached: frozenset[str] = frozenset()  # the values that depend on a draw
    checks: tuple[
        tuple[NodeProto, list[Array | None]], ...
    ] = ()  # nodes whose draws are outputs, with inputs

    @property
    def checked(self) -> set[str]:
        """The outputs that are held to a distribution. Others that a draw reaches are held to nothing."""
        return {name for node, _ in self.checks for name in node.output}


def draws_in(case: Case, data_set: DataSet) -> Draws:
    model = case.model
    if not _may_draw(model.graph.node, model):
        return Draws()
    nodes = [case.subject] if case.expanded and case.subject is not None else model.graph.node
    names = {info.name for info in model.graph.output}
    drawn: set[str] = set()
    checks = []
    for node in nodes:
        downstream = not drawn.isdisjoint(graphs.reads(node))
        if not downstream and node.op_type in distributions.CHECKS and _may_draw([node], model):
            inputs = _values(model, data_set, node.input)
            if node.op_type == "Dropout" and not distributions.drops(inputs, _attributes(node, model)):
                continue
            if node.output[0] in names:
                checks.append((node, inputs))
        if downstream or _may_draw([node], model):
            drawn.update(graphs.writes(node))
    return Draws(frozenset(drawn), tuple(checks))


def judge_random(case: Case, data_set: DataSet, actual: Any) -> Verdict | None:
    """The verdict on a case that draws random numbers, or None for any other case."""
    draws = draws_in(case, data_set)
    names = [info.name for info in case.model.graph.output]
    if draws.reached.isdisjoint(names):
        return None
    verdict = _judge_the_rest(case, data_set, actual, [name in draws.reached for name in names])
    if not verdict.passed:
        return verdict
    returned = dict(zip(names, actual, strict=True))
    for node, inputs in draws.checks:
        outputs = [np.asarray(returned[name]) if name in returned else None for name in node.output]
        # Bernoulli's function body gives 1 with probability 1 - p, against its text.
        check = distributions.zero_or_one if case.expanded else distributions.CHECKS[node.op_type]
        with np.errstate(all="ignore"):
            fault = check(inputs, outputs, _attributes(node, case.model))
        if fault:
            return Verdict(f"output {node.output[0]}: {fault}")
    return Verdict()


def _judge_the_rest(case: Case, data_set: DataSet, actual: Any, drawn: list[bool]) -> Verdict:
    """Every output's kind, dtype and shape, and the values of those that no draw reaches."""
    unscored: Allowance = np.array(np.inf)
    forms = DataSet([], data_set.outputs, [unscored] * len(drawn))
    if not (verdict := judge(case, forms, actual)).passed:
        return verdict
    outputs = zip(drawn, data_set.outputs, actual, strict=True)
    return judge(case, data_set, [expected if is_drawn else got for is_drawn, expected, got in outputs])


def _may_draw(nodes: Iterable[NodeProto], model: ModelProto) -> bool:
    for node in nodes:
        if node.op_type in _ALWAYS_RANDOM:
            return True
        if node.op_type == "Dropout" and (
            any(node.input[2:]) or _attributes(node, model).get("is_test") == 0
        ):
            return True
        bodies = [graph.node for graph in graphs.subgraphs(node)]
        bodies += [f.node for f in model.functions if (f.domain, f.name) == (node.domain, node.op_type)]
        if any(_may_draw(body, model) for body in bodies):
            return True
    return False


def _attributes(node: NodeProto, model: ModelProto) -> dict[str, Any]:
    return graphs.attributes(node, graphs.schema_of(node, graphs.opsets(model)))


def _values(model: ModelProto, data_set: DataSet, names: Iterable[str]) -> list[Array | None]:
    """The named values of the graph. They may be inputs, initializers or the outputs of other nodes."""
    from opcheck.engine.session import Session  # which a case without a draw never needs
    from opcheck.engine.targets.numpy import NumpyTarget

    wanted = list(dict.fromkeys(filter(None, names)))
    graph, outputs = model.graph, map(helper.make_empty_tensor_value_info, wanted)
    nodes = graphs.backward_slice(graph.node, wanted)
    probe = graphs.cut(model, nodes, fed_inputs(graph), outputs, graphs.weights(graph))
    found: dict[str, Value] = dict(
        zip(wanted, Session(probe, NumpyTarget()).run(data_set.inputs), strict=True)
    )
    return [np.asarray(found[name]) if name else None for name in names]
