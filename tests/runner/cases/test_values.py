import numpy as np
import pytest
from onnx import TensorProto, helper

from opcheck.runner.cases.values import from_bytes, to_bytes, type_name
from opcheck.runner.judge.compare import compare
from opcheck.spec import dtypes
from tests.runner.small_suites import X

FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOAT)
MAP = helper.make_map_type_proto(TensorProto.STRING, FLOAT)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (1, 3)])
def test_every_dtype_survives_a_file(dtype, shape):
    array = np.full(shape, "é" if dtype is dtypes.STRING else 1, dtype.numpy)
    declared = helper.make_tensor_type_proto(dtype.code, shape)
    assert compare("", from_bytes(to_bytes(array, declared), declared), array, None).passed


@pytest.mark.parametrize(
    ("value", "declared", "name"),
    [
        ([], SEQUENCE, "seq(float32)"),
        ([X, X[:1]], SEQUENCE, "seq(float32)"),
        (None, helper.make_optional_type_proto(FLOAT), "optional(float32)"),
        ([], helper.make_optional_type_proto(SEQUENCE), "optional(seq(float32))"),
        ({}, MAP, "map(string,float32)"),
        ([{"é": X[0]}], helper.make_sequence_type_proto(MAP), "seq(map(string,float32))"),
        ({7: X[0]}, helper.make_map_type_proto(TensorProto.INT64, FLOAT), "map(int64,float32)"),
    ],
)
def test_containers_survive_a_file(value, declared, name):
    assert compare("", from_bytes(to_bytes(value, declared), declared), value, None).passed
    assert type_name(declared) == name


def test_old_bfloat16_files_tagged_uint16_follow_the_graph():
    data = helper.make_tensor("x", TensorProto.UINT16, [1], [0x3FC0]).SerializeToString()
    value = from_bytes(data, helper.make_tensor_type_proto(TensorProto.BFLOAT16, [1]))
    assert (value.dtype, float(value[0])) == (dtypes.BFLOAT16.numpy, 1.5)


def test_a_tensor_file_is_not_taken_for_an_empty_sequence():
    with pytest.raises(ValueError, match="sequence"):
        from_bytes(to_bytes(X, FLOAT), SEQUENCE)


def test_a_huge_stated_shape_is_refused_before_anything_is_allocated():
    data = TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 20, 1 << 20]).SerializeToString()
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        from_bytes(data, FLOAT)
