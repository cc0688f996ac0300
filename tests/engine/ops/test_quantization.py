import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from opcheck.engine.ops.gguf import FORMATS
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op

ONE = np.float32(1)


def test_huge_values_saturate():
    x = np.float32([1e30, -1e30, np.inf, -np.inf, 3e9])
    assert run_op("QuantizeLinear", x, ONE, np.int8(1)).tolist() == [127, -128, 127, -128, 127]


def test_ties_go_to_even_before_the_zero_point_is_added():
    assert run_op("QuantizeLinear", np.float32([0.5, 1.5, 2.5]), ONE, np.uint8(1)).tolist() == [1, 3, 3]


def test_precision_sets_the_type_of_the_division():
    x = np.float32([2049])
    assert run_op("QuantizeLinear", x, ONE, np.int16(0)) == 2049
    assert run_op("QuantizeLinear", x, ONE, np.int16(0), precision=TensorProto.FLOAT16) == 2048


def test_float8_saturates_unless_told_not_to():
    x, zero = np.float32([500]), np.zeros((), ml_dtypes.float8_e4m3fn)
    assert run_op("QuantizeLinear", x, ONE, zero).astype(float) == 448
    assert np.isnan(run_op("QuantizeLinear", x, ONE, zero, saturate=0).astype(float))


def test_the_last_block_may_be_short():
    y = run_op("DequantizeLinear", np.ones((1, 5), np.int8), np.float32([[1, 2, 3]]), block_size=2)
    assert y.tolist() == [[1, 1, 2, 2, 3]]
    with pytest.raises(InvalidModelError, match=r"x_scale has shape \(1, 2\), but must have \(1, 3\)"):
        run_op("DequantizeLinear", np.ones((1, 5), np.int8), np.float32([[1, 2]]), block_size=2)


def test_a_uint16_code_beyond_float16_is_scaled_before_it_is_rounded():
    assert run_op("DequantizeLinear", np.uint16([65535]), np.float16(0.5)) == 32768


def test_vectors_of_scales_go_by_row_and_by_column():
    a, b = np.uint8([[2, 3], [4, 5]]), np.uint8([[1, 2], [3, 4]])
    scales, points = np.float32([1, 2]), np.uint8([0, 1])
    y = run_op("QLinearMatMul", a, scales, points, b, scales, points, ONE, np.uint8(0))
    assert y.tolist() == [[11, 22], [30, 60]]


@pytest.mark.parametrize("word", [np.uint8, np.uint32])
@pytest.mark.parametrize(("radix", "size"), [(2, 1), (8, 1), (256, 1), (3, 5), (3, 39), (256, 7), (2, 62)])
def test_packing_writes_one_little_endian_stream_and_reads_it_back(radix, size, word):
    codes = np.random.default_rng(4).integers(0, radix, 83).astype(np.uint8)
    width, attributes = (radix**size - 1).bit_length(), {"radix": radix, "group_size": size}
    stream = sum(code * radix ** (i % size) << (i // size * width) for i, code in enumerate(codes.tolist()))
    packed = run_op("Pack", codes, output_type=helper.np_dtype_to_tensor_dtype(np.dtype(word)), **attributes)
    assert int.from_bytes(packed.tobytes(), "little") == stream
    np.testing.assert_array_equal(run_op("Unpack", packed, np.array(83), **attributes), codes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_blocks_of_any_bytes_decode_as_the_reference_does(name):
    elements, size, _ = FORMATS[name]
    payload = np.random.default_rng(5).integers(0, 256, 600 * size, np.uint8)
    attributes = {"format": name, "shape": [600, elements]}
    [expected] = ReferenceEvaluator(helper.make_node("DequantizePacked", ["x"], ["y"], **attributes)).run(
        None, {"x": payload}
    )
    y = run_op("DequantizePacked", payload, **attributes)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))
