from dataclasses import replace

import pytest

from opcheck.runner.cases.layout import write_case
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.selection import choose, parse_selection, select
from opcheck.runs import case_lists
from opcheck.support.errors import UsageError
from tests.made_runs import made_run, row
from tests.runner.small_suites import neg_case


@pytest.fixture(scope="module")
def suite():
    return open_suite("onnx")


@pytest.fixture
def chosen(suite):
    return lambda **options: select(suite, parse_selection(**options)).cases


def names(cases):
    return [case.name for case in cases]


def test_operators_come_in_any_case_with_short_names_and_stray_commas(chosen):
    cases = chosen(ops=[" lstm, MAXPOOL,", "AvgPool,,layer_norm"])
    assert {case.op for case in cases} == {"LSTM", "MaxPool", "AveragePool", "LayerNormalization"}


def test_an_expanded_case_belongs_to_the_operator_that_it_expands(chosen):
    assert "test_clip_default_inbounds_expanded" in names(chosen(ops=["Clip"]))
    assert all("clip" not in name for name in names(chosen(ops=["Identity"])))


def test_an_ops_file_may_have_a_bom_crlf_comments_and_stock_case_names(chosen, tmp_path):
    text = "# ours\r\n\r\nabs  # why\r\nTEST_NEG_cpu\r\nOnnxBackendNodeModelTest::test_sign_cpu,\r\n"
    (tmp_path / "ops").write_bytes(text.encode("utf-8-sig"))
    assert names(chosen(ops_file=tmp_path / "ops")) == ["test_abs", "test_neg", "test_sign"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("test_neg", ["test_neg"]),
        ("test_neg_cpu", ["test_neg"]),
        ("test_neg_e*", ["test_neg_example"]),
        ("neg_*", ["test_neg_example"]),
        ("NEG_EXAM", ["test_neg_example"]),
        ("test_abs, test_neg", ["test_abs", "test_neg"]),
    ],
)
def test_k_takes_a_name_a_glob_or_a_part(chosen, pattern, expected):
    assert names(chosen(patterns=[pattern])) == expected


@pytest.mark.parametrize(("text", "opsets"), [("13", {13}), ("11-13", {11, 13}), ("-1,13", {1, 13})])
def test_opset_takes_numbers_and_ranges(chosen, text, opsets):
    assert opsets - {1} <= {case.opset for case in chosen(opset=text)} <= opsets | {12}


def test_dtype_matches_outputs_too(chosen):
    assert "test_cast_FLOAT_to_DOUBLE" in names(chosen(ops=["Cast"], dtypes=["Double"]))
    assert all("float16" in case.dtypes for case in chosen(dtypes=["half"]))


def test_shards_split_a_selection_evenly_with_nothing_lost_or_repeated(chosen):
    shards = [names(chosen(shard=f"{i}/7")) for i in range(1, 8)]
    assert sorted(name for shard in shards for name in shard) == names(chosen())
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_an_operator_without_a_case_is_reported(suite):
    assert select(suite, parse_selection(["Abs,GlobalLpPool"], patterns=["abs"])).untested_ops == (
        "GlobalLpPool",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": ["MaxPol"]}, "no operator named 'MaxPol'. Did you mean MaxPool?"),
        ({"ops": ["test_abss"]}, "Did you mean test_abs?"),
        ({"ops": [" ,"]}, "--ops names nothing"),
        ({"patterns": ["nothing_like_it"]}, "no case .* after -k nothing_like_it"),
        ({"ops": ["LSTM"], "dtypes": ["int8"]}, "after --dtype int8"),
        ({"dtypes": ["flaot32"]}, "Did you mean float32?"),
        ({"opset": "new"}, "not an opset or a range"),
        ({"opset": "18-11"}, "Write 11-18"),
        ({"shard": "0/4"}, "I from 1 to N"),
    ],
)
def test_a_wrong_or_empty_selection_is_refused(chosen, options, message):
    with pytest.raises(UsageError, match=message):
        chosen(**options)


def test_a_seed_for_a_fixed_suite_is_refused():
    with pytest.raises(UsageError, match="--seed"):
        choose("onnx", parse_selection(), seed=1)


ODD_NAMES = ["a b", "a,b", "#1", "x # y", "conv[3x3]", "net_cpu", "Neg", " net", "a\tb\nc", "test_Abs"]


@pytest.fixture
def odd_suite(tmp_path):
    for name in [*ODD_NAMES, "net", "conv3", "test_abs"]:
        write_case(neg_case(), tmp_path / "suite" / name)
    return open_suite(str(tmp_path / "suite"))


@pytest.mark.parametrize("backends", [["c"], ["c", "cmd:a\tb # c"]])
def test_a_runs_failed_list_selects_its_cases_whatever_their_names(odd_suite, backends, tmp_path):
    run = made_run(*(row(name, "fail", backend) for name in ODD_NAMES for backend in backends))
    case_lists.write_lists(run, tmp_path / "run.jsonl")
    found = select(odd_suite, parse_selection(ops_file=tmp_path / "run.failed.txt"))
    assert names(found.cases) == sorted(ODD_NAMES)


def test_an_exact_name_selects_one_case_unless_it_is_also_an_operator(odd_suite):
    assert names(select(odd_suite, parse_selection(["a,b", "net"])).cases) == ["a,b", "net"]
    assert names(select(odd_suite, parse_selection(patterns=["net_cpu"])).cases) == ["net_cpu"]
    assert select(odd_suite, parse_selection(["Neg"])).cases == odd_suite.index


def test_a_graph_is_selected_by_any_of_its_operators(tmp_path):
    graph = replace(neg_case("test_pair"), kind="graph")
    graph.model.graph.node.add(op_type="Abs", input=["y"], output=["z"])
    write_case(graph, tmp_path / "test_pair")
    write_case(neg_case(), tmp_path / "test_neg")
    for op, expected in (("neg", ["Neg", "(graph)"]), ("Abs", ["(graph)"])):
        found = choose(str(tmp_path), parse_selection([op]))
        assert ([case.op for case in found.cases], found.untested_ops) == (expected, ())
