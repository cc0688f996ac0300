"""Each erratum's proof holds, and only the answers that the spec allows are disputed."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.describe import describe
from opcheck.runner.execution.observation import in_variant, run_case
from opcheck.runner.jobs.export import export_cases
from opcheck.runner.judge.errata import checksum, entries, erratum
from opcheck.runner.oracle import expect
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.selection import choose, parse_selection
from opcheck.runner.variants import Skipped, make_variant
from opcheck.runs import digests
from opcheck.support.errors import UnsupportedError
from opcheck.support.kit import BackendOptions, Prepared
from tests.runner.judge import errata_proofs

WHEELS = sorted(map(str, (Path(__file__).parents[3] / ".wheels").glob("*.whl")))
needs_wheels = pytest.mark.skipif(not WHEELS, reason="needs old onnx wheels, which `make test` downloads")
KINDS = [kind for kind, entry in entries().items() if not entry.get("invalid_inputs")]
opened = cache(open_suite)


@cache
def errata_in(spec):
    """Each as its kind, case and description."""
    suite, names = opened(spec), {name for entry in entries().values() for *_, name in entry["cases"]}
    loaded = [(suite.load(d.name), d) for d in suite.index if d.name in names]
    return [(kind, case, d) for case, d in loaded if (kind := erratum(d, case.data_sets[0]))]


def all_of(kind):
    """With the cases that several releases share, once."""
    found = [(case, d) for spec in ("onnx", *WHEELS) for own, case, d in errata_in(spec) if own == kind]
    return list({d.digest: (case, d) for case, d in found}.values())


def official(kind):
    return next(case for own, case, _ in errata_in("onnx") if own == kind)


class Answers:
    """A backend that gives these outputs, or raises this error."""

    def __init__(self, outputs):
        self.outputs = outputs

    def prepare(self, model):
        return Prepared(self.run)

    def run(self, inputs):
        if isinstance(self.outputs, Exception):
            raise self.outputs
        return self.outputs

    def details(self):
        return {}


def status(case, outputs, description=None, variant="base"):
    return run_case(case, Answers(outputs), "b", variant, description).result.status


def right(case):
    return expect(case.model, case.data_sets[0].inputs).outputs


@needs_wheels
@pytest.mark.parametrize("kind", entries())
def test_the_proof_holds_for_every_listed_case(kind):
    found = [(d.digest[: digests.LENGTH], checksum(case.data_sets[0].outputs)) for case, d in all_of(kind)]
    for digest, listed, name in entries()[kind]["cases"]:
        assert (digest, pytest.approx(listed, rel=1e-4)) in found or (
            entries()[kind].get("values_vary") and digest in dict(found)
        ), name
    for case, _ in all_of(kind):
        getattr(errata_proofs, kind)(case, case.data_sets[0].inputs, case.data_sets[0].outputs)


@needs_wheels
def test_releases_disagree_where_several_answers_are_allowed():
    assert {errata_proofs.expects_noise(case) for case, _ in all_of("rounding_noise_as_answer")} == {
        True,
        False,
    }
    divisors = {(d.version, errata_proofs.last_divisor(case)) for case, d in all_of("divisor_left_open")}
    assert divisors == {(22, 4**3), (22, 5**3)}
    assert set().union(*(errata_proofs.float4_of_nan(case) for case, _ in all_of("nan_to_float4"))) == {0, 6}


@needs_wheels
@pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: Path(wheel).stem)
def test_the_engine_passes_every_case_of_a_wheel_but_the_errata(wheel):
    suite, engine = opened(wheel), open_backend("numpy", BackendOptions())
    results = [run_case(suite.load(d.name), engine, "numpy", description=d).result for d in suite.index]
    assert [(r.case, r.message) for r in results if r.status not in ("pass", "disputed")] == []
    assert sum(r.status == "pass" for r in results) > 1250


SPOILINGS = {
    "zeros": np.zeros_like,
    "half as large again": lambda y: (y.astype(float) * 1.5).astype(y.dtype) if y.itemsize > 1 else y[1:],
    "shifted": lambda y: np.roll(y, 1) if y.size > 1 else -y,
    "another shape": lambda y: y[None],
    "another type": lambda y: y.astype(np.complex128),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_right_answer_is_excused_and_no_other(kind):
    if not all_of(kind):
        pytest.skip("needs old onnx wheels, which `make test` downloads")
    for case, description in all_of(kind):
        answer = right(case)
        assert status(case, answer, description) in ("pass", "disputed")
        assert status(case, case.data_sets[0].outputs, description) == "pass"
        assert status(case, [], description) == status(case, None, description) == "fail"
        assert status(case, RuntimeError("broken"), description) == "error"
        assert status(case, UnsupportedError("no"), description) == "unsupported"
        for name, spoil in SPOILINGS.items():
            assert status(case, [spoil(answer[0]), *answer[1:]], description) == "fail", (case.name, name)


def test_an_undefined_element_may_be_anything_and_its_neighbours_may_not():
    case = opened("onnx").load("test_cast_FLOAT_to_INT4")
    (x,), (y,) = case.data_sets[0].inputs, case.data_sets[0].outputs
    three = np.asarray(3, y.dtype)
    assert status(case, [np.where((x < -8) | (x > 7), three, y)]) == "disputed"
    assert status(case, [np.where(x == 7, three, y)]) == "fail"


def test_either_divisor_is_allowed_but_no_third_and_no_mixture():
    case = official("divisor_left_open")
    (x,), (counted,) = case.data_sets[0].inputs, case.data_sets[0].outputs
    taps = np.array([len(range(start, min(start + 9, x.shape[2]), 2)) for start in range(0, 27, 3)])
    uncounted = (counted * 5**3 / np.einsum("i,j,k->ijk", taps, taps, taps)).astype(np.float32)
    assert status(case, [uncounted]) == "disputed"
    assert status(case, [(counted + uncounted) / 2]) == "fail"
    uncounted.flat[-1] = counted.flat[-1]
    assert status(case, [uncounted]) == "fail"


@needs_wheels
def test_nan_may_become_six_or_zero_in_float4_and_nothing_else():
    for case, description in all_of("nan_to_float4"):
        x, (y,) = case.data_sets[0].inputs[0], case.data_sets[0].outputs
        found = [
            status(case, [np.where(np.isnan(x), np.asarray(n, y.dtype), y)], description) for n in (0, 6, 1)
        ]
        assert (sorted(found[:2]), found[2]) == (["disputed", "pass"], "fail")


@needs_wheels
@pytest.mark.parametrize("kind", sorted(entries().keys() - KINDS))
def test_invalid_inputs_excuse_an_error_or_a_refusal_but_no_wrong_answer(kind):
    for case, description in all_of(kind):
        assert status(case, RuntimeError("bad shape"), description) == "disputed"
        assert status(case, UnsupportedError("bad shape"), description) == "disputed"
        assert status(case, [np.zeros_like(y) for y in case.data_sets[0].outputs], description) == "fail"
        assert status(case, None, description) == "fail"


def test_an_erratum_is_known_by_its_content_and_not_by_its_name():
    case = official("rounding_noise_as_answer")
    (data_set,) = case.data_sets
    result = run_case(replace(case, name="renamed"), Answers(right(case)), "b").result
    assert (result.status, result.note) == ("disputed", entries()["rounding_noise_as_answer"]["proof"])
    for inputs, outputs in [
        ([data_set.inputs[0] * 2, *data_set.inputs[1:]], data_set.outputs),
        (data_set.inputs, [-data_set.outputs[0]]),
    ]:
        edited = replace(case, data_sets=[DataSet(inputs, outputs)])
        assert status(edited, right(edited)) == "fail"


def test_an_erratum_is_known_whatever_the_last_bits_of_its_expected_values():
    for kind, case, description in errata_in("onnx"):
        (data_set,) = case.data_sets
        if data_set.outputs[0].dtype in (np.float32, np.float64):
            nudged = replace(data_set, outputs=[np.nextafter(y, y + 1) for y in data_set.outputs])
            assert erratum(description, nudged) == kind


def test_an_erratum_is_known_in_an_export(tmp_path):
    export_cases(
        choose("onnx", parse_selection(patterns=["test_dft_inverse"])), ["base", "constant"], tmp_path
    )
    suite = open_suite(str(tmp_path))
    cases = [(suite.load(description.name), description) for description in suite.index]
    assert [status(case, right(case), description) for case, description in cases] == ["disputed"] * 2


def test_only_a_variant_that_keeps_the_expected_values_is_an_erratum():
    base = official("rounding_noise_as_answer")
    case, description = in_variant(base, describe(base), "constant")
    assert status(case, right(case), description, "constant") == "disputed"
    case, description = in_variant(base, describe(base), "double")
    assert status(case, [y * (1 + 1e-5) for y in right(case)], description, "double") == "fail"


def test_a_case_that_the_spec_leaves_open_has_no_float_variant():
    with pytest.raises(Skipped, match="does not decide"):
        make_variant(official("divisor_left_open"), "half")
