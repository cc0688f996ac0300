import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from opcheck.records import Element, Header, Run, read_run, write_run
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.outline import MOST_NODES
from opcheck.runner.execution.answer import Answer
from opcheck.runner.execution.observation import judged

X = np.random.default_rng(0).uniform(1, 4, (5, 7))
SPECIAL = np.array([np.nan, 1.5, -np.inf, 2.5], np.float32)
BIG = np.arange(2**60 + 1, 2**60 + 9)


def info(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def case_of(x, *outputs, op="Identity", exact=True, **more):
    nodes = [helper.make_node(op, ["x"], [f"y{k}"]) for k in range(len(outputs))]
    graph = helper.make_graph(nodes, "g", [info("x", x)], [info(f"y{k}", y) for k, y in enumerate(outputs)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    return Case(
        "case", model, [DataSet([x], list(outputs), [None] * len(outputs) if exact else None)], **more
    )


def result_of(case, *outputs, **more):
    return judged(case, describe(case), "base", "mine", Answer([list(outputs)], **more)).result


def through(x, dtype):
    return x.astype(dtype).astype(x.dtype)


@pytest.mark.parametrize(
    ("expected", "actual", "severity", "symptom"),
    [
        (X, X.T, "shape", "shape"),
        (X, X.astype(np.float32), "shape", "dtype"),
        (X, [X], "shape", "kind"),
        (X, X + 0.5, "values", "values"),
        (X, X * 1.01, "values", "values"),
        (X, X * np.nan, "values", "not_finite"),
        (X, np.round(X), "values", "values"),
        (np.arange(20.0, 40), np.arange(20.0, 40) + 0.5, "values", "values"),
        (np.array([1e30, 1.1, 2.1, 3.1]), np.array([1e30, 1.2, 2.1, 3.1]), "values", "values"),
        (np.full(3, 1e-17), np.zeros(3), "values", "values"),
        (SPECIAL, np.nan_to_num(SPECIAL, neginf=-np.inf), "special", "lost_nan"),
        (SPECIAL, np.maximum(SPECIAL, -3e38), "special", "lost_infinity"),
        (SPECIAL, SPECIAL * np.nan, "special", "stray_nan"),
        (SPECIAL, np.nan_to_num(SPECIAL) + 1, "values", "values"),
        (np.array([1e-40, 1], np.float32), np.array([0, 1], np.float32), "special", "flushed"),
        (X, through(X, np.float32), "precision", "float32"),
        (np.array([1e300, 1.0]), np.array([np.finfo(np.float32).max, 1.0], float), "precision", "float32"),
        (X, X * (1 + 1e-7), "precision", "near_float32"),
        (X.astype(np.float32), through(X.astype(np.float32), np.float16), "precision", "float16"),
        (X.astype(np.float32), through(X.astype(np.float32), ml_dtypes.bfloat16), "precision", "bfloat16"),
        (BIG, through(BIG, np.float64), "precision", "float64"),
        (np.array([2**62, -5]), np.array([2**62, 0]), "values", "values"),
        (BIG, BIG + 1, "values", "values"),
        (BIG, through(BIG, np.int32), "values", "wrapped"),
        (np.array(["a", "b"], object), np.array(["a", ""], object), "values", "blank"),
    ],
)
def test_a_wrong_answer_says_what_kind_it_is(expected, actual, severity, symptom):
    result = result_of(case_of(expected, expected), actual)
    assert (result.status, result.severity, result.symptom) == ("fail", severity, symptom)


def test_the_worst_output_decides():
    result = result_of(case_of(X, X, X), through(X, np.float32), X + 1)
    assert (result.severity, result.sample.where) == ("values", "output y1")


def test_a_changed_input_is_a_wrong_value():
    result = result_of(case_of(X, X), X, changed_inputs={0: 0})
    assert (result.severity, result.symptom) == ("values", "changed_input")


@pytest.mark.parametrize(("factor", "severity"), [(1 + 2.0**-23, "tolerance"), (1.01, "values")])
def test_the_oracle_tells_rounding_from_a_fault_beyond_a_stated_tolerance(factor, severity):
    x = X.astype(np.float32)
    case = case_of(x, np.exp(x), op="Exp", exact=False, rtol=0, atol=0)
    assert result_of(case, np.exp(x) * np.float32(factor)).severity == severity


def test_an_answer_is_not_excused_by_an_oracle_that_contradicts_the_case():
    x = X.astype(np.float32)
    assert result_of(case_of(x, np.exp(x) * 1.1, op="Exp", exact=False), np.exp(x)).severity == "values"


def test_a_pass_keeps_no_evidence():
    result = result_of(case_of(X, X), X)
    assert (result.severity, result.sample, result.size, result.outline) == ("", None, None, None)


def test_a_failure_keeps_its_worst_elements_and_its_graph_through_a_run_file(tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    result = result_of(case_of(x, x), np.where(x == 11, np.nan, 2 * x))
    assert (result.size, result.sample.wrong, len(result.sample.worst)) == (24, 11, 5)
    assert result.sample.worst[:2] == [Element([2, 3], "11.0", "nan"), Element([2, 2], "10.0", "20.0")]
    assert result.outline.types == {"x": "float32[3, 4]", "y0": "float32[3, 4]"}
    header = Header("id", "2027-01-01T00:00:00", "onnx", "", ["mine"], ["base"])
    write_run(Run(header, [result], True), tmp_path / "run.jsonl")
    assert read_run(tmp_path / "run.jsonl").results == [result]


def test_the_outline_of_a_large_graph_is_cut():
    outline = result_of(case_of(X, *[X] * 40), X).outline
    assert (len(outline.nodes), outline.omitted) == (MOST_NODES, 40 - MOST_NODES)
