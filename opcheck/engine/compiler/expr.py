"""Scalar expressions, and the algebra that keeps index expressions simple.

An index is always a `linear` expression: a constant plus multiples of atoms (`var`, `quotient`,
`remainder`, `clamp`, `pick`). Each knows its range, which is what lets divisions and bounds checks vanish.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from opcheck.engine.sizes import below, common_divisor, divides, is_open, larger, same, smaller, typical
from opcheck.spec.dtypes import BOOL, FLOAT64, INT64, DType

_MOST_INDEX = 1 << 30  # that arithmetic on data is rewritten up to, so that no kernel needs wider indices
_SERIAL = attrgetter("serial")


class Expr:
    """Made only by a `Builder`, which makes equal expressions identical."""

    __slots__ = ("args", "dtype", "high", "low", "op", "param", "serial", "vars")

    op: str
    args: tuple[Expr, ...]
    param: Any
    dtype: DType
    vars: int  # one bit for each variable that it depends on
    low: int
    high: int
    serial: int

    @property
    def extent(self) -> int:
        return self.high + 1

    @property
    def moves(self) -> bool:
        """Of a variable: whether it may have other than one value."""
        return not same(self.high, 0)

    @property
    def terms(self) -> Iterator[tuple[Expr, int]]:
        return zip(self.args, self.param[0], strict=True)

    @property
    def offset(self) -> int:
        return self.param[1]

    @property
    def magnitude(self) -> int:
        """A bound on an index and on every partial sum of its terms, which may cancel."""
        return abs(self.offset) + sum(abs(k) * max(-atom.low, atom.high) for atom, k in self.terms)


def walk(roots: Iterable[Expr], descend: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every distinct expression under the roots, operands first."""
    seen: set[Expr] = set()
    pending = list(roots)
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            if descend is None or descend(expr):
                pending += expr.args
    return sorted(seen, key=_SERIAL)


def mask_of(exprs: Iterable[Expr]) -> int:
    mask = 0
    for expr in exprs:
        mask |= expr.vars
    return mask


def stride_of(index: Expr, var: Expr) -> int | None:
    """How far the index moves for each step of the variable, borders aside. None if it jumps about."""
    total = 0
    for atom, factor in index.terms:
        if atom.vars & var.vars:
            inner = 1 if atom is var else stride_of(atom.args[0], var) if atom.op == "clamp" else None
            if inner is None:
                return None
            total += inner * factor
    return total


def _is_inside(index: Expr, size: int) -> bool:
    return below(-1, index.low) and below(index.high, size)


def _common_divisors(factors: Iterable[int], n: int) -> list[int]:
    """The largest first. An open one counts only if it is a whole factor, and not a chance part of one."""
    found = {d: None for k in factors if not is_open(d := common_divisor(k, n)) or same(d, k)}
    return sorted((d for d in found if not same(d, 1)), key=typical, reverse=True)


def _is_whole(value: Expr, depth: int = 3) -> bool:
    if value.op in ("add", "sub"):
        return depth > 0 and all(_is_whole(arg, depth - 1) for arg in value.args)
    return value.op == "rint" or (value.op == "cast" and value.args[0].dtype.is_integer)


def _returns_unchanged(cast: Expr, dtype: DType) -> bool:
    """Whether it holds integers of `dtype` in a float that is wide enough for all of them."""
    return cast.dtype is FLOAT64 and cast.args[0].dtype is dtype and dtype.is_integer and dtype.bits <= 32


def _saturates(value: Expr, dtype: DType) -> bool:
    """Whether it is a bound on a float that a cast to `dtype` applies anyway."""
    if value.op not in ("max", "min") or not value.dtype.is_float or value.args[1].op != "literal":
        return False
    return dtype.bits <= 16 and value.args[1].param[0] == (dtype.min if value.op == "max" else dtype.max)


