"""Operators that make a tensor from attributes and sizes."""

import math
from typing import Any

import numpy as np

from opcheck.engine.ops.arguments import element_type, ints, scalar
from opcheck.engine.registry import operator
from opcheck.engine.shapes import has_negative
from opcheck.engine.sizes import is_open, larger, whole
from opcheck.engine.tensor import Tensor, constant, full, iota, positions
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT64, STRING
from opcheck.support.errors import InvalidModelError

_LITERAL_TYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


@operator("Constant")
def constant_value(**forms: Any) -> Tensor:
    if len(forms) != 1:
        raise InvalidModelError(f"it needs exactly one value attribute, but has {sorted(forms) or 'none'}")
    ((name, value),) = forms.items()
    return value if isinstance(value, Tensor) else constant(value, _LITERAL_TYPES[name.removesuffix("s")])


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None) -> Tensor:
    sizes = ints(shape)
    if has_negative(sizes):
        raise InvalidModelError(f"shape {sizes} has a negative size")
    return full(sizes, 0, FLOAT32) if value is None else scalar("value", value).broadcast_to(sizes)


def _range_length(start: Tensor, limit: Tensor, delta: Tensor) -> int:
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise InvalidModelError("delta cannot be 0")
    if start.dtype.is_integer or (is_open(end) and first == 0 and step == 1):
        return larger(-((whole(first) - end) // whole(step)), 0)
    # In the inputs' precision on every target, or the oracle could find one more element.
    real = np.float64 if start.dtype is FLOAT64 else np.float32
    steps = (real(end) - real(first)) / real(step)
    if not steps < math.inf:
        raise InvalidModelError(f"the range from {first} to {end} by {step} has no finite length")
    return math.ceil(max(steps, 0))


@operator("Range")
def arithmetic_range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = scalar("start", start), scalar("limit", limit), scalar("delta", delta)
    working = start.dtype
    if working.is_float and working.bits == 16 and element_type("stash_type", stash_type) is FLOAT64:
        working = FLOAT64
    offsets = iota(_range_length(start, limit, delta), working) * delta.to(working)
    return (start.to(working) + offsets).to(start.dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    if x.ndim != 2:
        raise InvalidModelError(f"the input has shape {x.shape}, but must be a matrix")
    wanted = x.dtype if dtype is None else element_type("dtype", dtype)
    if wanted.kind in ("string", "complex"):
        raise InvalidModelError(f"dtype cannot be {wanted}")
    return (positions(x.shape, 1) - positions(x.shape, 0)).eq(k).cast(wanted)
