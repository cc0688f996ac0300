import numpy as np
import onnx.parser
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.support.errors import InvalidModelError, UnsupportedError

X = np.float32([1, -2])


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}')


def session(model, target="numpy", **options):
    return Session(parse(model) if isinstance(model, str) else model, open_target(target), **options)


def lists(values):
    return [value.tolist() for value in values]


def test_functions_pass_attributes_on_and_fall_back_to_defaults(target):
    model = """
        g (float[2] x) => (float[2] given, float[2] default, float[2] unset) {
            given = local.Outer <slope = 3.0> (x)
            default = local.Outer (x)
            unset = local.Inner (x)
        }
        <domain: "local", opset_import: ["local" : 1]>
        Outer <slope: float = 0.5> (a) => (b) { b = local.Inner <leak: float = @slope> (a) }
        <domain: "local", opset_import: ["" : 21]>
        Inner <leak> (a) => (b) { b = LeakyRelu <alpha: float = @leak> (a) }
    """
    assert lists(session(model, target).run([X])) == [[1, -6], [1, -1], [1, np.float32(-0.02)]]


def test_a_function_has_optional_inputs_and_attribute_references_in_its_subgraphs():
    model = """
        g (float[2] x, bool c) => (float[2] y) { y = local.F <shift = 5.0> (x, c) }
        <domain: "local", opset_import: ["" : 21]>
        F <shift> (a, c, low) => (b) {
            same = Clip (a, low)
            b = If (c) <
                then_branch = t () => (o) { s = Constant <value_float: float = @shift> () o = Add (same, s) },
                else_branch = e () => (o) { o = Neg (same) }
            >
        }
    """
    prepared = session(model)
    assert [prepared.run([X, np.array(c)])[0].tolist() for c in (True, False)] == [[6, 3], [-1, 2]]


def test_a_recursive_function_is_refused():
    with pytest.raises(InvalidModelError, match="nest more than"):
        session("""g (float x) => (float y) { y = local.F (x) }
            <domain: "local", opset_import: ["local" : 1]> F (a) => (b) { b = local.F (a) }""")


