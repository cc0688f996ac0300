"""The driver layer over a stand-in for NVIDIA's driver, which computes nothing."""

from dataclasses import dataclass

import cuda.bindings
import numpy as np
import pytest
from cuda.bindings import driver
from cuda.bindings.driver import CUresult

from opcheck.engine.targets import cuda_driver, nvrtc, open_target
from opcheck.support.errors import UnavailableError
from tests.engine.support import run_op

# Those of which cuda.h says that the context or the process cannot be used again, and faults of the hardware.
STICKY = [
    *("CONTAINED", "ILLEGAL_ADDRESS", "LAUNCH_TIMEOUT", "ASSERT", "HARDWARE_STACK_ERROR"),
    *("ILLEGAL_INSTRUCTION", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE", "INVALID_PC", "LAUNCH_FAILED"),
    *("TENSOR_MEMORY_LEAK", "MPS_CLIENT_TERMINATED", "EXTERNAL_DEVICE", "ECC_UNCORRECTABLE"),
    "NVLINK_UNCORRECTABLE",
]


@dataclass
class Card:
    name: str = "Card"
    capability: int = 90
    pools: bool = True
    exclusive: bool = False
    refusal: str = ""


def failure(name):
    return getattr(CUresult, f"CUDA_ERROR_{name}"), None


class StandIn:
    def __init__(self, cards, version):
        self.cards, self.version = cards, version
        self.opened, self.calls, self.failing = None, [], {}

    def __getattr__(self, name):
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(driver, name)

        def call(*arguments):
            self.calls.append(name)
            if name in self.failing:
                return failure(self.failing[name])
            return self.answer(name, *arguments)

        return call

    def answer(self, name, *arguments):
        match name, arguments:
            case "cuDriverGetVersion", _:
                return 0, self.version
            case "cuDeviceGetCount", _:
                return 0, len(self.cards)
            case "cuDeviceGet", (number,):
                return 0, number
            case "cuDeviceGetName", (_, number):
                return 0, self.cards[number].name.encode() + b"\0  "
            case "cuDeviceGetAttribute", (attribute, number):
                card = self.cards[number]
                return 0, {
                    "COMPUTE_CAPABILITY_MAJOR": card.capability // 10,
                    "COMPUTE_CAPABILITY_MINOR": card.capability % 10,
                    "MEMORY_POOLS_SUPPORTED": card.pools,
                    "COMPUTE_MODE": 3 * card.exclusive,
                }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]
            case "cuDevicePrimaryCtxRetain", (number,):
                if self.cards[number].refusal:
                    return failure(self.cards[number].refusal)
                self.opened = number
            case "cuDeviceGetDefaultMemPool" | "cuMemAllocAsync", _ if not self.cards[self.opened].pools:
                return failure("NOT_SUPPORTED")
        return 0, 256


@pytest.fixture
def machine(monkeypatch):
    def install(*cards, version=13000, worker=""):
        stand_in = StandIn(cards, version)
        monkeypatch.setattr(cuda.bindings, "driver", stand_in)
        monkeypatch.setattr(cuda_driver, "open_driver", cuda_driver.CudaDriver)
        monkeypatch.setenv("OPCHECK_WORKER", str(worker))
        return stand_in

    return install


@pytest.mark.parametrize(
    ("cards", "version", "message"),
    [
        ([Card(capability=61)], 13000, r"compute capability, 6\.1 .* GPU of 7\.5 or later"),
        ([Card(capability=70)], 13000, r"compute capability, 7\.0"),
        ([Card(capability=990)], 13000, "Upgrade it"),
        ([Card()], 12080, r"driver for CUDA 13, and this one is for CUDA 12\.8"),
        ([], 13000, "none is visible"),
        ([Card(exclusive=True, refusal="DEVICE_UNAVAILABLE")] * 2, 13000, "exclusive-process .* -j 2 "),
        ([Card(refusal="OUT_OF_MEMORY")], 13000, "fewer workers"),
    ],
)
def test_a_machine_that_cannot_run_kernels_is_refused_with_the_cause(machine, cards, version, message):
    machine(*cards, version=version)
    with pytest.raises(UnavailableError, match=message):
        open_target("cuda")


def test_a_driver_that_loads_no_kernel_is_refused(machine):
    machine(Card()).failing["cuModuleLoadData"] = "INVALID_IMAGE"
    with pytest.raises(UnavailableError, match=r"cannot load a kernel on GPU 0 .*INVALID_IMAGE"):
        open_target("cuda")


@pytest.mark.parametrize(("worker", "chosen"), [("", 0), (0, 0), (1, 1), (2, 2), (4, 1)])
def test_workers_take_the_gpus_in_turn(machine, worker, chosen):
    stand_in = machine(Card("A"), Card("B"), Card("A"), worker=worker)
    assert open_target("cuda").versions()["gpu"] == "A, B"
    assert stand_in.opened == chosen


@pytest.mark.parametrize("first", [Card(capability=61), Card(exclusive=True, refusal="DEVICE_UNAVAILABLE")])
def test_a_gpu_that_is_too_old_or_taken_is_passed_over(machine, first):
    stand_in = machine(first, Card(), worker=0)
    open_target("cuda")
    assert stand_in.opened == 1


def test_without_memory_pools_memory_is_freed_after_the_kernels_have_finished(machine):
    stand_in = machine(Card(pools=False))
    opened = cuda_driver.open_driver()
    stand_in.calls.clear()
    for _ in range(2):
        opened.allocate(8)
    calls = [name for name in stand_in.calls if name != "cuCtxSetCurrent"]
    assert calls == ["cuMemAlloc", "cuStreamSynchronize", "cuMemFree", "cuMemAlloc"]


@pytest.mark.parametrize("fault", STICKY)
@pytest.mark.parametrize("call", ["cuMemAllocAsync", "cuLaunchKernel", "cuStreamSynchronize"])
def test_a_sticky_fault_poisons_the_process(machine, call, fault):
    machine(Card()).failing[call] = fault
    with pytest.raises(RuntimeError, match=fault) as raised:
        run_op("NonZero", np.ones(3, np.float32), target="cuda")  # it waits for the GPU inside the node
    assert raised.value.poisons_process


def test_the_hint_installs_nvidias_packages_and_not_opcheck():
    assert "cuda-bindings" in nvrtc.INSTALL_HINT and "opcheck" not in nvrtc.INSTALL_HINT