class Builder:
    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Expr] = {}
        self._indices: dict[Expr, Expr | None] = {}
        self.variables: list[Expr] = []
        self.anchors = 0  # the bits of all anchors
        self.zero = self.linear(())

    def make(
        self, op: str, args: tuple[Expr, ...], param: Any, dtype: DType, low: int = 0, high: int = 0
    ) -> Expr:
        key = (op, args, param, dtype)
        expr = self._known.get(key)
        if expr is None:
            expr = self._known[key] = Expr()
            expr.op, expr.args, expr.param, expr.dtype = key
            expr.low, expr.high, expr.serial, expr.vars = low, high, len(self._known), mask_of(args)
        return expr

    def var(self, extent: int) -> Expr:
        """A loop variable, from 0 up to `extent`."""
        var = self.make("var", (), len(self.variables), INT64, 0, extent - 1)
        var.vars = 1 << len(self.variables)
        self.variables.append(var)
        return var

    def anchor(self) -> Expr:
        """A dependency that keeps reads of a local array from moving out of the task that fills it."""
        anchor = self.var(1)
        self.anchors |= anchor.vars
        return anchor

    def iterations(self, mask: int) -> int:
        count = 1
        for var in self.variables:
            if var.vars & mask:
                count *= var.high + 1
        return count

    # Indices

    def linear(self, terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
        factors: dict[Expr, int] = {}
        for expr, factor in terms:
            if expr.op == "linear":
                offset += expr.param[1] * factor
                for atom, inner in zip(expr.args, expr.param[0], strict=True):
                    factors[atom] = factors.get(atom, 0) + inner * factor
            elif same(expr.low, expr.high):
                offset += expr.low * factor
            else:
                factors[expr] = factors.get(expr, 0) + factor
        low = high = offset
        atoms = []
        for atom, factor in factors.items():
            if is_open(factor) or factor:
                if (
                    atom.op == "remainder"
                    and len(factors) > 1
                    and (whole := self._rejoin(atom, factors, offset))
                ):
                    return whole
                atoms.append(atom)
                low += factor * (atom.low if factor > 0 else atom.high)
                high += factor * (atom.high if factor > 0 else atom.low)
        if len(atoms) > 1:
            atoms.sort(key=_SERIAL)
        param = (tuple([factors[atom] for atom in atoms]), offset)
        return self.make("linear", tuple(atoms), param, INT64, low, high)

    def _rejoin(self, remainder: Expr, factors: dict[Expr, int], offset: int) -> Expr | None:
        """Applies n * (x // n) + x % n = x, which undoes a reshape."""
        x, n, factor = remainder.args[0], remainder.param, factors[remainder]
        quotient = self.divide(x, n)[0]
        if not quotient.args or not all(same(factors.get(x, 0), k * n * factor) for x, k in quotient.terms):
            return None
        changes = [(remainder, -factor), (quotient, -n * factor), (x, factor)]
        return self.linear([*factors.items(), *changes], offset)

    def index(self, expr: Expr, offset: int = 0) -> Expr:
        if expr.op == "linear":  # it is already simple, so only its offset moves
            param = expr.param[0], expr.param[1] + offset
            return self.make("linear", expr.args, param, INT64, expr.low + offset, expr.high + offset)
        return self.linear([(expr, 1)], offset)

    def flatten(self, indices: Sequence[Expr], sizes: Sequence[int]) -> Expr:
        terms, stride = [], 1
        for index, size in zip(reversed(indices), reversed(sizes), strict=True):
            if index is not self.zero:
                terms.append((index, stride))
            stride *= size
        return self.linear(terms)

    def unflatten(self, flat: Expr, sizes: Sequence[int]) -> list[Expr]:
        """`flat` must be below the product of the sizes."""
        indices = []
        for size in reversed(sizes[1:]):
            flat, index = self.divide(flat, size)
            indices.append(index)
        return [self.zero if same(sizes[0], 1) else flat, *reversed(indices)] if sizes else []

    def divide(self, x: Expr, n: int) -> tuple[Expr, Expr]:
        """The floor quotient and the remainder."""
        if same(n, 1):
            return x, self.zero
        whole = [(atom, k // n) for atom, k in x.terms if divides(n, k)]
        rest = self.linear([(atom, k) for atom, k in x.terms if not divides(n, k)], x.offset) if whole else x
        carried = rest.low // n
        rest = rest if same(carried, 0) else self.index(rest, -carried * n)
        if below(rest.high, n):
            return self.linear(whole, carried), rest
        for common in _common_divisors(rest.param[0], n):
            coarse, fine = self.divide(rest, common)
            if all(atom in rest.args for atom in fine.args):  # the fine part never carries into the coarse
                quotient, remainder = self.divide(coarse, n // common)
                return (
                    self.linear([*whole, (quotient, 1)], carried),
                    self.linear([(remainder, common), (fine, 1)]),
                )
        quotient = self.make("quotient", (rest,), n, INT64, 0, rest.high // n)
        remainder = self.make("remainder", (rest,), n, INT64, 0, n - 1)
        alone = self.make("linear", (remainder,), ((1,), 0), INT64, 0, n - 1)
        return self.linear([*whole, (quotient, 1)], carried), alone

    def clamp(self, x: Expr, size: int) -> Expr:
        if _is_inside(x, size):
            return x
        low, high = (smaller(larger(end, 0), size - 1) for end in (x.low, x.high))
        return self.index(self.make("clamp", (x,), size, INT64, low, high))

    def pick(self, value: Expr, size: int) -> Expr:
        """An index from data, clamped."""
        if (index := self._as_index(value)) is not None:
            return self.clamp(index, size)
        return self.index(self.make("pick", (value,), size, INT64, 0, size - 1))

    def _as_index(self, value: Expr) -> Expr | None:
        """Integer arithmetic on positions and clipped data, as an index with its strides and range."""
        if value not in self._indices:
            self._indices[value] = self._find_index(value)
        return self._indices[value]

    def _find_index(self, value: Expr) -> Expr | None:
        if value.op == "value":
            return value.args[0]
        if value.op == "literal":
            return self.linear((), value.param[0]) if abs(value.param[0]) < _MOST_INDEX else None
        if value.op not in ("add", "mul", "min") or (right := self._as_index(value.args[1])) is None:
            return None
        left = value.args[0]
        if value.op == "min":
            clipped = left.op == "max" and self._as_index(left.args[1]) is self.zero
            is_size = not right.args and right.offset >= 0
            return self.pick(left.args[0], right.offset + 1) if clipped and is_size else None
        if (index := self._as_index(left)) is None or (value.op == "mul" and right.args):
            return None
        index = self.linear([(index, right.offset)] if value.op == "mul" else [(index, 1), (right, 1)])
        return index if index.magnitude < _MOST_INDEX else None

    def within(self, x: Expr, size: int) -> Expr:
        if (inside := _is_inside(x, size)) or below(x.high, 0) or below(size - 1, x.low):
            return self.literal(inside, BOOL)
        return self.make("within", (x,), size, BOOL)

    # Values

    def literal(self, value: Any, dtype: DType) -> Expr:
        return self.make("literal", (), (value, repr(value)), dtype)  # the text tells 0.0 from -0.0

    def compute(self, op: str, args: tuple[Expr, ...], dtype: DType) -> Expr:
        if op == "where" and args[0].op == "literal":
            return args[1] if args[0].param[0] else args[2]
        if op == "where" and args[1] is args[2]:
            return args[1]
        if op == "pow" and args[1].op == "literal" and args[1].param[0] in (2, 3):
            square = self.make("mul", (args[0], args[0]), None, dtype)
            return square if args[1].param[0] == 2 else self.make("mul", (square, args[0]), None, dtype)
        if op == "rint" and _is_whole(args[0]):
            return args[0]
        if op == "cast" and args[0].op == "cast" and _returns_unchanged(args[0], dtype):
            return args[0].args[0]
        while op == "cast" and dtype.is_integer and _saturates(args[0], dtype):
            args = args[0].args[:1]
        return self.make(op, args, None, dtype)

    def fold(self, combiner: str, var: Expr, body: Expr) -> Expr:
        """A short reduction, computed in place by whatever needs it."""
        expr = self.make("fold", (body,), (combiner, var), body.dtype)
        expr.vars &= ~var.vars
        return expr

    def rebuild(self, expr: Expr, args: tuple[Expr, ...]) -> Expr:
        """The same operation on other operands, simplified again."""
        match expr.op:
            case "linear":
                return self.linear(zip(args, expr.param[0], strict=True), expr.offset)
            case "quotient" | "remainder":
                return self.divide(args[0], expr.param)[expr.op == "remainder"]
            case "clamp" | "pick" | "within":
                return getattr(self, expr.op)(args[0], expr.param)
            case "fold":
                return self.fold(expr.param[0], expr.param[1], args[0])
            case "where":
                return self.compute("where", args, expr.dtype)
        return self.make(expr.op, args, expr.param, expr.dtype)

    def replace(self, roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
        """The roots with some of their parts, usually variables, replaced."""
        done = dict(replacements)
        affected = mask_of(replacements) if all(expr.op == "var" for expr in replacements) else None
        return [self._replaced(root, done, affected) for root in roots]

    def _replaced(self, expr: Expr, done: dict[Expr, Expr], affected: int | None) -> Expr:
        if affected is not None and not expr.vars & affected:
            return expr
        if expr not in done:
            args = tuple([self._replaced(arg, done, affected) for arg in expr.args])
            done[expr] = expr if args == expr.args else self.rebuild(expr, args)
        return done[expr]
