"""Small models, and ways to check them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from opcheck.runner.jobs.run import RunOptions, run_suite
from opcheck.runner.suites.model.request import ModelRequest
from opcheck.runner.suites.model.suite import open_model
from opcheck.runner.suites.selection import Selection, select

PLANTED = "py:tests.runner.suites.model.planted:"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def model_of(text, opset=18, **weights):
    imports = f'"" : {opset}, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1, "vendor" : 1'
    model = parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def save(model, path="net.onnx"):
    onnx.save(model, path)
    return Path(path)


def network(layers, width=32, dtype=np.float32, quantised=False, gain=1.0):
    """Dense layers named mm0, add0, relu0 and so on, and then a Softmax."""
    rng, lines, weights = np.random.default_rng(0), [], {}
    for i in range(layers):
        w = rng.standard_normal((width, width)) * gain * (2 / width) ** 0.5
        weights[f"b{i}"] = (rng.standard_normal(width) / 4).astype(dtype)
        if quantised:
            weights |= {f"w{i}": np.rint(w * 100).astype(np.int8), f"ws{i}": np.array(0.01, dtype)}
            lines.append(
                f"q{i}, s{i}, z{i} = DynamicQuantizeLinear(h{i}) i{i} = MatMulInteger(q{i}, w{i}, z{i}) "
                f"f{i} = Cast<to = 1>(i{i}) t{i} = Mul(s{i}, ws{i}) [mm{i}] m{i} = Mul(f{i}, t{i})"
            )
        else:
            weights[f"w{i}"] = w.astype(dtype)
            lines.append(f"[mm{i}] m{i} = MatMul(h{i}, w{i})")
        lines.append(f"[add{i}] a{i} = Add(m{i}, b{i}) [relu{i}] h{i + 1} = Relu(a{i})")
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    head = f"net ({kind}[batch, {width}] h0) => ({kind}[batch, {width}] y)"
    return model_of(f"{head} {{ {' '.join(lines)} [head] y = Softmax(h{layers}) }}", **weights)


def decoder():
    """One head of attention over a cache that is both its keys and its values."""
    rng = np.random.default_rng(0)
    text = """g (int64[1, new] input_ids, int64[1, total] attention_mask, int64[1, new] position_ids,
            float[1, old, 8] past_0) => (float[1, new, 20] logits, float[1, total, 8] present_0) {
        e = Gather(words, input_ids) p = Gather(places, position_ids) h = Add(e, p)
        present_0 = Concat<axis = 1>(past_0, h) k = Transpose<perm = [0, 2, 1]>(present_0) s = MatMul(h, k)
        m = Cast<to = 1>(attention_mask) t = Mul(s, m) a = Softmax(t) v = MatMul(a, present_0)
        logits = MatMul(v, head) }"""
    shapes = {"words": (20, 8), "places": (99, 8), "head": (8, 20)}
    return model_of(text, **{name: rng.random(shape, np.float32) - 0.5 for name, shape in shapes.items()})


def results_of(model, backends=("numpy", "onnxruntime"), **request):
    suite = open_model(ModelRequest(model if isinstance(model, Path) else save(model), **request))
    return run_suite(select(suite, Selection()), backends, options=RunOptions(jobs=1)).results


def whole(results):
    return {result.status for result in results if result.case == "whole_model"}


def problems(results):
    return [(r.case, r.backend, r.message) for r in results if r.status not in ("pass", "skipped")]
