"""The passes that make a failing case plainer, smaller and rounder, in the order that they run."""

from collections.abc import Callable, Iterator
from functools import partial

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.reduce.reducer import Pass, repeated
from opcheck.runner.reduce.tensors import cut_an_axis, round_an_input

REDUCIBLE = ("fail", "error", "crash")  # a timeout would be waited for many times over


def shrinking(plainer: Callable[[Case], Iterator[Case]], witnesses: Witnesses) -> list[Pass]:
    """`plainer` gives the forms that the case's suite offers. The witnesses vouch for changed values."""
    return [
        repeated(lambda reducer: any(map(reducer.consider, plainer(reducer.case)))),
        repeated(partial(cut_an_axis, witnesses.agree), partial(round_an_input, witnesses.agree)),
    ]
