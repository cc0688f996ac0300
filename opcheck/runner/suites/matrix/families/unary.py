"""Functions and activations of one tensor."""

import math
from dataclasses import dataclass

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.real_uses import IMAGES, TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array


@dataclass(frozen=True)
class Function:
    """Where a function is defined, and at which special values the spec or IEEE 754 says what it gives."""

    edges: str
    low: float | None = None
    high: float | None = None


# `wide` overflows a naive exponential; `outside` leaves the domain, where IEEE 754 gives NaN or a pole.
# A maximum or minimum keeps NaN, for the reason given at Max. Sign's text has no rule for NaN.
# Infinity is left out wherever the formula multiplies it by zero.
_FUNCTIONS = {
    "Abs": Function("zeros nan inf vast big"),
    "Neg": Function("zeros nan inf vast big"),
    "Sign": Function("zeros inf tiny big"),
    "Ceil": Function("halves zeros nan inf tiny vast"),
    "Floor": Function("halves zeros nan inf tiny vast"),
    "Round": Function("halves zeros nan inf tiny vast"),
    "Reciprocal": Function("zeros nan inf vast"),
    "Sqrt": Function("outside zeros nan inf tiny vast", 0.01, 9),
    "Exp": Function("wide zeros nan inf vast"),
    "Expm1": Function("wide zeros nan inf tiny vast"),
    "Log": Function("outside zeros nan inf tiny vast", 0.05, 9),
    "Log1p": Function("outside zeros nan inf tiny vast", -0.9, 9),
    "Sin": Function("wide zeros nan inf tiny"),
    "Cos": Function("wide zeros nan inf"),
    "Tan": Function("zeros nan inf tiny"),
    "Asin": Function("outside zeros nan tiny", -1, 1),
    "Acos": Function("outside zeros nan", -1, 1),
    "Atan": Function("zeros nan inf tiny vast"),
    "Sinh": Function("wide zeros nan inf tiny"),
    "Cosh": Function("wide zeros nan inf"),
    "Tanh": Function("wide zeros nan inf tiny vast"),
    "Asinh": Function("wide zeros nan inf tiny vast"),
    "Acosh": Function("outside nan inf vast", 1, 9),
    "Atanh": Function("outside zeros nan tiny", -0.98, 0.98),
    "Erf": Function("wide zeros nan inf tiny", -3, 3),
    "Sigmoid": Function("wide nan inf vast"),
    "Softplus": Function("wide nan inf vast"),
    "Softsign": Function("wide nan vast"),
    "Mish": Function("wide nan past_float16"),
    "Gelu": Function("wide nan past_float16"),
    "Swish": Function("wide nan past_float16"),
    "Relu": Function("negative nan inf tiny vast big"),
    "LeakyRelu": Function("nan inf vast"),
    "Elu": Function("wide nan inf past_float16"),
    "Selu": Function("wide nan inf past_float16"),
    "Celu": Function("wide nan"),
    "HardSigmoid": Function("wide nan inf"),
    "HardSwish": Function("wide nan past_float16", -5, 5),
    "ThresholdedRelu": Function("threshold nan inf vast"),
    "Shrink": Function("threshold nan inf big", -6, 6),
    "IsNaN": Function("nan inf extremes"),
    "IsInf": Function("inf nan extremes"),
    "Not": Function(""),
    "BitwiseNot": Function("extremes"),
}

_KEEP_SIGN_OF_ZERO = ("Abs", "Neg", "Ceil", "Floor", "Round", "Expm1", "Log1p")

_ATTRIBUTES: dict[str, dict[str, list[object]]] = {
    "Gelu": {"approximate": ["tanh", "none"]},
    "Swish": {"alpha": [1.75, -0.5]},
    "LeakyRelu": {"alpha": [0.25, 2.5, -0.5]},
    "Elu": {"alpha": [2.5, -0.5]},
    "Selu": {"alpha": [2.5], "gamma": [0.75]},
    "Celu": {"alpha": [2.5, 0.5]},
    "HardSigmoid": {"alpha": [0.375, -0.5], "beta": [0.125]},
    "ThresholdedRelu": {"alpha": [2.5, -1.5]},
    "Shrink": {"lambd": [3.0], "bias": [1.0]},
    "IsInf": {"detect_negative": [0], "detect_positive": [0]},
}


