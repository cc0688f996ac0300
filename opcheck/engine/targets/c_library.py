"""The kernels that one model has built for the CPU. Each is built once, whichever traces use it."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from opcheck.engine.compiler import cpu_matmul, cpu_tiles
from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.module import KEPT_KERNELS, assemble
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_toolchain import Flags, Kernels

DIALECT = """\
#define INLINE static inline __attribute__((always_inline))
#define LIBM(function) __builtin_##function
#define BITCAST(From, To, x) (((union { From from; To to; }){x}).to)"""
_MULTIPLY_TYPES = {
    "f32": "float",
    "f64": "double",
    "u32": "unsigned",
    "u64": "unsigned long long",
    cpu_matmul.QUADS: "unsigned\n#define QUADS",
}
_SHARED_OUT_FROM = 1 << 13  # characters of source for each compiler, which must repay starting it

_loaded_routines: set[str] = set()


@cache
def source_of(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def _routines(kernels: str) -> Iterator[tuple[str, Flags]]:
    """The source and flags of each shared routine that the kernels call."""
    for name, c_type in _MULTIPLY_TYPES.items():
        if (routine := cpu_tiles.MULTIPLY + name) in kernels:
            names = f"#define MULTIPLY {routine}\n#define PACK {cpu_tiles.PACK}{name}"
            source = f"#define T {c_type}\n{names}\n{source_of('c_multiply.c')}"
            yield source, (*c_toolchain.TUNED, "-ffp-contract=fast")


@dataclass(frozen=True)
class Function:
    module: Kernels  # which stays loaded while this lives
    address: int


class Library:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._functions: dict[tuple[str, Flags], Function] = {}

    def functions(self, calls: list[Call], flags: Flags) -> list[Function]:
        """One for each call."""
        sources = dict.fromkeys(call.source for call in calls)
        if missing := [source for source in sources if (source, flags) not in self._functions]:
            if len(self._functions) > KEPT_KERNELS:
                self._functions = {key: f for key, f in self._functions.items() if key[0] in sources}
            self._functions |= {(source, flags): f for source, f in self._build(missing, flags)}
        return [self._functions[call.source, flags] for call in calls]

    def _build(self, sources: list[str], flags: Flags) -> Iterator[tuple[str, Function]]:
        cores = 1 if flags is c_toolchain.QUICK else self._cores
        modules = [assemble(DIALECT, part) for part in _shared_out(sources, cores)]
        routines = [routine for routine in _routines("".join(sources)) if routine[0] not in _loaded_routines]
        jobs = [*routines, *((module.source, flags) for module in modules)]
        if cores > 1 and len(jobs) > 1:
            with ThreadPoolExecutor(cores) as compilers:
                list(compilers.map(lambda job: c_toolchain.built(*job, "c"), jobs))
        for source, routine_flags in routines:
            c_toolchain.load(source, routine_flags, ctypes.RTLD_GLOBAL)
            _loaded_routines.add(source)
        for module in modules:
            loaded = c_toolchain.load_kernels(module.source, flags)
            yield from (
                (source, Function(loaded, loaded.address(name))) for source, name in module.names.items()
            )


def _shared_out(sources: list[str], cores: int) -> list[list[str]]:
    """Parts of about equal length. Each core gets two of a large module, in case one is slow to compile."""
    count = min(sum(map(len, sources)) // _SHARED_OUT_FROM, len(sources), 2 * cores if cores > 1 else 1)
    if count < 2:
        return [sources]
    count -= count % cores if count > cores else 0
    longest_first = sorted(sources, key=len, reverse=True)
    return [longest_first[start::count] for start in range(count)]
