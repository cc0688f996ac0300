"""What the variants share: copying the model, reading what its inputs are for, and checking it."""

from dataclasses import replace

from onnx import ModelProto, checker, shape_inference

from opcheck.runner.cases.case import Case
from opcheck.spec import schemas
from opcheck.spec.checker import check_model
from opcheck.spec.ir_version import stamp
from opcheck.spec.operands import Role, value_roles
from opcheck.support.errors import Skipped


def editable(case: Case) -> Case:
    model = ModelProto()
    model.CopyFrom(case.model)
    return replace(case, model=model)


def input_roles(case: Case) -> dict[str, Role]:
    """Of each input and initializer. A function body has the roles of the node that it expands."""
    roles: dict[str, Role] = {info.name: "data" for info in case.model.graph.input}
    if case.expanded and (node := case.subject) and case.subject_opset:
        opsets = {schemas.canonical_domain(node.domain): case.subject_opset}
        return roles | value_roles(case.model, [node], opsets)
    return roles | value_roles(case.model)


def check(model: ModelProto) -> None:
    stamp(model)
    try:
        check_model(model)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise Skipped(
            f"onnx.checker refuses it in this form: {str(error).strip().splitlines()[0]}"
        ) from error
