"""Finds the system's C compiler, builds shared libraries with it, and loads them."""

import _ctypes
import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
import weakref
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from opcheck.engine.compiler.cache import compiled
from opcheck.errors import UnavailableError

# Nothing here changes a result: no fast-math, and no fused multiply-add that the code did not ask for.
_COMMON = ("-shared", "-fPIC", "-pipe", "-w", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
# Libraries resolve libm and each other from the process, which keeps the linker's work small.
_UNLINKED = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-nostdlib",)
_NATIVE = (
    ("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ("-mcpu=native",)
)

QUICK = ("-O0", "-fno-asynchronous-unwind-tables", *_UNLINKED)
HOT = ("-O2", "-ftree-vectorize", *_UNLINKED)  # the same instruction set as QUICK, and so the same bits
TUNED = ("-O2", "-ftree-vectorize", "-fopenmp-simd", *_NATIVE, *_UNLINKED)
# These passes turn selects into branches, after which gcc no longer vectorises the loop.
_GCC_ONLY = ("-fno-thread-jumps", "-fno-tree-pre", "-fno-tree-sink", "-fno-code-hoisting", "-fpeel-loops")
RUNTIME = ("-O2", "-pthread", "-lm")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    identity: str  # all its predefined macros, which cover its version and this CPU's features


@cache
def find_compiler() -> Compiler:
    named = shlex.split(os.environ.get("CC", ""))
    command = named or [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]
    if not command or not shutil.which(command[0]):
        missing = f"CC names '{named[0]}', which is not installed" if named else "none is installed"
        raise UnavailableError(
            f"the c target needs a C compiler, and {missing}. Install gcc or clang, or set CC."
        )
    probe = subprocess.run(
        [*command, *_NATIVE, "-dM", "-E", "-xc", os.devnull], capture_output=True, text=True
    )
    macros = dict(line.split(" ", 2)[1:] for line in probe.stdout.splitlines() if line.count(" ") >= 2)
    if probe.returncode or "__VERSION__" not in macros:
        cause = probe.stderr.strip() or "it is neither gcc nor clang"
        raise UnavailableError(f"the c target cannot use the compiler '{shlex.join(command)}': {cause}")
    version = macros["__VERSION__"].strip('"')
    if "__clang__" in macros:
        return Compiler(tuple(command), version, probe.stdout)
    return Compiler((*command, *_GCC_ONLY), f"gcc {version}", probe.stdout)


def _build(source: str, flags: tuple[str, ...], language: str) -> bytes:
    with TemporaryDirectory(prefix="opcheck-") as folder:
        output = Path(folder, "module.so")
        command = [*find_compiler().command, f"-x{language}", "-", *_COMMON, *flags, "-o", str(output)]
        built = subprocess.run(command, input=source, capture_output=True, text=True)
        if built.returncode:
            raise RuntimeError(f"the C compiler failed: {built.stderr.strip()}")
        return output.read_bytes()


def load(
    source: str, flags: tuple[str, ...], mode: int = ctypes.RTLD_LOCAL, language: str = "c"
) -> ctypes.CDLL:
    compiler = find_compiler()
    toolchain = f"{compiler.command} {_COMMON} {flags} {compiler.identity}"
    # A private copy is mapped, so that nothing done to the cache can reach running code.
    with NamedTemporaryFile(prefix="opcheck-", suffix=".so") as copy:
        copy.write(compiled(toolchain, source, lambda: _build(source, flags, language)))
        copy.flush()
        return ctypes.CDLL(copy.name, mode)


class Kernels:
    """A loaded module. It is unloaded once unused, since a process can map only so many."""

    def __init__(self, source: str, flags: tuple[str, ...], language: str = "c") -> None:
        self._handle = load(source, flags, language=language)._handle
        weakref.finalize(self, _ctypes.dlclose, self._handle).atexit = False

    def address(self, name: str) -> int:
        return _ctypes.dlsym(self._handle, name)


load_kernels = lru_cache(maxsize=256)(Kernels)
