"""Says what kind of wrong answer a backend gave, and keeps a few of its elements for the reports.

It never changes a verdict. Where the evidence for a milder kind is lacking, the values are plainly wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opcheck.records import Element, Sample
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.outline import case_size
from opcheck.runner.judge.compare import Mismatch, element_errors, judge, show_element
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.judge.sharpness import undecided
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType
from opcheck.statuses import NEAR, Severity, severity_rank

WORST_ELEMENTS = 5
_LONGEST_TEXT = 60
_MOST_FOR_THE_ORACLE = 1 << 20  # elements; a grade is not worth minutes
_FAR = 0.25  # of the largest expected value: no rounding explains that, so the oracle is not asked


class Grade(NamedTuple):
    severity: Severity
    symptom: str  # docs/formats.md lists them


class _Narrower(NamedTuple):
    """A type, and the relative errors that computing in it explains."""

    dtype: DType
    if_it_fits: float  # when every value returned is one of the type's own
    otherwise: float


# Errors of a percent pass for bfloat16 only if the values are bfloat16's, as a wrong formula gives them too.
_NARROWER = (
    _Narrower(dtypes.BFLOAT16, 2.0**-5, 0.0),
    _Narrower(dtypes.FLOAT16, 2.0**-7, 2.0**-10),
    _Narrower(dtypes.FLOAT32, 2.0**-12, 2.0**-16),
)


def graded(case: Case, answers: Sequence[Any], changed_input: bool = False) -> dict[str, Any]:
    """A failed result's `severity`, `symptom` and `sample`: those of its worst output in any data set."""
    with np.errstate(all="ignore"):
        found = [each for pair in zip(case.data_sets, answers, strict=False) for each in _grades(case, *pair)]
        found += [(Grade("values", "changed_input"), None)] * changed_input
        grade, mismatch = min(found, key=lambda each: severity_rank(each[0].severity))
        return {**grade._asdict(), "sample": mismatch and _sample(mismatch)}


def _grades(case: Case, data_set: DataSet, outputs: Any) -> Iterator[tuple[Grade, Mismatch | None]]:
    verdict = judge_random(case, data_set, outputs) or judge(case, data_set, outputs)
    if not verdict.passed and not verdict.mismatches:
        yield Grade("values", "draws"), None
    is_honest = _is_within_error_model(case, data_set, outputs, verdict.mismatches)
    for mismatch in verdict.mismatches:
        yield Grade("tolerance", "rounding") if is_honest else _grade(mismatch, data_set), mismatch


def _grade(mismatch: Mismatch, data_set: DataSet) -> Grade:
    if mismatch.what != "values":
        return Grade("shape", mismatch.what)
    dtype = dtypes.from_numpy(mismatch.expected.dtype)
    error, wrong = element_errors(mismatch.actual, mismatch.expected, mismatch.limit)
    actual, expected = mismatch.actual.ravel(), mismatch.expected.ravel()
    inputs = [x for x in data_set.inputs if isinstance(x, np.ndarray) and _is_inexact(x)]
    special = _special_inputs(inputs, mismatch.expected.shape)
    if _is_inexact(expected):
        special = special | _is_special(expected) | (error == 0)
        if not all(np.isfinite(_wide(x)).all() for x in inputs):
            special = special | ~np.isfinite(_wide(actual))
        narrower = _narrower_float(dtype, _wide(actual), _wide(expected), error, wrong, special)
    else:
        narrower = _narrower_for_integers(actual, expected, error, wrong) if dtype.is_integer else ""
    if narrower:
        return Grade("precision", narrower)
    if special[wrong].all():
        return Grade("special", _special_symptom(actual[wrong], expected[wrong]))
    return Grade("values", _symptom(dtype, actual[wrong], expected[wrong]))


def _is_inexact(array: Array) -> bool:
    dtype = dtypes.from_numpy(array.dtype)
    return dtype.is_float or dtype.kind == "complex"


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _is_subnormal(array: Array) -> Array:
    size = np.abs(_wide(array))
    return np.asarray((size > 0) & (size < float(ml_dtypes.finfo(array.dtype).smallest_normal)))


def _is_special(array: Array) -> Array:
    """NaN, an infinity or a subnormal. An expected -0 is none: Relu and Mul give it for ordinary inputs."""
    return np.asarray(~np.isfinite(_wide(array)) | _is_subnormal(array))


def _special_inputs(inputs: list[Array], shape: tuple[int, ...]) -> Array:
    """Flat, for each element of an output: whether an input of its shape is special or -0 in that place."""
    found = np.zeros(shape, bool)
    for x in inputs:
        if x.shape == shape:
            found |= _is_special(x) | ((_wide(x) == 0) & np.signbit(_wide(x).real))
    return found.ravel()


def _rounded(values: Array, dtype: DType) -> Array:
    if values.dtype.kind != "c":
        return values.astype(dtype.numpy).astype(np.float64)
    return np.ascontiguousarray(values).view(np.float64).astype(dtype.numpy).astype(float).view(np.complex128)


def _fits(values: Array, dtype: DType) -> bool:
    return bool(((_rounded(values, dtype) == values) | np.isnan(values)).all())


