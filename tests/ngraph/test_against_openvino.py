"""Each operator against OpenVINO's own operation, which the `openvino` backend builds for its node."""

import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from opcheck.cli import app
from opcheck.runner.backends import open_backend
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites import open_suite
from opcheck.spec import dtypes, schemas
from opcheck.support.errors import UnsupportedError
from opcheck.support.kit import BackendOptions

DOMAIN = "opcheck.ngraph"
OPERATORS = sorted(op for domain, op in schemas.custom_history() if domain == DOMAIN)
# These can crash a process that runs OpenVINO's CPU plug-in. test_operators.py checks them.
UNSAFE = ("no_labels", "last_bag_empty")


def backend(name):
    return open_backend(name, BackendOptions(threads=1))


def problems(name, suite, descriptions):
    assert descriptions
    opened = backend(name)
    results = [run_case(suite.load(d.name), opened, name, description=d).result for d in descriptions]
    return {r.case: r.message or r.host_ops for r in results if r.status != "pass" or r.host_ops}


def on_both(op, inputs, **attributes):
    names = [f"x{k}" for k in range(len(inputs))]
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], domain=DOMAIN, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, dtypes.from_numpy(x.dtype).code, x.shape)
            for name, x in zip(names, inputs, strict=True)
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(DOMAIN, 1)], ir_version=8)
    return [backend(name).prepare(model).run(inputs)[0] for name in ("numpy", "openvino")]


def test_the_domain_has_its_eleven_operators():
    assert len(OPERATORS) == 11


@pytest.mark.parametrize("op", [op for op in OPERATORS if op != "Atan2"])
def test_openvino_and_the_engine_both_pass_the_matrix_cases(op):
    suite = open_suite("matrix", [f"{DOMAIN}.{op}"])
    assert problems("numpy", suite, suite.index) == {}
    safe = [
        d
        for d in suite.index
        if d.dtype in ("float32", "int32") and not any(part in d.name for part in UNSAFE)
    ]
    # With symbolic sizes, OpenVINO raises for embedding bags that have per-sample weights.
    safe = [d for d in safe if not ("per_sample_weights" in d.name and "_dynamic" in d.name)]
    assert problems("openvino", suite, safe) == {}


@pytest.mark.parametrize("target", ["c", "py:tests.engine.emulated_gpu"])
def test_the_compiled_targets_compute_every_operator_themselves(target):
    suite = open_suite("matrix", [DOMAIN])
    floats = [d for d in suite.index if d.dtype == "float32" and "large" not in d.name]
    richest = {d.op: d for d in sorted(floats, key=lambda d: len(d.name))}
    assert problems(target, suite, list(richest.values())) == {}


def test_openvino_refuses_atan2():
    with pytest.raises(UnsupportedError, match="Atan2"):
        on_both("Atan2", [np.ones(1, np.float32)] * 2)


@pytest.mark.parametrize("seed", range(40))
def test_detection_output_on_boxes_that_overlap_at_random(seed):
    rng = np.random.default_rng(seed)
    images, classes, count = 2, 4, 40
    flags = ("clip_after_nms", "clip_before_nms", "decrease_label_id", "normalized", "share_location")
    a = {flag: int(rng.integers(2)) for flag in (*flags, "variance_encoded_in_target")}
    a |= {"keep_top_k": [int(rng.choice([-1, 7, 60]))], "top_k": int(rng.choice([-1, 9, 50]))}
    a |= {"nms_threshold": 0.3, "confidence_threshold": 0.4, "objectness_score": 0.3}
    a |= {"code_type": "caffe.PriorBoxParameter." + rng.choice(["CORNER", "CENTER_SIZE"])}
    a |= {"input_width": 30, "input_height": 20}
    low = rng.uniform(-0.1, 0.7, (images, count, 2))
    priors = np.concatenate([low, low + rng.uniform(0.2, 0.5, low.shape)], 2)
    if not a["normalized"]:
        priors = np.pad(priors * [30, 20, 30, 20], [(0, 0), (0, 0), (1, 0)])
    priors = priors.reshape(images, 1, -1)
    if not a["variance_encoded_in_target"]:
        priors = np.concatenate([priors, rng.uniform(0.2, 1, priors.shape)], 1)
    offsets = rng.uniform(-0.1, 0.1, (2, images, count * 4 * (1 if a["share_location"] else classes)))
    inputs = [offsets[0], rng.random((images, count * classes)), priors]
    if a["normalized"] and seed % 2:
        inputs += [rng.random((images, count * 2)), offsets[1]]
    ours, theirs = on_both("DetectionOutput", [x.astype(np.float32) for x in inputs], **a)
    np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


def test_a_repro_script_reads_the_domain_without_opcheck(tmp_path):
    case = "test_grucell_v1_opcheck_ngraph_float32"
    arguments = ["show", case, "--suite", "matrix", "--backend", "openvino", "--repro", str(tmp_path)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert "import opcheck" not in (tmp_path / "repro.py").read_text()
    assert subprocess.run([sys.executable, tmp_path / "repro.py"], timeout=120).returncode == 0
