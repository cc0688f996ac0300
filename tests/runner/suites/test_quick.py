from dataclasses import replace

import pytest

from opcheck.analysis.scores import partial_reason
from opcheck.runner.jobs.recipe import Recipe
from opcheck.runner.jobs.run import Plan, RunOptions, run_suite
from opcheck.runner.suites.graphs.suite import generate
from opcheck.runner.suites.quick import covering
from opcheck.runner.suites.selection import Selection, choose
from opcheck.support.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ARGMAX = Selection(ops=("ArgMax",))
QUICK = replace(ARGMAX, quick=True)


def names(chosen):
    return [case.name for case in chosen.cases]


def test_a_need_is_covered_only_by_the_cases_that_suit_it_best():
    cases = [{"a": 1, "b": 1, "c": 0}, {"a": 0}, {"a": 0, "b": 0}, {"c": 0}]
    assert list(covering(cases)) == [2, 0]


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


def test_every_kind_of_graph_has_quick_cases():
    for part in ("chain_floor", "idiom_rms_norm"):
        cases = generate("", part, 0)
        assert 0 < sum(case.quick for case in cases) <= len(cases) / 7


def test_a_suite_that_is_not_generated_has_no_quick_part():
    with pytest.raises(UsageError, match="--quick is a part of --suite matrix or graphs"):
        choose("onnx", Selection(quick=True))
