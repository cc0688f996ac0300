"""Backends with one planted fault, of each kind that the suite is meant to catch."""

from functools import partial

import numpy as np
import pytest

from benchmarks import faults, mutants
from opcheck.runner.suites import open_suite


def computes(function):
    """The fault of computing a node with this function of its inputs."""
    return lambda run, model, inputs: [np.asarray(function(*inputs)).astype(run(model, inputs)[0].dtype)]


def in_opset(opset):
    def fault(run, model, inputs):
        model.opset_import[0].version = opset
        return run(model, inputs)

    return fault


def sees(change, position=0):
    """The fault of reading one input wrongly."""
    return lambda run, model, inputs: run(
        model, [change(x).astype(x.dtype) if i == position else x for i, x in enumerate(inputs)]
    )


def accumulates_in_half(run, model, inputs):
    [right] = run(model, inputs)
    if right.size != len(inputs[0]) if inputs[0].ndim == 2 else True:
        return [right]
    return [np.cumsum(inputs[0], axis=1, dtype=np.float16)[:, -1].reshape(right.shape)]


def clamps_at_zero(run, model, inputs):
    return [np.maximum(output, 0) for output in run(model, inputs)]


def refuses_empty(run, model, inputs):
    assert all(x.size for x in inputs)
    return run(model, inputs)


def gives(change):
    """The fault of changing the output, as a function of it and the inputs."""

    def fault(run, model, inputs):
        [right] = run(model, inputs)
        return [np.asarray(change(right, *inputs)).astype(right.dtype)]

    return fault


def flips_square_kernels(w):
    return w[..., ::-1] if w.shape[2:] == (3, 3) else w


def prints_whole_numbers(run, model, inputs):
    return run(model, [np.trunc(x) if x.dtype.kind == "f" else x for x in inputs])


FAULTS = {
    "softmax_11_as_13": ("Softmax", 11, "float64", in_opset(13)),
    "hardmax_13_as_11": ("Hardmax", 13, "float16", in_opset(11)),
    "selu_1_as_6": ("Selu", 1, "float32", in_opset(6)),
    "sum_accumulates_in_half": ("ReduceSum", 13, "float16", accumulates_in_half),
    "max_starts_from_zero": ("ReduceMax", 13, "int8", clamps_at_zero),
    "greater_or_equal_is_not_less": ("GreaterOrEqual", 16, "float32", computes(lambda a, b: ~(a < b))),
    "round_half_up": ("Round", 11, "float16", computes(lambda x: np.floor(x.astype(float) + 0.5))),
    "division_floors": ("Div", 14, "int16", computes(np.floor_divide)),
    "negation_loses_the_sign_of_zero": ("Neg", 6, "float32", computes(lambda x: 0 - x)),
    "softplus_overflows": ("Softplus", 22, "float32", computes(lambda x: np.log1p(np.exp(x)))),
    "expm1_cancels": ("Expm1", 29, "float64", computes(lambda x: np.exp(x) - 1)),
    "unsigned_read_as_signed": ("Less", 13, "uint8", computes(lambda a, b: a.view("i1") < b.view("i1"))),
    "negative_indices_clamped": ("GatherElements", 13, "int32", sees(lambda i: np.maximum(i, 0), 1)),
    "ties_go_to_the_last": ("TopK", 11, "float64", sees(lambda x: x + 1e-9 * np.arange(x.shape[-1]))),
    "nan_read_as_zero": ("Cast", 13, "float32", sees(np.nan_to_num)),
    "empty_tensors_refused": ("Concat", 11, "float32", refuses_empty),
    "factor_cut_to_32_bits": ("Mul", 14, "int64", sees(lambda x: x % 2**32 - 2**32 * (x < 0))),
    "exponent_read_as_float": ("Pow", 15, "float32", sees(lambda n: n.astype(np.float32), 1)),
    "index_cut_to_16_bits": ("ArgMax", 13, "float32", gives(lambda y, x: y % 2**16)),
    "bfloat16_read_as_float16": ("Less", 13, "bfloat16", sees(lambda x: x.astype(np.float16))),
    "square_kernel_flipped": ("Conv", 22, "float16", sees(flips_square_kernels, 1)),
    "numbers_printed_whole": ("Cast", 28, "string", prints_whole_numbers),
    "keepdims_ignored": ("ArgMin", 12, "float16", partial(mutants.ignore_attribute, "ArgMin", "keepdims")),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_gives_a_case_that_does_not_pass(name):
    op, version, dtype, fault = FAULTS[name]
    suite = open_suite("matrix", [op])
    cases = [(suite.load(d.name), d) for d in suite.index if (d.version, d.dtype) == (version, dtype)]
    assert all(mutants.passes(*case, mutants.no_fault) for case in cases)
    assert not all(mutants.passes(*case, fault) for case in cases)


def test_every_fault_made_from_these_schemas_is_caught():
    ops = ["ArgMin", "Concat", "GatherElements", "Div", "Selu", "Softmax"]
    outcomes = list(mutants.trial(open_suite("matrix", ops), ops))
    assert len(outcomes) > 200
    assert [str(mutant) for mutant, is_caught in outcomes if not is_caught] == []


def test_a_sample_of_the_model_written_faults_is_caught():
    ops = ["Clip", "GatherElements", "Max", "NonZero", "Pow", "ReduceMean", "Relu", "Softmax"]
    suite = open_suite("matrix", ops)
    sample = [fault for fault in faults.FAULTS if fault.op in ops]
    assert len(sample) > 30
    survivors = {fault.name for fault in sample if not any(faults.catches(suite, fault))}
    assert survivors == {f"{op}: NaN dropped" for op in ("Clip", "Max", "Relu")}  # which the spec allows


def test_a_correct_kernel_is_not_counted_as_caught():
    harmless = faults.Fault("edge", "Relu: nothing", faults.Call.run)
    assert list(faults.catches(open_suite("matrix", ["Relu"]), harmless)) == []
