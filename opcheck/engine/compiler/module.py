"""Joins kernels into a source file, with the parts of the prelude that they use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from importlib.resources import files
from string import Template

KEPT_KERNELS = 2048  # for each model, since a process can load only so many modules

_FLOAT_TYPES = (
    {"T": "f32", "f": "f", "bits": 32, "fraction": 23, "bias": 127},
    {"T": "f64", "f": "", "bits": 64, "fraction": 52, "bias": 1023},
)
_CALLED = re.compile(r"(\w+)\(")
_POLYNOMIAL = re.compile(r"POLYNOMIAL\(([^)]*)\)")
_COMMENT = re.compile(r"^ *//.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Module:
    source: str
    names: dict[str, str]  # each kernel's function, by the kernel's own source


def _with_horners_rule(function: str) -> str:
    fma = f"fma_{function.split()[1]}"  # the word after INLINE is its type

    def nested(polynomial: re.Match[str]) -> str:
        x, *coefficients = map(str.strip, polynomial[1].split(","))
        return reduce(lambda higher, lower: f"{fma}({higher}, {x}, {lower})", reversed(coefficients))

    return _POLYNOMIAL.sub(nested, function)


@cache
def _prelude() -> tuple[str, dict[str, str]]:
    source = "\n".join(files(__package__).joinpath(name).read_text() for name in ("prelude.h", "functions.h"))
    head, *blocks = _COMMENT.sub("", source).split("\n\n")
    functions = {}
    for block in blocks:
        for float_type in _FLOAT_TYPES if "$T" in block else _FLOAT_TYPES[:1]:
            text = _with_horners_rule(Template(block).substitute(float_type))
            functions[_CALLED.findall(text)[0]] = text
    return head, functions


def assemble(dialect: str, sources: Sequence[str]) -> Module:
    """`dialect` defines INLINE, LIBM and BITCAST, and whatever else its kernels use."""
    names = {source: f"kernel{position}" for position, source in enumerate(sources)}
    kernels = "\n\n".join(source.replace("KERNEL", name) for source, name in names.items())
    head, functions = _prelude()
    called, used = set(_CALLED.findall(kernels)), []
    for name in reversed(functions):  # a function calls only those above it
        if name in called:
            used.append(functions[name])
            called.update(_CALLED.findall(functions[name]))
    source = "\n\n".join([head, dialect, *reversed(used), kernels]) + "\n"
    return Module(source, names)
