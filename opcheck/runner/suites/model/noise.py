"""Measures how far rounding moves a deep model's values, by running copies that round differently.

A worst-case bound grows by a factor with every layer, and soon allows anything. So each copy has noise added
to every node's outputs, as large as the oracle allows that one node, and the spread of the copies says what
is allowed further on. The copies come in pairs with opposite noise, so that a near tie falls both ways.
While errors are small, one of a pair is the other's mirror image, and is not computed.
"""

from collections.abc import Container
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from opcheck.engine.eager import evaluate
from opcheck.engine.session import Session
from opcheck.engine.targets.numpy import NumpyTarget
from opcheck.runner.cases.case import Allowance, Value
from opcheck.runner.suites.model.graph import label
from opcheck.runner.suites.model.openness import SHAPE_READERS, Open, left_open
from opcheck.runner.suites.model.spread import MARGIN, NONLINEAR, Spread, eps, is_float, looseness, sample
from opcheck.runner.suites.model.stand_in import UNSCORED
from opcheck.runner.suites.model.walk import Visit
from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array
from opcheck.support.errors import InvalidModelError

PAIRS = 3

_POOL = 1 << 20  # random shares that are drawn once
_LOST = 0.25  # of a typical element, by which a copy is off where a value says next to nothing
_LOST_FOR_GOOD = 24  # nodes in a row. A few are common, as where a mean is rightly about 0.
_STEPPED = ("Round", "Floor", "Ceil", "Sign", "Hardmax", "Mod", "ThresholdedRelu", "Shrink", "Binarizer")
# An error of one sign may meet a pole, the end of the domain or another branch, where its opposite does not.
_ONE_SIDED = ("Div", "Reciprocal", "Sqrt", "Log", "Pow", "Tan", "Asin", "Acos", "Acosh", "Atanh")
_CONTROL_FLOW = ("If", "Loop", "Scan")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Sqrt", "Pow", "Range", "CumSum", "ReduceSum", "ReduceProd")
_INTEGER_AMOUNTS = ("MatMulInteger", "ConvInteger")


