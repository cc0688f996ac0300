"""A case in a model that is stamped with another opset, in which its operator has the same version."""

from collections.abc import Iterable
from dataclasses import replace

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import node_under_test
from opcheck.runner.variants.editing import check, editable
from opcheck.runner.variants.floats import reproduced
from opcheck.spec import graphs, schemas
from opcheck.spec.schemas import canonical_domain
from opcheck.support.errors import Skipped


def at_opset(case: Case, opset: int) -> Case:
    """Nodes that only serve the one under test may change their version, if the answer stays the same."""
    own = graphs.opsets(case.model).get("")
    if own is None:
        raise Skipped("it has no operator of the default domain")
    nodes = [*case.model.graph.node, *(node for function in case.model.functions for node in function.node)]
    ops = {node.op_type for node in graphs.nested_nodes(nodes) if not canonical_domain(node.domain)}
    subject = node_under_test(case)
    tested = ops if case.kind in ("graph", "model") else ops & {subject.op_type}
    if other := _changed([subject.op_type], case.subject_opset or own, opset) if case.expanded else None:
        raise Skipped(f"{other} has another version in opset {opset}")
    if other := _changed(tested, own, opset):
        raise Skipped(f"{other} has another version in opset {opset}")
    case = editable(case)
    for owner in (case.model, *case.model.functions):
        for entry in owner.opset_import:
            entry.version = entry.version if canonical_domain(entry.domain) else opset
    check(case.model)
    for data_set in case.data_sets if _changed(ops, own, opset) else ():
        reproduced(case, data_set)
    return replace(case, subject_opset=case.subject_opset and opset)


def _changed(ops: Iterable[str], own: int, opset: int) -> str | None:
    return next((op for op in sorted(ops) if not schemas.has_one_version(op, own, opset)), None)
