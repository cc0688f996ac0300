"""The places where primitives execute."""

from opcheck.engine.target import Target
from opcheck.support.errors import UsageError, did_you_mean

TARGETS = ("numpy", "c", "cuda")


def open_target(name: str, *, threads: int | None = None, profile: bool = False) -> Target:
    """A target for one session. Raises `UnavailableError` if it cannot run on this machine."""
    if name == "numpy":
        from opcheck.engine.targets.numpy import NumpyTarget

        return NumpyTarget(profile)
    if name == "c":
        from opcheck.engine.targets.c import CpuDevice
        from opcheck.engine.targets.compiled import CompiledTarget

        return CompiledTarget(name, CpuDevice(threads), profile)
    if name == "cuda":
        from opcheck.engine.targets.compiled import CompiledTarget
        from opcheck.engine.targets.cuda import GpuDevice
        from opcheck.engine.targets.cuda_driver import open_driver

        return CompiledTarget(name, GpuDevice(open_driver()), profile)
    raise UsageError(f"no target named '{name}'.{did_you_mean(name, TARGETS)}")
