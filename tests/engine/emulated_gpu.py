"""Test equipment: runs generated CUDA source on the CPU. It never stands for a result on a GPU.

As a backend, `py:tests.engine.emulated_gpu`. Each module is also compiled with NVRTC, unless
OPCHECK_TEST_NVRTC=0.
"""

import ctypes
import os
import re
from functools import cache, lru_cache
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import numpy as np

from opcheck.backend import PreparedModel
from opcheck.engine.session import Session
from opcheck.engine.targets import c_toolchain, nvrtc
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.cublas import Cublas, CublasLt
from opcheck.engine.targets.cuda import GpuDevice
from tests.engine.emulated_cublas import ALIGNMENT, EmulatedCublas

HERE = Path(__file__).parent
# A pack that is not aligned faults on a GPU, so it must here too.
FLAGS = ("-O0", "-nostdlib", "-fno-exceptions", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")


@cache
def _launcher():
    return c_toolchain.load((HERE / "cuda_shim.c").read_text(), ("-O2",), ctypes.RTLD_GLOBAL).launch


class EmulatedDriver:
    def __init__(self, compiles_for_gpu=True):
        self.compiles_for_gpu = compiles_for_gpu and os.environ.get("OPCHECK_TEST_NVRTC") != "0"
        self.library = EmulatedCublas()
        self.cublas, self.cublas_lt = (each(self.library, 0, ALIGNMENT) for each in (Cublas, CublasLt))

    def versions(self):
        return {"gpu": "none: emulated on the CPU"}

    def allocate(self, nbytes):
        array = np.full(nbytes + ALIGNMENT, 0xFF, np.uint8)  # so that reading what was never written shows
        return SimpleNamespace(array=array, address=array.ctypes.data + -array.ctypes.data % ALIGNMENT)

    def copy_in(self, address, array):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def copy_out(self, array, address):
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def load(self, source, tuned):
        if self.compiles_for_gpu:
            assert nvrtc.compile_cubin(source, "sm_90", tuned)
        return _load(source)

    def launch(self, module, name, blocks, threads, pointers):
        kernels, bodies = module
        assert 0 < threads <= 1024 and threads % 32 == 0 and blocks > 0
        table = (ctypes.c_void_p * len(pointers))(*pointers)
        entry = ctypes.c_void_p(kernels.address(f"call_{name}"))
        assert _launcher()(entry, table, blocks, threads, "sync" in bodies[name]) == 0, "divergent barrier"

    def accepts(self, product):
        return self.cublas_lt.accepts(product)

    def multiply(self, product, pointers):
        (self.cublas if product.is_plain else self.cublas_lt).multiply(product, pointers)

    def record(self, launch):
        return launch

    def seconds(self, launch):
        start = perf_counter()
        launch()
        return perf_counter() - start


@lru_cache(maxsize=64)
def _load(source):
    _launcher()
    bodies = {re.search(r"kernel\d+", body)[0]: body for body in source.split("__global__")[1:]}
    entries = [f'extern "C" void call_{name}(void **args) {{ call({name}, args); }}' for name in bodies]
    text = "\n".join([(HERE / "cuda_shim.h").read_text(), source, *entries])
    return c_toolchain.Kernels(text, FLAGS, language="c++"), bodies


def emulated_target(compiles_for_gpu=True, **tuning):
    return CompiledTarget("emulated cuda", GpuDevice(EmulatedDriver(compiles_for_gpu), **tuning))


def prepare(model, device="CPU", **kwargs):
    return PreparedModel(Session(model, emulated_target()))
