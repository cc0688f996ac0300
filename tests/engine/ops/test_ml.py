from statistics import NormalDist

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from opcheck import backend
from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def run_ml(op, *inputs, opset=3, **attributes):
    return run_op(op, *inputs, domain="ai.onnx.ml", opset=opset, **attributes)


@pytest.mark.parametrize("count", [1, 2, 5, 64, 100])
def test_the_last_of_repeated_keys_wins(count):
    keys = (np.random.default_rng(count).integers(-30, 30, count) + 2**60).tolist()
    x, table = np.arange(-32, 32) + 2**60, dict(zip(keys, range(count), strict=True))
    y = run_ml("LabelEncoder", x, opset=4, keys_int64s=keys, values_int64s=list(range(count)))
    assert y.tolist() == [table.get(value, -1) for value in x.tolist()]


def test_float_keys_match_by_bits_in_version_2_and_by_value_in_4():
    x, tables = (
        np.float32([np.nan, -np.nan, 0, -0.0]),
        {"keys_floats": [np.nan, 0.0], "values_int64s": [1, 2]},
    )
    assert run_ml("LabelEncoder", x, opset=2, **tables).tolist() == [1, -1, 2, -1]
    assert run_ml("LabelEncoder", x, opset=4, **tables).tolist() == [1, 1, 2, 2]


def test_binarizer_compares_large_integers_exactly():
    assert run_ml("Binarizer", np.array([2**60, 2**60 + 1]), threshold=2.0**60).tolist() == [0, 1]


def test_an_empty_map_keeps_its_value_type():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> g (map(int64, double) x) => (double[2] y)'
        "{ y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [4, 2]> (x) }"
    )
    [y] = backend.prepare(model).run([{}])
    assert (y.dtype, y.tolist()) == (np.float64, [0, 0])


def test_probit_is_the_normal_quantile():
    chances = [1e-9, 0.001, 0.3, 0.5, 0.975]
    y = run_ml("LinearRegressor", np.array(chances)[:, None], coefficients=[1.0], post_transform="PROBIT")
    np.testing.assert_allclose(y.ravel(), [NormalDist().inv_cdf(p) for p in chances], rtol=1e-6, atol=1e-9)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [1.0, 0.0, 0.0],
    "nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def votes(role, weights):
    return {
        f"{role}_treeids": [0, 0],
        f"{role}_nodeids": [1, 2],
        f"{role}_ids": [0, 0],
        f"{role}_weights": weights,
    }


def test_a_missing_value_follows_its_flag_even_at_an_inequality():
    x, tree = np.float32([[0], [1], [np.nan]]), STUMP | votes("target", [10.0, 20.0])
    assert run_ml("TreeEnsembleRegressor", x, **tree).ravel().tolist() == [10, 20, 20]
    assert run_ml("TreeEnsembleRegressor", x, nodes_missing_value_tracks_true=[1, 0, 0], **tree)[2] == 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [7, 0, 0]}, "does not exist"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"]}, "cycle"),
        ({"nodes_featureids": [3, 0, 0]}, "feature"),
        ({"nodes_values": [1.0]}, "same length"),
    ],
)
def test_a_malformed_tree_is_refused(change, message):
    with pytest.raises(InvalidModelError, match=message):
        run_ml("TreeEnsembleRegressor", np.float32([[0]]), **STUMP | votes("target", [1.0, 2.0]) | change)


def test_a_set_of_members_may_hold_zero_and_fractions():
    tensors = {"nodes_modes": np.uint8([6]), "nodes_splits": np.zeros(1), "leaf_weights": np.array([1.0, 2])}
    tensors["membership_values"] = np.array([0, 1.5, np.nan])
    branches = {
        "nodes_trueleafs": [1],
        "nodes_falseleafs": [1],
        "nodes_truenodeids": [0],
        "nodes_falsenodeids": [1],
    }
    attributes = {name: numpy_helper.from_array(value) for name, value in tensors.items()} | branches
    x = np.array([[0], [1], [1.5], [np.nan]])
    y = run_ml(
        "TreeEnsemble", x, opset=5, tree_roots=[0], nodes_featureids=[0], leaf_targetids=[0, 0], **attributes
    )
    assert y.ravel().tolist() == [1, 2, 1, 2]


def machine(classes, probabilities):
    rng, pairs = np.random.default_rng(7), classes * (classes - 1) // 2
    sizes = {"support_vectors": 2 * classes, "coefficients": 2 * classes * (classes - 1), "rho": pairs}
    sizes |= {"prob_a": pairs, "prob_b": pairs} if probabilities else {}
    fixed = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 0.0], "vectors_per_class": [2] * classes}
    drawn = {name: rng.uniform(-1, 1, size).tolist() for name, size in sizes.items()}
    return drawn | fixed | {"classlabels_ints": list(range(classes))}


BINARY_TREE = STUMP | {"classlabels_int64s": [0, 1]}


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *(("SVMClassifier", machine(classes, chances)) for classes in (2, 4) for chances in (False, True)),
        ("TreeEnsembleClassifier", BINARY_TREE | votes("class", [0.25, 0.75])),
        (
            "TreeEnsembleClassifier",
            BINARY_TREE | votes("class", [-1.0, 2.0]) | {"post_transform": "LOGISTIC"},
        ),
    ],
)
def test_the_conventions_of_converters_give_onnxruntimes_results(op, attributes):
    x = np.float32([[-2], [-0.5], [0], [1], [2]])
    types = {"x": TensorProto.FLOAT, "label": TensorProto.INT64, "scores": TensorProto.FLOAT}
    source, *results = (helper.make_tensor_value_info(name, code, None) for name, code in types.items())
    node = helper.make_node(op, ["x"], ["label", "scores"], domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([node], "g", [source], results)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("ai.onnx.ml", 3)])
    labels, scores = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    got = backend.prepare(model).run([x])
    assert got[0].tolist() == labels.tolist()
    np.testing.assert_allclose(got[1], scores, atol=3e-3)  # libsvm stops coupling probabilities early


def test_a_model_between_two_maps_is_traced_once_and_follows_each_map(compiled):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 22, "ai.onnx.ml": 1]>
        g (map(string, float) x) => (seq(map(int64, float)) z) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
            y = Neg(row)
            z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(y)
        }"""
    )
    nodes, target = [], open_target(compiled)
    target.evaluate_node = lambda evaluate: nodes.append(target.op) or evaluate()
    session = Session(model, target)
    results = [session.run([x]) for x in ({"a": 1.0}, {"b": 2.0, "a": 3.0}, {"c": 4.0})]
    assert results == [[[{7: -1, 9: 0}]], [[{7: -3, 9: -2}]], [[{7: 0, 9: 0}]]]
    assert nodes == ["DictVectorizer", "Neg", "ZipMap"]
