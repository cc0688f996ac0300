"""A GPU for the tests of its rewrites: the emulated one, and a real one if there is one."""

import pytest

from opcheck import backend
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cuda import GpuDevice
from opcheck.engine.targets.cuda_driver import open_driver
from tests.engine.emulated_gpu import EmulatedDriver

NEEDS_GPU = pytest.mark.skipif(not backend.supports_device("CUDA"), reason="needs an NVIDIA GPU")


@pytest.fixture(params=["emulated", pytest.param("real", marks=NEEDS_GPU)])
def gpu(request, monkeypatch):
    """It takes small tensors for large ones. Its `products` are those that the library has computed."""
    driver = open_driver() if request.param == "real" else EmulatedDriver(compiles_for_gpu=False)
    target, multiply = CompiledTarget("cuda", GpuDevice(driver, tuned_from=16)), driver.multiply
    target.products = []
    monkeypatch.setattr(driver, "multiply", lambda p, at: target.products.append(p) or multiply(p, at))
    return target
