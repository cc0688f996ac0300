"""Each allowance lets through the honest kernel that needs it, and not the wrong one beside it."""

import numpy as np
import pytest

from tests.microsoft.support import allows, codes, expected, floats, run


def test_fused_conv_is_allowed_all_that_conv_is():
    x, w = floats(1, 8, 12, 12), floats(4, 8, 3, 3)
    plain = expected("Conv", x, w, domain="")[1]
    fused = expected("FusedConv", x, w, activation="Relu")[1]
    positive = plain.outputs[0] > 0.1
    np.testing.assert_allclose(fused.allowances[0][positive], plain.allowances[0][positive], rtol=1e-3)


def in_int8_blocks(a):
    blocks = a.reshape(-1, 32)
    steps = np.abs(blocks).max(1, keepdims=True) / 127
    return (np.rint(blocks / steps) * steps).reshape(a.shape)


@pytest.mark.parametrize(
    ("level", "coarsened"), [(2, lambda a: a.astype(np.float16).astype(np.float32)), (4, in_int8_blocks)]
)
def test_an_accuracy_level_allows_its_type_and_no_level_does_not(level, coarsened):
    a, rest = floats(16, 1024) ** 3, (codes(64, 32, 16), floats(64, 32))
    sizes = {"K": 1024, "N": 64, "block_size": 32}
    answer = run("MatMulNBits", coarsened(a), *rest, **sizes)
    loose = expected("MatMulNBits", a, *rest, **sizes, accuracy_level=level)[1]
    assert allows(loose, answer)
    assert not allows(loose, answer * 1.1)
    assert not allows(expected("MatMulNBits", a, *rest, **sizes)[1], answer)


def test_a_quantised_sum_may_go_either_way_only_at_a_tie():
    half, one, zero = np.float32(0.5), np.float32(1), np.uint8(0)
    x = np.arange(8, dtype=np.uint8)
    data_set = expected("QLinearAdd", x, half, zero, x, one, zero, one, zero)[1]
    assert (data_set.allowances[0] > 0).tolist() == [False, True] * 4


@pytest.mark.parametrize("rounding", [np.floor, np.ceil])
def test_dynamic_quantising_may_send_every_tie_one_way(rounding):
    pixels = np.arange(256, dtype=np.float32).reshape(4, 64)
    a, b = (pixels - 127.5) / 127.5, codes(64, 5)
    data_set = expected("DynamicQuantizeMatMul", a, b, np.float32(1))[1]
    assert allows(data_set, rounding(pixels - 127.5) / 127.5 @ b)


def test_dynamic_quantising_may_not_be_left_out():
    a, b = floats(4, 64), codes(64, 5)
    assert not allows(expected("DynamicQuantizeMatMul", a, b, np.float32(1))[1], a @ b)


def test_a_quantised_lstm_may_quantise_each_sequence_of_a_batch_apart():
    x = np.repeat(floats(2, 1, 4), 3, 1)  # so that X has one range, however the batch is cut
    hidden = floats(1, 3, 8) * np.float32([[1], [0.5], [0.1]])
    grid = [np.float32([0.004]), np.uint8([128])] * 2

    def inputs(rows):
        return x[:, rows], codes(1, 4, 32), codes(1, 8, 32), None, None, hidden[:, rows], None, None, *grid

    apart = np.concatenate([run("DynamicQuantizeLSTM", *inputs([row])) for row in range(3)], 2)
    data_set = expected("DynamicQuantizeLSTM", *inputs([0, 1, 2]))[1]
    assert np.abs(apart - data_set.outputs[0]).max() > 1e-4
    assert allows(data_set, apart)


def test_a_tie_in_a_quantised_lstms_state_may_move_all_four_gates_at_once():
    hidden = np.float32([[[-1, 1.55, 0.205, *[0] * 61]]])  # in steps of 0.01
    grid = [np.float32([0.004]), np.uint8([128])] * 2
    weights = floats(1, 1, 4), codes(1, 4, 256), codes(1, 64, 256), None, None
    data_set = expected("DynamicQuantizeLSTM", *weights, hidden, floats(1, 1, 64), None, *grid)[1]
    for neighbour in (0.2, 0.21):
        hidden = np.where(np.arange(64) == 2, np.float32(neighbour), hidden)
        assert allows(data_set, run("DynamicQuantizeLSTM", *weights, hidden, data_set.inputs[4], None, *grid))


def test_fast_gelu_may_use_the_coefficients_as_its_description_prints_them():
    x = np.linspace(-4, 4, 99)
    data_set = expected("FastGelu", x)[1]
    assert allows(data_set, 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)))
    assert not allows(data_set, run("Gelu", x))


def test_a_cache_is_not_scored_past_its_last_token():
    new, past = floats(1, 1, 8), floats(1, 1, 5, 8)
    inputs = new, new, new, past, past, np.int32([2]), np.int32(3)
    data_set = expected("GroupQueryAttention", *inputs, outputs=3, num_heads=1, kv_num_heads=1)[1]
    assert data_set.allowances[1][0, 0, :, 0].tolist() == [0, 0, 0, np.inf, np.inf]


def test_a_token_is_not_scored_if_two_experts_tie_for_it():
    logits = np.float32([[1, 1, 0], [2, 1, 1]])
    data_set = expected("MoE", floats(2, 4), logits, floats(3, 5, 4), None, floats(3, 4, 5))[1]
    assert np.isinf(data_set.allowances[0][:, 0]).tolist() == [True, False]


@pytest.mark.parametrize("op", ["MatMulIntegerToFloat", "QGemm"])
@pytest.mark.parametrize(("inner", "zero"), [(6, 128), (531, 128), (531, 0)])
def test_an_8_bit_product_may_dequantise_first(op, inner, zero):
    a, b, scale, zero = codes(20, inner), codes(inner, 30), np.float32(0.0123), np.uint8(zero)
    inputs = (a, scale, zero, b, scale, zero) if op == "QGemm" else (a, b, scale, scale, zero, zero)
    left, right = ((x.astype(np.float32) - zero) * scale for x in (a, b))
    answer, data_set = sum(map(np.outer, left.T, right)), expected(op, *inputs)[1]
    assert allows(data_set, answer)
    assert not allows(data_set, answer + 50 * scale * scale)
