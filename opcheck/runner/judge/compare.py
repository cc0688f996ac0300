"""Decides whether a backend's outputs are the expected ones, and says how they differ if not.

A reproducer brings a copy of this file, so it needs only NumPy, the kit and Python 3.8.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opcheck.support.kit import Array, Foreign, Value, as_array, dtype_name

if TYPE_CHECKING:
    from typing import TypeAlias

    from opcheck.runner.cases.case import Allowance, Case, DataSet

# ONNX's test suite states its bfloat16 cases to two units in the last place, whatever their rtol says.
_BFLOAT16_RTOL = 2.0**-6


@dataclass(frozen=True)
class Mismatch:
    """One value that is wrong. For "values", `actual` and `expected` are the tensors, and otherwise words."""

    where: str
    what: str  # "count", "kind", "dtype", "dtype_and_values", "shape" or "values"
    actual: Any
    expected: Any
    limit: Array | Tolerance | None = None


@dataclass(frozen=True)
class Verdict:
    message: str = ""  # the first mismatch; empty for a pass
    worst_error: float | None = None  # absolute, over the numeric elements that are scored
    worst_ulp: float | None = None  # floats only
    mismatches: tuple[Mismatch, ...] = field(default=(), compare=False, repr=False)  # all of them

    @property
    def passed(self) -> bool:
        return not self.message


@dataclass(frozen=True)
class Tolerance:
    """An element passes if its error is at most `atol + rtol * abs(expected)`. Only floats get one."""

    rtol: float
    atol: float


Limit: TypeAlias = "Allowance | Tolerance"


def judge(case: Case, data_set: DataSet, actual: object) -> Verdict:
    """Compares whatever a backend returned with the expected outputs of one of the case's data sets."""
    expected = data_set.outputs
    if not expected:
        raise ValueError("the case has no expected output")
    if not isinstance(actual, (list, tuple)):
        return _unlike("", "kind", _kind(actual), f"a list of {_count(len(expected), 'output')}")
    if len(actual) != len(expected):
        return _unlike("", "count", _count(len(actual), "output"), len(expected))
    limits: Sequence[Limit]
    limits = data_set.allowances or [Tolerance(case.rtol, case.atol)] * len(expected)
    outputs = zip(case.model.graph.output, actual, expected, limits)
    return combine([compare(f"output {info.name}", *parts) for info, *parts in outputs])  # type: ignore[arg-type]


def combine(verdicts: Sequence[Verdict]) -> Verdict:
    """The first mismatch, or else a pass with the largest errors."""
    if len(verdicts) == 1:
        return verdicts[0]
    failed = [verdict for verdict in verdicts if not verdict.passed]
    if failed:
        return replace(failed[0], mismatches=tuple(each for v in failed for each in v.mismatches))
    return Verdict(
        "",
        max((v.worst_error for v in verdicts if v.worst_error is not None), default=None),
        max((v.worst_ulp for v in verdicts if v.worst_ulp is not None), default=None),
    )


def compare(where: str, actual: Any, expected: Value, limit: Limit) -> Verdict:
    """Compares one value. `where` names it in the message."""
    if _kind(actual) != _kind(expected):
        return _unlike(where, "kind", _kind(actual), _kind(expected))
    if expected is None:
        return Verdict()
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return _unlike(where, "shape", f"a sequence of {_count(len(actual), 'element')}", len(expected))
        limits = limit if isinstance(limit, list) else [limit] * len(expected)
        return combine([compare(f"{where}[{i}]", actual[i], e, limits[i]) for i, e in enumerate(expected)])
    if isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return _unlike(where, "shape", f"a map with keys {list(actual)}", list(expected))
        return combine([_compare_entry(f"{where}[{k!r}]", actual[k], e, limit) for k, e in expected.items()])
    assert not isinstance(limit, list)
    return _compare_tensor(where, as_array(actual), as_array(expected), limit)


def _unlike(where: str, what: str, actual: object, expected: object, noun: str = "") -> Verdict:
    """A mismatch of anything but values. With no `where`, it is of the list of outputs."""
    message = f"{where + ':' if where else 'returned'} {noun}{actual}, expected {expected}"
    return Verdict(message, mismatches=(Mismatch(where or "outputs", what, str(actual), str(expected)),))


def _compare_entry(where: str, actual: Any, expected: Any, limit: Limit) -> Verdict:
    """A map's values may be plain Python scalars, which have no width of their own."""
    wanted = as_array(expected)
    if type(actual) in (int, float, str):
        plain = as_array(actual)
        actual = plain.astype(wanted.dtype) if plain.dtype.kind == wanted.dtype.kind == "f" else plain
    return compare(where, actual, wanted, limit)


def _kind(value: object) -> str:
    if isinstance(value, (np.ndarray, np.generic)):
        return "a tensor"
    if isinstance(value, (list, tuple)):
        return "a sequence"
    if isinstance(value, dict):
        return "a map"
    name = value.type_name if isinstance(value, Foreign) else type(value).__name__
    return "no value" if value is None else f"a Python {name}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _compare_tensor(where: str, actual: Array, expected: Array, limit: Array | Tolerance | None) -> Verdict:
    dtype = dtype_name(expected.dtype)
    if actual.dtype != expected.dtype:
        return _in_another_dtype(where, actual, expected, limit)
    if actual.shape != expected.shape:
        return _unlike(where, "shape", actual.shape, expected.shape, "shape ")
    inexact = "float" in dtype or "complex" in dtype
    if dtype != "string" and _same_bits(actual, expected):
        return Verdict("", 0.0, 0.0) if inexact else Verdict()
    error, wrong = element_errors(actual, expected, limit)
    ulp = _in_ulp(error, expected) if inexact else None
    if not wrong.any():
        return Verdict() if ulp is None else Verdict("", float(error.max()), float(ulp.max()))
    worst = int(np.argmax(np.where(wrong, error, -1)))
    place = [int(i) for i in np.unravel_index(worst, expected.shape)]
    message = (
        f"{where}: {np.count_nonzero(wrong)} of {_count(expected.size, 'element')} wrong; "
        f"worst at {place}: {show_element(actual.flat[worst])}, expected {show_element(expected.flat[worst])}"
    )
    mismatches = (Mismatch(where, "values", actual, expected, limit),)
    if ulp is None:
        return Verdict(message, float(error[worst]) if "int" in dtype else None, None, mismatches)
    if not error[worst]:
        message += " (a zero of the wrong sign)"
    elif np.isfinite(error[worst]):
        message += f" (off by {error[worst]:.3g}, {ulp[worst]:.3g} ULP)"
    return Verdict(message, float(error[worst]), float(ulp[worst]), mismatches)


