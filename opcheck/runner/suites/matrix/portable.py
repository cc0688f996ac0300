"""Functions for drawing inputs, which give the same bits on every CPU. NumPy's and libm's do not.

They use only sums and products, each of which IEEE 754 rounds in one way.
"""

import math
from decimal import Context, Decimal
from functools import cache

import numpy as np

from opcheck.spec.dtypes import Array

_LN2 = 0.6931471805599453
_EXP_SERIES = [1 / math.factorial(power) for power in range(32)]


def exp2(x: Array | float) -> Array:
    whole = np.floor(x)
    return np.ldexp(np.polyval(_EXP_SERIES[18::-1], (x - whole) * _LN2), whole.astype(np.int32))


@cache
def log2(x: float) -> float:
    context = Context(prec=30)
    return float(context.divide(context.ln(Decimal(x)), context.ln(Decimal(2))))


def cos(x: Array) -> Array:
    """For angles between -pi and pi."""
    return np.polyval(_EXP_SERIES[0::2][::-1], -x * x)


def sin(x: Array) -> Array:
    """For angles between -pi and pi."""
    return x * np.polyval(_EXP_SERIES[1::2][::-1], -x * x)
