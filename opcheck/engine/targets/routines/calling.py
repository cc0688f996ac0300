"""Builds a routine, once for a machine and an element type, and records a call of it with its sizes."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.kernel import Call, Pointer
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.module import assemble
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.target import Shape, active_target
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_library import DIALECT
from opcheck.spec.dtypes import DType

_THREADED_FROM = 1 << 14  # elements


@dataclass(frozen=True)
class Work:
    sizes: tuple[int, ...]
    tasks: int
    scratch: int  # bytes
    many_steps: bool = False  # whether it saves so many launches that even a small tensor gains
    is_product: bool = False  # if so, it may fuse multiplications with additions
    shared: str = ""  # a function that kernels share, whose address follows the sizes


@dataclass(frozen=True)
class _Routine:
    name: str
    work: Work
    threaded: bool

    def __call__(self, pointers: list[Pointer]) -> Call:
        sizes, shared = list(map(str, self.work.sizes)), self.work.shared
        sizes += [f"(i64){shared}"] if shared else []
        declared = f"{self.name}(void **, i64, i64, char *{', i64' * len(sizes)})"
        source = (
            "void KERNEL(void **args, i64 begin, i64 end, char *scratch) {\n"
            f"  void {declared}{f', {shared}()' if shared else ''};\n"
            f"  {self.name}(args, begin, end, scratch, {', '.join(sizes)});\n}}"
        )
        scratch = ceil_div(self.work.scratch, LINE) * LINE
        settings = {"tasks": self.work.tasks, "threaded": self.threaded, "scratch": scratch}
        return Call(pointers, source, settings=settings)


@cache
def _load(op: str, element: str, is_product: bool) -> str:
    name = f"opcheck_{op}_{element}"
    texts = [c_toolchain.source_of(f"routines/{file}") for file in ("common.h", f"{op}.c")]
    source = assemble(
        DIALECT, ["\n".join([f"#define T {element}", f"#define ROUTINE {name}", *texts])]
    ).source
    c_toolchain.load(source, c_toolchain.FUSING if is_product else c_toolchain.TUNED, ctypes.RTLD_GLOBAL)
    return name


def call(op: str, work: Work, operands: Sequence[Primitive], shape: Shape, dtype: DType) -> Primitive:
    """`op` names the routine's file."""
    name = _load(op, type_name(operands[0].dtype), work.is_product)
    routine = _Routine(name, work, max(x.bulk for x in operands) >= _THREADED_FROM)
    return Primitive("routine", tuple(operands), (routine,), shape, dtype, active_target().node)