def _in_another_dtype(where: str, actual: Array, expected: Array, limit: Array | Tolerance | None) -> Verdict:
    """Says too whether the values would be right in the expected dtype."""
    names = dtype_name(actual.dtype), dtype_name(expected.dtype)
    alone = _unlike(where, "dtype", *names, "dtype ")
    comparable = ("complex" in names[0]) == ("complex" in names[1])
    comparable &= all(
        name.startswith(("bool", "int", "uint", "float", "bfloat", "complex")) for name in names
    )
    if not comparable or (isinstance(limit, np.ndarray) and np.isinf(limit).all()):
        return alone
    with np.errstate(all="ignore"):
        # Not every narrow type converts straight to every other.
        source = actual.astype(np.float64) if actual.dtype.type.__module__ == "ml_dtypes" else actual
        converted, wanted = source.astype(expected.dtype), expected
        is_exact = "int" in names[1] or names[1] == "bool"
        if is_exact and not np.array_equal(converted.astype(source.dtype), source):  # 2.5 is not 2
            converted, wanted = source.astype(np.float64), expected.astype(np.float64)
            limit = None if isinstance(limit, Tolerance) else limit
    values = _compare_tensor(where, converted, wanted, limit)
    if values.passed:
        return replace(alone, message=f"{alone.message}; the values are right")
    if "float" in names[0] and "float" in names[1] and actual.itemsize < expected.itemsize:
        with np.errstate(all="ignore"):
            rounded = expected.astype(np.float64).astype(actual.dtype)
        if _compare_tensor(where, actual, rounded, limit).passed:
            return replace(alone, message=f"{alone.message}; the values are right, rounded to {names[0]}")
    message = f"{alone.message}; the values are wrong too{values.message[len(where) :]}"
    both = replace(alone.mismatches[0], what="dtype_and_values")
    return replace(values, message=message, mismatches=(both, *values.mismatches))


def _same_bits(a: Array, b: Array) -> bool:
    if a.size < 1 << 20 or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))  # without two large copies


def element_errors(actual: Array, expected: Array, limit: Array | Tolerance | None) -> tuple[Array, Array]:
    """For tensors of one dtype and shape, flat: each element's absolute error, and whether it is wrong.

    A NaN or an infinity that is not matched is infinitely wrong. An element that is not scored has no error.
    """
    dtype = dtype_name(expected.dtype)
    shape, actual, expected = expected.shape, actual.ravel(), expected.ravel()
    allowed: Any = 0.0
    with np.errstate(all="ignore"):
        if "float" in dtype or "complex" in dtype:
            wide = np.float64 if "float" in dtype else np.complex128
            actual, expected = actual.astype(wide), expected.astype(wide)
            error = _distance(actual.real, expected.real)
            if "complex" in dtype:
                error = np.hypot(error, _distance(actual.imag, expected.imag))
            if isinstance(limit, Tolerance):
                rtol = max(limit.rtol, _BFLOAT16_RTOL) if dtype == "bfloat16" else limit.rtol
                allowed = limit.atol + rtol * np.where(np.isfinite(expected), np.abs(expected), 0)
        elif "int" in dtype:
            exact = np.int64 if dtype.startswith("int") else np.uint64
            actual, expected = actual.astype(exact), expected.astype(exact)
            # Subtracts before converting, since float64 cannot tell large integers apart.
            error = (
                (np.maximum(actual, expected) - np.minimum(actual, expected)).view(np.uint64).astype(float)
            )
        else:
            error = (actual != expected).astype(float)
        if limit is not None and not isinstance(limit, Tolerance):
            allowed = np.broadcast_to(np.asarray(limit, np.float64), shape).ravel()
            error[allowed == np.inf] = 0
        wrong = (error != 0) & ~(error <= allowed)
        if "float" in dtype and (signed := np.signbit(allowed)).any():  # `SAME_SIGN`
            wrong |= signed & (expected == 0) & (np.signbit(actual) != np.signbit(expected))
        return error, wrong


def _distance(actual: Array, expected: Array) -> Array:
    error = np.abs(actual - expected)
    if (undefined := np.isnan(error)).any():
        error[undefined] = np.inf
        error[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    return error


def _in_ulp(error: Array, expected: Array) -> Array:
    """Errors in units of the spacing of the dtype's values at each expected value."""
    finfo: Any = sys.modules.get("ml_dtypes", np).finfo  # it is loaded wherever one of its types is met
    info, is_complex = finfo(expected.dtype), expected.dtype.kind == "c"
    with np.errstate(all="ignore"):
        size = np.abs(expected.ravel().astype(np.complex128 if is_complex else np.float64))
        exponent = np.frexp(np.fmax(size, float(info.smallest_normal)))[1]
        return error / np.ldexp(float(info.eps), exponent - 1)


def show_element(element: object) -> str:
    return repr(element) if isinstance(element, str) else str(element)
