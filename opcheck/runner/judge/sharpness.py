"""The one rule for whether computed expected values can tell a right answer from a plainly wrong one.

Each output is spoilt in five ways. It is *blunt* if a spoiling changes it and its allowances let that
through, in all of its elements or in nearly all. A spoiling that leaves the output as it was does not count:
an empty sum is rightly 0.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from opcheck.runner.cases.case import Allowance, Case, DataSet, Value
from opcheck.runner.judge.randomness import draws_in, judge_random
from opcheck.spec.dtypes import Array
from opcheck.support.kit import as_array


@dataclass(frozen=True)
class Standard:
    """When a spoiling counts as noticed."""

    margin: float  # an element must be off by this many allowances, as a backend's own error may offset it
    share: float  # of the changed elements, unless fewer of them make up half of the whole change


SCORED = Standard(1.25, 0.1)
# What a generator redraws for, so that the data which it keeps lies well clear of the line above.
COMFORTABLE = Standard(1.5, 0.2)

_SAMPLE = 1 << 14  # about how many elements speak for a larger tensor
_LAST_BITS = 2.0**-40  # values this close are one value, computed in two ways
ENOUGH_DRAWS = 4000  # for every test in distributions.py to tell


@lru_cache(256)
def _cycle(size: int) -> Array:
    """A fixed permutation that moves every element."""
    order = np.random.default_rng(0).permutation(size)
    return np.roll(order, 1)[np.argsort(order)]


Spoilings = Mapping[str, Callable[[Array], Array]]
Noticed = dict[str, bool]  # for each spoiling that changes a value

SPOILINGS: Spoilings = {
    "zeros": np.zeros_like,
    "NaN": lambda y: np.full(y.shape, np.nan),
    "values a fifth too large": lambda y: np.asarray(y * 1.2).astype(y.dtype),
    "a flipped sign": lambda y: np.asarray(y * -1.0),
    "shuffled elements": lambda y: y.ravel()[_cycle(y.size)].reshape(y.shape),
}
# A flipped sign or another order may leave a distribution as it was, and sorting never does.
_OF_DRAWS: Spoilings = {
    "zeros": np.zeros_like,
    "values a fifth too large": SPOILINGS["values a fifth too large"],
    "sorted draws": lambda y: np.sort(y, axis=None).reshape(y.shape),
}


def undecided(case: Case, standard: Standard = SCORED) -> str:
    """Why a match would say too little about the case's values, for `Case.undecided`. Empty if it is sharp.

    One blunt output is enough, or an exact copy of an input would vouch for a result that nothing checks.
    """
    for output, missed in blunt_outputs(case, standard).items():
        return f"output {output} is held too loosely to rule out {missed[0]}"
    return ""


def blunt_outputs(case: Case, standard: Standard = SCORED) -> dict[str, list[str]]:
    """By output, the spoilings that change it and that no data set notices. Sharp outputs are left out."""
    with np.errstate(all="ignore"):
        tried = [_in_data_set(case, data_set, standard) for data_set in case.data_sets]
    blunt = {}
    for info, *found in zip(case.model.graph.output, *tried, strict=bool(tried)):
        names = dict.fromkeys(name for noticed in found for name in noticed)
        if missed := [name for name in names if not any(noticed.get(name) for noticed in found)]:
            blunt[info.name] = missed
    return blunt


def _in_data_set(case: Case, data_set: DataSet, standard: Standard) -> list[Noticed]:
    draws, found = draws_in(case, data_set), []
    allowances = data_set.allowances or [None] * len(data_set.outputs)
    for position, (info, allowance) in enumerate(zip(case.model.graph.output, allowances, strict=True)):
        if info.name in draws.checked:
            found.append(_in_draws(case, data_set, position))
        else:
            allowed = np.array(np.inf) if info.name in draws.reached else allowance
            found.append(_in_value(data_set.outputs[position], allowed, standard))
    return found


def _in_draws(case: Case, data_set: DataSet, position: int) -> Noticed:
    """The expected values are one honest sample, so the tests of its distribution can be tried on it."""
    sample, found = as_array(data_set.outputs[position]), {}
    for name, spoil in _OF_DRAWS.items():
        if sample.size >= ENOUGH_DRAWS and not case.expanded:
            found[name] = True
        elif not np.array_equal(spoilt := spoil(sample), sample):
            outputs = [spoilt if k == position else y for k, y in enumerate(data_set.outputs)]
            verdict = judge_random(case, data_set, outputs)
            found[name] = verdict is not None and not verdict.passed
    return found


def _in_value(value: Value, allowance: Allowance, standard: Standard) -> Noticed:
    if value is None or allowance is None:  # an exact value is never blunt
        return {}
    if isinstance(value, list):
        limits = allowance if isinstance(allowance, list) else [allowance] * len(value)
        parts = [_in_value(*part, standard) for part in zip(value, limits, strict=True)]
        return {name: all(part.get(name, True) for part in parts) for part in parts for name in part}
    tensor = as_array(np.array(list(value.values())) if isinstance(value, dict) else value)
    allowed = np.broadcast_to(np.asarray(allowance, np.float64), tensor.shape)
    if tensor.size > _SAMPLE:
        # An odd stride meets every channel, and the extremes may be all that a sparse tensor holds.
        strided = np.arange(0, tensor.size, tensor.size // _SAMPLE | 1)
        places = np.append(strided, [tensor.argmin(), tensor.argmax()])
        tensor, allowed = tensor.flat[places], allowed.flat[places]
    return _in_tensor(tensor.ravel(), allowed.ravel(), standard)


def _in_tensor(tensor: Array, allowed: Array, standard: Standard) -> Noticed:
    if tensor.dtype.kind in "OU":
        tensor = np.unique(tensor, return_inverse=True)[1] + 1
    wide = np.complex128 if tensor.dtype.kind == "c" else np.float64
    exact = tensor.astype(wide)
    spoilt = np.array([spoil(tensor).astype(wide) for spoil in SPOILINGS.values()])
    error = np.abs(spoilt - exact)
    same = (spoilt == exact) | ((spoilt != spoilt) & (exact != exact)) | (error < _LAST_BITS * np.abs(exact))
    size = np.where(error < np.inf, error, 0)
    caught = ~same & ~(error <= standard.margin * allowed) & (allowed < np.inf)
    changed = tensor.size - same.sum(1)
    noticed = (caught.sum(1) >= standard.share * changed) | (2 * (size * caught).sum(1) > size.sum(1))
    return {name: bool(seen) for name, seen, count in zip(SPOILINGS, noticed, changed, strict=True) if count}
