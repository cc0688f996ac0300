import numpy as np
from onnx import TensorProto, checker, helper, parser

from opcheck.spec import graphs

MODEL = parser.parse_model("""
    <ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 3]>
    g (float[2] x, bool c) => (float[2] y, float[2] z) <float[2] w = {1, 2}, float[2] unused = {3, 4}> {
        a = LeakyRelu(x)
        z = Neg(unused)
        y = If(c) <
            then_branch = t () => (float[2] out) { inner = Add(a, w)  out = Relu(inner) },
            else_branch = e () => (float[2] same) { same = Identity(x) }
        >
    }""")
LEAKY, NEG, IF = MODEL.graph.node


def test_a_node_reads_what_its_subgraphs_capture_and_not_what_they_define():
    assert graphs.reads(IF) == ["c", "a", "w", "x"]
    assert [node.op_type for node in graphs.nested_nodes([IF])] == ["If", "Add", "Relu", "Identity"]


def test_a_slice_follows_captures_and_leaves_out_the_rest():
    assert graphs.backward_slice(MODEL.graph.node, ["y"]) == [LEAKY, IF]
    assert graphs.backward_slice(MODEL.graph.node, ["x"]) == []


def test_attributes_lie_over_the_defaults_of_the_schema():
    schema = graphs.schema_of(LEAKY, graphs.opsets(MODEL))
    assert graphs.attributes(LEAKY, schema) == {"alpha": np.float32(0.01)}
    assert graphs.attributes(parser.parse_node("y = LeakyRelu<alpha = 0.5>(x)"), schema) == {"alpha": 0.5}
    assert graphs.attributes(LEAKY) == {}


def test_types_are_inferred_inside_subgraphs():
    assert graphs.inferred_types(MODEL)["inner"] == helper.make_tensor_type_proto(TensorProto.FLOAT, [2])


def test_a_cut_keeps_only_the_weights_and_opsets_that_it_needs():
    graph = MODEL.graph
    part = graphs.cut(MODEL, [LEAKY, IF], graph.input, graph.output[:1], graphs.weights(graph))
    checker.check_model(part, full_check=True)
    assert list(graphs.weights(part.graph)) == ["w"] and graphs.opsets(part) == {"": 18}
