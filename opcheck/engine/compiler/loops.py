"""Rearrangements of a kernel's loops that the CPU and GPU schedules share. None changes a result."""

from collections.abc import Iterable
from itertools import pairwise

from opcheck.engine.compiler.expr import Builder, Expr, mask_of, stride_of, walk
from opcheck.engine.compiler.kernel import Kernel, Local, Phase, Pointer, load, store
from opcheck.engine.compiler.nodes import weight_of
from opcheck.engine.sizes import below, divides, larger, same, smaller, typical

_MAX_TILES = 2  # as many as fit in the shared memory of a GPU block
_INDEX_OPS = frozenset({"var", "linear", "quotient", "remainder", "clamp", "pick", "within", "literal"})


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def in_whole_steps(size: int, step: int) -> int:
    """How much of the size they cover. They always leave a rest, or never, whatever an open size becomes."""
    return size if divides(step, size) else size - 1 - (size - 1) % step


def simplify(kernel: Kernel) -> None:
    """Unrolls short reductions, splits loops that are divided, and joins loops that always move together."""
    exprs = kernel.exprs
    while folds := [expr for expr in walk(kernel.effects) if expr.op == "fold"]:
        combiner, tap = folds[0].param
        kernel.substitute({folds[0]: in_pairs(exprs, combiner, unroll(exprs, folds[0].args, tap))})
    while _split_one(kernel) or _join_one(kernel):
        pass


def in_pairs(exprs: Builder, combiner: str, terms: list[Expr]) -> Expr:
    while len(terms) > 1:
        pairs, odd = zip(terms[::2], terms[1::2], strict=False), terms[len(terms) & ~1 :]
        terms = [exprs.compute(combiner, pair, pair[0].dtype) for pair in pairs] + odd
    return terms[0]


def _nests(kernel: Kernel) -> list[list[Expr]]:
    return [kernel.outer, *(phase.loops for phase in kernel.phases)]


def _replace_loops(kernel: Kernel, replacements: dict[Expr, list[Expr]]) -> None:
    def replaced(loops: list[Expr]) -> list[Expr]:
        return [new for var in loops for new in replacements.get(var, [var])]

    kernel.outer = replaced(kernel.outer)
    for phase in kernel.phases:
        phase.loops = replaced(phase.loops)


