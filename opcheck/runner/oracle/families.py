"""Where honest implementations of an operator use another formula than ours, and lose more for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.engine.target import COMPARISONS
from opcheck.runner.oracle.bounded import Precision
from opcheck.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType

Attributes = dict[str, Any]
# From the sizes of a node's first input, and one of its outputs: the absolute error that other formulas add.
Floor = Callable[[Array, Array, Precision], Any]


@dataclass(frozen=True)
class Family:
    floor: Floor | None = None
    works_in: DType = FLOAT64  # no step is held to a finer type than this
    needs_float32: bool = False  # its steps are not in a half type, even where its result is
    regroups: bool = False  # `(x - m) * s` may be `x * s - m * s`, so sums round at their operands' size
    operands_alike: bool = False  # they may be off the same way, as in `a + a`, so their errors add in full
    variance_in: DType | None = None  # may be `E[x^2] - E[x]^2`, in the finer of this type and the data's
    seams: frozenset[str] = frozenset()  # decisions that only choose between formulas that agree there
    mixes_types: bool = False  # the spec does not say which of its inputs' types a step is done in
    prescribes_rounding: bool = False  # of its casts and divisions
    leaves_ties_open: bool = False
    open_at_nan: bool = False  # its text gives no one answer for an element that is NaN
    ranks_nan: bool = False  # our definition picks NaN as the extreme, which the text does not ask for
    float32_scale: bool = False  # the function body takes the root of its scale in float32
    gates_a_value: bool = False  # the result, and so the floor, is multiplied by the second input
    activates: bool = False  # the floor is its activation's, whose input is the result without one
    draws: bool = False  # what it reads steers a random draw, which is not judged by value


ORDINARY = Family()


def _largest(x: Array) -> float:
    size = np.abs(x)
    return float(size.max(initial=0, where=np.isfinite(size)))


def _steps(count: float) -> Floor:
    """The plain formula adds 1 or takes it away, as in `log(1 + exp(x))`, and then multiplies by `count`."""
    return lambda x, y, costs: costs.step * (abs(count) + np.abs(y) / 2)


def _erf(x: Array, y: Array, costs: Precision) -> float:
    """The usual approximation is `1 - polynomial * exp(-x * x)`, which is no better near 0 than near 1."""
    return 3 * costs.accumulator


def _softplus(x: Array, y: Array, costs: Precision) -> Array:
    """`x + log(1 + exp(-x))` cancels below 0, as far down as float32 holds the exponential."""
    return _steps(1)(x, y, costs) + costs.accumulator * np.minimum(x, 88)


def _gated_input(x: Array, y: Array, costs: Precision) -> Array:
    """The input times a gate that is good to a step of 1."""
    return costs.step * x


def _hard_swish(x: Array, y: Array, costs: Precision) -> Array:
    """The function body holds 1/6 as a float32."""
    return costs.step * x + np.where(x <= 3, x * x / 6 * FLOAT32.eps / 2, 0)


def _tanh_gelu(x: Array, y: Array, costs: Precision) -> Array:
    """The function body holds its coefficients as float32. They count only where the gate has a slope."""
    return costs.step * x + x * x * (1 + x * x) * np.exp(-x * x / 2) * FLOAT32.eps / 2


def _reduced_angle(x: Array, y: Array, costs: Precision) -> Array:
    """Taking away multiples of pi leaves an absolute error, which shows near the zeros and the poles."""
    return costs.accumulator * np.minimum(x, 16) * (1 + y * y) / 6


def _gates(x: Array, y: Array, costs: Precision) -> Array:
    """Fast sigmoids are good to a step of 1, however small they are."""
    return 2 * costs.accumulator * np.maximum(np.abs(y), 1)


def _spectrum(x: Array, y: Array, costs: Precision) -> float:
    """A fast transform spreads its errors over all bins. A direct one rounds angles that grow with it."""
    return (costs.step + 3 * costs.accumulator * max(y.shape)) * _largest(y)


def _resampling(x: Array, y: Array, costs: Precision) -> float:
    """A rounded coordinate shifts weight between neighbours, even to one that our formula does not read."""
    return (costs.step + costs.accumulator * (2 * max(x.shape) + 8)) * _largest(x)


def _sampling(x: Array, y: Array, costs: Precision) -> float:
    """As `_resampling`, for coordinates that are computed in the data's own type."""
    return (costs.step * max(x.shape[2:]) / 2 + 8 * costs.accumulator) * _largest(x)


def _local_response(attributes: Attributes) -> Family:
    alpha, beta, size = (attributes.get(name, 1) for name in ("alpha", "beta", "size"))

    def running_sum(x: Array, y: Array, costs: Precision) -> Array:
        """A sum that slides over the channels keeps the rounding errors of the squares that have left it."""
        residue = costs.accumulator * np.sqrt(np.cumsum(x**4, 1) * size)
        return np.abs(y * beta * alpha / size) * residue / (x / np.abs(y)) ** (1 / beta if beta else 1)

    return Family(running_sum)


def _exponential_unit(attributes: Attributes) -> Family:
    return Family(_steps(2 * attributes.get("alpha", 1) * attributes.get("gamma", 1)))


