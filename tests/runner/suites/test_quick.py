from dataclasses import replace

import pytest

from opcheck.analysis.scores import partial_reason
from opcheck.runner.cases.case import Case
from opcheck.runner.jobs.recipe import Recipe
from opcheck.runner.jobs.run import Plan, RunOptions, run_suite
from opcheck.runner.suites.graphs.coverage import quick_places
from opcheck.runner.suites.graphs.registry import Recipe as GraphRecipe
from opcheck.runner.suites.graphs.suite import generate
from opcheck.runner.suites.quick import Need, Topic, promised, worth_running
from opcheck.runner.suites.selection import Selection, choose
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ARGMAX = Selection(ops=("ArgMax",))
QUICK = replace(ARGMAX, quick=True)


def names(chosen):
    return [case.name for case in chosen.cases]


def chosen(cases, worth, is_shared=False):
    needs = [{Need("topic", what): chance for what, chance in case.items()} for case in cases]
    return list(worth_running(needs, {"topic": Topic(worth, is_shared)}, 1))


def test_the_case_that_adds_most_comes_first_and_lesser_needs_must_share_one():
    assert chosen([{"a": 1}, {"a": 1, "b": 1}, {"c": 1, "d": 1, "e": 1}, {"f": 1}], 0.5) == [2, 1]


def test_a_need_that_is_worth_much_gets_a_second_try_only_if_the_first_may_miss():
    assert chosen([{"a": 0.5}] * 3, 4) == [0, 1]
    assert chosen([{"a": 1}] * 3, 4) == [0]


def test_the_needs_of_a_shared_topic_are_worth_less_the_more_they_are():
    assert chosen([{what: 1} for what in "abcd"], 2, is_shared=True) == [0, 1, 2, 3]
    assert chosen([{what: 1} for what in "abcde"], 2, is_shared=True) == []


def test_a_promise_is_kept_however_unimportant_the_operator():
    assert list(worth_running([{}, {promised("a"): 1}, {promised("a"): 1}], {}, 0)) == [1]


def test_the_quick_cases_have_every_version_option_and_form():
    whole, quick = choose("matrix", ARGMAX).cases, choose("matrix", QUICK).cases
    assert len(quick) < len(whole) / 10

    def facts(cases):
        forms = {each for case in cases for each in case.choices if each.startswith("deployed=")}
        usual = [case for case in cases if not any(each.startswith("shape=") for each in case.choices)]
        options = {(name, value) for case in usual for name, value in case.attributes.items()}
        return forms, options, {case.version for case in cases}

    assert facts(quick) == facts(whole)
    assert {"float16", "float32", "float64", "int32", "int64", "uint64"} <= {case.dtype for case in quick}


def test_the_quick_cases_depend_on_neither_the_seed_nor_the_other_operators():
    beside = choose("matrix", Selection(ops=("ArgMax", "Abs"), quick=True), seed=1)
    assert [name for name in names(beside) if "argmax" in name] == names(choose("matrix", QUICK))


def test_a_full_run_starts_with_the_quick_cases():
    quick = names(choose("matrix", QUICK))
    plan = Plan.of(choose("matrix", ARGMAX), ["numpy"], ["base"], RunOptions())
    assert [plan.work.unit(unit)[0].name for unit in plan.units[: len(quick)]] == quick


def test_a_quick_run_is_partial_and_can_be_repeated(tmp_path):
    run = run_suite(choose("matrix", QUICK), ["numpy"], options=RunOptions(tmp_path / "run.jsonl", jobs=1))
    assert partial_reason(run) == "ops ArgMax; quick"
    assert "--quick" in Recipe.of(run.header).arguments()


def test_some_quick_case_has_each_pair_of_flags_and_the_greatest_size():
    cases = choose("matrix", Selection(ops=("CumProd",), quick=True)).cases
    flags = {(case.attributes.get("exclusive", 0), case.attributes.get("reverse", 0)) for case in cases}
    assert len(flags) == 4
    assert any("shape=huge" in case.choices for case in cases)


def test_every_kind_of_graph_has_quick_cases():
    for part in ("chain_floor", "idiom_rms_norm"):
        cases = generate("", part, 0)
        assert 0 < sum(case.quick for case in cases) <= len(cases) / 6


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ("float32 near_miss=sub1_swapped", "float32 near_miss=sub1_b_fed"),
        ("float32 near_miss=sub1_b_higher_rank", "float32 near_miss=sub1_also_output"),
        ("float32 by=column", "float32 held=fed"),
        ("float16", "bfloat16"),
    ],
)
def test_the_quick_graph_is_the_one_that_tempts_a_rewrite_most(better, worse):
    def graph(dtype, *choices):
        facts = ["family=idiom", "recipe=mine", *choices]
        return Case(f"test_idiom_mine_{dtype}_opset17", None, [], standing="corroborated", choices=facts)

    cases = [graph(*worse.split()), graph(*better.split())]
    assert quick_places(GraphRecipe("idiom", "mine", None), cases) == {1}


def test_an_operator_that_cannot_feed_transpose_still_has_a_quick_graph():
    assert any(case.quick for case in generate("", "chain_scatterelements", 0))


def test_a_suite_that_is_not_generated_has_no_quick_part():
    with pytest.raises(UsageError, match="--quick is a part of --suite matrix or graphs"):
        choose("onnx", Selection(quick=True))