def test_a_sparse_initializer_is_dense_to_its_users():
    model = parse("g (float[2] x) => (float[2,2] y) { y = Add (x, w) }")
    values, indices = from_array(np.float32([10]), "w"), from_array(np.int64([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert lists(session(model).run([X])) == [[[1, -2], [11, -2]]]
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(InvalidModelError, match="'w' has invalid indices"):
        session(model)


def test_an_initializer_listed_as_an_input_is_a_default(target):
    model = parse("g (float[2] w, float[2] x) => (float[2] y) { y = Mul (x, w) }")
    model.graph.initializer.append(from_array(np.float32([2, 3]), "w"))
    prepared = session(model, target)
    assert lists(prepared.run([X])) == [[2, -6]]
    assert lists(prepared.run({"x": X, "w": X})) == [[1, 4]]
    assert lists(prepared.run({"x": X})) == [[2, -6]]


def test_one_session_follows_changing_shapes_and_shape_values(target):
    prepared = session("g (float[N] x, int64[M] s) => (float[] y) { y = Reshape (x, s) }", target)
    for size, shape in [(6, [2, 3]), (6, [3, 2]), (4, [4]), (0, [0])]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(prepared.run([x, np.int64(shape)])[0], x.reshape(shape), strict=True)


def test_outputs_share_no_memory_with_inputs_initializers_or_each_other(target):
    model = """g (float[2] x) => (float[2] x, float[2] a, float[2] a, float[2] w, seq(float[2]) s)
        <float[2] w = {5, 6}> { a = Identity (x) s = SequenceConstruct (x, w) }"""
    prepared, x = session(model, target), X.copy()
    for _ in range(2):
        *tensors, sequence = prepared.run([x])
        for output, expected in zip([*tensors, *sequence], [X, X, X, [5, 6], X, [5, 6]], strict=True):
            np.testing.assert_array_equal(output, expected)
            output[...] = 0
    np.testing.assert_array_equal(x, X)


def test_half_precision_is_rounded_after_every_node(target):
    model = "g (float16 x, float16 one) => (float16 y) { t = Add (x, one) y = Sub (t, x) }"
    assert session(model, target).run([np.float16(2048), np.float16(1)])[0] == 0


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Relu", 99, "Relu: opset 99 of ai.onnx is newer"),
        ("Gelu", 13, "no operator Gelu"),
        ("local.F", 21, "F"),
    ],
)
def test_what_the_engine_does_not_know_is_unsupported_by_name(node, opset, message):
    with pytest.raises(UnsupportedError, match=message):
        session(parse(f"g (float x) => (float y) {{ y = {node} (x) }}", opset))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Add (t, u) u = Abs (t) t = Neg (x)", [0, 4]),
        ("y = Relu <__hint = 1> (x)", [1, 0]),
        ("y = LayerNormalization <epsilon = 0.0> (x, x)", [1, 2]),
        ("y = com.microsoft.QuickGelu <alpha = 0.0> (x)", [0.5, -1]),
        ("w = Constant <value = float[2, 1] {3, 1}> () y = Gemm (x, w)", [[1]]),
        ("e = Constant <value = float[0, 0] {}> () y = Concat <axis = 0> (e, x)", [1, -2]),
        ('w = Constant <value = float[1, 1, 1] {3}> () y = Conv <auto_pad = ""> (w, w)', [[[9]]]),
    ],
)
def test_what_exporters_write_against_the_spec_runs_where_its_meaning_is_plain(nodes, expected):
    model = parse(f"g (float[2] x) => (float[] y) {{ {nodes} }}", opset=13)
    assert lists(session(model).run([X])) == [expected]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add (x, ghost)", "Add node #0: nothing before it defines its input 'ghost'"),
        ("y = Neg (t) t = Neg (y)", "Neg node #0: nothing before it defines"),
        ("t = Neg (x)", "nothing defines the graph's output 'y'"),
        ("[sum] y = Add (x)", "Add node 'sum': its input B is missing"),
        ("y = Neg (x, x)", "Neg node #0: Neg-13 does not take 2 inputs"),
        ("y = Max ()", "Max node #0: Max-13 does not take 0 inputs"),
        ("y = Max (x, , x)", "Max node #0: Max-13 does not take an absent value"),
        ("y = Concat (x)", "Concat node #0: its attribute axis is missing"),
        ("y = Neg <axis = 1> (x)", "has no attribute axis"),
        ("y = Elu <alpha = 1> (x)", "alpha must be of type FLOAT"),
        ("y = other.F (x)", "imports no opset for the domain 'other'"),
        ("y = Add (x, i)", "Add node #0: its input B is int64, but must be float32"),
        ("y = Sqrt (i)", "Sqrt node #0: Sqrt-13 does not take int64"),
        ("s = SequenceConstruct (x) y = Neg (s)", "Neg node #1: Neg-13 does not take a sequence"),
        ("y = SequenceLength (x)", "does not take a tensor"),
        ("t = Concat <axis = 0> (x, x) y = Add (x, t)", "Add node #1: shapes .* do not broadcast"),
        ("y = Gather (x, i)", "Gather node #0: an index is out of range"),
        ("t = Neg (x) y = local.Pick (t, i)", "Gather node #0 in Pick node #1: an index is out of range"),
        ("y = local.Pick (x, i, i)", "Pick node #0: the function does not take 3 inputs"),
    ],
)
def test_an_invalid_model_names_the_node(nodes, message, target):
    model = f"""g (float[2] x, int64 i) => (float y) {{ {nodes} }}
        <domain: "local", opset_import: ["" : 21]> Pick (a, i) => (b) {{ b = Gather (a, i) }}"""
    with pytest.raises(InvalidModelError, match=message):
        session(model, target).run([X, np.int64(2)])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "takes .'x'., but got 0"),
        ({}, "'x' is missing"),
        ([None], "'x' is missing"),
        ({"z": X}, "no input 'z'"),
        ([X], "is float32, but the model declares int8"),
        ([np.int8([1, 2, 3])], r"has shape \(3,\), but must have \(2\)"),
        ([[1.5, 2]], "values that int8 cannot hold"),
        ([[1, 300]], "not a tensor of int8"),
    ],
)
def test_a_wrong_input_says_why(inputs, message):
    with pytest.raises(InvalidModelError, match=message):
        session("g (int8[2] x) => (int8[2] y) { y = Neg (x) }").run(inputs)


def test_inputs_may_be_lists_protos_views_or_byte_strings(target):
    negate = session("g (int8[2] x) => (int8[2] y) { y = Neg (x) }", target)
    for x in ([1, 2], from_array(np.int8([1, 2])), np.int8([2, 0, 1])[::-2]):
        assert lists(negate.run([x])) == [[-1, -2]]
    copy = session("g (string[1] x) => (string[1] y) { y = Identity (x) }", target)
    for x in (["é"], np.array(["é"]), np.array(["é".encode()], object)):
        assert lists(copy.run([x])) == [["é"]]


def test_nan_check_names_the_first_node_that_leaves_the_finite_numbers(target):
    model = "g (float[2] x) => (float[2] y) { a = Relu (x) [culprit] b = Log (a) y = Sub (b, b) }"
    prepared = session(model, target, nan_check=True)
    for x, expected in [(X, "Log node 'culprit'"), ([1, 2], None), ([np.inf, 1], None)]:
        prepared.run([x])
        assert prepared.first_non_finite == expected


def test_nan_check_looks_inside_subgraphs_and_sees_overflow_of_half_types():
    model = """g (float16 x, bool c) => (float16 y) {
        y = If (c) <then_branch = t () => (o) { o = Mul (x, x) }, else_branch = e () => (o) { o = Neg (x) }>
    }"""
    prepared = session(model, nan_check=True)
    prepared.run([300, True])
    assert prepared.first_non_finite == "Mul node #0 in then_branch of If node #0"


def test_the_profile_times_each_node_of_the_latest_run():
    profiled = open_target("numpy", profile=True)
    prepared = Session(parse("g (float[2] x) => (float[2] y) { [first] a = Neg (x) y = Exp (a) }"), profiled)
    for _ in range(2):
        prepared.run([X])
    assert [label for label, _ in profiled.timings] == ["Neg node 'first'", "Exp node #1"]
    assert all(seconds >= 0 for _, seconds in profiled.timings)
