"""What every variant does first and last: copy the model, and check it."""

from dataclasses import replace

from onnx import ModelProto, checker, shape_inference

from opcheck.runner.cases.case import Case
from opcheck.spec.checker import check_model
from opcheck.spec.ir_version import stamp
from opcheck.support.errors import Skipped


def editable(case: Case) -> Case:
    model = ModelProto()
    model.CopyFrom(case.model)
    return replace(case, model=model)


def check(model: ModelProto) -> None:
    stamp(model)
    try:
        check_model(model)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise Skipped(
            f"onnx.checker refuses it in this form: {str(error).strip().splitlines()[0]}"
        ) from error
