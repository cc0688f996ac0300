import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper
from onnx.numpy_helper import from_array

from opcheck import backend
from opcheck.support.errors import InvalidModelError, UsageError

X = np.float32([1, -2])


def scaling_model(opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    graph = 'g (float[2] x) => (float[2] y, float[2] "minus/x") { y = Mul (x, w) "minus/x" = Neg (x) }'
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.append(from_array(np.float32([2, 3]), "w"))
    return model


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_outputs_index_by_position_and_by_name(inputs):
    outputs = backend.prepare(scaling_model()).run(inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == [2, -6]
    assert outputs[1].tolist() == outputs["minus/x"].tolist() == [-1, 2]


def test_a_lone_numpy_scalar_is_one_input():
    model = onnx.parser.parse_model('<opset_import: ["" : 21]> g (float x) => (float y) { y = Neg (x) }')
    assert backend.run_model(model, np.float32(2))[0] == -2


def test_a_model_given_by_path_finds_its_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(scaling_model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    for given in (path, str(path)):
        assert backend.prepare(given).run(X)[0].tolist() == [2, -6]
    with pytest.raises(InvalidModelError, match="'w' is in another file: give the model by its path"):
        backend.prepare(onnx.load(path, load_external_data=False))


def test_run_node_uses_the_newest_opset_unless_told():
    node, x = helper.make_node("Softmax", ["x"], ["y"], axis=0), np.zeros((2, 2), np.float32)
    assert backend.run_node(node, [x])[0][0, 0] == 0.5
    assert backend.run_node(node, [x], opset_version=11)[0][0, 0] == 0.25


def test_a_newer_opset_is_not_compatible():
    assert backend.is_compatible(scaling_model())
    assert not backend.is_compatible(scaling_model(opset=99))


def test_the_cpu_is_supported_and_unknown_devices_are_not():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "TPU"}, "no device named 'TPU'"),
        ({"target": "nunpy"}, "Did you mean numpy"),
        ({"device": "CUDA", "target": "numpy"}, "does not run on CUDA"),
    ],
)
def test_a_wrong_device_or_target_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        backend.prepare(scaling_model(), **options)
