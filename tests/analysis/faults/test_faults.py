import random
from itertools import product

import pytest
from msgspec.structs import replace

from opcheck.analysis.faults import find_faults
from opcheck.records import GRAPH_OP, Culprit, Outline
from tests.report.rows import HOSTILE, row

WRONG = {"status": "fail", "phase": "compare", "severity": "values", "symptom": "values", "message": "off"}
CRASH = {"status": "crash", "phase": "run", "message": "killed by SIGSEGV (Segmentation fault)"}
LOW_BITS = WRONG | {"severity": "precision", "symptom": "float64"}


def error(message, status="error"):
    return {"status": status, "phase": "prepare", "message": message}


def cases(op, outcome=lambda case: None, **fields):
    """A small matrix of one operator. `outcome` gives the fields of those that do not pass."""
    rows = []
    options = product(("float32", "float16", "int64"), (0, 1, 2, 3), (0, 1, 2), ("", "nan", "big"), (11, 22))
    for number, (dtype, mode, group, values, version) in enumerate(options):
        attributes = {
            name: 1 for name, given in (("ceil_mode", mode == 1), ("keepdims", group == 1)) if given
        }
        case = row(f"test_{op}_{number}", op=op, dtype=dtype, dtypes=[dtype], attributes=attributes, **fields)
        case = replace(case, version=version, opset=version, choices=[f"values={values}"] * bool(values))
        rows.append(replace(case, **outcome(case) or {}))
    return rows


def having(name, fields=WRONG):
    return lambda case: (name in (*case.attributes, *case.choices, case.dtype)) and fields


def titles(*rows):
    return [fault.title for fault in find_faults(case for own in rows for case in own)]


def test_two_triggers_in_one_operator_are_two_faults_though_they_read_alike():
    rows = cases("MaxPool", lambda case: case.attributes and WRONG)
    assert titles(rows) == ["MaxPool: wrong values with keepdims=1", "MaxPool: wrong values with ceil_mode=1"]


def test_a_fault_that_shows_in_some_cases_with_its_trigger_is_one():
    chance = random.Random(0)
    rows = cases("MaxPool", lambda case: "ceil_mode" in case.attributes and chance.random() < 0.5 and WRONG)
    assert titles(rows) == ["MaxPool: wrong values with ceil_mode=1"]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_fault_with_no_trigger_is_not_divided_by_chance(share):
    chance = random.Random(1)
    assert titles(cases("Conv", lambda case: chance.random() < share and WRONG)) == [
        "Conv: wrong values in some cases"
    ]


def test_one_trigger_that_shows_in_two_ways_is_one_fault_of_the_worse_kind():
    def outcome(case):
        shows = {"severity": "shape", "symptom": "shape"} if case.dtype != "int64" else {}
        return "ceil_mode" in case.attributes and WRONG | shows

    assert [(fault.severity, fault.count) for fault in find_faults(cases("MaxPool", outcome))] == [
        ("values", 54)
    ]


def test_a_mild_fault_does_not_hide_a_bad_one_among_its_cases():
    def outcome(case):
        return case.dtype == "int64" and (WRONG if "ceil_mode" in case.attributes else LOW_BITS)

    assert [fault.severity for fault in find_faults(cases("Pow", outcome))] == ["values", "precision"]


def test_kindred_operators_share_a_fault_and_others_do_not():
    rows = [cases(op, having("ceil_mode")) for op in ("MaxPool", "AveragePool", "Gather")]
    assert titles(*rows) == [
        "AveragePool, MaxPool: wrong values with ceil_mode=1",
        "Gather: wrong values with ceil_mode=1",
    ]


def test_kindred_operators_that_are_always_wrong_share_nothing():
    assert len(titles(*(cases(op, lambda case: WRONG) for op in ("Add", "Sub")))) == 2


def test_a_lost_precision_is_one_fault_in_any_operators():
    def outcome(case):
        return case.dtype == "int64" and "values=big" in case.choices and LOW_BITS

    rows = [cases(op, outcome) for op in ("Pow", "ReduceL1", "ReduceSum", "Gemm")]
    assert titles(*rows) == ["Gemm, Pow and 2 more: int64 values past 2^53 lose their low bits"]


