"""The targets that the engine's tests run on."""

import pytest

from opcheck.engine.targets import cuda_driver
from tests.engine.emulated_gpu import EmulatedDriver


def _choose(name, monkeypatch):
    if name == "emulated-cuda":
        monkeypatch.setattr(cuda_driver, "open_driver", EmulatedDriver)
    return name.removeprefix("emulated-")


@pytest.fixture(params=["numpy", "c", "emulated-cuda"])
def target(request, monkeypatch):
    return _choose(request.param, monkeypatch)


@pytest.fixture(params=["c", "emulated-cuda"])
def compiled(request, monkeypatch):
    return _choose(request.param, monkeypatch)
