import numpy as np
import onnx.parser

from opcheck.runner.oracle import expect


def test_the_last_place_of_a_top_k_is_open_if_an_element_left_out_could_take_it():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 22]>
        g (float[2, 40] x, int64[1] k) => (int64[2, 2] places) { y = Exp(x)  values, places = TopK(y, k) }"""
    )
    x = np.full((2, 40), -1, np.float32)
    x[:, :3] = [0.9, 0.5, np.nextafter(np.float32(0.5), 0)], [0.9, 0.5, 0.4]
    expected = expect(model, [x, np.int64([2])])
    assert expected.outputs[0].tolist() == [[0, 1], [0, 1]]
    assert np.isinf(expected.allowances[0]).tolist() == [[False, True], [False, False]]
