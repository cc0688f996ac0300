import pytest

from opcheck import backend
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cuda import GpuDevice
from opcheck.engine.targets.cuda_driver import open_driver
from opcheck.runner.suites import open_suite
from tests.engine.compiler.random_programs import assert_agrees_with_numpy

pytestmark = pytest.mark.skipif(not backend.supports_device("CUDA"), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("seed", range(200))
def test_a_chain_of_primitives_gives_what_numpy_gives(seed):
    tuning = {"tuned_from": 0} if seed % 4 else {}
    assert_agrees_with_numpy(seed, CompiledTarget("cuda", GpuDevice(open_driver(), **tuning)))


def test_sums_of_int8_times_uint8_are_exact():
    case = open_suite("matrix", ["ConvInteger"]).load("test_convinteger_v10_uint8_large_padding_same_upper")
    (data,) = case.data_sets
    assert (backend.prepare(case.model, "CUDA").run(data.inputs)[0] == data.outputs[0]).all()
