"""The passes that make a failing case plainer, smaller and rounder, in the order that they run."""

from collections.abc import Callable, Iterator
from functools import partial

from opcheck.runner.cases.case import Case
from opcheck.runner.execution.anatomy import Anatomy, working
from opcheck.runner.execution.witnesses import Witnesses
from opcheck.runner.judge.compare import judge
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.oracle import expect
from opcheck.runner.reduce import bodies, nodes
from opcheck.runner.reduce.candidates import attempt, each_alone, has_open_values
from opcheck.runner.reduce.reducer import Check, Pass, Reducer, repeated
from opcheck.runner.reduce.tensors import cut_an_axis, simplify_values
from opcheck.statuses import BUGS

REDUCIBLE = ("fail", "error", "crash")  # a timeout would be waited for many times over


def shrinking(plainer: Callable[[Case], Iterator[Case]] | None, witnesses: Witnesses) -> list[Pass]:
    """`plainer` gives the forms that the case's suite offers. The witnesses vouch for changed values."""
    return [
        repeated(lambda reducer: plainer is not None and any(map(reducer.consider, plainer(reducer.case)))),
        partial(fewer_nodes, witnesses),
        partial(smaller_tensors, witnesses),
    ]


def fewer_nodes(witnesses: Witnesses, reducer: Reducer) -> None:
    repeated(nodes.drop_a_data_set)(reducer)
    repeated(nodes.drop_outputs, nodes.inline_functions)(reducer)
    if _oracle_agrees(reducer):
        _drop_nodes(witnesses, reducer)
        while bodies.open_the_body(reducer):
            _drop_nodes(witnesses, reducer)
        if bodies.has_bodies(reducer.case):
            repeated(partial(bodies.bypass_in_a_body, _guard(witnesses, reducer)), most=100)(reducer)
    repeated(nodes.drop_outputs)(reducer)


def _drop_nodes(witnesses: Witnesses, reducer: Reducer) -> None:
    if not nodes.keep_one_node(reducer):
        bypass = partial(nodes.bypass_a_node, _guard(witnesses, reducer))
        repeated(nodes.drop_outputs, nodes.drop_nodes, bypass, most=100)(reducer)


def smaller_tensors(witnesses: Witnesses, reducer: Reducer) -> None:
    if _oracle_agrees(reducer):
        guard = _guard(witnesses, reducer)
        repeated(partial(cut_an_axis, guard), partial(simplify_values, guard), most=48)(reducer)


def _oracle_agrees(reducer: Reducer) -> bool:
    """If the case expects what the oracle does not, a part of it that fails would show another matter."""
    case = reducer.case
    for data_set in case.data_sets:
        if not (own := attempt(expect, case.model, data_set.inputs)):
            return False
        verdict = judge_random(case, data_set, own.outputs) or judge(case, data_set, own.outputs)
        if reducer.result.status == "fail" and not verdict.passed:
            return False
    return True


def _guard(witnesses: Witnesses, reducer: Reducer) -> Check:
    """For a candidate whose nodes get other values than they had."""

    is_several = len(working(reducer.case.model.graph.node)) > 1
    is_combination = is_several and not _has_wrong_node(reducer, reducer.case)

    def is_decided(candidate: Case) -> bool:
        return (
            (has_open_values(reducer.case) or not has_open_values(candidate))
            and witnesses.agree(candidate)
            and not (is_combination and _has_wrong_node(reducer, candidate))
        )

    return is_decided


def _has_wrong_node(reducer: Reducer, case: Case) -> bool:
    """Whether one of its nodes goes wrong alone. A fault of a combination must not turn into that."""
    results = map(reducer.trial, each_alone(Anatomy(case)))
    return any(result and result.status in (*BUGS, reducer.result.status) for result in results)
