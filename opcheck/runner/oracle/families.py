"""Where honest implementations of an operator use another formula than ours, and lose more for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from opcheck.engine.target import COMPARISONS
from opcheck.runner.oracle.bounded import Precision

_FLOATS = (FLOAT16, BFLOAT16, FLOAT32)

Attributes = dict[str, Any]
# From the sizes of a node's first input, and one of its outputs, the absolute error that another formula adds.
Floor = Callable[[Array, Array, Precision], Any]


@dataclass(frozen=True)
class Family:
    floor: Floor | None = None
    regroups: bool = False  # `(x - m) * s` may be `x * s - m * s`, so sums round at their operands' size
    one_pass_variance: bool = False  # the variance may be `E[x^2] - E[x]^2`
    seams: frozenset[str] = frozenset()  # decisions that only choose between formulas that agree there
    prescribes_rounding: bool = False
    leaves_ties_open: bool = False
    # From a node's attributes, the code of a type that the spec itself computes in, whatever the data's is.
    works_in: Callable[[Attributes], int | None] = lambda attributes: None

    def coarsest(self, attributes: Attributes) -> DType:
        code = self.works_in(attributes)
        return next((dtype for dtype in _FLOATS if dtype.code == code), FLOAT64)


def _largest(x: Array) -> float:
    size = np.abs(x)
    return float(size.max(initial=0, where=np.isfinite(size)))


def _beside_one(x: Array, y: Array, costs: Precision) -> float:
    """The plain formula adds 1 or takes it away, as in `log(1 + exp(x))` and `exp(x) - 1`."""
    return costs.step


def _gated_input(x: Array, y: Array, costs: Precision) -> Array:
    """The input times a gate that is good to a step of 1."""
    return costs.step * x


def _spectrum(x: Array, y: Array, costs: Precision) -> float:
    """A fast transform spreads its errors over all bins. A direct one rounds angles as large as the length."""
    return (costs.step + costs.accumulator * max(y.shape)) * _largest(y)


def _angles(x: Array, y: Array, costs: Precision) -> float:
    return 2 * costs.step


def _resampling(x: Array, y: Array, costs: Precision) -> float:
    """A rounded coordinate shifts weight between neighbours, even to one that our formula does not read."""
    return (costs.step + 2 * costs.accumulator * max(x.shape)) * _largest(x)


def _sampling(x: Array, y: Array, costs: Precision) -> float:
    """As `_resampling`, for coordinates that are computed in the data's own type."""
    return costs.step * max(x.shape[2:]) / 2 * _largest(x)


def _stash_type(attributes: Attributes) -> int | None:
    return attributes.get("stash_type")


def _float32(attributes: Attributes) -> int:
    """The function body has float32 constants, or computes in float32 and then casts."""
    return FLOAT32.code


def _float32_if_tanh(attributes: Attributes) -> int | None:
    return FLOAT32.code if attributes["approximate"] == "tanh" else None


_FAMILIES = {
    "Cast CastLike": Family(prescribes_rounding=True),
    "Sigmoid Softplus Elu Celu Selu": Family(_beside_one),
    "Mish Swish": Family(_gated_input),
    "Gelu": Family(_gated_input, works_in=_float32_if_tanh),
    "HardSwish": Family(_gated_input, works_in=_float32),
    "Attention": Family(works_in=_float32),
    "RMSNormalization": Family(works_in=_stash_type),
    "LogSoftmax SoftmaxCrossEntropyLoss ReduceLogSumExp": Family(_beside_one, seams=COMPARISONS),
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization "
    "MeanVarianceNormalization": Family(regroups=True, one_pass_variance=True, works_in=_stash_type),
    "DFT STFT": Family(_spectrum),
    "HannWindow HammingWindow BlackmanWindow": Family(_angles, works_in=_float32),
    "Resize Upsample": Family(_resampling),
    "GridSample RoiAlign": Family(_sampling, seams=frozenset({"floor"})),
    "Det": Family(seams=COMPARISONS),
    "MaxPool": Family(leaves_ties_open=True),
}
_BY_OPERATOR = {op: family for names, family in _FAMILIES.items() for op in names.split()}
ORDINARY = Family()


def family_of(op: str) -> Family:
    return _BY_OPERATOR.get(op, ORDINARY)
