import pytest

from opcheck import backend
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cuda import GpuDevice
from opcheck.engine.targets.cuda_driver import open_driver
from tests.engine.compiler.random_programs import assert_agrees_with_numpy

pytestmark = pytest.mark.skipif(not backend.supports_device("CUDA"), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("seed", range(200))
def test_a_chain_of_primitives_gives_what_numpy_gives(seed):
    tuning = {"tuned_from": 0} if seed % 4 else {}
    assert_agrees_with_numpy(seed, CompiledTarget("cuda", GpuDevice(open_driver(), **tuning)))
