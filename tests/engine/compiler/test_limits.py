import numpy as np
import pytest

from opcheck.engine.tensor import iota
from opcheck.spec.dtypes import INT64
from opcheck.support.errors import UnsupportedError
from tests.engine.compiler import large_programs
from tests.engine.emulated_gpu import emulated_target
from tests.engine.support import run_tensors


def test_gather_reaches_the_far_end_of_a_long_range(compiled):
    large_programs.assert_gathers_from_a_long_range(compiled)


@pytest.mark.parametrize("name", large_programs.WIDE_INDICES)
def test_indices_into_values_without_a_buffer_pass_32_bits(compiled, name):
    large_programs.assert_indexes_widely(name, compiled)


def test_an_index_past_64_bits_is_refused(compiled):
    def program(at):
        side = iota(1 << 40, INT64)
        return (side[:, None] + side).reshape((-1,)).take(at)

    with pytest.raises(UnsupportedError, match="64-bit index"):
        run_tensors(program, np.array([5]), target=compiled)


def test_a_gpu_kernel_keeps_32_bit_indices_where_they_suffice():
    target = emulated_target()
    run_tensors(lambda x: x.transposed() + 1, np.ones((300, 300), np.float32), target=target)
    assert "typedef i32 Index;" in target.sources()[0]


@pytest.mark.parametrize(("dtype", "shape", "axis", "count"), large_programs.MANY_SUMS, ids=str)
def test_many_sums_in_one_gpu_kernel_fit_its_shared_memory(dtype, shape, axis, count):
    large_programs.assert_adds_many_sums(dtype, shape, axis, count, emulated_target())
