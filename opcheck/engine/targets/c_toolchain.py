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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, gettempdir
from typing import IO

from opcheck.engine.compiler.cache import compiled
from opcheck.support.errors import UnavailableError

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
FUSING = (*TUNED, "-ffp-contract=fast")  # for products, which may use multiply-adds
HASTY = (*QUICK, *_NATIVE)  # and this has the bits of TUNED
# These passes turn selects into branches, after which gcc no longer vectorises the loop.
_GCC_ONLY = ("-fno-thread-jumps", "-fno-tree-pre", "-fno-tree-sink", "-fno-code-hoisting", "-fpeel-loops")
RUNTIME = ("-O2", "-pthread", "-lm")

Flags = tuple[str, ...]

_loads = count(1)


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


@cache
def source_of(name: str) -> str:
    """Of a C file below this package."""
    return files(__package__).joinpath(name).read_text()


def _temporary_folder() -> Path:
    """Python remembers the folder that it chose first, even once something has deleted it."""
    folder = Path(gettempdir())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _build(source: str, flags: Flags, language: str) -> bytes:
    with TemporaryDirectory(prefix="opcheck-", dir=_temporary_folder()) as folder:
        output = Path(folder, "module.so")
        command = [*find_compiler().command, f"-x{language}", "-", *_COMMON, *flags, "-o", str(output)]
        environment = os.environ | {"TMPDIR": folder}
        done = subprocess.run(command, input=source, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(f"the C compiler failed: {done.stderr.strip()}")
        return output.read_bytes()


@lru_cache(maxsize=64)  # what several cores have built waits here to be loaded, even without a cache on disk
def built(source: str, flags: Flags, language: str) -> bytes:
    compiler = find_compiler()
    toolchain = f"{compiler.command} {_COMMON} {flags} {compiler.identity}"
    return compiled(toolchain, source, lambda: _build(source, flags, language))


def load(source: str, flags: Flags, mode: int = ctypes.RTLD_LOCAL, language: str = "c") -> ctypes.CDLL:
    library = built(source, flags, language)
    with _private_file() as (file, path):
        file.write(library)
        file.flush()
        return ctypes.CDLL(path, mode)


@contextmanager
def _private_file() -> Iterator[tuple[IO[bytes], str]]:
    """A file to map code from, out of the cache's reach. Where possible it is on no mount, noexec or not."""
    if not hasattr(os, "memfd_create"):
        with NamedTemporaryFile(prefix="opcheck-", suffix=".so", dir=_temporary_folder()) as named:
            yield named, named.name
        return
    with os.fdopen(os.memfd_create("opcheck-kernels"), "wb") as file:
        # Given a path that it has seen, the loader returns the earlier library, and descriptors are reused.
        # So each load spells the path in its own way: its number in binary, in steps that go nowhere.
        detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_loads):b}")
        yield file, f"/proc/self/fd/{detour}{file.fileno()}"


class Kernels:
    """A loaded module. It is unloaded once unused, since a process can map only so many."""

    def __init__(self, source: str, flags: Flags, language: str = "c") -> None:
        self._handle = load(source, flags, language=language)._handle
        weakref.finalize(self, _ctypes.dlclose, self._handle).atexit = False

    def address(self, name: str) -> int:
        return _ctypes.dlsym(self._handle, name)


load_kernels = lru_cache(maxsize=256)(Kernels)