class Copies:
    """Follows a walk. It holds nothing for a value that is the same in every copy."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.states: dict[str, Spread | Open] = {}

    def disturbed_inputs(self, visit: Visit) -> dict[str, Spread | Open]:
        states = {name: self.states[name] for name in visit.inputs if name in self.states}
        return {name: state for name, state in states.items() if isinstance(state, Open) or state.copies}

    def would_jump(self, visit: Visit) -> bool:
        """Whether the node may turn a rounding error that it is given into a whole step."""
        op = visit.node.op_type
        inexact = any(is_float(visit.inputs[name]) for name in self.disturbed_inputs(visit))
        stepped = op in _STEPPED or op.startswith(("TreeEnsemble", "DynamicQuantize"))
        discrete = any(isinstance(y, np.ndarray) and not is_float(y) for y in visit.outputs.values())
        return inexact and op not in (*SHAPE_READERS, "IsNaN", "IsInf") and (stepped or discrete)

    def step(self, visit: Visit) -> None:
        given = self.disturbed_inputs(visit)
        for name in visit.outputs:
            self.states.pop(name, None)
        opens = {name: state for name, state in given.items() if isinstance(state, Open)}
        spreads = {name: state for name, state in given.items() if isinstance(state, Spread)}
        if opened := left_open(visit, opens, draws_are_fed=True):
            self.states |= dict.fromkeys(visit.outputs, opened)
        elif visit.node.op_type not in SHAPE_READERS and not visit.can_be_fed:
            try:
                self._run(visit, spreads)
            except InvalidModelError:  # a copy's index or shape went where the model cannot follow
                self.states |= dict.fromkeys(visit.outputs, Open(_cause(visit, spreads), shape=True))

    def _run(self, visit: Visit, given: dict[str, Spread]) -> None:
        op, jumps = visit.node.op_type, self.would_jump(visit)
        mirrored = all(len(state.copies) == PAIRS for state in given.values()) and not jumps
        mirrored &= op not in _CONTROL_FLOW and all(map(_is_fine, visit.outputs.values()))
        runs = _runs(visit, given, PAIRS if mirrored and op not in _ONE_SIDED else 2 * PAIRS)
        jumped = jumps or any(state.jumped for state in given.values())
        finest = min((eps(visit.inputs[name]) for name in given), default=1.0)
        for position, (name, value) in enumerate(visit.outputs.items()):
            copies = [run[position] for run in runs]
            own: Any = visit.allowances[position]
            if own is not None and not given and op in _ARITHMETIC and _is_whole(value):
                self.states[name] = Spread([], own)  # as when sizes are worked out in floats
                continue
            if any(_form(copy) != _form(value) for copy in copies):
                self.states[name] = Open(_cause(visit, given), shape=True)
                continue
            if mirrored and len(copies) > PAIRS:
                copies = [_further(value, *pair) for pair in zip(copies[:PAIRS], copies[PAIRS:], strict=True)]
            if isinstance(value, np.ndarray) and finest < eps(value) < 1:  # a coarser float rounds it anew
                own = np.fmax(0 if own is None else own, eps(value) * np.abs(value.astype(np.float64)))
            coarse = _rounds_inside(visit, value, own)
            if own is not None:
                has_margin = coarse or (visit.stand_in and is_float(value))
                copies = self._disturbed(copies, own / MARGIN if has_margin else own)
            if op == "QuantizeLinear" and given and not is_float(value):
                own = np.ones(())  # even if no copy happened to meet a tie
            if own is not None or not all(_same(copy, value) for copy in copies if given):
                amount = op in _INTEGER_AMOUNTS or getattr(value, "itemsize", 0) == 1
                tipped = jumped or coarse or (own is not None and eps(value) == 1)
                state = Spread(copies, own, tipped, amount, fresh=not given)
                self.states[name] = _assessed(state, value, visit, given)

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
            size = own if np.max(own, initial=0) < np.inf else np.where(np.isinf(own), np.nan, own)
        # Errors that lean one way, as an approximation's do, and that sums do not cancel.
        leaning = np.copysign(np.float32(0.5), copies[0].real, dtype=np.float32, casting="unsafe")
        shares = [leaning * np.float32(self._rng.choice([-1, 1]))]
        shares += [self._shares(shape) for _ in range(PAIRS - 1)]
        disturbed = []
        with np.errstate(all="ignore"):
            for k, copy in enumerate(copies):
                noise = size * (np.sign(shares[k % PAIRS]) if dtype.is_integer else shares[k % PAIRS])
                moved = copy + noise if k < PAIRS else copy - noise
                if dtype.is_integer:
                    moved = np.where(
                        noise == 0, copy, np.clip(moved, dtype.min, dtype.max).astype(copy.dtype)
                    )
                disturbed.append(np.asarray(moved).astype(copy.dtype, copy=False))
        return disturbed

    def _shares(self, shape: tuple[int, ...]) -> Array:
        """Between a half and 1 in size, and of either sign. Fresh draws would cost more than the model."""
        count = prod(shape)
        starts = self._rng.integers(_POOL, size=count // _POOL + 1)
        parts = [_pool()[start : start + min(_POOL, count - k * _POOL)] for k, start in enumerate(starts)]
        return (np.concatenate(parts) if len(parts) > 1 else parts[0]).reshape(shape)

    def keep(self, names: Container[str]) -> None:
        self.states = {name: state for name, state in self.states.items() if name in names}

    def has_shape(self, name: str) -> bool:
        state = self.states.get(name)
        return not (isinstance(state, Open) and state.shape)

    def allowance(self, name: str, value: Value) -> Allowance:
        state = self.states.get(name)
        if isinstance(state, Spread):
            return state.allowance(value)
        return None if state is None else UNSCORED

    def is_too_loose(self, name: str, value: Value) -> bool:
        """Whether errors have grown to where a fault could hide among them."""
        state = self.states.get(name)
        if not isinstance(state, Spread):
            return state is not None
        limit = NONLINEAR if state.jumped else _closely(value)
        return (is_float(value) or state.is_sum(value)) and state.share > limit


def _closely(value: Value) -> float:
    """The looseness that a stage of this float type stays within."""
    return min(8 * eps(value) ** 0.5, NONLINEAR)


def _runs(visit: Visit, given: dict[str, Spread], count: int) -> list[list[Any]]:
    """The node's outputs in the first `count` copies, before its own noise."""
    exact = list(visit.outputs.values())
    if not given:
        return [exact] * count

    def copy(name: str, k: int) -> Any:
        copies = given[name].copies
        return copies[k] if k < len(copies) else _mirror_image(copies[k - PAIRS], visit.inputs[name])

    feeds = (visit.inputs | {name: copy(name, k) for name in given} for k in range(count))
    if visit.stand_in:
        return visit.stand_in.compute(list(feeds), exact)
    session = Session(visit.model, NumpyTarget())
    return [session.run(list(feed.values())) for feed in feeds]


