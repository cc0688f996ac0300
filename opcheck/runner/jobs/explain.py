"""A case and a backend's answer as text to read: the model, the inputs, the worst elements."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, printer

from opcheck.runner.backends import resolve
from opcheck.runner.cases.case import Case, DataSet, fed_inputs
from opcheck.runner.execution.observation import Observation
from opcheck.runner.judge.compare import Limit, Tolerance, element_errors
from opcheck.runner.judge.randomness import RANDOM_NOTE
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.statuses import ANSWERED
from opcheck.support.text import plain_lines

WORST_ELEMENTS = 8

_MODEL_LINES = 60
_LINE_WIDTH = 300
_ELEMENTS = 64  # beyond this many, only a tensor's corners are printed
_SEQUENCE_ITEMS = 6


def case_sections(case: Case, observations: Sequence[Observation], whole: bool) -> dict[str, list[str]]:
    """The lines under each title."""
    if len(observations) == 1:
        case = observations[0].case or case
    sections = {"Model": _model_lines(case.model, whole)}
    for number in sorted(set(map(_last_data_set, observations))):
        title = f"Inputs of data set {number}" if len(case.data_sets) > 1 else "Inputs"
        sections[title] = list(_input_lines(case, case.data_sets[number], whole)) or ["none"]
    return sections


def answer_sections(case: Case, seen: Observation, whole: bool, kernels: bool) -> dict[str, list[str]]:
    result, case = seen.result, seen.case or case
    answered = seen.outputs and result.status in ANSWERED
    actual = seen.outputs[-1] if answered and isinstance(seen.outputs[-1], list) else []
    data_set, is_random = case.data_sets[_last_data_set(seen)], result.note == RANDOM_NOTE
    sections = {f"Outputs on {result.backend}": list(_output_lines(case, data_set, actual, whole, is_random))}
    if kernels and resolve(result.backend)[0].has_sources:
        lines = [line for source in seen.sources for line in plain_lines(source)]
        sections[f"Kernels on {result.backend}"] = lines or ["none: no kernel was launched"]
    return sections


def _last_data_set(seen: Observation) -> int:
    """A run stops at the first data set that does not pass."""
    answered = len(seen.outputs)
    return answered if seen.result.phase in ("prepare", "run") else max(answered - 1, 0)


def _model_lines(model: ModelProto, whole: bool) -> list[str]:
    """ONNX's own text form."""
    try:
        lines = printer.to_text(model).strip().split("\n")
    except (RuntimeError, ValueError) as error:
        return [f"onnx cannot print this model: {error}"]
    if whole:
        return lines
    shown = [line if len(line) <= _LINE_WIDTH else f"{line[:_LINE_WIDTH]} …" for line in lines[:_MODEL_LINES]]
    rest = len(lines) - len(shown)
    return [*shown, f"… {rest:,} more lines; --full prints them"] if rest else shown


def _input_lines(case: Case, data_set: DataSet, whole: bool) -> Iterator[str]:
    for info, value in zip(fed_inputs(case.model.graph), data_set.inputs, strict=True):
        yield from _value_lines(info.name, value, whole)


def _output_lines(
    case: Case, data_set: DataSet, actual: list[Any], whole: bool, is_random: bool
) -> Iterator[str]:
    """Expected against actual, or the expected values alone where the backend gave no answer."""
    limits: Sequence[Limit]
    limits = data_set.allowances or [Tolerance(case.rtol, case.atol)] * len(data_set.outputs)
    for k, (info, expected) in enumerate(zip(case.model.graph.output, data_set.outputs, strict=True)):
        if k >= len(actual):
            yield from _value_lines(f"{info.name}, expected", expected, whole)
        elif is_random:
            yield from _value_lines(f"{info.name}, drawn", actual[k], whole)
        else:
            yield from _comparison(info.name, actual[k], expected, limits[k], whole)


def _comparison(name: str, actual: Any, expected: Any, limit: Limit, whole: bool) -> Iterator[str]:
    if isinstance(actual, list) and isinstance(expected, list) and 0 < len(actual) == len(expected):
        limits = limit if isinstance(limit, list) else [limit] * len(expected)
        for k, item in enumerate(expected):
            yield from _comparison(f"{name}[{k}]", actual[k], item, limits[k], whole)
        return
    table: list[str] = []
    tensors = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    if tensors and (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
        assert not isinstance(limit, list)
        error, wrong = element_errors(actual, expected, limit)
        if not wrong.any():
            yield from _value_lines(f"{name}, matches", actual, whole)
            return
        table = _worst_elements(name, actual, expected, np.where(wrong, error, -1))
    yield from _value_lines(f"{name}, expected", expected, whole)
    yield from _value_lines(f"{name}, actual", actual, whole)
    yield from table


def _worst_elements(name: str, actual: Array, expected: Array, error: Array) -> list[str]:
    """`error` is flat, and negative where an element is right."""
    wrong = np.count_nonzero(error >= 0)
    numeric = dtypes.from_numpy(expected.dtype).kind not in ("string", "bool")
    rows = [["index", "expected", "actual", "error" * numeric]]
    for flat in np.argsort(-error, kind="stable")[: min(wrong, WORST_ELEMENTS)]:
        place = [int(i) for i in np.unravel_index(flat, expected.shape)]
        elements = [_element(array.flat[flat]) for array in (expected, actual)]
        rows.append([str(place), *elements, f"{error[flat]:.3g}" * numeric])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
    return [f"{name}, worst of {wrong:,} wrong in {expected.size:,}:", *lines]


def _value_lines(name: str, value: Any, whole: bool) -> Iterator[str]:
    if isinstance(value, list):
        yield f"{name}: a sequence of {len(value)}"
        for k, item in enumerate(value if whole else value[:_SEQUENCE_ITEMS]):
            yield from (f"  {line}" for line in _value_lines(f"[{k}]", item, whole))
    elif isinstance(value, np.ndarray):
        yield f"{name}: {'string' if value.dtype == object else value.dtype.name} {list(value.shape)}"
        if value.size:
            yield from (f"  {line}" for line in _array_text(value, whole).split("\n") if line)
    else:
        yield f"{name}: {'no value' if value is None else value}"


def _array_text(array: Array, whole: bool) -> str:
    if array.dtype.type.__module__ == "ml_dtypes":  # NumPy neither aligns nor shortens these
        array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    threshold = sys.maxsize if whole else _ELEMENTS
    return np.array2string(
        array, max_line_width=104, threshold=threshold, edgeitems=3 if array.ndim < 3 else 2
    )


def _element(element: Any) -> str:
    return repr(element) if isinstance(element, str) else str(element)
