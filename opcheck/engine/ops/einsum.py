"""Einsum, as a series of matrix products."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

from opcheck.engine.registry import operator
from opcheck.engine.tensor import Tensor
from opcheck.support.errors import InvalidModelError

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Factor:
    """A tensor with a label for each axis: a letter, or a number that counts back through the ellipsis."""

    tensor: Tensor
    labels: list[str]

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        ordered = self.tensor.permute(self.labels.index(label) for group in groups for label in group)
        return ordered.reshape(prod(sizes[label] for label in group) for group in groups)

    def summed_to(self, kept: Collection[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Factor(self.tensor.sum(axes), [label for label in self.labels if label in kept])


def _labels(term: str, hidden: int) -> list[str]:
    """The labels of a term whose ellipsis, if it has one, stands for `hidden` axes."""
    match = _TERM.fullmatch(term)
    if not match:
        raise InvalidModelError(f"the term '{term}' may hold only letters and one ellipsis")
    return [*match[1], *(map(str, range(hidden, 0, -1)) if match[2] else ()), *match[3]]


def _factor(term: str, x: Tensor) -> _Factor:
    """Labels an operand, and takes the diagonal wherever a label repeats."""
    labels = _labels(term, x.ndim - len(_labels(term, 0)))
    if len(labels) != x.ndim:
        raise InvalidModelError(f"the term '{term}' does not suit an operand of shape {x.shape}")
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.ndim) if axis not in pair]
        size = x.shape[pair[0]]
        if x.shape[pair[1]] != size:
            raise InvalidModelError(f"'{repeated[0]}' names axes of different sizes in the term '{term}'")
        x = x.permute(others + pair)
        x = x.reshape((*x.shape[:-2], size * size))[..., :: size + 1]
        labels = [labels[axis] for axis in others] + repeated[:1]
    return _Factor(x, labels)


def _sizes(factors: Sequence[_Factor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for factor in factors:
        for label, size in zip(factor.labels, factor.tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = f"'{label}'" if label.isalpha() else "the ellipsis"
                raise InvalidModelError(f"{name} stands for axes of sizes {sizes[label]} and {size}")
    return sizes


def _contract(a: _Factor, b: _Factor, needed: set[str], sizes: dict[str, int]) -> _Factor:
    a, b = a.summed_to(needed | {*b.labels}), b.summed_to(needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.grouped(batch, rows, inner), b.grouped(batch, inner, columns)
    labels = batch + rows + columns
    return _Factor(
        (left @ right if inner else left * right).reshape(sizes[label] for label in labels), labels
    )


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise InvalidModelError(f"'{equation}' has {len(terms)} terms, but there are {len(operands)} inputs")
    factors = list(map(_factor, terms, operands))
    sizes = _sizes(factors)
    factors = [_Factor(f.tensor.broadcast_to(sizes[label] for label in f.labels), f.labels) for f in factors]
    if not arrow:
        right = "..." + "".join(
            sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        )
    output = _labels(right, sum(label.isdigit() for label in sizes))
    if len(set(output)) != len(output) or not sizes.keys() >= set(output):
        raise InvalidModelError(f"the output of '{equation}' repeats a label, or has one that no input has")

    def needed_after(pair: tuple[int, int]) -> set[str]:
        others = (factor.labels for index, factor in enumerate(factors) if index not in pair)
        return set(output).union(*others)

    def result_size(pair: tuple[int, int]) -> int:
        labels = {*factors[pair[0]].labels, *factors[pair[1]].labels}
        return prod(sizes[label] for label in labels & needed_after(pair))

    while len(factors) > 1:
        first, second = min(combinations(range(len(factors)), 2), key=result_size)
        factors[first] = _contract(factors[first], factors[second], needed_after((first, second)), sizes)
        del factors[second]
    return factors[0].summed_to(output).grouped(*([label] for label in output))
