"""Measures how far rounding moves a deep model's values, by running copies that round differently.

A worst-case bound grows by a factor with every layer, and soon allows anything. So each copy has noise added
to every node's outputs, as large as the oracle allows that one node, and the spread of the copies says what
is allowed further on. The copies come in pairs with opposite noise, so that a near tie falls both ways.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Allowance, Value
from opcheck.runner.oracle.bounded import distance
from opcheck.runner.suites.model.stand_in import UNSCORED
from opcheck.runner.suites.model.walk import Visit
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.spec.graphs import SMALL
from opcheck.support.errors import InvalidModelError

PAIRS = 3
MARGIN = 4  # times an element's spread
JUMP_MARGIN = 1.5  # times the tensor's largest spread, where a jump could have landed on any element

_NONLINEAR = 0.1  # an allowance of this share of the values is past the range where errors simply add up
_SAMPLE = 4096  # elements that stand for a tensor
_SHAPE_READERS = ("Shape", "Size")
_VALUE_SHAPED = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "If", "Loop")
_STEPPED = ("Round", "Floor", "Ceil", "Sign", "Hardmax", "Mod", "ThresholdedRelu", "Shrink", "Binarizer")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Sqrt", "Pow", "Range", "CumSum", "ReduceSum", "ReduceProd")
_INTEGER_AMOUNTS = ("MatMulInteger", "ConvInteger")


@dataclass(frozen=True)
class Spread:
    """One value, as each copy has it."""

    copies: list[Any]  # none if they would all be the value itself
    own: Any  # the allowance of the node that computed it
    jumped: bool  # some copy rounded to another integer, or took another side of a threshold
    amount: bool  # if it holds integers, they are quantised numbers rather than indices or labels


# `values`: nothing is known of the elements. `shape`: nor of how many there are.
Open = Literal["values", "shape"]


class Copies:
    """Follows a walk. It holds nothing for a value that is the same in every copy."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.states: dict[str, Spread | Open] = {}

    def disturbed_inputs(self, visit: Visit) -> dict[str, Spread | Open]:
        states = {name: self.states[name] for name in visit.inputs if name in self.states}
        return {name: state for name, state in states.items() if isinstance(state, str) or state.copies}

    def would_jump(self, visit: Visit) -> bool:
        """Whether the node may turn a rounding error that it is given into a whole step."""
        op = visit.node.op_type
        inexact = any(_is_float(visit.inputs[name]) for name in self.disturbed_inputs(visit))
        stepped = op in _STEPPED or op.startswith("TreeEnsemble")
        discrete = any(isinstance(y, np.ndarray) and not _is_float(y) for y in visit.outputs.values())
        return inexact and op not in (*_SHAPE_READERS, "IsNaN", "IsInf") and (stepped or discrete)

    def step(self, visit: Visit) -> None:
        given = self.disturbed_inputs(visit)
        for name in visit.outputs:
            self.states.pop(name, None)
        opened = _left_open(visit, given)
        if opened:
            self.states |= dict.fromkeys(visit.outputs, opened)
        elif visit.node.op_type not in _SHAPE_READERS or "values" not in given.values():
            try:
                self._run(visit, {name: state for name, state in given.items() if isinstance(state, Spread)})
            except InvalidModelError:  # a copy's index or shape went where the model cannot follow
                self.states |= dict.fromkeys(visit.outputs, "shape")

    def _run(self, visit: Visit, given: dict[str, Spread]) -> None:
        runs = [list(visit.outputs.values())] * 2 * PAIRS
        if given:
            feeds = [
                visit.inputs | {n: state.copies[k] for n, state in given.items()} for k in range(2 * PAIRS)
            ]
            if visit.stand_in:
                runs = visit.stand_in.compute(feeds, runs[0])
            else:
                session = Session(visit.model, NumpyTarget())
                runs = [session.run(list(feed.values())) for feed in feeds]
        op = visit.node.op_type
        jumped = any(state.jumped for state in given.values()) or self.would_jump(visit)
        finest = min((_eps(visit.inputs[name]) for name in given), default=1.0)
        for position, (name, value) in enumerate(visit.outputs.items()):
            copies = [run[position] for run in runs]
            own: Any = visit.allowances[position]
            if own is not None and not given and op in _ARITHMETIC and _is_whole(value):
                self.states[name] = Spread([], own, False, False)  # as when sizes are worked out in floats
                continue
            if any(_form(copy) != _form(value) for copy in copies):
                self.states[name] = "shape"
                continue
            if isinstance(value, np.ndarray) and finest < _eps(value) < 1:  # a coarser float rounds it anew
                own = np.fmax(0 if own is None else own, _eps(value) * np.abs(value.astype(np.float64)))
            if own is not None:
                # The stand-in's allowance holds a margin already.
                is_wide = visit.stand_in and _is_float(value)
                copies = self._disturbed(copies, own / MARGIN if is_wide else own)
            if op == "QuantizeLinear" and given and not _is_float(value):
                own = np.ones(())  # even if no copy happened to meet a tie
            if own is not None or not all(_same(copy, value) for copy in copies if given):
                amount = op in _INTEGER_AMOUNTS or getattr(value, "itemsize", 0) == 1
                self.states[name] = Spread(
                    copies, own, jumped or (own is not None and _eps(value) == 1), amount
                )

    def _disturbed(self, copies: list[Any], own: Allowance) -> list[Any]:
        if own is None or isinstance(copies[0], dict):
            return copies
        if isinstance(copies[0], list):
            limits = own if isinstance(own, list) else [own] * len(copies[0])
            parts = [self._disturbed([copy[i] for copy in copies], limit) for i, limit in enumerate(limits)]
            return [[part[k] for part in parts] for k in range(len(copies))]
        assert not isinstance(own, list)
        dtype, shape = dtypes.from_numpy(copies[0].dtype), copies[0].shape
        if dtype is dtypes.STRING:
            return [np.where(own > 0, "", copy).astype(object) for copy in copies]
        if dtype is dtypes.BOOL:
            return [np.where(own > 0, k % 2 == 0, copy) for k, copy in enumerate(copies)]
        if dtype.is_integer:
            size = np.where(np.isinf(own), 1, np.ceil(own))
        else:  # an undecided element becomes NaN, which spreads to all that depends on it
            size = np.where(np.isinf(own), np.nan, np.maximum(own, 0))
        disturbed = []
        for pair in range(PAIRS):
            if pair == 0:  # errors that lean one way, as an approximation's do, and that sums do not cancel
                share = np.where(copies[0].real < 0, -1, 1) * np.float32(self._rng.choice([-0.5, 0.5]))
            else:
                share = self._rng.random(shape, np.float32) - np.float32(0.5)
                share += np.copysign(np.float32(0.5), share)
            noise = size * (np.sign(share) if dtype.is_integer else share)
            for copy, signed in zip(copies[2 * pair : 2 * pair + 2], (noise, -noise), strict=True):
                with np.errstate(all="ignore"):
                    moved = (
                        np.clip(copy + signed, dtype.min, dtype.max) if dtype.is_integer else copy + signed
                    )
                    moved = np.asarray(moved).astype(copy.dtype)
                disturbed.append(np.where(signed == 0, copy, moved) if dtype.is_integer else moved)
        return disturbed

    def keep(self, names: Container[str]) -> None:
        self.states = {name: state for name, state in self.states.items() if name in names}

    def has_shape(self, name: str) -> bool:
        return self.states.get(name) != "shape"

    def allowance(self, name: str, value: Value) -> Allowance:
        state = self.states.get(name)
        if isinstance(state, Spread):
            return _allowance(value, state.copies, state.own, state)
        return None if state is None else UNSCORED

    def is_too_loose(self, name: str, value: Value) -> bool:
        """Whether errors have grown to where a fault could hide among them."""
        state = self.states.get(name)
        if not isinstance(state, Spread) or not isinstance(value, np.ndarray):
            return isinstance(state, str)
        if not _is_float(value):
            return False
        own = None if state.own is None else _sample(np.broadcast_to(state.own, value.shape))
        allowance = _allowance(_sample(value), [_sample(copy) for copy in state.copies], own, state)
        limit = _NONLINEAR if state.jumped else min(8 * _eps(value) ** 0.5, _NONLINEAR)
        return looseness(_sample(value), allowance) > limit


