"""Where honest implementations of an operator use another formula than ours, and lose more for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.dtypes import Array

# From a node's first input and its first output, the size of what another formula rounds on the way.
Magnitude = Callable[[Array, Array], Any]


@dataclass(frozen=True)
class Family:
    magnitude: Magnitude | None = None
    regroups: bool = False  # `(x - m) * s` may be `x * s - m * s`, so sums round at their operands' size
    one_pass_variance: bool = False  # the variance may be `E[x^2] - E[x]^2`
    seamless: bool = False  # its comparisons only choose between formulas that agree where they meet
    prescribes_rounding: bool = False


def _one(x: Array, y: Array) -> float:
    return 1.0


def _input(x: Array, y: Array) -> Array:
    return np.abs(x)


_FAMILIES = {
    "Cast CastLike": Family(prescribes_rounding=True),
    "Sigmoid Softplus Elu Celu Selu": Family(_one),
    "Gelu Mish Swish": Family(_input),
    "LogSoftmax": Family(_one, seamless=True),
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization "
    "MeanVarianceNormalization": Family(regroups=True, one_pass_variance=True),
}
_BY_OPERATOR = {op: family for names, family in _FAMILIES.items() for op in names.split()}
ORDINARY = Family()


def family_of(op: str) -> Family:
    return _BY_OPERATOR.get(op, ORDINARY)
