import numpy as np
import pytest

from opcheck.runner.suites.matrix import portable


def test_powers_and_logarithms_are_accurate_over_the_whole_range():
    exponents = np.linspace(-1020, 1023.9, 999)
    assert portable.exp2(exponents) == pytest.approx(np.exp2(exponents), rel=1e-15, abs=0)
    assert [portable.log2(x) for x in (8, 0.25, 2.0**1000)] == [3, -2, 1000]


def test_sines_and_cosines_are_accurate_over_one_turn():
    angles = np.linspace(-np.pi, np.pi, 999)
    assert portable.sin(angles) == pytest.approx(np.sin(angles), abs=2e-15)
    assert portable.cos(angles) == pytest.approx(np.cos(angles), abs=2e-15)
