"""Model-written faults of the kinds that real runtimes have, drawn up without sight of the matrix suite.

A fault's name starts with its operator, and with its versions if it is not in all: `Softmax-1..11: ...`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto, helper, numpy_helper

from benchmarks import mutants
from benchmarks.faults import attributes, edges, held_out, shortcuts, versions
from benchmarks.faults.kernels import Call, Kernel, Values
from opcheck.runner.cases.case import fed_inputs
from opcheck.runner.suites.suite import Suite
from opcheck.spec import schemas

_TABLES = {"attribute": attributes, "version": versions, "shortcut": shortcuts, "edge": edges}


@dataclass(frozen=True)
class Fault:
    """A `mutants.Fault` that runs a graph node by node, and one operator's nodes with its own kernel."""

    kind: str
    name: str
    kernel: Kernel

    @property
    def op(self) -> str:
        return self.name.partition(":")[0].partition("-")[0]

    def __call__(self, run: mutants.Run, model: ModelProto, inputs: Values) -> Values:
        graph = model.graph
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values |= zip([info.name for info in fed_inputs(graph)], inputs, strict=True)
        for node in graph.node:
            given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            fed = [values.get(name) for name in node.input]
            call = Call(node.op_type, node.domain, _opset(model, node), fed, given, list(node.output))
            outputs = self.kernel(call) if self.strikes(model, node) else call.run()
            values |= zip(filter(None, node.output), outputs, strict=True)
        return [values[info.name] for info in graph.output]

    def strikes(self, model: ModelProto, node: NodeProto) -> bool:
        if node.op_type != self.op:
            return False
        opset, span = _opset(model, node), self.name.partition(":")[0].partition("-")[2]
        bounds = [int(version) for version in span.split("..")] if span else [1, opset]
        known = (schema.since_version for schema in schemas.versions(node.domain, self.op))
        return bounds[0] <= max(version for version in known if version <= opset) <= bounds[-1]


def _opset(model: ModelProto, node: NodeProto) -> int:
    return next(e.version for e in model.opset_import if schemas.canonical_domain(e.domain) == node.domain)


FAULTS = [Fault(kind, *row) for kind, table in _TABLES.items() for row in table.FAULTS.items()]
HELD_OUT = [Fault(kind, *row) for kind, table in held_out.TABLES.items() for row in table.items()]


def catches(suite: Suite, fault: Fault) -> Iterator[str]:
    """The scored cases that give wrong values with the fault, and pass without it.

    An error does not count, since it may come from the way in which the fault was planted.
    """
    cured = replace(fault, kernel=Call.run)
    for description in suite.index:
        if description.op == fault.op and description.standing != "self-only":
            case = suite.load(description.name)
            if (
                any(fault.strikes(case.model, node) for node in case.model.graph.node)
                and mutants.status(case, description, fault) == "fail"
                and mutants.passes(case, description, cured)
            ):
                yield case.name