def elementwise_shape(c: Draft) -> Shape:
    """The usual shape fills two 16-lane vectors and leaves a tail."""
    return c.shape(
        (5, 7), scalar=(), empty=(2, 0, 3), rank6=(2, 1, 3, 1, 2, 3), large=(1103,), huge=(263, 257)
    )


@declare(*_FUNCTIONS)
@timed(TOKENS)
def function(c: Draft) -> None:
    facts = _FUNCTIONS[c.op]
    edge = c.edge(
        *(
            name
            for name in facts.edges.split()
            if c.dtype.is_float or name in samples.EDGES or name == "threshold"
        )
    )
    c.scores_sign_of_zero = edge == "zeros" and c.op in _KEEP_SIGN_OF_ZERO
    shape = elementwise_shape(c)
    chosen = {
        name: c.option(name, [None, *values], crossed=c.op == "IsInf" and edge == "inf")
        for name, values in _ATTRIBUTES.get(c.op, {}).items()
    }
    if c.op == "Erf" and c.dtype.is_integer:  # the spec does not say how any other result is rounded
        c.set(0, np.zeros(shape))
    elif edge == "threshold":
        threshold = chosen["lambd" if c.op == "Shrink" else "alpha"]
        pool = [threshold, -threshold] if c.dtype.is_float else [int(threshold), 0]
        c.set(0, samples.sprinkled(c.rng, c.draw(shape), pool))
    else:
        c.set(0, _argument(c, facts, shape, edge))


def _argument(c: Draft, facts: Function, shape: Shape, edge: str) -> Array:
    match edge:
        case "wide":
            return samples.magnitudes(c.rng, c.dtype, shape, 4, 1000 if c.dtype is dtypes.FLOAT64 else 120)
        case "big":
            return samples.big_integers(c.rng, c.dtype, shape)
        case "outside":
            return samples.sprinkled(c.rng, c.draw(shape), [-1, 0, 1])
        case "halves":
            # Adding a half and rounding down goes wrong just under a half, and where floats are 1 apart.
            traps = [0.5 - c.dtype.eps / 4, 1 / c.dtype.eps + 1, 1 + c.dtype.eps, 1 - c.dtype.eps]
            return samples.from_pool(
                c.rng, c.dtype, shape, [*np.arange(-6, 6.5, 0.5), *traps, *(-t for t in traps)]
            )
        case "tiny" | "vast" if facts.low is not None and facts.low > 0:
            return np.abs(c.draw(shape, edge=edge))
        case "inf" if c.op == "IsInf":
            return samples.sprinkled(c.rng, c.draw(shape), [math.inf, -math.inf], 0.4)
        case "" if c.op in ("IsNaN", "IsInf"):  # or else the answer would be the same everywhere
            return c.draw(shape, edge=c.op.removeprefix("Is").lower())
    return c.draw(shape, facts.low, facts.high, edge=edge)


@declare("Clip")
@timed(IMAGES)
def clip(c: Draft) -> None:
    edge = c.edge(
        "close",
        "big",
        "nan",  # which is neither under `min` nor above `max`, and so is not replaced
        "inf",
        "extremes" if c.dtype.is_integer else "vast",
        *(["reversed"] if c.version >= 13 else []),
    )
    shape = elementwise_shape(c)
    typed_bounds = "min" in c.signature.inputs
    bounds = c.choose(
        "bounds", ["both", "min", "max", "none"], crossed=typed_bounds and edge in ("vast", "extremes")
    )
    # A missing bound is the largest finite value, and in Clip-6 that of float32, whatever the type.
    c.require(bounds == "both" or edge not in ("inf", "reversed"))
    c.require(bounds == "both" or edge != "vast" or typed_bounds)
    values = c.tensor(0, shape, edge=edge)
    if edge in ("close", "big") and typed_bounds:
        low, high = np.sort(c.draw((9,), edge=edge), kind="stable")[[2, 6]]
    elif c.dtype.is_float:
        low, high = (2.25, -1.5) if edge == "reversed" else (-1.5, 2.25)
    else:
        low, high = (41, 13) if edge == "reversed" else (-17 if c.dtype.kind == "int" else 13, 41)
    c.set("min", np.array(low, values.dtype) if bounds in ("both", "min") else None)
    c.set("max", np.array(high, values.dtype) if bounds in ("both", "max") else None)
