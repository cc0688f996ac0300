import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("iii->i", [(3, 3, 3)]),
        ("ijji", [(2, 3, 3, 2)]),
        ("bA", [(2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...,...i->...", [(3, 2), (2, 3)]),
        (",i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ab,cd,bc,da->", [(2, 3), (4, 5), (3, 4), (5, 2)]),
        ("ij,ij,ij->j", [(2, 3)] * 3),
    ],
)
def test_einsum_follows_numpy(equation, shapes):
    rng = np.random.default_rng(0)
    operands = [np.asarray(rng.integers(-9, 9, shape)) for shape in shapes]
    expected = np.einsum(equation, *operands)
    np.testing.assert_array_equal(run_op("Einsum", *operands, equation=equation), expected, strict=True)


@pytest.mark.parametrize("equation", ["ii", "ijk", "ij,jk", "ij->k", "ij->ii", "i1", "......"])
def test_a_bad_equation_is_refused(equation):
    with pytest.raises(InvalidModelError):
        run_op("Einsum", np.ones((2, 3)), equation=equation)
