"""A case as a backend sees it that computes some types in narrower ones."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto, numpy_helper

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.judge.compare import element_errors
from opcheck.runner.judge.randomness import draws_in
from opcheck.runner.variants.retype import round_to
from opcheck.spec import dtype_attributes
from opcheck.spec.dtypes import FLOAT32, FLOAT64, Array, DType
from opcheck.support.errors import InvalidModelError, UnsupportedError

Narrowings = Mapping[DType, DType]  # from a declared type to the one that it is computed in

_FAR = 2.0**-4  # of a value, or of the typical one: 8 steps of bfloat16
_UNDERFLOW = 2.0**-14  # the least normal float16
_MANY = 0.25  # of an output's elements; rounding may tip a few over a threshold


def too_large(case: Case, computes: Narrowings) -> str:
    """Says so if an input, a constant or an expected output is beyond the range of its narrower type."""
    codes = {wide.code for wide in computes}
    stored = [p for p in _parts(case.model) if isinstance(p, TensorProto) and p.data_type in codes]
    values: list[Any] = [[data_set.inputs, data_set.outputs] for data_set in case.data_sets]
    values += [numpy_helper.to_array(tensor) for tensor in stored if not tensor.external_data]
    return _too_large(values, computes)


def too_large_inside(case: Case, computes: Narrowings) -> str:
    """The same for the values that pass from node to node, which only running the graph shows."""
    from opcheck.engine.interpreter import tensors_in
    from opcheck.engine.session import Session
    from opcheck.engine.targets.numpy import NumpyTarget

    found: list[str] = []

    def look(_step: object, _inputs: object, outputs: list[Any]) -> None:
        wide = (np.asarray(y.data).astype(y.dtype.numpy) for y in tensors_in(outputs) if y.dtype in computes)
        found.append(_too_large(list(wide), computes))

    with suppress(InvalidModelError, UnsupportedError):
        for data_set in case.data_sets if len(case.model.graph.node) > 1 else ():
            Session(case.model, NumpyTarget(), observer=look).run(data_set.inputs)
    return next(filter(None, found), "")


def narrow_form(case: Case, computes: Narrowings) -> Case:
    """The case as if it were written in the narrower types. Raises `Skipped`.

    Integers that fit are the same in either type. Floats get values and allowances from the oracle.
    """
    from opcheck.runner.variants.floats import in_type  # loads the oracle

    # A generator may have chosen data that suits one type alone, and then the narrow case comes out blunt.
    narrow = plain = replace(case, retypable=case.kind != "model")
    rewrites = case.kind == "graph"
    if FLOAT32 in computes:
        narrow = in_type(narrow, computes[FLOAT32].name, rewrites=rewrites)
    if FLOAT64 in computes:
        narrow = in_type(narrow, computes[FLOAT64].name, _replace_float64, rewrites=rewrites)
    return case if narrow is plain else narrow


def other_readings(case: Case, narrow: Case, computes: Narrowings) -> Iterator[Case]:
    """The narrow form, with the values of a backend that rounds other operands, or only its result.

    These differ where operands cancel or tie.
    """
    with suppress(Exception):  # the oracle cannot decide one
        for rights in zip(*(_at_each_rounding(case, own, computes) for own in case.data_sets), strict=True):
            pairs = list(zip(rights, narrow.data_sets, strict=True))
            if all(have_same_shapes(right.outputs, ours.outputs) for right, ours in pairs):
                sets = [
                    replace(ours, outputs=as_types_of(r.outputs, ours.outputs, computes)) for r, ours in pairs
                ]
                yield replace(narrow, data_sets=sets)


def is_beyond_rounding(case: Case, answers: list[Any], computes: Narrowings) -> bool:
    """For a case that has no narrower form: whether an output is plainly wrong at any such precision."""
    coarser = max((narrow.eps / wide.eps for wide, narrow in computes.items() if wide.is_float), default=1)

    def far_outputs(right: DataSet, answer: Any) -> set[str]:
        given = as_types_of(answer, right.outputs, computes)
        rows = zip(
            case.model.graph.output, given, right.outputs, right.allowances or repeat(None), strict=False
        )
        return {info.name for info, y, wanted, bound in rows if _is_far(y, wanted, bound, coarser)}

    with suppress(Exception), np.errstate(all="ignore"):  # the oracle cannot compute it, or cannot decide
        return any(
            set.intersection(
                *(far_outputs(right, answer) for right in _at_each_rounding(case, own, computes))
            )
            - draws_in(case, own).reached  # another stream is far from the oracle's
            for own, answer in zip(case.data_sets, answers, strict=False)
        )
    return False


def rounding_decides_a_shape(case: Case, computes: Narrowings) -> bool:
    from opcheck.runner.oracle import UndecidedError

    try:
        return not all(
            have_same_shapes(other.outputs, own.outputs)
            for own in case.data_sets
            for other in _at_each_rounding(case, own, computes)
        )
    except Exception as error:
        return isinstance(error, UndecidedError)


def _at_each_rounding(case: Case, data_set: DataSet, computes: Narrowings) -> Iterator[DataSet]:
    """The right answers with none, the first or all of the inputs rounded, and with the constants too."""
    from opcheck.runner.oracle import expect

    yield data_set
    floats = {wide: narrow for wide, narrow in computes.items() if wide.is_float}
    exact, rounded = data_set.inputs, [_rounded(x, floats) for x in data_set.inputs]
    coarse = _with_rounded_constants(case.model, floats)
    for model in [case.model, coarse] if coarse != case.model else [case.model]:
        for count in sorted({0, min(1, len(exact)), len(exact)}) if floats else ():
            if count or model is coarse:
                yield expect(model, [*rounded[:count], *exact[count:]], rewrites=case.kind == "graph")


def _rounded(value: Any, floats: Narrowings) -> Any:
    if isinstance(value, list):
        return [_rounded(item, floats) for item in value]
    for wide, narrow in floats.items() if isinstance(value, np.ndarray) else ():
        if value.dtype == wide.numpy:
            return round_to(value, narrow).astype(wide.numpy)
    return value


def _with_rounded_constants(original: ModelProto, floats: Narrowings) -> ModelProto:
    model = deepcopy(original)
    for part in list(_parts(model)):
        if isinstance(part, TensorProto) and part.data_type in {wide.code for wide in floats}:
            part.CopyFrom(numpy_helper.from_array(_rounded(numpy_helper.to_array(part), floats), part.name))
        elif isinstance(part, AttributeProto) and part.floats:
            part.floats[:] = _rounded(np.array(part.floats, np.float32), floats)
    return model


def _is_far(actual: Any, expected: Any, allowance: Any, coarser: float) -> bool:
    if not isinstance(expected, np.ndarray) or not expected.size or actual.dtype != expected.dtype:
        return False
    error, _ = element_errors(actual, expected, allowance)
    slack = coarser * np.broadcast_to(0 if allowance is None else allowance, expected.shape).ravel()
    if expected.dtype.kind not in "bOU":
        size = np.nan_to_num(np.abs(expected.astype(complex)).ravel(), posinf=0)
        slack = slack + _FAR * np.maximum(size, size.mean()) + _UNDERFLOW
    return bool((error > slack).mean() >= _MANY)


def as_types_of(actual: Any, expected: Any, computes: Narrowings) -> Any:
    """The answer in the expected types, where it has the other one of a declared pair."""
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [as_types_of(*pair, computes) for pair in zip(actual, expected, strict=True)]
    if not (isinstance(actual, np.ndarray | np.generic) and isinstance(expected, np.ndarray | np.generic)):
        return actual
    for wide, narrow in computes.items():
        if {actual.dtype, expected.dtype} == {wide.numpy, narrow.numpy}:
            with np.errstate(all="ignore"):
                converted = actual.astype(expected.dtype)
            return converted if wide.is_float or np.array_equal(converted, actual) else actual
    return actual


def have_same_shapes(actual: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        is_as_long = isinstance(actual, list) and len(actual) == len(expected)
        return is_as_long and all(map(have_same_shapes, actual, expected))
    return getattr(actual, "shape", None) == getattr(expected, "shape", None)


def _too_large(value: Any, computes: Narrowings) -> str:
    if isinstance(value, list):
        return next(filter(None, (_too_large(item, computes) for item in value)), "")
    for wide, narrow in computes.items() if isinstance(value, np.ndarray) else ():
        if value.dtype == wide.numpy and not _fits(value, narrow):
            return f"{wide} values beyond {narrow}"
    return ""


def _fits(array: Array, dtype: DType) -> bool:
    finite = array[np.isfinite(array)]
    return not finite.size or (dtype.min <= finite.min().item() and finite.max().item() <= dtype.max)


def _replace_float64(model: ModelProto, _tested: NodeProto, dtype: DType) -> None:
    """Unlike float32, it is no operator's default, so each use of it is spelt out."""
    for part in list(_parts(model)):
        if isinstance(part, TensorProto) and part.data_type == FLOAT64.code:
            part.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(part).astype(dtype.numpy), part.name))
        elif isinstance(part, TypeProto.Tensor) and part.elem_type == FLOAT64.code:
            part.elem_type = dtype.code
        elif isinstance(part, AttributeProto) and part.name in dtype_attributes.ALL:
            if part.i == FLOAT64.code:
                part.i = dtype.code
            elif part.s.upper() == b"DOUBLE":  # as Cast-1 spells it
                part.s = dtype.onnx_name.upper().encode()


def _parts(message: Message) -> Iterator[Message]:
    """The message and all those inside it, down to tensors and their types."""
    yield message
    for field, value in () if isinstance(message, TensorProto | TypeProto.Tensor) else message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)
