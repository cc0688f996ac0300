from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.codec import case_digest, with_expectation
from opcheck.runner.cases.describe import describe, unexpanded_name
from opcheck.runner.suites import open_suite
from tests.runner.small_suites import X, make_case, neg_case


def described(node, opset=13):
    return describe(make_case("test", [node], {"x": X}, {"y": X}, opset))


def test_only_attributes_away_from_their_default_are_listed():
    pool = helper.make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[2], ceil_mode=0, auto_pad="VALID")
    found = described(pool)
    assert (found.op, found.version, found.opset, found.dtype) == ("MaxPool", 12, 13, "float32")
    assert found.attributes == {"auto_pad": "VALID", "kernel_shape": [2]}
    assert found.optional_outputs == ["Indices"]


def test_attributes_are_short_and_strict_json():
    attributes = {
        "a": 0.1,
        "b": np.inf,
        "c": numpy_helper.from_array(X),
        "d": range(99),
        "to": TensorProto.INT8,
    }
    found = described(helper.make_node("Custom", ["x"], ["y"], **attributes))
    assert found.attributes == {"a": 0.1, "b": "inf", "c": "float32[3]", "d": "99 values", "to": "int8"}
    assert found.version is None


def test_optional_inputs_go_by_their_schema_names():
    assert described(helper.make_node("Clip", ["x", "", "x"], ["y"])).optional_inputs == ["max"]


def test_a_case_may_name_its_node_among_several():
    nodes = [
        helper.make_node("SequenceConstruct", ["x"], ["s"]),
        helper.make_node("SequenceErase", ["s"], ["t"]),
        helper.make_node("SequenceLength", ["t"], ["y"]),
    ]
    case = make_case("test", nodes, {"x": X}, {"y": np.array(0)})
    assert describe(case).op == "SequenceLength"
    found = describe(replace(case, subject=nodes[1]))
    assert (found.op, found.dtype, found.dtypes) == ("SequenceErase", "seq(float32)", ["float32", "int64"])


def test_each_official_expansion_is_described_as_the_case_that_it_expands():
    index = {case.name: case for case in open_suite("onnx").index}
    pairs = [(case, index[unexpanded_name(name)]) for name, case in index.items() if case.expanded]
    assert len(pairs) == sum("_expanded" in name for name in index) > 0
    for body, plain in pairs:
        assert replace(body, name=plain.name, opset=plain.opset, digest=plain.digest, expanded=False) == plain


def test_the_digest_follows_content_and_nothing_else():
    case, renamed = neg_case(), neg_case("test_other", standing="self-only")
    renamed.model.ir_version, renamed.model.producer_name = 7, "someone"
    assert case_digest(renamed) == case_digest(case)
    others = [
        neg_case(opset=6),
        neg_case(rtol=0.5),
        replace(case, data_sets=[DataSet([-X], [-X])]),
    ]
    assert len({case_digest(other) for other in [case, *others]}) == 4


def test_expected_values_count_only_in_the_extended_digest():
    data_sets = [DataSet([X], [-X]), DataSet([X], [X]), DataSet([X], [-X], [None])]
    cases = [replace(neg_case(), data_sets=[data_set]) for data_set in data_sets]
    assert len({case_digest(case) for case in cases}) == 1
    assert len({with_expectation("same", case) for case in cases}) == 3
