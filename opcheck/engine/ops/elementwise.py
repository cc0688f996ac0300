"""Arithmetic, logic and comparisons, element by element."""

from collections.abc import Callable
from functools import reduce

from opcheck.engine.ops.arguments import one_of, scalar
from opcheck.engine.registry import operator
from opcheck.engine.sizes import highest
from opcheck.engine.tensor import Tensor, where
from opcheck.spec.dtypes import FLOAT64, INT64, UINT64
from opcheck.support.errors import InvalidModelError

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": Tensor.abs,
    "Neg": Tensor.__neg__,
    "Not": Tensor.__invert__,
    "BitwiseNot": Tensor.__invert__,
    "Ceil": Tensor.ceil,
    "Floor": Tensor.floor,
    "Round": Tensor.rint,
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": Tensor.sqrt,
    "Exp": Tensor.exp,
    "Expm1": Tensor.expm1,
    "Log": Tensor.log,
    "Log1p": Tensor.log1p,
    "Sin": Tensor.sin,
    "Cos": Tensor.cos,
    "Tan": Tensor.tan,
    "Asin": Tensor.asin,
    "Acos": Tensor.acos,
    "Atan": Tensor.atan,
    "Sinh": Tensor.sinh,
    "Cosh": Tensor.cosh,
    "Asinh": Tensor.asinh,
    "Acosh": Tensor.acosh,
    "Atanh": Tensor.atanh,
    "IsNaN": Tensor.isnan,
}
for _name, _function in _UNARY.items():
    operator(_name)(_function)


def as_float(x: Tensor) -> Tensor:
    """Integers as float64, for an operator that allows them but whose formula is real."""
    return x if x.dtype.is_float else x.to(FLOAT64)


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return as_float(x).erf().to(x.dtype)


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    if x.dtype.is_integer:
        return x.clip(max(x.dtype.min, -1), 1)
    return where(x > 0, 1, where(x < 0, -1, x))


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    found = x.isinf()
    if not detect_negative:
        found = found & (x > 0)
    return found if detect_positive else found & (x < 0)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the base's type. Whole powers of integers are exact."""
    if base.dtype is exponent.dtype:
        return base**exponent
    if base.dtype.is_integer and exponent.dtype.is_integer:
        if exponent.dtype is UINT64:  # modulo 2**64, large powers repeat with a period that divides 2**62
            exponent = where(exponent >= 2**63, exponent % 2**62 + 2**62, exponent)
        return (base.to(INT64) ** exponent.to(INT64)).to(base.dtype)
    real_base, real_exponent = base.to(FLOAT64), exponent.to(FLOAT64)
    if exponent.dtype.is_integer:  # whose parity float64 may lose
        magnitude = real_base.abs() ** real_exponent
        return where((exponent & 1).eq(1), magnitude.copysign(real_base), magnitude).to(base.dtype)
    result = (real_base**real_exponent).to(base.dtype)
    if base.dtype.is_float:
        return result
    is_whole = real_exponent.eq(real_exponent.trunc()) & (real_exponent.abs() < 2.0**63)
    return where(is_whole, power(base, exponent.to(INT64)), result)


def _align_legacy(a: Tensor, b: Tensor, axis: int | None, broadcast: int) -> Tensor:
    """Before version 7 only `b` broadcasts, on request, and its shape starts at `axis` of `a`."""
    if not broadcast:
        if a.shape != b.shape:
            raise InvalidModelError(f"shapes {a.shape} and {b.shape} differ, and broadcast is not set")
        return b
    if b.size == 1 and b.ndim <= a.ndim:
        return b.reshape(())
    trailing = 0 if axis is None else a.ndim - a.axis(axis) - b.ndim
    if trailing < 0:
        raise InvalidModelError(f"shape {b.shape} does not fit in {a.shape} from axis {axis}")
    return b.reshape(b.shape + (1,) * trailing).broadcast_to(a.shape)


def _binary_with_legacy_form(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    operator(name, since=7)(function)

    @operator(name, until=7)
    def legacy(a: Tensor, b: Tensor, *, axis: int | None, broadcast: int) -> Tensor:
        return function(a, _align_legacy(a, b, axis, broadcast))


_binary_with_legacy_form("Add", Tensor.__add__)
_binary_with_legacy_form("Sub", Tensor.__sub__)
_binary_with_legacy_form("Mul", Tensor.__mul__)
_binary_with_legacy_form("Div", Tensor.__truediv__)
_binary_with_legacy_form("Pow", power)
_binary_with_legacy_form("And", Tensor.__and__)
_binary_with_legacy_form("Or", lambda a, b: a | b)
_binary_with_legacy_form("Xor", Tensor.__xor__)
_binary_with_legacy_form("Equal", Tensor.eq)
_binary_with_legacy_form("Greater", Tensor.__gt__)
_binary_with_legacy_form("Less", Tensor.__lt__)
operator("GreaterOrEqual")(Tensor.__ge__)
operator("LessOrEqual")(Tensor.__le__)
operator("BitwiseAnd")(Tensor.__and__)
operator("BitwiseOr")(Tensor.__or__)
operator("BitwiseXor")(Tensor.__xor__)
operator("Where")(where)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return a.fmod(b) if one_of("fmod", fmod, (0, 1)) else a % b


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    return x << amount if one_of("direction", direction, ("LEFT", "RIGHT")) == "LEFT" else x >> amount


@operator("Max")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(Tensor.maximum, others, first)


@operator("Min")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(Tensor.minimum, others, first)


@operator("Sum")
def total(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first)


def headroom(count: int) -> float:
    """A power of two that scales `count` floats, exactly, so that their sum cannot overflow."""
    return 0.5 ** max(highest(count) - 1, 0).bit_length()


@operator("Mean")
def mean(*terms: Tensor) -> Tensor:
    scale = headroom(len(terms))
    return total(*(term * scale for term in terms)) / (len(terms) * scale)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is not None:
        x = x.maximum(scalar("min", low))
    return x if high is None else x.minimum(scalar("max", high))


@operator("Clip", until=11)
def clip_by_attributes(x: Tensor, *, min: float | None, max: float | None) -> Tensor:
    if min is not None:
        x = x.maximum(min)
    return x if max is None else x.minimum(max)