def _narrower_float(
    dtype: DType, actual: Array, expected: Array, error: Array, wrong: Array, special: Array
) -> str:
    """The narrowest type that explains every wrong element, if there is one."""
    size = np.where(np.isfinite(expected), np.abs(expected), 0)
    if not (wrong & ~special).any() or not size.any():
        return ""
    # A sum that cancels is off by the rounding of its terms, for which the typical value stands.
    scale = np.maximum(size, np.median(size[size > 0]))
    bits = dtype.bits // 2 if dtype.kind == "complex" else dtype.bits
    for narrower, if_it_fits, otherwise in _NARROWER:
        if narrower.bits >= bits or _fits(expected, narrower):
            continue
        fits = _fits(actual[wrong], narrower) and (np.count_nonzero(wrong) > 2 or _fits(actual, narrower))
        allowed = if_it_fits if fits else otherwise * (bits == 2 * narrower.bits)
        close = error <= allowed * scale
        saturated = (np.abs(expected) > narrower.max) & (actual == np.sign(expected) * narrower.max)
        out_of_range = saturated | (actual == _rounded(expected, narrower))
        # Any small value is 0 in float16, so its range alone is no evidence.
        if (close | out_of_range)[wrong].all() and (close[wrong].any() or narrower is dtypes.FLOAT32):
            return narrower.name if fits else NEAR + narrower.name
    return ""


def _narrower_for_integers(actual: Array, expected: Array, error: Array, wrong: Array) -> str:
    largest = float(np.abs(_wide(expected[wrong])).max())
    for dtype, digits in ((dtypes.FLOAT64, 53), (dtypes.FLOAT32, 24)):
        fits = (actual.astype(dtype.numpy).astype(actual.dtype) == actual)[wrong].all()
        if fits and largest > 2**digits and (error[wrong] <= largest * 2.0 ** (6 - digits)).all():
            return dtype.name
    return ""


def _special_symptom(actual: Array, expected: Array) -> str:
    if not _is_inexact(expected):
        return "special"
    got, wanted = _wide(actual), _wide(expected)
    signs = {
        "lost_nan": np.isnan(wanted),
        "stray_nan": np.isnan(got),
        "lost_infinity": np.isinf(wanted) & np.isfinite(got),
        "zero_sign": got == wanted,
        "flushed": _is_subnormal(expected) & (got == 0),
    }
    return next((name for name, shows in signs.items() if shows.all()), "special")


def _symptom(dtype: DType, actual: Array, expected: Array) -> str:
    if dtype is dtypes.STRING:
        return "blank" if (actual == "").all() else "values"
    if dtype.is_integer and dtype.bits == 64 and (actual == expected.astype(np.int32)).all():
        return "wrapped"
    return "not_finite" if _is_inexact(actual) and not np.isfinite(_wide(actual)).any() else "values"


def _is_within_error_model(
    case: Case, data_set: DataSet, outputs: Any, mismatches: Sequence[Mismatch]
) -> bool:
    """Whether the oracle accepts both the answer and the case's own values, and would refuse a wrong one."""
    if data_set.allowances is not None or not mismatches or not all(map(_is_near, mismatches)):
        return False
    if case_size(case) > _MOST_FOR_THE_ORACLE:
        return False
    from opcheck.runner.oracle import expect  # loads the engine, which few runs need

    try:
        bounded = expect(case.model, data_set.inputs)
    except Exception:  # the oracle lacks an operator, or cannot decide
        return False
    agree = judge(case, data_set, bounded.outputs).passed or judge(case, bounded, data_set.outputs).passed
    if not agree or not judge(case, bounded, outputs).passed:
        return False
    return all(_is_near(each, 0) for each in mismatches) or not undecided(replace(case, data_sets=[bounded]))


def _is_near(mismatch: Mismatch, share: float = _FAR) -> bool:
    """Within a share of the largest value, or within the rounding of 1, as in the logarithm of 1 + x."""
    if mismatch.what != "values" or not _is_inexact(mismatch.expected):
        return False
    error, _ = element_errors(mismatch.actual, mismatch.expected, mismatch.limit)
    size = np.abs(_wide(mismatch.expected))
    rounding = 4 * float(ml_dtypes.finfo(mismatch.expected.dtype).eps)
    return bool(error.max() <= max(rounding, share * size.max(initial=0, where=np.isfinite(size))))


def _sample(mismatch: Mismatch) -> Sample:
    where = mismatch.where[:_LONGEST_TEXT]
    if mismatch.what != "values":
        return Sample(
            where, expected=mismatch.expected[:_LONGEST_TEXT], actual=mismatch.actual[:_LONGEST_TEXT]
        )
    actual, expected = mismatch.actual, mismatch.expected
    error, wrong = element_errors(actual, expected, mismatch.limit)
    places = np.flatnonzero(wrong)
    worst = [
        Element(
            [int(i) for i in np.unravel_index(place, expected.shape)],
            show_element(expected.flat[place])[:_LONGEST_TEXT],
            show_element(actual.flat[place])[:_LONGEST_TEXT],
        )
        for place in places[np.argsort(-error[places], kind="stable")[:WORST_ELEMENTS]]
    ]
    return Sample(where, wrong=len(places), elements=expected.size, worst=worst)