def _gelu(attributes: Attributes) -> Family:
    return Family(_tanh_gelu if attributes.get("approximate") == "tanh" else _gated_input)


def _causal_convolution(attributes: Attributes) -> Family:
    is_plain = attributes.get("activation", "none") == "none"
    return ORDINARY if is_plain else Family(_gated_input, activates=True)


def _resize(attributes: Attributes) -> Family:
    return ORDINARY if attributes.get("mode") == "nearest" else Family(_resampling)


def _grid_sample(attributes: Attributes) -> Family:
    if attributes.get("mode") == "nearest":
        return Family(mixes_types=True)
    return Family(_sampling, seams=frozenset({"floor"}), mixes_types=True)


def _normalization(attributes: Attributes) -> Family:
    stash = next((t for t in (FLOAT16, BFLOAT16, FLOAT32) if t.code == attributes.get("stash_type")), FLOAT64)
    return Family(works_in=stash, regroups=True, variance_in=FLOAT32 if stash is FLOAT64 else stash)


def _probit(x: Array, y: Array, costs: Precision) -> Array:
    """The spec only names PROBIT. Runtimes use Winitzki's inverse of erf, good to 2 parts in 1,000."""
    return 2e-3 * np.abs(y) + np.sqrt(costs.accumulator)


def _predictor(attributes: Attributes) -> Family:
    return Family(_probit if attributes.get("post_transform") in ("PROBIT", 4) else _gates)


def _quantization(attributes: Attributes) -> Family:
    return Family(prescribes_rounding=bool(attributes.get("precision")))


_FAMILIES: dict[str, Family | Callable[[Attributes], Family]] = {
    "Cast CastLike": Family(prescribes_rounding=True),
    "QuantizeLinear": _quantization,
    "QLinearMatMul QLinearConv": Family(works_in=FLOAT32),
    "LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble TreeEnsembleClassifier "
    "TreeEnsembleRegressor": _predictor,
    "DequantizePacked": Family(prescribes_rounding=True),
    "Sigmoid": Family(_steps(1)),
    "Softplus": Family(_softplus),
    "Erf": Family(_erf),
    "Elu Selu": _exponential_unit,
    "Celu": lambda attributes: replace(_exponential_unit(attributes), open_at_nan=True),  # max + min
    # Even a lone NaN may meet a maximum: that with an absent bound's default, or with a starting value.
    "Sign Clip Max Min": Family(open_at_nan=True),
    "Mish Swish": Family(_gated_input),
    "CausalConvWithState": _causal_convolution,
    "Gelu": _gelu,
    "GeGLU": lambda attributes: replace(_gelu(attributes), gates_a_value=True),
    "SwiGLU": Family(_gated_input, gates_a_value=True),
    "HardSwish": Family(_hard_swish),
    "Sin Cos Tan": Family(_reduced_angle),
    "LogSoftmax SoftmaxCrossEntropyLoss ReduceLogSumExp": Family(_steps(1), seams=COMPARISONS),
    "Attention FlexAttention": Family(float32_scale=True),
    "RNN GRU LSTM": Family(_gates),
    "Bernoulli Multinomial Dropout": Family(draws=True),
    "BatchNormalization": replace(_normalization({}), mixes_types=True),
    "InstanceNormalization GroupNormalization LayerNormalization RMSNormalization": _normalization,
    "MeanVarianceNormalization": Family(regroups=True, variance_in=BFLOAT16),  # as its function body does
    "LRN": _local_response,
    "DFT STFT": Family(_spectrum),
    "HannWindow HammingWindow BlackmanWindow": Family(_steps(2), FLOAT32),  # as their function bodies do
    "Resize Upsample": _resize,
    "GridSample RoiAlign": _grid_sample,
    "MelWeightMatrix": Family(needs_float32=True),
    "Det": Family(seams=COMPARISONS),
    "MaxPool": Family(leaves_ties_open=True, ranks_nan=True),
    "ArgMax ArgMin Hardmax": Family(ranks_nan=True),
}
_BY_OPERATOR = {op: family for names, family in _FAMILIES.items() for op in names.split()}

# The text of these takes a maximum or a minimum, or sorts. Where another definition does, as Softmax does to
# keep its steps in range, the text's own formula gives NaN. So does that of HardSwish, which multiplies by x.
_ORDERING = (
    "Max Min Relu Clip HardSigmoid ReduceMax ReduceMin ArgMax ArgMin Hardmax TopK Unique MaxPool "
    "GlobalMaxPool MaxRoiPool RoiAlign NonMaxSuppression ScatterElements ScatterND RNN GRU LSTM Normalizer "
    "DynamicQuantizeLinear"
)
_ORDERING_OPERATORS = frozenset(_ORDERING.split())


def leaves_nan_open(op: str) -> bool:
    """Whether a maximum in the operator's definition may drop NaN. Of a custom operator, nothing says no."""
    return op in _ORDERING_OPERATORS or "." in op


def share_family(op: str, like: str) -> None:
    """Gives a custom operator the allowances of one of ONNX's."""
    _BY_OPERATOR[op] = _BY_OPERATOR.get(like, ORDINARY)


def family_of(op: str, attributes: Attributes) -> Family:
    family = _BY_OPERATOR.get(op, ORDINARY)
    return family if isinstance(family, Family) else family(attributes)
