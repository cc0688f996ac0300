import ml_dtypes
import pytest
from onnx import TensorProto, checker, helper, numpy_helper

from opcheck.spec.ir_version import stamp
from tests.runner.small_suites import X, make_case, neg_case


def stamped(case):
    stamp(case.model)
    return case.model.ir_version


@pytest.mark.parametrize(("opset", "version"), [(6, 3), (9, 4), (13, 7), (18, 8), (21, 10)])
def test_a_model_gets_the_ir_version_of_its_opset(opset, version):
    assert stamped(neg_case(opset=opset)) == version


def test_an_opset_from_the_future_keeps_its_stamp():
    case = neg_case(opset=999)
    case.model.ir_version = 77
    assert stamped(case) == 77


def test_an_initializer_that_is_no_input_needs_version_4():
    neg = helper.make_node("Neg", ["x"], ["y"])
    case = make_case("test", [neg], {}, {"y": -X}, 6, [numpy_helper.from_array(X, "x")])
    assert stamped(case) == 4
    checker.check_model(case.model)


def test_a_newer_dtype_raises_the_version_wherever_it_appears():
    narrow = X.astype(ml_dtypes.float8_e5m2)
    assert stamped(make_case("test", [], {"x": narrow}, {"x": narrow})) == 9
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.INT4)
    branch = helper.make_node("If", ["x"], ["y"], then_branch=helper.make_graph([cast], "body", [], []))
    assert stamped(make_case("test", [branch], {"x": X}, {"y": X})) == 10
