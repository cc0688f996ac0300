"""A case with another float type for its float32, and expected values from the oracle."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto

from opcheck.records import Standing
from opcheck.runner.cases.case import Allowance, Case, DataSet, Value, fed_inputs
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.describe import node_under_test
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.errata import has_no_right_answer
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.variants.editing import check, editable
from opcheck.runner.variants.retype import RetypeError, element_type, retype, round_to
from opcheck.spec import dtypes
from opcheck.spec.dtypes import DType
from opcheck.support.errors import InvalidModelError, Skipped, UnsupportedError


def in_type(
    original: Case,
    dtype_name: str,
    edit: Callable[[ModelProto, NodeProto, DType], None] = retype,
    *,
    rewrites: bool = False,
) -> Case:
    if not original.retypable:
        raise Skipped("its expected values hold only in the model's own types")
    if has_no_right_answer(case_digest(original)):
        raise Skipped("the spec does not decide its values")
    case, dtype = editable(original), dtypes.BY_NAME[dtype_name]
    model, node = case.model, NodeProto()
    node.CopyFrom(node_under_test(original))
    if not case.expanded:
        node = next((own for own in model.graph.node if own.output == node.output), node)
    try:
        edit(model, node, dtype)
    except RetypeError as error:
        raise Skipped(str(error)) from error
    declared = [info.type for info in fed_inputs(model.graph)]
    check(model)
    data_sets = []
    for data_set in original.data_sets:
        before = reproduced(original, data_set)
        inputs = [_rounded(*pair, dtype) for pair in zip(data_set.inputs, declared, strict=True)]
        try:
            expected = expect(model, inputs, rewrites=rewrites)
        except (InvalidModelError, UndecidedError) as error:
            raise Skipped(f"with its inputs rounded to {dtype}, {error}") from error
        data_sets.append(_keep_marks(expected, data_set, before))
    _free_changed_sizes(model, data_sets)
    # The oracle gave the case's own answer, and that agreement carries over to the other type.
    standing: Standing = "self-only" if case.standing == "self-only" else "corroborated"
    case = replace(
        case, data_sets=data_sets, standing=standing, subject=None if case.subject is None else node
    )
    why = undecided(case)
    return replace(case, undecided=case.undecided or (why and f"in {dtype}, {why}"))


def reproduced(case: Case, data_set: DataSet) -> DataSet:
    """The oracle's answer to the original case. It may stand in for the case's only if the two agree."""
    try:
        ours = expect(case.model, data_set.inputs)
    except (InvalidModelError, UnsupportedError, UndecidedError) as error:
        raise Skipped(f"the oracle cannot compute the original case: {error}") from error
    verdict = judge_random(case, data_set, ours.outputs) or judge(case, data_set, ours.outputs)
    if not verdict.passed and not judge(case, ours, data_set.outputs).passed:
        raise Skipped(f"the oracle does not reproduce the original case: {verdict.message}")
    return ours


def _rounded(value: Value, declared: TypeProto, dtype: DType) -> Value:
    if isinstance(value, list):
        return [_rounded(element, declared, dtype) for element in value]
    element = element_type(declared)
    if isinstance(value, np.ndarray) and element and element.elem_type == dtype.code:
        return round_to(value, dtype) if value.dtype in (np.float32, np.float64) else value
    return value


def _keep_marks(expected: DataSet, original: DataSet, before: DataSet) -> DataSet:
    """Keeps what the original case says beyond the oracle: undecided elements, and zeros that have a sign."""
    if not (original.allowances and before.allowances and expected.allowances):
        return expected
    parts = zip(expected.outputs, expected.allowances, original.allowances, before.allowances, strict=True)
    return replace(expected, allowances=[_marked(*part) for part in parts])


def _marked(value: Value, allowance: Allowance, original: Allowance, before: Allowance) -> Allowance:
    if isinstance(value, list):
        if not (isinstance(allowance, list) and isinstance(original, list) and isinstance(before, list)):
            return allowance
        return [_marked(*part) for part in zip(value, allowance, original, before, strict=True)]
    if not isinstance(value, np.ndarray) or not isinstance(original, np.ndarray):
        return allowance
    left_open = np.isinf(original) & (True if before is None else np.isfinite(np.asarray(before)))
    signed = np.signbit(original)
    if not (left_open.any() or signed.any()):
        return allowance
    if original.ndim and original.shape != value.shape:
        raise Skipped("rounding changes the shape of an output that the spec decides only in part")
    own = np.zeros(value.shape) if allowance is None else np.asarray(allowance)
    return np.where(left_open | (signed & (value == 0)), original, own)


def _free_changed_sizes(model: ModelProto, data_sets: list[DataSet]) -> None:
    """Rounding can change a size that depends on values, as Unique's does."""
    for data_set in data_sets:
        for info, value in zip(model.graph.output, data_set.outputs, strict=True):
            sizes = value.shape if isinstance(value, np.ndarray) else ()
            for dim, size in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
                if dim.HasField("dim_value") and dim.dim_value != size:
                    dim.ClearField("dim_value")
