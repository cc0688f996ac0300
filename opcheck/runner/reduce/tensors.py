"""Steps that cut a case's operands, fed and stored alike, and simplify their values."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from opcheck.runner.cases.case import Case
from opcheck.runner.reduce.candidates import Edit, attempt, edited, operands, stored_tensors
from opcheck.runner.reduce.reducer import Check, Reducer
from opcheck.spec.dtypes import Array

_MOST_SIZES = 8  # in an operand that may be a shape


def cut_an_axis(is_decided: Check, reducer: Reducer) -> bool:
    """Keeps a part of one axis, or of all the axes of one length, since those often belong together."""
    case = reducer.case
    tensors, stored = operands(case), stored_tensors(case.model)
    shapes = {
        name: x
        for name, x in tensors.items()
        if name in stored and x.dtype == np.int64 and x.ndim == 1 and x.size <= _MOST_SIZES
    }
    for start, edits in _cuts({name: x for name, x in tensors.items() if name not in shapes}, shapes):
        smaller = attempt(edited, case, edits)
        if smaller and reducer.consider(smaller, None if _is_part_of(smaller, case, start) else is_decided):
            return True
    return False


def _cuts(tensors: Mapping[str, Array], shapes: Mapping[str, Array]) -> Iterator[tuple[int, dict[str, Edit]]]:
    """Each with the first index that it keeps. A stored shape that names the old length may follow."""
    axes = [(name, axis) for name, x in tensors.items() for axis in range(x.ndim)]
    for length in sorted({tensors[name].shape[axis] for name, axis in axes} - {0, 1}, reverse=True):
        alike = [(name, axis) for name, axis in axes if tensors[name].shape[axis] == length]
        from_back = {each: tensors[each[0]].ndim - each[1] for each in alike}
        aligned = [[each for each in alike if from_back[each] == k] for k in sorted(set(from_back.values()))]
        groups = dict.fromkeys(map(tuple, [alike, *aligned, *([one] for one in alike)]))
        naming = [name for name, sizes in shapes.items() if length in sizes]
        parts = [(0, 1), (length - 1, length), (0, length // 2), (length // 2, length), (1, length)]
        for start, stop in dict.fromkeys(parts):
            for group in groups:
                edits: dict[str, Edit] = {
                    name: partial(_cut, [axis for other, axis in group if other == name], start, stop)
                    for name, _ in group
                }
                yield start, edits
                if naming:
                    yield start, edits | dict.fromkeys(naming, partial(_resized, length, stop - start))


def _cut(axes: Sequence[int], start: int, stop: int, x: Array) -> Array:
    return x[tuple(slice(start, stop) if axis in axes else slice(None) for axis in range(x.ndim))].copy()


def _resized(old: int, new: int, sizes: Array) -> Array:
    return np.where(sizes == old, new, sizes)


def simplify_values(is_decided: Check, reducer: Reducer) -> bool:
    """Makes each operand round, unless that makes ties or zeros, which an operator may not decide."""
    before = reducer.case
    for name, values in operands(before).items():
        if values.dtype.kind != "f":
            continue
        is_round = _rounded(4, values).tobytes() == values.tobytes()
        edits: list[Edit] = [partial(_rounded, 1), partial(_rounded, 4), _counted]
        for edit in edits[:1] if is_round else edits:
            simpler = edit(values)
            as_varied = np.unique(np.append(simpler, 0)).size == np.unique(np.append(values, 0)).size
            if as_varied and simpler.tobytes() != values.tobytes():
                candidate = attempt(edited, reducer.case, {name: edit})
                if candidate and reducer.consider(candidate, is_decided):
                    break
    return reducer.case is not before


def _rounded(steps: int, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.round(values * steps) / steps)


def _counted(values: Array) -> Array:
    """1, 2, 3 and so on, with the signs that the values have and in the order of their sizes."""
    ordinary = np.isfinite(values) & (values != 0)
    counted = values.copy()
    ranks = np.unique(np.abs(values[ordinary]), return_inverse=True)[1] + 1
    with np.errstate(all="ignore"):
        counted[ordinary] = np.copysign(ranks, values[ordinary])
    return counted


def _is_part_of(smaller: Case, case: Case, start: int) -> bool:
    """Whether its expected values are a slice of the case's, and so as well decided as those."""
    parts, wholes = ([y for data_set in each.data_sets for y in data_set.outputs] for each in (smaller, case))
    for part, whole in zip(parts, wholes, strict=True):
        if not (isinstance(part, np.ndarray) and isinstance(whole, np.ndarray) and part.ndim == whole.ndim):
            return False
        window = [
            slice(None) if n == m else slice(start, start + n)
            for n, m in zip(part.shape, whole.shape, strict=True)
        ]
        if whole[(*window, ...)].tobytes() != part.tobytes():
            return False
    return True
