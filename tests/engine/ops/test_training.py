import numpy as np
from onnx import parser

from opcheck import backend

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.preview.training": 1]>'


def run(graph, *inputs):
    return backend.prepare(parser.parse_model(HEADER + graph)).run(list(inputs))


def test_a_gradient_of_a_gradient_is_the_second_derivative():
    graph = """g (double[3] x) => (double[3] second) {
        y = Sin (x)
        first = ai.onnx.preview.training.Gradient <xs = ["x"], y = "y"> (x)
        second = ai.onnx.preview.training.Gradient <xs = ["x"], y = "first"> (x) }"""
    x = np.array([0.5, 1, 2])
    np.testing.assert_allclose(run(graph, x)[0], -np.sin(x))


def test_an_intermediate_is_differentiated_at_the_value_given():
    graph = """g (double x, double at) => (double dh, double dx) {
        h = Exp (x)  y = Mul (h, h)
        dh, dx = ai.onnx.preview.training.Gradient <xs = ["h", "x"], y = "y"> (at, at) }"""
    assert list(run(graph, np.array(1.0), np.array(3.0))) == [6, 0]


def test_gradients_pass_through_a_loop():
    graph = """g (double x, int64 n) => (double dx) {
        y = Loop (n, "", x) <body = b (int64 i, bool c, double a) => (bool go, double next) {
            go = Identity (c)  next = Mul (a, x) }>
        dx = ai.onnx.preview.training.Gradient <xs = ["x"], zs = ["n"], y = "y"> (x, n) }"""
    assert run(graph, np.array(2.0), np.array(3))[0] == 4 * 2**3
