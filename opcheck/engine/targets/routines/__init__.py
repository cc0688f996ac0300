"""The CPU's shortcuts: routines written in C, for work that loops over elements express badly.

Each is compiled once for a machine and an element type, and takes its sizes as arguments.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from opcheck.engine.compiler.cpu_writer import LINE
from opcheck.engine.compiler.kernel import Call, Pointer
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Primitive
from opcheck.engine.compiler.scalars import type_name
from opcheck.engine.target import Params, Shape, active_target
from opcheck.engine.targets import c_toolchain
from opcheck.spec.dtypes import DType

_THREADED_FROM = 1 << 14  # elements
_LONGEST_SORT = 1 << 31  # it counts in 32 bits


@dataclass(frozen=True)
class _Work:
    sizes: tuple[int, ...]
    tasks: int
    scratch: int  # bytes
    many_steps: bool  # whether the composed form takes so many launches that even a small tensor gains


@dataclass(frozen=True)
class _Routine:
    name: str
    work: _Work
    threaded: bool

    def __call__(self, pointers: list[Pointer]) -> Call:
        sizes = self.work.sizes
        source = (
            "void KERNEL(void **args, i64 begin, i64 end, char *scratch) {\n"
            f"  void {self.name}(void **, i64, i64, char *{', i64' * len(sizes)});\n"
            f"  {self.name}(args, begin, end, scratch, {', '.join(map(str, sizes))});\n}}"
        )
        scratch = ceil_div(self.work.scratch, LINE) * LINE
        settings = {"tasks": self.work.tasks, "threaded": self.threaded, "scratch": scratch}
        return Call(pointers, source, settings=settings)


def _argsort(keys: Primitive, params: Params, shape: Shape) -> _Work | None:
    size, (descending,) = keys.shape[-1], params
    lists = 2 * (keys.dtype.numpy.itemsize + 4) * (size + 32)
    work = _Work((size, shape[-1], int(descending)), keys.size // size, lists, size > 64)
    return work if size < _LONGEST_SORT else None


def _true_positions(mask: Primitive, params: Params, shape: Shape) -> _Work:
    return _Work((mask.size, shape[0]), 1, 0, False)


def _suppress(boxes: Primitive, params: Params, shape: Shape) -> _Work:
    size, most = shape[-1], min(params[0], shape[-1])
    rows = boxes.size // 4 // size
    return _Work((rows, size, most), rows, 5 * boxes.dtype.numpy.itemsize * (most + 64), most > 16)


def _determinant(matrices: Primitive, params: Params, shape: Shape) -> _Work:
    size = matrices.shape[-1]
    copy = size * (size * matrices.dtype.numpy.itemsize + LINE)
    return _Work((size,), matrices.size // size**2, copy, size > 8)


_WORK: dict[str, Callable[[Primitive, Params, Shape], _Work | None]] = {
    "argsort": _argsort,
    "true_positions": _true_positions,
    "suppress": _suppress,
    "determinant": _determinant,
}


@cache
def _load(op: str, element: str) -> str:
    name, folder = f"opcheck_{op}_{element}", files(__package__)
    texts = [folder.joinpath(file).read_text() for file in ("common.h", f"{op}.c")]
    source = "\n".join([f"#define T {element}", f"#define ROUTINE {name}", *texts])
    c_toolchain.load(source, c_toolchain.TUNED, ctypes.RTLD_GLOBAL)
    return name


def shortcut(
    op: str, operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType, tuned_from: int
) -> Primitive | None:
    """None for small work, whose composed form is quicker to build."""
    x = operands[0]
    work = _WORK[op](x, params, shape)
    if work is None or (x.size < tuned_from and not work.many_steps):
        return None
    routine = _Routine(_load(op, type_name(x.dtype)), work, x.size >= _THREADED_FROM)
    return Primitive("routine", tuple(operands), (routine,), shape, dtype, active_target().node)
