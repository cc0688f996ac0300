from dataclasses import replace

import numpy as np
import pytest

from opcheck import backend
from opcheck.engine.targets import cuda_driver, open_target
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cuda import GpuDevice
from opcheck.engine.targets.cuda_choice import usable_gpus
from opcheck.engine.targets.cuda_driver import CudaDriver, open_driver
from opcheck.engine.tensor import iota
from opcheck.runner.suites import open_suite
from opcheck.spec import dtypes
from tests.engine.compiler import large_programs
from tests.engine.compiler.random_programs import assert_agrees_with_numpy
from tests.engine.support import run_tensors
from tests.engine.targets.branching_programs import assert_runs_agree_with_numpy
from tests.engine.targets.test_compiled import prepare
from tests.engine.targets.test_segments import WAYS

pytestmark = pytest.mark.skipif(not backend.supports_device("CUDA"), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("seed", range(200))
def test_a_chain_of_primitives_gives_what_numpy_gives(seed):
    tuning = {"tuned_from": 0} if seed % 4 else {}
    assert_agrees_with_numpy(seed, CompiledTarget("cuda", GpuDevice(open_driver(), **tuning)))


@pytest.mark.parametrize("seed", range(48))
def test_runs_that_branch_draw_and_fail_agree_with_numpy(seed):
    assert_runs_agree_with_numpy(seed, open_target("cuda"))


@pytest.mark.parametrize("name", WAYS)
def test_a_model_whose_course_depends_on_its_data_is_right_in_every_call(name):
    """A segment's third run is the first of its recorded graph."""
    text, traced, replayed = WAYS[name]
    on_gpu, on_numpy = prepare(text, "cuda"), prepare(text, "numpy")
    for inputs in [*traced, *replayed] * 4:
        assert [y.tolist() for y in on_gpu.run(inputs)] == [y.tolist() for y in on_numpy.run(inputs)]


def test_sums_of_int8_times_uint8_are_exact():
    case = open_suite("matrix", ["ConvInteger"]).load("test_convinteger_v10_uint8_large_padding_same_upper")
    (data,) = case.data_sets
    assert (backend.prepare(case.model, "CUDA").run(data.inputs)[0] == data.outputs[0]).all()


def test_gather_reaches_the_far_end_of_a_long_range():
    large_programs.assert_gathers_from_a_long_range("cuda")


@pytest.mark.parametrize("name", large_programs.WIDE_INDICES)
def test_indices_into_values_without_a_buffer_pass_32_bits(name):
    large_programs.assert_indexes_widely(name, "cuda")


@pytest.mark.parametrize(("dtype", "shape", "axis", "count"), large_programs.MANY_SUMS, ids=str)
def test_many_sums_in_one_kernel_fit_its_shared_memory(dtype, shape, axis, count):
    large_programs.assert_adds_many_sums(dtype, shape, axis, count, "cuda")


def test_a_sum_of_five_billion_fused_values_is_exact():
    count = large_programs.HUGE
    total = run_tensors(lambda x: ((iota(count, dtypes.INT64) >> 8) + x).sum(0), np.int64(1), target="cuda")
    assert total == 256 * sum(range(count // 256)) + count


def test_a_buffer_of_more_than_four_billion_elements_is_written_to_its_end():
    def program(at):
        return (iota(large_programs.HUGE, dtypes.INT64) % 251).cast(dtypes.UINT8).materialize().take(at)

    places = large_programs.PLACES
    assert np.array_equal(run_tensors(program, places, target="cuda"), places % 251)


def test_a_matrix_product_reads_rows_that_lie_more_than_32_bits_apart():
    pitch, b = 2**32 + 128, np.eye(64, dtype=np.float16)

    def program(b):
        flat = (iota(pitch + 64, dtypes.INT64) % 251).cast(dtypes.FLOAT16)
        return flat.pad([(0, pitch - 64)]).reshape((2, pitch)).materialize()[:, :64] @ b

    wanted = (np.array([[0], [pitch]]) + np.arange(64)) % 251
    assert np.array_equal(run_tensors(program, b, target="cuda"), wanted)


def test_the_driver_works_without_memory_pools(monkeypatch):
    def without_pools(cu):
        return [replace(gpu, has_memory_pools=False) for gpu in usable_gpus(cu)]

    monkeypatch.setattr(cuda_driver, "usable_gpus", without_pools)
    driver = CudaDriver()
    for seed in range(40):
        assert_agrees_with_numpy(seed, CompiledTarget("cuda", GpuDevice(driver, tuned_from=0)))
