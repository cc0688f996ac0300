"""A case in another form: with another float type, or with its inputs as constants."""

from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, checker, numpy_helper, shape_inference

from opcheck.records import Standing, Variant
from opcheck.runner.cases.case import Allowance, Case, DataSet, Value, fed_inputs
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.cases.describe import node_under_test
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.errata import has_no_right_answer
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.judge.sharpness import undecided
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.variants.retype import RetypeError, element_type, retype, round_to
from opcheck.spec import dtypes
from opcheck.spec.dtypes import DType
from opcheck.spec.ir_version import stamp
from opcheck.support.errors import InvalidModelError, UnsupportedError

_FLOAT_TYPES = {"half": dtypes.FLOAT16, "bfloat16": dtypes.BFLOAT16, "double": dtypes.FLOAT64}


class Skipped(Exception):
    """The case does not exist in this form. The message says why."""


def make_variant(case: Case, variant: Variant) -> Case:
    """A new case that passes `onnx.checker` with `full_check`. Raises `Skipped`."""
    if variant == "base" or not case.data_sets:
        return case
    if variant != "constant" and not case.retypable:
        raise Skipped("its expected values hold only in the model's own types")
    model = ModelProto()
    model.CopyFrom(case.model)
    copy = replace(case, model=model)
    if variant == "constant":
        return _with_constant_inputs(copy)
    return _in_type(copy, case, _FLOAT_TYPES[variant])


def _check(model: ModelProto) -> None:
    stamp(model)
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        raise Skipped(
            f"onnx.checker refuses it in this form: {str(error).strip().splitlines()[0]}"
        ) from error


def _with_constant_inputs(case: Case) -> Case:
    """One model holds one set of constants, so only the first data set is kept."""
    graph, data_set = case.model.graph, case.data_sets[0]
    still_fed = []
    for info, value in zip(fed_inputs(graph), data_set.inputs, strict=True):
        if info.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
        else:
            still_fed.append((info, value))
    if len(still_fed) == len(graph.input):
        raise Skipped("it has no tensor input, and only a tensor can be an initializer")
    # An initializer that is also an input is a mere default, which a runtime may not fold.
    del graph.input[:]
    graph.input.extend(info for info, _ in still_fed)
    _check(case.model)
    return replace(case, data_sets=[replace(data_set, inputs=[value for _, value in still_fed])])


def _in_type(case: Case, original: Case, dtype: DType) -> Case:
    if has_no_right_answer(case_digest(original)):
        raise Skipped("the spec does not decide its values")
    model, node = case.model, NodeProto()
    node.CopyFrom(node_under_test(original))
    if not case.expanded:
        node = next((own for own in model.graph.node if own.output == node.output), node)
    try:
        retype(model, node, dtype)
    except RetypeError as error:
        raise Skipped(str(error)) from error
    declared = [info.type for info in fed_inputs(model.graph)]
    _check(model)
    data_sets = []
    for data_set in original.data_sets:
        before = _reproduce(original, data_set)
        inputs = [_rounded(*pair, dtype) for pair in zip(data_set.inputs, declared, strict=True)]
        try:
            expected = expect(model, inputs)
        except (InvalidModelError, UndecidedError) as error:
            raise Skipped(f"with its inputs rounded to {dtype}, {error}") from error
        data_sets.append(_keep_marks(expected, data_set, before))
    _free_changed_sizes(model, data_sets)
    # The oracle gave the case's own answer, and that agreement carries over to the other type.
    standing: Standing = "self-only" if case.standing == "self-only" else "corroborated"
    case = replace(case, data_sets=data_sets, standing=standing, node=None if case.node is None else node)
    why = undecided(case)
    return replace(case, undecided=case.undecided or (why and f"in {dtype}, {why}"))


def _reproduce(case: Case, data_set: DataSet) -> DataSet:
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
        return round_to(value, dtype) if value.dtype == np.float32 else value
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
