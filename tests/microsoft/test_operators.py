"""What onnxruntime cannot witness, held to a form that it can. Also invalid nodes, and loading."""

import subprocess
import sys

import numpy as np
import pytest

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.describe import describe
from opcheck.support.errors import InvalidModelError, UnsupportedError
from tests.engine.support import run_op
from tests.microsoft.support import DOMAIN, codes, expected, floats, run

HEADS = {"num_heads": 2, "kv_num_heads": 1}


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


def test_packed_queries_keys_and_values_are_the_separate_ones():
    packed = floats(2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, part].reshape(2, 3, 8) for part in range(3))
    separate = run("MultiHeadAttention", q, k, v, num_heads=2)
    close(run("MultiHeadAttention", packed, num_heads=2), separate)
    close(run("MultiHeadAttention", q, packed[:, :, :, 1:], num_heads=2), separate)


def test_attention_with_a_shared_buffer_reads_only_the_tokens_that_it_holds():
    inputs, past = (floats(2, 1, 6), floats(6, 24), floats(24), None), floats(2, 2, 2, 5, 4)
    y, present = run("Attention", *inputs, past[..., :2, :], num_heads=2, outputs=2)
    settings = {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 2}
    shared = run("Attention", *inputs, past, None, np.int32(2), **settings)
    close(shared[0], y)
    close(shared[1][..., :3, :], present)


def test_norm_weights_normalise_each_head_of_queries_and_keys():
    q, k, gains = floats(1, 3, 16), floats(1, 3, 8), floats(2, 8)
    rest = k[:, ::-1], None, None, np.int32([2]), np.int32(3)

    def normalised(x, gain):
        return run_op("RMSNormalization", x.reshape(-1, 8), gain, epsilon=1e-6).reshape(x.shape)

    fused = run("GroupQueryAttention", q, k, *rest, *[None] * 7, *gains, **HEADS)
    close(fused, run("GroupQueryAttention", normalised(q, gains[0]), normalised(k, gains[1]), *rest, **HEADS))


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_decoding_token_by_token_gives_what_one_prompt_does(target):
    tokens, angles = floats(1, 5, 32), (floats(5, 4), floats(6, 4)[1:])
    settings = {**HEADS, "do_rotary": 1, "local_window_size": 3, "outputs": 3, "target": target}

    def step(new, cache, total):
        lengths = np.int32([total - 1]), np.int32(total)
        return run("GroupQueryAttention", new, None, None, *cache, *lengths, *angles, **settings)

    whole = step(tokens, (None, None), 5)[0]
    cache = [np.full((1, 1, 5, 8), np.nan, np.float32)] * 2  # a buffer that nothing has written to
    for place in range(5):
        y, *cache = step(tokens[:, place : place + 1], cache, place + 1)
        close(y[:, 0], whole[:, place])


def test_the_three_layouts_of_swiglu_agree():
    x, logits, both, down = floats(3, 6), floats(3, 4), floats(4, 10, 6), floats(4, 6, 5)
    gate, up = both[:, 0::2], both[:, 1::2]
    settings = {"k": 2, "activation_type": "swiglu"}
    interleaved = run("MoE", x, logits, both, None, down, swiglu_fusion=1, **settings)
    joined = np.concatenate([gate, up], 1)
    close(run("MoE", x, logits, joined, None, down, swiglu_fusion=2, **settings), interleaved)
    close(run("MoE", x, logits, gate, None, down, None, up, **settings), interleaved)
    close(run("MoE", x, logits, gate, None, down, None, up, k=2, activation_type="silu"), interleaved)


def test_float_and_flat_zero_points_are_the_packed_ones():
    a, b, scales, zeros = floats(2, 32), codes(3, 2, 16), floats(3, 2), codes(3, 2)
    sizes = {"K": 32, "N": 3, "bits": 8, "block_size": 16}
    packed = run("MatMulNBits", a, b, scales, zeros, **sizes)
    close(run("MatMulNBits", a, b, scales, zeros.astype(np.float32), **sizes), packed)
    close(run("MatMulNBits", a, b, scales.ravel(), zeros.ravel(), **sizes), packed)
    close(run("MatMulNBits", a, b, scales, zeros, np.arange(32, dtype=np.int32) // 16, **sizes), packed)


def test_simplified_layer_normalization_runs_in_the_default_domain_and_is_reported_outside_it():
    x, scale = floats(2, 8), floats(8)
    close(run_op("SimplifiedLayerNormalization", x, scale, opset=14), run_op("RMSNormalization", x, scale))
    model, data_set = expected("SimplifiedLayerNormalization", x, scale, domain="")
    described = describe(Case("test_norm", model, [data_set]))
    assert (described.domain, described.version) == (DOMAIN, 1)


X = floats(1, 2, 16)
NEW = X, X[..., :8], X[..., :8], None, None


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GroupQueryAttention", (*NEW, np.int32([2]), np.int32(2)), HEADS, "below total_sequence_length"),
        ("GroupQueryAttention", (*NEW, np.int32([3]), np.int32(4)), HEADS, "more cached tokens"),
        ("GroupQueryAttention", (*NEW, np.int32([1]), np.int32(2)), HEADS | {"do_rotary": 1}, "cos_cache"),
        ("MultiHeadAttention", (X, X, X), {"num_heads": 3}, "number of heads that divides 16"),
        ("MatMulNBits", (X, codes(3, 1, 8), floats(3)), {"K": 16, "N": 3, "block_size": 24}, "power of two"),
        ("MatMulNBits", (X, codes(3, 1, 9), floats(3)), {"K": 16, "N": 3, "block_size": 16}, "input B"),
        ("RotaryEmbedding", (X, np.int64([2]), floats(3, 4), floats(3, 4)), {}, "out of range"),
        ("FusedConv", (X, floats(1, 2, 3)), {"activation": "Clip"}, "needs 2 activation_params"),
        ("FusedGemm", (X[0], X[0].T), {"activation": "Gelu"}, "must be one of"),
        ("QLinearConcat", (np.float32(1), np.uint8(0), codes(2)), {"axis": 0}, "each piece needs"),
    ],
)
def test_an_invalid_node_is_refused_with_its_cause(op, inputs, attributes, message):
    with pytest.raises(InvalidModelError, match=message):
        run(op, *inputs, **attributes)


def test_what_nothing_defines_is_unsupported():
    with pytest.raises(UnsupportedError, match="do_rotary"):
        run("Attention", X, floats(16, 24), num_heads=2, do_rotary=1)


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def test_the_matrix_suite_of_other_operators_does_not_import_the_domain(tmp_path):
    code = """
import sys
from opcheck.runner.suites import open_suite
assert open_suite("matrix", ops=["Not"]).index
assert not {"opcheck.microsoft", "opcheck.ngraph", "onnxruntime"} & sys.modules.keys()
"""
    assert python(code, tmp_path).stderr == ""


def test_a_plugin_that_defines_a_shipped_operator_again_is_the_one_named(tmp_path):
    (tmp_path / "opcheck.toml").write_text('plugins = ["mine.py"]')
    (tmp_path / "mine.py").write_text(
        "from opcheck.plugin import FLOATS, Domain\n"
        'Domain("com.microsoft").operator("Gelu", inputs={"X": "T"}, outputs={"Y": "T"}, types={"T": FLOATS})'
        "(lambda x: x)"
    )
    error = python("from opcheck.spec import schemas; schemas.versions('other', 'Op')", tmp_path).stderr
    assert "cannot load the plugin mine.py" in error
    assert "com.microsoft.Gelu-1 is already defined, in opcheck.microsoft" in error