def looseness(value: Value, allowance: Allowance) -> float:
    """The allowance of a typical element, as a share of its size. At 1, zeros would pass for the answer."""
    if allowance is None:
        return 0.0
    if isinstance(value, list):
        limits = allowance if isinstance(allowance, list) else [allowance] * len(value)
        return max(map(looseness, value, limits), default=0.0)
    array = np.array(list(value.values())) if isinstance(value, dict) else np.asarray(value)
    limit = _sample(np.broadcast_to(np.asarray(allowance), array.shape))
    if not _is_float(array):
        return np.inf if 2 * np.isinf(limit).sum() > limit.size else 0.0
    size = np.abs(_sample(array).astype(np.float64))
    counted = ((size > 0) & np.isfinite(size)) | np.isinf(limit)
    with np.errstate(all="ignore"):
        shares = np.where(np.isinf(limit), np.inf, limit / size)[counted]
    return float(np.sort(shares)[len(shares) // 2]) if len(shares) else 0.0


def _allowance(value: Any, copies: list[Any], own: Any, state: Spread) -> Allowance:
    if value is None:
        return None
    if isinstance(value, list):
        limits = own if isinstance(own, list) else [own] * len(value)
        return [_allowance(x, [c[i] for c in copies], limits[i], state) for i, x in enumerate(value)]
    if isinstance(value, dict):
        columns = [np.array(list(entries.values())) for entries in (value, *copies)]
        return np.asarray(np.max(_allowance(columns[0], columns[1:], None, state), initial=0))  # type: ignore[arg-type]
    dtype = dtypes.from_numpy(value.dtype)
    allowed = np.zeros(value.shape) if own is None else np.maximum(own, np.zeros(value.shape))
    if dtype.kind not in ("float", "complex") and not (dtype.is_integer and state.amount):
        for copy in copies:
            allowed = np.where(copy != value, np.inf, allowed)
        return allowed
    with np.errstate(all="ignore"):
        spread = np.zeros(value.shape)
        for copy in copies:
            spread = np.maximum(spread, distance(copy, value))
        moved = (spread > 0) & (spread < np.inf)
        if not moved.any():
            return np.asarray(np.maximum(allowed, spread))
        # A few copies may all leave one element nearly still, so each gets at least what a typical one does.
        size = np.abs(value.astype(np.complex128 if dtype.kind == "complex" else np.float64))
        typical, relative = (np.median(_sample(x[moved])) for x in (spread, spread / size))
        floor = np.fmax(typical, np.where(np.isfinite(size * relative), size * relative, 0))
        anywhere = spread[moved].max()
    if dtype.is_integer:
        return np.asarray(np.maximum(allowed, np.floor(JUMP_MARGIN * anywhere)))
    allowed = np.maximum(allowed, MARGIN * np.maximum(spread, floor))
    if state.jumped or MARGIN * relative > _NONLINEAR:
        allowed = np.maximum(allowed, JUMP_MARGIN * anywhere)
    return np.asarray(allowed)


def _left_open(visit: Visit, given: dict[str, Spread | Open]) -> Open | None:
    op = visit.node.op_type
    if "shape" in given.values():
        return "shape"
    unknown = [visit.inputs[name] for name, state in given.items() if state == "values"]
    sets_a_size = any(isinstance(x, np.ndarray) and x.dtype == np.int64 and x.size <= SMALL for x in unknown)
    if op in _VALUE_SHAPED and (unknown or visit.unknown or visit.draws):
        return "shape"
    if op in _SHAPE_READERS:
        return None
    is_open = unknown or (visit.unknown and not visit.stand_in) or visit.draws
    return "shape" if sets_a_size else "values" if is_open else None


def _sample(array: Array) -> Array:
    return array.flat[:: array.size // _SAMPLE | 1]  # an odd stride, which meets every channel


def _eps(value: Value) -> float:
    """1 for anything but a float tensor."""
    if not isinstance(value, np.ndarray):
        return 1.0
    dtype = dtypes.from_numpy(value.dtype)
    return min(dtype.eps, 0.5) if dtype.is_float else 1.0


def _is_float(value: Value) -> bool:
    return _eps(value) < 1


def _is_whole(value: Any) -> bool:
    """Whether these are whole numbers, and not merely too large to hold a fraction."""
    with np.errstate(all="ignore"):
        return all(((x % 1 == 0) & (np.abs(x) < 1 / _eps(value) / 4)).all() for x in (_sample(value), value))


def _form(value: Any) -> Any:
    if isinstance(value, list):
        return [_form(item) for item in value]
    return list(value) if isinstance(value, dict) else getattr(value, "shape", None)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return all(map(_same, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