def _is_fine(value: Value) -> bool:
    return eps(value) <= dtypes.FLOAT32.eps


def _mirror_image(copy: Any, value: Any) -> Array:
    with np.errstate(all="ignore"):
        image, is_finite = np.asarray(value + (value - copy)), np.isfinite(copy)
    return image if is_finite.all() else np.where(is_finite, image, copy)


def _further(value: Any, a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        is_further = np.asarray((np.abs(a - value) >= np.abs(b - value)) | np.isnan(a))
    return evaluate("where", [is_further, a, b], (), a.shape, dtypes.from_numpy(a.dtype))


def _rounds_inside(visit: Visit, value: Value, own: Allowance) -> bool:
    """Whether the node may round its operands to 8 bits. Its allowance for that holds a margin already."""
    has_bytes = any(getattr(x, "itemsize", 0) == 1 for x in visit.inputs.values())
    return bool(visit.node.domain and has_bytes and is_float(value)) and looseness(value, own) > _closely(
        value
    )


def _cause(visit: Visit, given: dict[str, Spread]) -> str:
    return next((state.cause for state in given.values() if state.cause), f"rounding at {label(visit.node)}")


def _assessed(state: Spread, value: Value, visit: Visit, given: dict[str, Spread]) -> Spread | Open:
    """Notes where a value became loose. One that stays lost is followed no further."""
    share = state.sampled_looseness(value)
    lost_for = max((earlier.lost_for for earlier in given.values()), default=0)
    if is_float(value) and share <= NONLINEAR:
        return replace(state, share=share)
    if not is_float(value):  # its share says little, so it stands where its operands do
        return replace(state, share=share, cause=_cause(visit, given), lost_for=lost_for)
    is_lost = state.drift(value) > _LOST
    if is_lost and lost_for >= _LOST_FOR_GOOD:
        return Open(_cause(visit, given))
    return replace(state, share=share, cause=_cause(visit, given), lost_for=(lost_for + 1) * is_lost)


@cache
def _pool() -> Array:
    shares = np.random.default_rng(0).random(2 * _POOL, np.float32) - np.float32(0.5)
    return shares + np.copysign(np.float32(0.5), shares)


def _is_whole(value: Any) -> bool:
    """Whether these are whole numbers, and not merely too large to hold a fraction."""
    with np.errstate(all="ignore"):
        return all(((x % 1 == 0) & (np.abs(x) < 1 / eps(value) / 4)).all() for x in (sample(value), value))


def _form(value: Any) -> Any:
    if isinstance(value, list):
        return [_form(item) for item in value]
    return list(value) if isinstance(value, dict) else getattr(value, "shape", None)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list):
        return all(map(_same, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
