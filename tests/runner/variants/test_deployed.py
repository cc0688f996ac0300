from dataclasses import replace

import numpy as np
import pytest

from opcheck.runner.cases.case import DataSet
from opcheck.runner.suites import open_suite
from opcheck.runner.variants import Skipped, make_variant
from tests.runner.variants.test_variants import assert_valid_and_passed, case_of

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DISPUTED = ("Attention", "DFT", "LogSoftmax")  # the engine does not pass all their cases as they are
LAYER = """(float[2,3] x, float[4,3] w, float[4] b, int64[1] n) => (float[2,2,2] y) {
    t = Transpose(w) p = MatMul(x, t) q = Add(p, b) rest = Constant<value_ints=[2, 2]>()
    shape = Concat<axis=0>(n, rest) y = Reshape(q, shape) }"""


def layer():
    return case_of(LAYER, X, np.float32(np.eye(4, 3)), np.float32([1, 2, 3, 4]), np.int64([-1]))


def sizes(infos):
    return [[d.dim_param or d.dim_value for d in info.type.tensor_type.shape.dim] for info in infos]


@pytest.mark.parametrize(("variant", "stored"), [("shapes", ["n"]), ("weights", ["w", "b", "n"])])
def test_an_input_is_stored_for_what_it_becomes_further_on(variant, stored):
    case = make_variant(layer(), variant)
    assert [tensor.name for tensor in case.model.graph.initializer] == stored
    assert case.model.graph.input[0].name == "x"
    assert_valid_and_passed(case)


def test_an_input_that_is_data_anywhere_is_no_weight():
    case = case_of("(float[2,3] x) => (float[2,3] y) { r = Relu(x) y = Add(r, x) }", X)
    with pytest.raises(Skipped, match="no weight"):
        make_variant(case, "weights")


def test_a_data_set_with_other_weights_is_left_out():
    case = case_of("(float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Add(a, b) }", X, X)
    more = [DataSet([X, 2 * X], [3 * X]), DataSet([4 * X, X], [5 * X])]
    stored = make_variant(replace(case, data_sets=case.data_sets + more), "weights")
    assert [data_set.outputs[0][0, 1] for data_set in stored.data_sets] == [2, 5]
    assert_valid_and_passed(stored)


def test_equal_sizes_share_a_name_and_a_broadcast_stays():
    case = case_of("(float[2,3] a, float[1,3] b) => (float[2,3] y) { y = Add(a, b) }", X, X[:1])
    graph = make_variant(case, "dynamic").model.graph
    assert sizes(graph.input) == [["size_0", "size_1"], [1, "size_1"]]
    assert sizes(graph.output) == [["size_0", "size_1"]]


def test_weights_keep_their_shapes_and_an_output_borrows_no_name_by_chance():
    text = "(float[1,2,5] x, float[3,2,3] w) => (float[1,3,5] y) { y = Conv<pads=[1, 1]>(x, w) }"
    case = case_of(text, np.ones((1, 2, 5), np.float32), np.ones((3, 2, 3), np.float32))
    graph = make_variant(case, "dynamic").model.graph
    assert sizes(graph.input) == [["size_0", 2, "size_1"], [3, 2, 3]]
    assert sizes(graph.output) == [["size_0", 3, "size_2"]]


@pytest.mark.parametrize("variant", ["shapes", "weights", "dynamic"])
def test_an_official_case_is_skipped_only_if_it_has_nothing_to_change(variant):
    suite, made = open_suite(), 0
    for description in [each for each in suite.index if each.op not in DISPUTED][::7]:
        try:
            case = make_variant(suite.load(description.name), variant)
        except Skipped as reason:
            assert "it is fed no" in str(reason), description.name
        else:
            assert_valid_and_passed(case)
            made += 1
    assert made > 30
