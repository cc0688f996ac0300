"""Large products and convolutions on the CPU, with what is fused after them, against `numpy`."""

import numpy as np
import pytest

from opcheck.engine.ops.convolution import conv, conv_transpose
from opcheck.engine.ops.language_models import grouped_matmul
from opcheck.engine.ops.linalg import centred, rounded_product
from opcheck.engine.ops.quantization import dequantize_linear, quantize_linear
from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.tensor import concat, constant, where
from opcheck.spec.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8
from tests.engine.support import run_tensors


def eager_target():
    return CompiledTarget("c", CpuDevice(threads=3, tuned_from=16))


def whole(rng, shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def any_bytes(rng, shape, dtype):
    return rng.integers(0, 256, shape).astype(np.uint8).view(dtype)


def assert_same(program, *arrays, target=None, tolerance=0):
    got, wanted = (
        run_tensors(program, *arrays, target=target or eager_target()),
        run_tensors(program, *arrays),
    )
    for own, right in zip(got, wanted, strict=True):
        assert (own.shape, own.dtype) == (right.shape, right.dtype)
        assert np.abs(own - right.astype(np.float64)).max() <= tolerance * np.abs(right).max()


def geometry(rng, rank, kernel):
    plain = rng.random() < 0.5
    return {
        "kernel_shape": None,
        "strides": [1] * rank if plain else rng.integers(1, 4, rank).tolist(),
        "dilations": rng.choice([1, 1, 1, 2, 3], rank).tolist(),
        "pads": [int(rng.integers(0, size)) for size in kernel * 2],
        "auto_pad": "NOTSET",
    }


def convolution(rng):
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel = rng.choice([[1, 2, 3, 5, 7, 11], [1, 2, 3, 3, 3, 5], [1, 2, 3]][rank - 1], rank).tolist()
    group, channels, filters = [(1, 3, 17), (1, 33, 70), (1, 48, 32), (3, 5, 9), (19, 1, 1), (1, 20, 2)][
        rng.integers(6)
    ]
    image = [3 * size + int(rng.integers(0, [90, 12, 3][rank - 1])) for size in kernel]
    x = (int(rng.integers(1, 3)), group * channels, *image)
    return x, (group * filters, channels, *kernel), {"group": group, **geometry(rng, rank, kernel)}


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_are_right_in_either_layout(seed):
    rng = np.random.default_rng(seed)
    x, w, attributes = convolution(rng)
    x, w = whole(rng, x), whole(rng, w)
    bias = whole(rng, len(w))

    def program(x, channels_last, fed):
        y = conv(channels_last.moveaxis(-1, 1), constant(w), constant(bias), **attributes).maximum(0)
        return conv(x, fed, **attributes), concat([y, y.max(-1, keepdims=True) - y], 1)

    assert_same(program, x, np.moveaxis(x, 1, -1).copy(), w, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_transposed_convolutions_are_right(seed):
    rng = np.random.default_rng(seed)
    x, w, attributes = convolution(rng)
    x, w = whole(rng, (x[0], w[0], *x[2:])), whole(rng, w)
    extra = [int(rng.integers(stride)) for stride in attributes["strides"]]
    attributes |= {"dilations": None, "output_padding": extra, "output_shape": None}
    assert_same(lambda x: [conv_transpose(x, constant(w), **attributes)], x, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(14))
def test_convolutions_of_bytes_are_exact(seed):
    rng = np.random.default_rng(seed)
    x, w, attributes = convolution(rng)
    left, right = rng.choice([np.int8, np.uint8], 2)
    x, w = any_bytes(rng, x, left), any_bytes(rng, w, right)
    w_zero = any_bytes(rng, (len(w) if seed % 2 else 1, *[1] * (w.ndim - 1)), right)

    def program(x, zero):
        image = x.moveaxis(-1, 1) if seed % 3 else x
        return [conv(centred(image, zero), centred(constant(w), constant(w_zero)), **attributes)]

    assert_same(program, np.moveaxis(x, 1, -1).copy() if seed % 3 else x, any_bytes(rng, 1, left).reshape(()))


@pytest.mark.parametrize("seed", range(12))
def test_products_of_bytes_are_exact_whatever_the_zero_points(seed):
    rng = np.random.default_rng(seed)
    (m, k, n), (left, right) = rng.integers(1, 150, 3), rng.choice([np.int8, np.uint8], 2)
    stack = [(), (2,)][seed % 2]
    a, b = any_bytes(rng, (2, m, k), left), any_bytes(rng, (*stack, k, n), right)
    # One that changes along the depth cannot come out of the sum.
    a_zero = any_bytes(rng, [(1,), (m, 1), (k,)][seed % 3], left)
    b_zero = any_bytes(rng, [(1,), (n,), (1,), (k, 1)][seed % 4], right)

    def program(a, a_zero, fed, fed_zero):
        stored = centred(constant(b), constant(b_zero))
        scaled = (
            centred(a, a_zero).to(FLOAT64) * 0.5,
            stored.to(FLOAT64) * constant(2.0 ** (np.arange(n) % 3)),
        )
        return centred(a, a_zero) @ centred(fed, fed_zero), centred(a, None) @ stored, scaled[0] @ scaled[1]

    assert_same(program, a, a_zero, b, b_zero)


@pytest.mark.parametrize(
    ("channels", "dtype"), [(16, np.uint8), (24, np.int8), (67, np.uint8), (130, np.int8)]
)
def test_a_quantised_block_is_exact_and_keeps_its_images_in_bytes(channels, dtype):
    rng = np.random.default_rng(channels)
    x, zero = any_bytes(rng, (2, 8, 9, 11), dtype), any_bytes(rng, 1, dtype).reshape(())

    weights = [any_bytes(rng, (channels, inputs, 3, 3), np.int8) for inputs in (8, 8, 1)]
    scales = np.float32(2.0 ** rng.integers(-9, -7, channels))

    def program(x):
        grid = constant(np.float32(0.5)), constant(zero)

        def layer(x, w, group=1):
            w = dequantize_linear(constant(w), constant(scales), axis=0)
            return quantize_linear(conv(dequantize_linear(x, *grid), w, group=group, pads=[1] * 4), *grid)

        branches = layer(x, weights[0]), layer(layer(x, weights[1]), weights[2], channels)
        return [quantize_linear(sum(dequantize_linear(each, *grid) for each in branches), *grid)]

    target = eager_target()
    assert_same(program, x, target=target)
    per_run = [
        kernel for source in target.sources() for kernel in source.split("void kernel") if "_bytes(" in kernel
    ]
    assert per_run and not any("f32 *restrict out" in kernel for kernel in per_run)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_that_a_loop_holds_in_32_bits_still_wrap_and_saturate(dtype):
    rng = np.random.default_rng(0)
    x, y = (
        any_bytes(rng, (5, 83), dtype),
        np.float32(rng.choice([np.nan, -1e9, -200, -3.5, 99, 300], (5, 83))),
    )

    def program(x, y):
        other = INT8 if x.dtype is UINT8 else UINT8
        steps = [
            x.bitcast(other),
            x.cast(other),
            x ^ 77,
            x + x,
            (x.cast(INT32) * 3).cast(other),
            y.cast(x.dtype),
        ]
        floats = [step.to(FLOAT32) + y for step in [*steps, where(y > 0, x, steps[-1])]]
        return [each.cast(x.dtype) for each in floats] + [each.cast(INT32) for each in floats]

    assert_same(program, x, y)


def test_the_extreme_bytes_do_not_saturate(compiled):
    a, b = np.full((9, 4000), 255, np.uint8), np.full((4000, 20), -128, np.int8)
    got = run_tensors(lambda a, b: centred(a, None) @ centred(b, None), a, b, target=compiled)
    assert (got == -128 * 255 * 4000).all()


@pytest.mark.parametrize("scales", [(2.0**115, 2.0**-110), (2.0**-110, -(2.0**115))])
def test_a_vast_scale_that_the_other_makes_up_for_does_not_overflow(scales):
    rng = np.random.default_rng(0)
    a, b = any_bytes(rng, (9, 200), np.uint8), any_bytes(rng, (200, 20), np.int8)
    assert_same(lambda a, b, s, t: [(a.to(FLOAT32) * s) @ (b.to(FLOAT32) * t)], a, b, *np.float32(scales))


@pytest.mark.parametrize("seed", range(12))
def test_what_follows_a_product_is_right(seed):
    rng = np.random.default_rng(seed)
    (m, k, n), dtype = rng.integers(1, 170, 3), [np.float32, np.float64, np.float16, np.int32][seed % 4]
    a, b, c = whole(rng, (3, m, k), dtype), whole(rng, (3, k, n), dtype), whole(rng, (3, m, n), dtype)

    def program(a, b, c):
        shared = a @ b + c
        return (
            (a @ b).moveaxis(0, 1) + c.moveaxis(0, 1)[:1],
            concat([(a @ b[0]).maximum(c), shared], -1),
            shared - shared.max(-1, keepdims=True),
            (a @ b - a.flip(1) @ b.transposed().materialize().transposed()).transposed(),
            (a @ b)[:, ::2].flip(-1),
        )

    assert_same(program, a, b, c)


@pytest.mark.parametrize("rows", [2, 5, 150])
@pytest.mark.parametrize(("heads", "width"), [(1, 70), (1, 256), (4, 32), (3, 64), (2, 200)])
def test_sums_that_need_no_finishing_land_in_their_places(rows, heads, width):
    rng = np.random.default_rng(0)
    a, b, stack = whole(rng, (2, rows, 40)), whole(rng, (40, heads * width)), whole(rng, (2, 40, width))

    def program(a, stack):
        split = (a @ constant(b)).reshape((2, rows, heads, width)).moveaxis(2, 1)
        return a @ constant(b), split, a @ stack, (a @ stack).moveaxis(0, 1)

    assert_same(program, a, stack)


def test_tiles_of_one_row_or_one_column_are_right():
    rng = np.random.default_rng(0)
    a, b = whole(rng, (145, 40)), whole(rng, (40, 257))
    assert_same(lambda a: [a[:m] @ constant(b[:, :n].copy()) + 1 for m in (1, 145) for n in (65, 257)], a)


def test_a_layer_with_bias_residual_and_activation_is_one_launch():
    rng = np.random.default_rng(0)
    x, w, bias = whole(rng, (64, 96)), whole(rng, (96, 96)), whole(rng, 96)
    target = eager_target()
    run_tensors(lambda x, w, bias: (x @ w + bias + x).tanh().to(FLOAT32), x, w, bias, target=target)
    assert target.launches == 1


@pytest.mark.parametrize(("image", "kernel"), [((30, 30), (3, 3)), ((900,), (7,)), ((900,), (3,))], ids=str)
def test_a_large_convolution_takes_winograd_s_way(image, kernel):
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal((1, 64, *image), np.float32),
        rng.standard_normal((64, 64, *kernel), np.float32),
    )
    got, wanted = (run_tensors(lambda x: conv(x, constant(w)), x, target=name) for name in ("c", "numpy"))
    assert np.abs(got - wanted).max() < 1e-5 * np.abs(wanted).max()
    x[(0, 0, *[13] * len(image))] = np.nan  # which only a transform spreads beyond its windows
    spoilt = np.isnan(run_tensors(lambda x: conv(x, constant(w)), x, target="c")[0, 0])
    assert spoilt.sum() > np.prod(kernel)


@pytest.mark.parametrize(("image", "kernel"), [((30, 30), (3, 3)), ((900,), (7,))], ids=str)
@pytest.mark.parametrize(
    ("pixel", "weight"), [(3e38, 1e-3), (1e-3, 3e38), (1e18, 1e18), (1e-37, 1), (1, 1e-37)]
)
def test_winograd_s_way_reaches_both_ends_of_the_range(image, kernel, pixel, weight):
    rng = np.random.default_rng(0)
    x = np.float32(pixel * rng.choice([-1, 1], (1, 64, *image)))
    w = np.float32(weight * rng.choice([-1, 1], (64, 64, *kernel)))
    x[:, :, :8], w[:8] = pixel, weight / 4
    got, wanted = (run_tensors(lambda x: conv(x, constant(w)), x, target=name) for name in ("c", "numpy"))
    # Each of the sum's products may be flushed to zero.
    flushed = np.sqrt(w[0].size) * np.finfo(np.float32).tiny
    assert np.abs(got - wanted).max() < 1e-5 * np.abs(wanted).max() + flushed


def test_a_vast_row_times_weights_in_few_bits_does_not_overflow():
    codes, scale = np.full((64, 64), 100, np.int8), np.float32(2**-14)
    assert_same(
        lambda a: [a @ (constant(codes).to(FLOAT32) * constant(scale))], np.full((1, 64), 2**126, "f")
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_row_times_weights_in_few_bits_is_right_and_never_expands_them(seed):
    rng = np.random.default_rng(seed)
    (blocks, n), dtype = rng.integers(2, 90, 2), [np.uint8, np.int8][seed % 2]
    codes, scales = (
        any_bytes(rng, (n, blocks, 16), dtype),
        np.float32(2.0 ** rng.integers(-2, 2, (n, blocks, 1))),
    )
    zeros = whole(rng, [(n, blocks, 1), ()][seed // 4])

    def program(a):
        steps = constant(codes) & 15 if seed % 4 == 0 else constant(codes)
        return [a @ ((steps.to(FLOAT32) - constant(zeros)) * constant(scales)).flatten(1).transposed()]

    target = eager_target()
    assert_same(program, whole(rng, (1 + seed % 3 // 2, blocks * 16)), target=target)
    assert "opcheck_multiply" not in "".join(target.sources())


@pytest.mark.parametrize("group", [1, 2])
def test_a_transposed_convolution_whose_windows_do_not_overlap_is_right(group):
    rng = np.random.default_rng(0)
    x, w = whole(rng, (2, 6, 9, 11)), whole(rng, (6, 5, 2, 3))
    attributes = dict.fromkeys(["kernel_shape", "dilations", "pads", "output_padding", "output_shape"])
    attributes |= {"group": group, "strides": [2, 3], "auto_pad": "NOTSET"}
    assert_same(lambda x: [conv_transpose(x, constant(w), **attributes)], x)


@pytest.mark.parametrize("seed", range(20))
def test_convolutions_with_few_filters_in_a_group_are_exact_and_keep_nan_in_its_windows(seed):
    rng = np.random.default_rng(seed)
    kinds = [(1, 1, 1), (1, 45, 3), (5, 4, 4), (3, 2, 7), (4, 1, 11), (16, 1, 1), (37, 1, 1)]
    group, channels, filters = kinds[seed % len(kinds)]
    rank = 2 if group > 8 else int(rng.integers(1, 3))
    kernel = rng.choice([5, 5, 6, 7] if group > 8 else [2, 3, 3, 5], rank).tolist()
    image = rng.integers(19, [[3000], [70, 70], [24, 300]][rank - 1 + (rank > 1) * (seed % 2)]).tolist()
    x, w = whole(rng, (2, group * channels, *image)), whole(rng, (group * filters, channels, *kernel))
    x.flat[rng.integers(x.size, size=3)] = np.nan
    attributes, target = {"group": group, **geometry(rng, rank, kernel)}, eager_target()

    def program(x):
        return conv(x, constant(w), **attributes)

    np.testing.assert_array_equal(run_tensors(program, x, target=target), run_tensors(program, x))
    assert "opcheck_convolve_" in "".join(target.sources())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 40, 70), (130, 33, 7), (9, 801, 129)])
def test_each_row_meets_the_matrices_of_its_own_groups(dtype, rows, depth, width):
    rng = np.random.default_rng(0)
    x, w = whole(rng, (rows, depth), dtype), whole(rng, (5, depth, width), dtype)
    groups = rng.choice([0, 0, 0, 2, 4], (rows, 2))

    def program(x, groups, fed):
        stored = constant(w).transposed()
        return grouped_matmul(x, stored, groups, transB=1), grouped_matmul(x, fed, groups, transB=0)

    for got in run_tensors(program, x, groups, w, target=eager_target()):
        np.testing.assert_array_equal(got, np.einsum("rd,rkdw->rkw", x, w[groups], dtype=float).astype(dtype))


@pytest.mark.parametrize("seed", range(12))
def test_a_shallow_convolution_writes_its_result_channels_first(seed):
    rng = np.random.default_rng(seed)
    dtype, filters = [np.float32, np.float64, np.int32][seed % 3], int(rng.choice([9, 16, 50, 64, 131]))
    image = [[int(rng.integers(520, 7000))], rng.integers(27, 70, 2).tolist()][seed % 2]
    x, w = (
        whole(rng, (1 + seed % 4 // 2, 3, *image), dtype),
        whole(rng, (filters, 3, *[3] * len(image)), dtype),
    )
    bias = whole(rng, filters, dtype)

    def program(x, fed):
        y = conv(x, fed if seed > 8 else constant(w), constant(bias))
        return [y.maximum(0) + x[:, :1, *[slice(2, None)] * len(image)] if seed % 5 else y]

    assert_same(program, x, w, target=(target := eager_target()))
    last = target.sources()[-1].split("void kernel")[-1]
    assert "opcheck_multiply" in last


@pytest.mark.parametrize("seed", range(14))
def test_large_depthwise_filters_and_wide_groups_are_exact_on_images_in_planes(seed):
    rng = np.random.default_rng(seed)
    group, channels, filters = (int(rng.integers(16, 40)), 1, 1) if seed > 3 else (3, 10, 11 + 7 * seed)
    kernel = rng.choice([5, 5, 7, 6], 2).tolist()
    image = [3 * size + int(rng.integers(0, 50)) for size in kernel] if seed % 4 else kernel
    x, w = whole(rng, (2, group * channels, *image)), whole(rng, (group * filters, channels, *kernel))
    attributes = geometry(rng, 2, kernel) | ({} if seed % 4 else {"dilations": None})
    assert_same(lambda x: [conv(x, constant(w), group=group, **attributes)], x)


@pytest.mark.parametrize("rows", [17, 32, 50])
def test_a_few_rows_times_a_large_transposed_matrix_are_right(rows):
    rng = np.random.default_rng(0)
    assert_same(lambda a, b: [a @ b.transposed() + 1], whole(rng, (rows, 300)), whole(rng, (270, 300)))


@pytest.mark.parametrize("seed", range(16))
def test_a_product_that_may_round_its_rows_rounds_them_to_the_nearest_step(seed):
    rng, target = np.random.default_rng(seed), eager_target()
    (blocks, n), size, rows = rng.integers(2, 140, 2), int(rng.choice([16, 32, 128])), 1 + seed % 9
    codes, scales = any_bytes(rng, (n, blocks, size), np.uint8), 2.0 ** rng.integers(-2, 2, (n, blocks, 1))
    zeros, mask = whole(rng, [(n, blocks, 1), ()][seed // 8]), [15, 255][seed % 2]
    steps = 2.0 ** rng.integers(-3, 3, (rows, blocks, 1)) * (rng.random((rows, blocks, 1)) < 0.9)
    grid = rng.integers(-126, 127, (rows, blocks, size)) + rng.uniform(-0.4, 0.4, (rows, blocks, size))
    grid[..., 3] = -127

    def program(a):
        weights = ((constant(codes) & mask).to(FLOAT32) - constant(zeros)) * constant(np.float32(scales))
        return rounded_product(a, weights.flatten(1).transposed(), size)

    got = run_tensors(program, np.float32(grid * steps).reshape(rows, -1), target=target)
    left = (grid.round() if target.device.multiplies_bytes else grid) * steps
    wanted = np.einsum("mbk,nbk->mn", left, ((codes & mask) - zeros) * scales)
    assert np.abs(got - wanted).max() < 1e-5 * np.abs(wanted).max()


@pytest.mark.parametrize("seed", range(10))
def test_a_convolution_writes_into_the_padding_of_the_next(seed):
    rng = np.random.default_rng(seed)
    x, w, attributes = convolution(rng)
    w, first = whole(rng, w), whole(rng, (x[1], 12, *[1] * (len(x) - 2)))

    def program(x):
        y = conv(x.moveaxis(-1, 1), constant(first)).maximum(-9)
        return [conv(y, constant(w), **attributes), *[y] * (seed % 3 == 0)]

    assert_same(program, whole(rng, (x[0], *x[2:], 12)), tolerance=1e-5)


@pytest.mark.parametrize("widths", [[(0, 0), (1, 3)], [(2, 0), (0, 0)], [(60, 1), (0, 2)]], ids=str)
def test_a_padded_product_has_its_fill_on_every_side(widths):
    rng = np.random.default_rng(0)
    a, b = whole(rng, (50, 40)), whole(rng, (40, 70))
    assert_same(lambda a, fill: [(a @ constant(b) + 1).pad(widths, fill)], a, np.float32(7).reshape(()))


@pytest.mark.parametrize("pads", [[0] * 4, [1, 0, 2, 1]], ids=str)
def test_a_strided_pointwise_convolution_of_a_large_image_is_right(pads):
    rng = np.random.default_rng(0)
    x, w = whole(rng, (2, 20, 61, 70)), whole(rng, (24, 10, 1, 1))
    assert_same(lambda x: [conv(x, constant(w), group=2, strides=[2, 3], pads=pads)], x)
