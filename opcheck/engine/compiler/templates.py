"""Lets one CPU kernel serve many sizes, by passing some of the numbers in its source as arguments.

Each such number is replaced by a variable of the same type and value, so the kernel computes what it did.
"""

import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from opcheck.engine import sizes

# The first choices pass over what must stay a constant.
_NUMBER = re.compile(
    r"""#.*|".*"|'.*'|args\[\d+\]|aligned\(\d+\)"""
    r"|(?<![\w.])(?<![eEpP][-+])(?:(?P<int>0|[1-9]\d{0,8})|(?P<f32>\d+\.\d+)f|(?P<f64>\d+\.\d+))(?![\w.])"
)
_OPEN_SIZE = re.compile(rf"\b{sizes.NAME}\d+")
_FLOATS: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
_FROM_ARGUMENT = {"f32": "BITCAST(u32, f32, (u64){})", "f64": "BITCAST(u64, f64, (u64){})"}
_LARGEST_KEPT = 64  # vector widths and short strides shape the machine code


@dataclass(frozen=True)
class Number:
    type: str
    text: str
    bits: int


@dataclass(frozen=True)
class Template:
    skeleton: tuple[str, ...]  # the text around the numbers, and the type of each
    numbers: tuple[Number | None, ...]  # None stands for an argument

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(source: str) -> "Template":
        """One that takes no argument."""
        skeleton, numbers, end = [], [], 0
        for found in _NUMBER.finditer(source, _start_of_body(source)):
            if (kind := found.lastgroup) and (number := _number(kind, found[kind])):
                skeleton += [source[end : found.start()], kind]
                numbers.append(number)
                end = found.end()
        return Template((*skeleton, source[end:]), tuple(numbers))

    def arguments(self, kernel: "Template") -> list[int] | None:
        """Those that make it the given kernel, which has the same skeleton, if any do."""
        pairs = list(zip(self.numbers, kernel.numbers, strict=True))
        if any(mine and mine is not wanted and mine != wanted for mine, wanted in pairs):
            return None
        return [wanted.bits for mine, wanted in pairs if wanted and not mine]

    def widened(self, kernel: "Template") -> "Template":
        """It covers that kernel too, and takes all large integers as arguments."""
        kept = [
            mine if mine and mine == other and (mine.type != "int" or mine.bits <= _LARGEST_KEPT) else None
            for mine, other in zip(self.numbers, kernel.numbers, strict=True)
        ]
        return Template(self.skeleton, tuple(kept))

    def opened(self) -> "Template":
        """It takes nearly every number as an argument, which costs nothing in code that is not optimised."""
        return Template(self.skeleton, tuple([x if x and x.bits < 2 else None for x in self.numbers]))

    def source(self) -> str:
        pieces, types = [], list[str]()
        for text, kind, number in zip(self.skeleton[::2], self.skeleton[1::2], self.numbers, strict=False):
            pieces += [text, number.text if number else f"size{len(types)}"]
            types += [] if number else [kind]
        return _with_arguments("".join([*pieces, self.skeleton[-1]]), types)


def with_open_sizes(source: str) -> tuple[str, list[str]]:
    """A kernel that takes the open sizes in the source as arguments, and their names."""
    places: dict[str, int] = {}
    source = _OPEN_SIZE.sub(lambda found: f"size{places.setdefault(found[0], len(places))}", source)
    return _with_arguments(source, ["i64"] * len(places)) if places else source, list(places)


def _with_arguments(source: str, types: list[str]) -> str:
    """They lie before the pointers, the first nearest."""
    declarations = [
        f"\n  const {kind} size{k} = {_FROM_ARGUMENT.get(kind, '(i64){}').format(f'args[{-1 - k}]')};"
        for k, kind in enumerate(types)
    ]
    start = _start_of_body(source)
    return "".join([source[:start], *declarations, source[start:].replace("static const", "const")])


@lru_cache(maxsize=4096)
def _number(kind: str, digits: str) -> Number | None:
    if kind == "int":
        return Number(kind, digits, int(digits))
    value = _FLOATS[kind](digits)
    if str(value) != digits:  # a compiler might round it otherwise
        return None
    return Number(kind, digits + "f" * (kind == "f32"), int.from_bytes(value.tobytes(), sys.byteorder))


def _start_of_body(source: str) -> int:
    return source.index("{", source.index("KERNEL")) + 1
