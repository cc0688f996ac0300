import tempfile
import tracemalloc
from dataclasses import MISSING, fields, replace
from math import prod
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import ModelProto, helper

from opcheck.runner.cases import codec
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.description import Kind
from opcheck.runner.cases.layout import write_case
from opcheck.runner.suites import open_suite
from opcheck.spec import dtypes
from opcheck.spec.ir_version import stamp
from tests.runner.small_suites import neg_case

TOLERANCES = st.floats(0, 1)
FIELDS = {
    "rtol": TOLERANCES,
    "atol": TOLERANCES,
    "standing": st.sampled_from(["official", "corroborated", "self-only"]),
    "kind": st.sampled_from(get_args(Kind)),
    "subject": st.none() | st.just(helper.make_node("Elu", ["x"], ["y"], alpha=0.5)),
    "subject_opset": st.none() | st.integers(1, 25),
    "undecided": st.text(max_size=5),
    "retypable": st.booleans(),
    "unmade": st.text(max_size=5),
}


@st.composite
def tensors(draw, dtype):
    shape = draw(st.sampled_from([(), (0, 2), (3,), (2, 3)]))
    if dtype is dtypes.STRING:
        texts = draw(st.lists(st.text("aé \n", max_size=3), min_size=prod(shape), max_size=prod(shape)))
        return np.array(texts, object).reshape(shape)
    size = prod(shape) * dtype.numpy.itemsize
    mask = 1 if dtype is dtypes.BOOL else (1 << min(dtype.bits, 8)) - 1
    data = bytes(byte & mask for byte in draw(st.binary(min_size=size, max_size=size)))
    array = np.frombuffer(data, dtype.numpy).reshape(shape)
    return np.full(5000, array) if not shape and draw(st.booleans()) else array.T


@st.composite
def typed_values(draw):
    dtype = draw(st.sampled_from(list(dict.fromkeys(dtypes.BY_NAME.values()))))
    tensor, element = helper.make_tensor_type_proto(dtype.code, None), tensors(dtype)
    forms = [
        (tensor, element),
        (helper.make_sequence_type_proto(tensor), st.lists(element, max_size=2)),
        (helper.make_optional_type_proto(tensor), st.none() | element),
        (helper.make_map_type_proto(dtypes.INT64.code, tensor), st.dictionaries(st.integers(0, 2), element)),
    ]
    declared, values = draw(st.sampled_from(forms))
    return declared, draw(values)


@st.composite
def cases(draw):
    case = neg_case("case")
    declared, value = draw(typed_values())
    case.model.graph.input[0].type.CopyFrom(declared)
    stamp(case.model)
    allowances = draw(st.sampled_from([None, [np.array([0.5, -0.0, np.inf])]]))
    data_sets = [DataSet([value], case.data_sets[0].outputs, allowances)] * draw(st.integers(1, 2))
    drawn = draw(st.fixed_dictionaries(FIELDS))
    if drawn["kind"] == "expanded" or drawn["subject_opset"]:
        drawn["subject"] = case.model.graph.node[0]
    return replace(case, data_sets=[] if drawn["unmade"] else data_sets, **drawn)


def exactly(value):
    if isinstance(value, Case):
        return replace(value, data_sets=[exactly(list(vars(each).values())) for each in value.data_sets])
    if isinstance(value, list):
        return [exactly(item) for item in value]
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    return value


def through_the_codec(case):
    return codec.decode(codec.encode(case))


def through_the_layout(case):
    with tempfile.TemporaryDirectory() as folder:
        write_case(case, Path(folder, case.name))
        return open_suite(folder).load(case.name)


@pytest.mark.parametrize("round_trip", [through_the_codec, through_the_layout])
@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(cases())
def test_a_case_comes_back_whole(round_trip, case):
    stored = {field.name for field in fields(Case) if field.default is not MISSING}
    assert FIELDS.keys() == stored - {"quick"}  # which only a generated suite has
    assert exactly(round_trip(case)) == exactly(case)


def test_storing_copies_no_tensor_and_keeps_one_element_of_a_filled_one(tmp_path):
    values = [np.arange(1 << 20), np.full(1 << 20, -0.0)]
    tracemalloc.start()
    codec.store(values, tmp_path / "file")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values[0].nbytes / 4
    assert (tmp_path / "file").stat().st_size < values[0].nbytes + 200
    assert exactly(codec.load(tmp_path / "file")) == exactly(values)


def test_a_case_that_is_cut_anywhere_is_refused():
    blob = codec.encode(neg_case())
    for size in range(len(blob)):
        with pytest.raises(ValueError, match="cut short or damaged"):
            codec.decode(blob[:size])


def test_a_tensor_that_is_both_fed_and_expected_is_stored_once():
    x = np.arange(10_000, dtype=np.float32)
    blob = codec.encode(Case("", ModelProto(), [DataSet([x, -x], [x])]))
    [data_set] = codec.decode(blob).data_sets
    np.testing.assert_array_equal([*data_set.inputs, *data_set.outputs], [x, -x, x])
    assert len(blob) < 2.1 * x.nbytes
