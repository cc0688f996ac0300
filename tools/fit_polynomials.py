"""Prints the coefficients of the float32 polynomials in opcheck/engine/compiler/functions.h."""

import math
from collections.abc import Callable

import numpy as np

from opcheck.spec.dtypes import Array

Function = Callable[[Array], Array]

_erfc = np.vectorize(math.erfc)


def fit(function: Function, weight: Function, low: float, high: float, terms: int) -> tuple[list[str], float]:
    """The coefficients, lowest first, with the least largest weighted error, and that error.

    Each is rounded to float32 before the higher ones are fitted again, so that they make up for it.
    """
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    powers, rest = np.vander(x, terms, increasing=True) * weight(x)[:, None], function(x) * weight(x)
    coefficients = []
    for term in range(terms):
        emphasis = np.ones_like(x)
        for _ in range(200):  # Lawson's iteration: least squares, weighted toward the worst points
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(powers[:, term:] * root[:, None], rest * root)[0]
            emphasis *= np.abs(powers[:, term:] @ solution - rest)
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(solution[0]))
        rest = rest - coefficients[-1] * powers[:, term]
    return list(map(str, coefficients)), float(np.abs(rest).max())


def _odd(function: Function, end: float, terms: int) -> tuple[list[str], float]:
    """For `f(x) = x + x z P(z)`, where `z = x * x`."""

    def ratio(z: Array) -> Array:
        return function(np.sqrt(z)) / np.sqrt(z)

    return fit(lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 1e-6, end * end, terms)


def _log2_erfc(x: Array) -> Array:
    return np.log2(_erfc(x))


def main() -> None:
    fits = {
        "exp": fit(lambda r: (np.expm1(r) - r) / r**2, lambda r: r**2 / np.exp(r), -0.347, 0.347, 5),
        "exp2m1": fit(lambda r: (np.exp2(r) - 1) / r, lambda r: r / (np.exp2(r) - 1), -0.5, 0.5, 6),
        "erf": fit(lambda x: _log2_erfc(x) / x, lambda x: x * _erfc(x) / (1 - _erfc(x)), 1e-6, 4, 8),
        "sin": _odd(np.sin, 1.6, 4),
        "asin": _odd(np.arcsin, 0.5, 5),
        "atan": _odd(np.arctan, 1, 8),
    }
    for name, (coefficients, error) in fits.items():
        print(f"{name}: {', '.join(coefficients)}  (error {error:.1e})")


if __name__ == "__main__":
    main()
