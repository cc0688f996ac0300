import numpy as np
import pytest

from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def draw(*shapes):
    rng = np.random.default_rng(2)
    return [rng.uniform(-1, 1, shape) for shape in shapes]


@pytest.mark.parametrize(("causal", "left", "right"), [(0, -1, -1), (1, -1, -1), (1, 1, -1), (0, 0, 1)])
def test_grouped_heads_attend_to_their_window_of_the_unpadded_keys(causal, left, right):
    q, k, v = draw((2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 2))
    lengths, expected = np.array([5, 2]), np.zeros((2, 4, 3, 2))
    for n, head, i in np.ndindex(2, 4, 3):
        at = i + lengths[n] - 3
        first, last = at - left if left >= 0 else 0, at if causal else at + right if right >= 0 else 9
        if keys := [j for j in range(lengths[n]) if first <= j <= last]:
            weights = np.exp(k[n, head // 2, keys] @ q[n, head, i] / np.sqrt(5))
            expected[n, head, i] = weights @ v[n, head // 2, keys] / weights.sum()
    windows = {"left_window_size": left, "right_window_size": right}
    y = run_op("Attention", q, k, v, None, None, None, lengths, is_causal=causal, **windows)
    np.testing.assert_allclose(y, expected, atol=1e-12)


def test_the_raw_scores_come_before_the_softcap():
    q, k, v = draw((1, 1, 2, 3), (1, 1, 4, 3), (1, 1, 4, 3))
    raw = run_op("Attention", q, k, v, outputs=4, softcap=0.25, scale=2.0)[3]
    np.testing.assert_allclose(raw, 2 * q @ k.swapaxes(2, 3))


def test_a_short_mask_is_padded_from_version_24_and_broadcast_before():
    q, k, v = draw((1, 1, 1, 3), (1, 1, 4, 3), (1, 1, 4, 3))
    mask = np.ones((1, 1), bool)
    np.testing.assert_allclose(run_op("Attention", q, k, v, mask, opset=24), v[:, :, :1])
    np.testing.assert_allclose(run_op("Attention", q, k, v, mask, opset=23), run_op("Attention", q, k, v))


def test_heads_that_do_not_divide_are_refused():
    with pytest.raises(InvalidModelError, match="3 query heads are not a multiple of 2"):
        run_op("Attention", *draw((1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)))


@pytest.mark.parametrize(("rows", "groups", "used"), [(1, 8, 8), (7, 3, 3), (40, 5, 1), (33, 9, 4)])
def test_grouped_matmul_holds_for_any_routing(rows, groups, used):
    x, weights, bias = draw((rows, 4), (groups, 4, 3), (groups, 3))
    chosen = groups - 1 - np.random.default_rng(3).integers(0, used, (rows, 2))
    expected = np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen]
    np.testing.assert_allclose(run_op("GroupedMatMul", x, weights, chosen, bias), expected, atol=1e-12)


def test_a_negative_group_does_not_count_from_the_end():
    with pytest.raises(InvalidModelError, match="group index is outside 0 to 1"):
        run_op("GroupedMatMul", *draw((1, 4), (2, 4, 3)), np.array([[-1]]))


def test_causal_convolution_in_chunks_equals_one_pass():
    x, weight = (value.astype(np.float32) for value in draw((2, 3, 7), (3, 1, 3)))
    whole, _ = run_op("CausalConvWithState", x, weight, outputs=2, dilation=2)
    state, pieces = None, []
    for chunk in np.split(x, [1, 1, 3], 2):
        piece, state = run_op("CausalConvWithState", chunk, weight, None, state, outputs=2, dilation=2)
        pieces.append(piece)
    np.testing.assert_allclose(np.concatenate(pieces, 2), whole, atol=1e-6)
