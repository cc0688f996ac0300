"""Compiles CUDA source with NVRTC, which needs no GPU."""

from functools import cache
from typing import Any

from opcheck.engine.compiler.cache import compiled
from opcheck.support.errors import UnavailableError

INSTALL_HINT = (
    "Install it with: pip install 'cuda-bindings==13.*' 'nvidia-cuda-nvrtc==13.*' 'nvidia-cublas==13.*'"
)


class CudaError(RuntimeError):
    poisons_process = True  # after a fault, the GPU refuses all later work from this process


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    if result[0]:
        raise CudaError(result[0].name)
    return result[1] if len(result) == 2 else result[1:]


@cache
def version() -> str:
    try:
        from cuda.bindings import nvrtc

        return ".".join(map(str, checked(nvrtc.nvrtcVersion())))
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"the cuda target needs NVRTC, which is missing. {INSTALL_HINT}") from error


def architectures() -> list[int]:
    """The compute capabilities that it compiles for, such as 90 for 9.0."""
    from cuda.bindings import nvrtc

    return checked(nvrtc.nvrtcGetSupportedArchs())


def compile_cubin(source: str, architecture: str, tuned: bool) -> bytes:
    """No fast-math, and no fused multiply-add that the code did not ask for."""
    options = [f"--gpu-architecture={architecture}", "--fmad=false", "-w"]
    options += [] if tuned else ["--Ofast-compile=max"]
    return compiled(f"nvrtc {version()} {options}", source, lambda: _build(source, options))


def _build(source: str, options: list[str]) -> bytes:
    from cuda.bindings import nvrtc

    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"module.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC failed: {log.decode().rstrip(chr(0))}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