def test_one_message_with_two_triggers_is_two_faults_and_with_one_trigger_is_one():
    said = error("RuntimeError: internal error 17")
    rows = [
        cases("Conv", having("keepdims", said)),
        *(cases(op, having("float16", said)) for op in ("Abs", "Neg")),
    ]
    assert titles(*rows) == [
        "Abs, Neg: error at import in float16: internal error 17",
        "Conv: error at import with keepdims=1: internal error 17",
    ]


def test_an_error_that_is_worded_anew_each_time_is_one_fault():
    chance = random.Random(0)
    rows = cases(
        "Conv", lambda case: having("ceil_mode", error("".join(chance.choices("abcdef", k=9))))(case)
    )
    assert [fault.count for fault in find_faults(rows)] == [54]


def test_a_variant_is_a_trigger_across_operators():
    ops = ("Relu", "Conv", "Abs", "Pad")
    rows = [cases(op) + cases(op, lambda case: CRASH, variant="dynamic") for op in ops]
    assert titles(*rows) == ["Abs, Conv and 2 more: crashes (SIGSEGV) with --dynamic_shapes"]
    assert len(titles(*rows[:2])) == 2


def test_forms_and_sizes_are_triggers():
    def with_choice(op, *choices, **fields):
        return [row(f"{op}_{c}", op=op, choices=[c], **WRONG | fields) for c in choices] + cases(op)

    rows = [
        [
            *with_choice("Conv", "shape=layer_stem", "shape=layer_wide"),
            row("l", op="Conv", choices=["shape=large"]),
        ],
        with_choice("Pad", "shape=rank6", "shape=rank9"),
        with_choice("Gemm", "deployed=stored"),
        with_choice("LSTM", "deployed=rerun", message="data set 1: off"),
    ]
    assert titles(*rows) == [
        "Conv: wrong values with the sizes of a real layer",
        "Pad: wrong values with a rank above 5",
        "Gemm: wrong values with stored weights or shapes",
        "LSTM: wrong values after the first run",
    ]


def test_an_operator_that_runs_in_other_graphs_is_not_called_missing():
    culprit = Culprit("Conv", "unsupported", 0, version=11, dtype="float64", dtypes=["float64"])
    rows = [
        row("a", op=GRAPH_OP, graph_ops=["Conv", "Relu"], dtypes=["float32"]),
        row("b", op=GRAPH_OP, graph_ops=["Add", "Relu"], dtype="float64", dtypes=["float64"]),
        row("c", "unsupported", op=GRAPH_OP, culprit=culprit),
    ]
    assert titles(rows) == ["Conv: no support for float64"]


def test_crashes_and_wrong_values_rank_above_larger_and_milder_faults():
    rows = [
        cases("A", lambda case: error("no", "unsupported")),
        cases("B", lambda case: WRONG | {"severity": "tolerance", "symptom": "rounding"}),
        cases("C", having("int64", LOW_BITS)),
        cases("D", having("ceil_mode")),
        cases("E", lambda case: case.case == "test_E_0" and CRASH),
    ]
    assert [title[0] for title in titles(*rows)] == list("EDCBA")


def test_an_id_stays_when_other_faults_and_the_order_of_results_change():
    alone = find_faults(cases("MaxPool", having("ceil_mode")))[0]
    more = cases("MaxPool", lambda case: having("ceil_mode")(case) or having("values=nan", CRASH)(case))
    more += cases("AveragePool", having("ceil_mode")) + cases("Conv", having("keepdims"))
    random.Random(0).shuffle(more)
    ids = {fault.id: fault for fault in find_faults(more)}
    assert len(ids) == 3 and set(alone.cases) < set(ids[alone.id].cases)


def test_the_smallest_case_is_a_plain_and_small_one():
    rows = [replace(case, size=1000) for case in cases("Conv", having("float16"))]
    rows.append(row("tiny", op="Conv", dtype="float16", dtypes=["float16"], size=4, **WRONG))
    assert find_faults(rows)[0].smallest.case == "tiny"


def test_refusals_are_grouped_by_what_is_missing():
    refused = error("no kernel", "unsupported")
    rows = [cases(op, having("float16", refused)) for op in ("Abs", "Neg")]
    rows += [cases("Det", lambda case: refused), cases("Pad", lambda case: case.version == 11 and refused)]
    rows.append(cases("Conv", having("ceil_mode", refused)))
    assert titles(*rows) == [
        "Det: not implemented",
        "Abs, Neg: no support for float16",
        "Pad: no support for older versions",
        "Conv: refused with ceil_mode=1: no kernel",
    ]


