"""Chooses this process's GPU, or says why none will do."""

import os
from dataclasses import dataclass
from typing import Any

from opcheck.engine.targets import nvrtc
from opcheck.engine.targets.nvrtc import CudaError, checked
from opcheck.support.errors import UnavailableError

_DRIVER_MAJOR = 13  # of CUDA; a driver cannot load what a later major release of NVRTC compiled
_EXCLUSIVE_HINT = (
    " In exclusive-process mode a GPU serves one process, and each worker is one. Run with -j {count}"
    " and nothing else on the GPU, or share it through NVIDIA's Multi-Process Service."
)


@dataclass(frozen=True)
class Gpu:
    number: int  # among those that CUDA_VISIBLE_DEVICES leaves
    handle: Any
    name: str
    capability: int  # 90 for 9.0
    has_memory_pools: bool
    exclusive: bool

    def __str__(self) -> str:
        return f"GPU {self.number} ({self.name})"


def usable_gpus(cu: Any) -> list[Gpu]:
    """The visible GPUs that NVRTC compiles for. `cu` is the driver module of cuda-bindings."""
    try:
        checked(cu.cuInit(0))
        driver = checked(cu.cuDriverGetVersion())
        if driver // 1000 < _DRIVER_MAJOR:
            raise UnavailableError(
                f"the cuda target needs a driver for CUDA {_DRIVER_MAJOR}, and this one is for CUDA"
                f" {driver // 1000}.{driver % 1000 // 10}. Install NVIDIA's driver 580 or later."
            )
        gpus = [_describe(cu, number) for number in range(checked(cu.cuDeviceGetCount()))]
    except CudaError as error:
        raise UnavailableError(
            f"the cuda target needs an NVIDIA GPU, and none can be used: {error}"
        ) from error
    except RuntimeError as error:
        raise UnavailableError(
            "the cuda target needs an NVIDIA GPU, and its driver is not installed or is too old"
        ) from error
    if not gpus:
        raise UnavailableError("the cuda target needs an NVIDIA GPU, and none is visible")
    compiler, known = nvrtc.version(), nvrtc.architectures()
    if usable := [gpu for gpu in gpus if gpu.capability in known]:
        return usable
    newest = max(gpus, key=lambda gpu: gpu.capability)
    way_out = (
        f"Use a GPU of {min(known) / 10} or later, or the c target."
        if newest.capability < min(known)
        else "Upgrade it with: pip install --upgrade 'nvidia-cuda-nvrtc==13.*'"
    )
    raise UnavailableError(
        f"the cuda target cannot use {newest}: NVRTC {compiler} does not compile for its compute"
        f" capability, {newest.capability / 10} (sm_{newest.capability}). {way_out}"
    )


def _describe(cu: Any, number: int) -> Gpu:
    handle = checked(cu.cuDeviceGet(number))

    def attribute(name: str) -> int:
        return checked(
            cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
        )

    return Gpu(
        number,
        handle,
        name=checked(cu.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        has_memory_pools=bool(attribute("MEMORY_POOLS_SUPPORTED")),
        exclusive=attribute("COMPUTE_MODE") == cu.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )


def open_context(cu: Any, gpus: list[Gpu]) -> tuple[Gpu, Any]:
    """Workers take the GPUs in turn. One whose GPU is taken or full goes on to the next."""
    worker = os.environ.get("OPCHECK_WORKER", "")
    first = int(worker) % len(gpus) if worker.isdecimal() else 0
    refusals = []
    for gpu in gpus[first:] + gpus[:first]:
        try:
            return gpu, checked(cu.cuDevicePrimaryCtxRetain(gpu.handle))
        except CudaError as error:
            refusals.append(f"{gpu}: {error}")
    hint = ""
    if any(gpu.exclusive for gpu in gpus):
        hint = _EXCLUSIVE_HINT.format(count=len(gpus))
    elif any("OUT_OF_MEMORY" in refusal for refusal in refusals):
        hint = " Each worker needs GPU memory of its own. Free some, or run fewer workers with -j."
    raise UnavailableError(f"the cuda target cannot open {'; '.join(refusals)}.{hint}")
