"""Builds and loads the routine that all products on the CPU share, once for each element type."""

import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from opcheck.engine.compiler import cpu_matmul, cpu_tiles
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_toolchain import FUSING, Flags

_MULTIPLY_TYPES = {
    "f32": "float",
    "f64": "double",
    "u32": "unsigned",
    "u64": "unsigned long long",
    cpu_matmul.QUADS: "unsigned\n#define QUADS",
}

_loading: dict[str, Future[ctypes.CDLL]] = {}  # each routine, by its source
os.register_at_fork(after_in_child=_loading.clear)  # a child has no thread to wait for


def _routines(kernels: str) -> Iterator[tuple[str, Flags]]:
    """The source and flags of each shared routine that the kernels call."""
    for name, c_type in _MULTIPLY_TYPES.items():
        if (routine := cpu_tiles.MULTIPLY + name) in kernels:
            names = f"#define MULTIPLY {routine}\n#define PACK {cpu_tiles.PACK}{name}"
            source = f"#define T {c_type}\n{names}\n{c_toolchain.source_of('c_multiply.c')}"
            yield source, FUSING


def start_routines(kernels: str) -> list[Future[ctypes.CDLL]]:
    """Has the routines built and loaded on another core, while this one goes on."""
    routines = dict(_routines(kernels))
    for source, flags in routines.items():
        if source not in _loading or (_loading[source].done() and _loading[source].exception()):
            builder = ThreadPoolExecutor(1)
            _loading[source] = builder.submit(c_toolchain.load, source, flags, ctypes.RTLD_GLOBAL)
            builder.shutdown(wait=False)
    return [_loading[source] for source in routines]
