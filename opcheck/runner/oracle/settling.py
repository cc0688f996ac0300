"""Turns what the oracle holds into expected values in their declared types, and allowances."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcheck.engine import narrow
from opcheck.engine.eager import evaluate
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.engine.tensor import constant
from opcheck.runner.cases.case import Allowance, DataSet, Value
from opcheck.runner.oracle.bounded import Bounded, wide


def data_set_of(inputs: Sequence[Value], results: Sequence[Any]) -> DataSet:
    with np.errstate(all="ignore"):
        settled = [_settle(result) for result in results]
    return DataSet(list(inputs), [value for value, _ in settled], [allowance for _, allowance in settled])


def _settle(result: Any) -> tuple[Value, Allowance]:
    if isinstance(result, list):
        settled = [_settle(element) for element in result]
        return [value for value, _ in settled], [allowance for _, allowance in settled]
    if not isinstance(result, Bounded):
        return result, None
    dtype, exact = result.dtype, result.value
    if exact.dtype == dtype.numpy:
        value = exact
    elif dtype.is_narrow:
        with NumpyTarget().active():
            value = narrow.encode(constant(exact), dtype).data
    else:
        value = evaluate("cast", [exact], (), exact.shape, dtype)
    value = np.array(value, order="C")
    if result.error is None or not result.error.any():
        return value, None
    allowance = result.bound()
    if dtype.is_float:
        if np.maximum(wide(exact).max(), -wide(exact).min()) + 2 * allowance.max() < dtype.max:
            lost = value.astype(np.float64)
            lost -= wide(exact)
            return value, np.add(allowance, np.abs(lost, out=lost), out=lost)
        size, rounded = np.abs(wide(exact)), wide(value)
        # Close to the largest finite value, one backend overflows and another does not.
        at_the_brink = (result.error > 0) & (np.abs(size - dtype.max) <= allowance)
        allowance = np.where(np.isfinite(rounded), allowance + np.abs(rounded - wide(exact)), 0)
        allowance = np.where(at_the_brink | np.isinf(result.error), np.inf, allowance)
    elif not dtype.is_integer and dtype.kind != "complex":
        allowance = np.where(allowance > 0, np.inf, 0)
    return value, allowance