def _split_one(kernel: Kernel) -> bool:
    exprs, loops = kernel.exprs, mask_of(var for nest in _nests(kernel) for var in nest)
    for expr in walk(kernel.effects):
        if expr.op in ("quotient", "remainder"):
            for var, factor in expr.args[0].terms:
                size = expr.param // factor if factor > 0 and divides(factor, expr.param) else 0
                is_part = below(1, size) and below(size, var.extent) and divides(size, var.extent)
                if var.op == "var" and var.vars & loops and is_part:
                    coarse, fine = exprs.var(var.extent // size), exprs.var(size)
                    kernel.substitute({var: exprs.linear([(coarse, size), (fine, 1)])})
                    _replace_loops(kernel, {var: [coarse, fine]})
                    return True
    return False


def _join_one(kernel: Kernel) -> bool:
    indices = [dict(expr.terms) for expr in walk(kernel.effects) if expr.op == "linear"]
    for nest in _nests(kernel):
        for slow, fast in pairwise(nest):
            if all(same(index.get(slow, 0), index.get(fast, 0) * fast.extent) for index in indices):
                joined = kernel.exprs.var(slow.extent * fast.extent)
                kernel.substitute({slow: kernel.exprs.zero, fast: joined})
                _replace_loops(kernel, {slow: [], fast: [joined]})
                return True
    return False


def unroll(exprs: Builder, roots: Iterable[Expr], var: Expr) -> list[Expr]:
    """The roots at each value of the variable."""
    steps = [exprs.linear((), step) for step in range(var.extent)]
    return [root for step in steps for root in exprs.replace(roots, {var: step})]


def part(
    exprs: Builder, roots: list[Expr], var: Expr, start: int, *sizes: int
) -> tuple[list[Expr], list[Expr]]:
    """New loops of the given sizes that cover the variable from `start` on, and the roots in their terms."""
    loops = [exprs.var(size) for size in sizes]
    return loops, exprs.replace(roots, {var: exprs.index(exprs.flatten(loops, sizes), start)})


def in_tiles(exprs: Builder, roots: list[Expr], var: Expr, width: int) -> tuple[Expr, Expr, list[Expr]]:
    """A loop over tiles of the variable, a loop within a tile, and the roots in their terms.

    The last tile steps back to end at the edge. It repeats a little work, and no loop needs a tail.
    """
    width = smaller(width, var.extent)
    tiles, inside = exprs.var(ceil_div(var.extent, width)), exprs.var(width)
    start = exprs.clamp(exprs.linear([(tiles, width)]), var.extent - width + 1)
    return tiles, inside, exprs.replace(roots, {var: exprs.linear([(start, 1), (inside, 1)])})


def tile(kernel: Kernel, var: Expr, width: int) -> Expr:
    """Makes each task cover `width` values of an outer variable, and returns the variable within a tile."""
    tiles, inside, effects = in_tiles(kernel.exprs, kernel.effects, var, width)
    for phase in kernel.phases:
        phase.effects, effects = effects[: len(phase.effects)], effects[len(phase.effects) :]
    _replace_loops(kernel, {var: [tiles] if tiles.moves else []})
    return inside


def even_width(extent: int, most: int, multiple: int) -> int:
    """A tile width of about `most` at the most, with which the last tile repeats little."""
    return smaller(extent, ceil_div(ceil_div(extent, ceil_div(extent, most)), multiple) * multiple)


def global_loads(effects: list[Expr]) -> list[Expr]:
    return [expr for expr in walk(effects) if expr.op == "load" and isinstance(expr.param, Pointer)]


def fastest_var(access: Expr, loops: list[Expr]) -> Expr | None:
    """The loop that moves the access least far."""
    strides = [(abs(typical(stride)), var) for var in loops if (stride := stride_of(access.args[0], var))]
    return min(strides, key=lambda pair: pair[0])[1] if strides else None


def column_var(kernel: Kernel) -> Expr | None:
    """The outer variable along which a reduction's data lies in memory, if it does not lie along the row."""
    loads = global_loads(kernel.phases[0].effects)
    if not loads:
        return None
    largest, row = (
        max(loads, key=lambda access: typical(kernel.exprs.iterations(access.vars))),
        kernel.phases[0].loops,
    )

    def jumps(var: Expr) -> int:
        return sum(stride_of(access.args[0], var) not in (0, 1) for access in loads)

    var = fastest_var(largest, [*row, *kernel.outer])
    if var in row and kernel.outer and jumps(kernel.outer[-1]) < jumps(row[-1]):  # as in a matrix product
        return kernel.outer[-1]
    return var if var in kernel.outer else None


def widen_accumulators(kernel: Kernel, column: Expr) -> None:
    """Gives each reduction one accumulator for each value of `column`."""
    exprs, at = kernel.exprs, kernel.exprs.index(column)
    for phase in kernel.phases[:-1]:
        for position in range(len(phase.effects)):
            effect = phase.effects[position]
            total, combiner = effect.param
            total.size = column.extent
            phase.effects[position] = store(exprs, total, at, effect.args[1], combiner)
            kernel.substitute({load(exprs, total, exprs.zero): load(exprs, total, at)})


def transposed_var(kernel: Kernel) -> Expr | None:
    """An outer variable that some large load runs along while the stores run along the last."""
    for access in global_loads(kernel.effects):
        var, last = fastest_var(access, kernel.outer), kernel.outer[-1]
        if var and var is not last and abs(typical(stride_of(access.args[0], last) or 0)) >= 8:
            return var
    return None


def through_tile(kernel: Kernel, read: Expr, written: Expr, at: Expr) -> tuple[list[Expr], list[Expr]]:
    """Passes the loads that run along `read` through local tiles, so that they touch whole cache lines.

    Returns the effects that fill the tiles at index `at`, and the kernel's own effects reading from them.
    """
    exprs, staging, staged = kernel.exprs, [], {}
    across = [access for access in global_loads(kernel.effects) if access.vars & written.vars]
    for access in [access for access in across if fastest_var(access, [written, read]) is read][:_MAX_TILES]:
        local = Local(access.dtype, at.high + 1, exprs.anchor(), shared=True)
        staging.append(store(exprs, local, at, access))
        staged[access] = load(exprs, local, at)
    return staging, exprs.replace(kernel.effects, staged)


def keep_between_phases(exprs: Builder, phases: list[Phase], at: Expr, size: int, least_weight: int) -> None:
    """Keeps what several passes over a row would each compute in local arrays, at index `at`."""
    row = mask_of(phases[0].loops)
    first_phase: dict[Expr, Phase] = {}
    kept: dict[Expr, Expr] = {}

    def is_worth_keeping(expr: Expr) -> bool:
        if expr not in first_phase or expr.op in _INDEX_OPS:
            return False
        return sum(map(_weight, walk([expr], lambda e: bool(e.vars & row) and e not in kept))) >= least_weight

    def _weight(expr: Expr) -> int:
        if expr.op in _INDEX_OPS or not expr.vars & row or expr in kept:
            return 0
        return weight_of(expr.op)

    originals = [list(phase.effects) for phase in phases]
    for phase, effects in zip(phases, originals, strict=True):
        used = walk(effects, lambda e: bool(e.vars & row) and not is_worth_keeping(e))
        for expr in used:
            if expr.vars & row and expr not in kept and is_worth_keeping(expr):
                local = Local(expr.dtype, size, exprs.anchor())
                first_phase[expr].effects.append(store(exprs, local, at, expr))
                kept[expr] = load(exprs, local, at)
        first_phase |= {expr: phase for expr in used if expr.vars & row and expr not in first_phase}
    for position, phase in enumerate(phases):
        earlier = {
            e: value for e, value in kept.items() if any(first_phase[e] is p for p in phases[:position])
        }
        if earlier:
            phase.effects = exprs.replace(phase.effects, earlier)


def borders(effects: list[Expr], var: Expr) -> list[int]:
    """The values of a variable, with 0 and its extent, between which no bounds check on it changes."""
    found = []
    for expr in walk(effects):
        if expr.op in ("within", "clamp") and expr.args[0].args == (var,):
            index = expr.args[0]
            (factor,), offset = index.param
            for edge in (0, expr.param):
                cut = ceil_div(edge - offset, factor) if factor > 0 else (edge - offset) // factor + 1
                if not below(cut, 1) and not below(var.extent - 1, cut):
                    found.append(smaller(larger(cut, 1), var.extent - 1))
    cuts = [0]
    for cut in sorted(found, key=typical):  # with open sizes, only those that leave no stretch empty
        cuts += [cut] * below(cuts[-1], cut)
    return [*cuts, var.extent]
