"""Joins a GPU thread's accesses to neighbouring elements into aligned loads and stores of up to 16 bytes."""

from collections import defaultdict
from collections.abc import Iterator

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.expr import Builder, Expr
from opcheck.engine.compiler.kernel import Pointer

PACK_BYTES = 16
_MAX_WIDTH = 8


def widest_pack(effects: list[Expr], var: Expr) -> int:
    """How many steps of the variable fill a pack of the narrowest type that moves along it."""
    stores = [effect for effect in effects if isinstance(effect.param[0], Pointer)]
    moving = [
        a.dtype.numpy.itemsize for a in loops.global_loads(effects) + stores if a.args[0].vars & var.vars
    ]
    return min(_MAX_WIDTH, PACK_BYTES // min(moving, default=PACK_BYTES))


def _runs(accesses: list[Expr]) -> Iterator[list[Expr]]:
    families: dict[tuple[object, ...], dict[int, Expr]] = defaultdict(dict)
    for access in accesses:
        index = access.args[0]
        families[access.param, index.args, index.param[0]][index.offset] = access
    for family in families.values():
        sample = next(iter(family.values()))
        pointer: Pointer = sample.param if sample.op == "load" else sample.param[0]
        width = min(_MAX_WIDTH, PACK_BYTES // pointer.dtype.numpy.itemsize)
        while width > 1:
            if all(step % width == 0 for step in (pointer.offset, *sample.args[0].param[0])):
                for start in [offset for offset in family if offset % width == 0]:
                    if all(start + lane in family for lane in range(width)):
                        yield [family.pop(start + lane) for lane in range(width)]
            width //= 2


def packed_share(effects: list[Expr]) -> float:
    loads = loops.global_loads(effects)
    return sum(map(len, _runs(loads))) / len(loads) if loads else 1


def with_packs(exprs: Builder, effects: list[Expr]) -> list[Expr]:
    """A packed store has one operand for each lane."""
    lanes: dict[Expr, Expr] = {}
    for run in _runs(loops.global_loads(effects)):
        pack = exprs.make("pack", run[0].args, (run[0].param, len(run)), run[0].dtype)
        lanes |= {load: exprs.make("lane", (pack,), k, pack.dtype) for k, load in enumerate(run)}
    effects = exprs.replace(effects, lanes) if lanes else effects
    for run in list(_runs([effect for effect in effects if isinstance(effect.param[0], Pointer)])):
        values = tuple(effect.args[1] for effect in run)
        effects = [effect for effect in effects if effect not in run]
        effects.append(exprs.make("store", (run[0].args[0], *values), run[0].param, run[0].dtype))
    return effects