def test_a_run_with_no_severity_is_grouped_by_its_messages_and_names():
    def old(op, name, actual, expected):
        message = f"output y: 1 of 9 elements wrong; worst at [0]: {actual}, expected {expected}"
        return row(f"test_{op}_v13_{name}", "fail", op=op, dtype="int64", message=message)

    rows = [old(op, "big", 2**60, 2**60 + 3) for op in ("Pow", "ReduceSum")] + [old("Pow", "negative", 1, 7)]
    rows += [row(f"test_{op}_v13_usual", op=op, dtype="int64") for op in ("Pow", "ReduceSum")]
    faults = find_faults(rows)
    assert [(fault.ops, fault.severity) for fault in faults] == [(["Pow"], ""), (["Pow", "ReduceSum"], "")]


def test_a_function_body_joins_the_operator_inside_it_that_is_wrong():
    body = {"op": "Gelu", "expanded": True, **WRONG}
    guilty = row("test_gelu_expanded", outline=Outline(operators=["Erf", "Mul"]), **body)
    other = row("test_gelu_tanh_expanded", outline=Outline(operators=["Mul", "Tanh"]), **body)
    rows = [*cases("Erf", lambda case: WRONG), *cases("Mul", having("int64")), guilty, other]
    by_case = {case: fault for fault in find_faults(rows) for case in fault.cases}
    assert (by_case[guilty.case].ops, by_case[guilty.case].smallest.expanded) == (["Erf"], False)
    assert by_case[other.case].title == "Gelu, as a function body: wrong values"


def test_a_graph_joins_the_fault_of_its_culprit():
    culprit = Culprit("MaxPool", "fail", 1, dtype="float32", attributes={"ceil_mode": 1})
    graph = row("graph", op=GRAPH_OP, culprit=culprit, **WRONG)
    faults = find_faults([*cases("MaxPool", lambda case: case.attributes and WRONG), graph])
    assert [fault.title for fault in faults if graph in fault.results] == [
        "MaxPool: wrong values with ceil_mode=1"
    ]


def test_combinations_are_grouped_by_their_operators():
    combinations = [["Conv", "Add"], ["Conv", "Relu", "Add"], ["Pad", "MaxPool"]]
    rows = [row(f"g{k}", op=GRAPH_OP, combination=ops, **WRONG) for k, ops in enumerate(combinations)]
    assert [(fault.title, fault.ops, fault.cases) for fault in find_faults(rows)] == [
        ("Conv + Add in one graph: wrong values", ["Add", "Conv"], ["g0", "g1"]),
        ("Pad + MaxPool in one graph: wrong values", ["MaxPool", "Pad"], ["g2"]),
    ]


def test_disputed_cases_are_grouped_by_their_proofs_and_are_not_the_backends_faults():
    rows = [row(f"case{k}", "disputed", message="wrong", note=f"proof {'ab'[k % 2]}") for k in range(4)]
    assert [(fault.title, fault.count, fault.is_the_backends) for fault in find_faults(rows)] == [
        ("MaxPool: proof a", 2, False),
        ("MaxPool: proof b", 2, False),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_every_result_that_did_not_pass_is_in_exactly_one_fault(seed):
    chance = random.Random(seed)
    outcomes = [None, WRONG, CRASH, LOW_BITS, error(HOSTILE), error("", "unsupported"), error("", "timeout")]
    outcomes += [WRONG | {"severity": "of a later release"}, error("bad") | {"phase": "load"}]
    rows = [
        case for op in ("Add", HOSTILE, GRAPH_OP) for case in cases(op, lambda _: chance.choice(outcomes))
    ]
    rows = [replace(case, expanded=chance.random() < 0.2, backend=chance.choice("ab")) for case in rows]
    faults = find_faults(rows)
    assert sorted(id(r) for fault in faults for r in fault.results) == sorted(
        id(r) for r in rows if r.status != "pass"
    )
    assert len({(fault.backend, fault.id) for fault in faults}) == len(faults)
    assert all(fault.title.isprintable() and fault.smallest in fault.results for fault in faults)


def test_special_values_in_a_later_run_are_blamed_and_not_the_run():
    wrong = row("sweep", op="Elu", choices=["values=nan"], **WRONG | {"message": "data set 1: off"})
    [title] = titles([wrong, *cases("Elu")])
    assert title.startswith("Elu: wrong values with NaN in the input")
