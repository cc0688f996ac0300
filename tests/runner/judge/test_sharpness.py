from dataclasses import replace

import numpy as np
import pytest
from onnx import parser

from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.cases.codec import decode, encode
from opcheck.runner.cases.layout import write_case
from opcheck.runner.judge.sharpness import COMFORTABLE, blunt_outputs, undecided
from opcheck.runner.oracle import expect
from opcheck.runner.suites.folder import open_path
from opcheck.runner.variants import make_variant

Y = np.linspace(1, 4, 40)
FIFTH, SHUFFLED = "values a fifth too large", "shuffled elements"


def computed(text, *inputs):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> g {text}')
    return Case("case", model, [expect(model, inputs)])


def holding(*outputs):
    """A case with these pairs of value and allowance, as outputs y0, y1 and so on."""
    case = computed("(float[40] x) => (float[40] y0) { y0 = Abs(x) }", np.float32(Y))
    for k in range(1, len(outputs)):
        case.model.graph.output.add(name=f"y{k}")
    return replace(case, data_sets=[DataSet([], *map(list, zip(*outputs, strict=True)))])


def missed(value, allowance):
    return blunt_outputs(holding((value, np.asarray(allowance, float)))).get("y0", [])


@pytest.mark.parametrize(
    ("value", "allowance", "spoilings"),
    [
        (Y, Y / 100, []),
        (Y, Y / 4, [FIFTH]),
        (Y, np.inf, ["zeros", "NaN", FIFTH, "a flipped sign", SHUFFLED]),
        (1000 + Y, 10, [SHUFFLED]),
        (np.array(0.01), 0.1, ["zeros", FIFTH, "a flipped sign"]),
        (np.int8([0, 1, 0, 0]), [0, 1, 0, 0], ["zeros"]),
        (np.arange(100, dtype=np.int8), 1, []),
        (Y + 1j, Y / 100, []),
    ],
)
def test_each_spoiling_that_the_allowance_lets_through_is_named(value, allowance, spoilings):
    assert missed(value, allowance) == spoilings


@pytest.mark.parametrize(
    "value", [np.zeros(3), np.zeros(0), np.full(3, 2.0), np.full(3, np.nan), np.int8([1, 1])]
)
def test_a_spoiling_that_changes_nothing_does_not_count(value):
    assert not missed(value, 1e-3)


def test_values_that_differ_in_their_last_bits_are_not_changed_by_a_shuffle():
    assert not missed(1 + np.arange(4) * 2.0**-52, 1e-14)


def test_a_few_decided_elements_do_not_speak_for_an_output():
    assert not missed(Y, np.where(np.arange(40) % 2, np.inf, 0))
    assert "NaN" in missed(Y, np.where(np.arange(40), np.inf, 0))


def test_a_few_large_elements_speak_for_many_negligible_ones():
    assert not missed(np.append(Y * 1e-9, 0.9), 1e-3)


def test_a_large_tensor_is_not_judged_by_a_sample_that_misses_its_content():
    value = np.zeros(100_000)
    value[1] = 1
    assert "zeros" in missed(value, 2)


def test_a_sharp_output_does_not_vouch_for_a_blunt_one():
    assert undecided(holding((Y, None), (Y, Y / 4))) == f"output y1 is held too loosely to rule out {FIFTH}"


def test_sequences_maps_and_strings_follow_the_rule():
    assert undecided(holding(([Y, Y], [None, Y * 9])))
    assert undecided(holding(({"a": 0.25, "b": 0.75}, np.array(1.0))))
    assert not undecided(holding(({"a": 0.25, "b": 0.75}, np.array(1e-6))))
    assert undecided(holding((np.array(["a", "b"], object), np.array(np.inf))))


def test_one_sharp_data_set_is_enough():
    blunt, sharp = holding((Y, Y * 9)), holding((Y, Y / 100))
    assert not undecided(replace(blunt, data_sets=blunt.data_sets + sharp.data_sets))


def test_a_generator_redraws_before_a_case_comes_near_the_line():
    case = holding((Y, Y * 0.15))
    assert undecided(case, COMFORTABLE) and not undecided(case)


@pytest.mark.parametrize(("size", "is_blunt"), [(0, False), (6, True), (1500, False), (5000, False)])
def test_too_few_draws_are_not_scored(size, is_blunt):
    case = computed(f"() => (float[{size}] y) {{ y = RandomUniform<shape=[{size}]>() }}")
    assert bool(undecided(case)) == is_blunt


def test_what_is_computed_from_draws_is_not_scored():
    assert undecided(computed("() => (float[5000] y) { r = RandomNormal<shape=[5000]>() y = Abs(r) }"))


def test_a_variant_whose_sum_cancels_is_not_scored_wherever_it_is_stored(tmp_path):
    case = computed("(float[4] x) => (float[1] y) { y = ReduceSum(x) }", np.float32([3.3, 2.1, -2.2, -3.19]))
    assert not make_variant(case, "double").undecided
    half = make_variant(case, "half")
    assert half.undecided.startswith("in float16, output y is held too loosely")
    write_case(half, tmp_path / "case")
    assert decode(encode(half)).undecided == open_path(str(tmp_path)).load("case").undecided == half.undecided
