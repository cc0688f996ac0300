from pathlib import Path

import numpy as np
import pytest

from opcheck.records import read_run
from tests.cli.test_model import opcheck
from tests.runner.suites.model.support import PLANTED, model_of, save


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(workdir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    save(
        model_of("g (float[64] x) => (float[64] y) { a = Sinh(x) g = com.microsoft.SampleOp(a) y = Neg(g) }")
    )


def check(backends, *more):
    done = opcheck("model", "net.onnx", "--backend", backends, "--out", "run.jsonl", "--jobs", "1", *more)
    results = read_run(Path("run.jsonl")).results if done.returncode < 2 else []
    return done, {(r.backend.removeprefix(PLANTED + "contrib_"), r.op): r.status for r in results}


def test_a_plainly_wrong_answer_fails_on_the_stand_ins_word():
    faults = ["nans", "zeros", "fifth", "flipped", "reversed"]
    done, statuses = check(",".join(f"{PLANTED}contrib_{fault}" for fault in faults))
    assert done.returncode == 1
    assert {statuses[fault, op] for fault in faults for op in ("SampleOp", "(graph)")} == {"fail"}
    assert "on the word of the stand-in onnxruntime" in done.stdout


def test_a_fault_that_shows_only_in_the_whole_model_fails_too():
    done, statuses = check(f"{PLANTED}contrib_fused_nans,{PLANTED}contrib_fused_fifth")
    assert done.returncode == 1
    for fault in ("fused_nans", "fused_fifth"):
        assert (statuses[fault, "SampleOp"], statuses[fault, "(graph)"]) == ("pass", "fail")


def test_a_rough_approximation_passes_and_the_summary_says_on_whose_word():
    done, statuses = check(PLANTED + "contrib_rough")
    assert (done.returncode, set(statuses.values())) == (0, {"pass"})
    assert "AGREES  SampleOp node" in done.stdout


@pytest.mark.parametrize("backend", ["onnxruntime", "onnxruntime:CPU"])
def test_the_stand_in_does_not_vouch_for_itself(backend):
    done, statuses = check(backend)
    assert statuses[backend, "SampleOp"] == statuses[backend, "(graph)"] == "skipped"
    assert "outputs are not confirmed: 1 distinct node ran unjudged (com.microsoft.SampleOp)" in done.stdout
    assert done.returncode == 1


def test_a_backend_of_which_nothing_was_judged_exits_1_whatever_the_others_do():
    save(model_of("g (float[64] x) => (float[64] y) { y = com.microsoft.SampleOp(x) }"))
    done, _ = check(f"onnxruntime,{PLANTED}contrib_rough")
    assert (done.returncode, "Nothing was judged" in done.stdout) == (1, True)


def test_a_stand_in_that_gives_only_nan_is_refused():
    done, _ = check(PLANTED + "contrib_nans", "--stand-in", PLANTED + "contrib_nans")
    assert (done.returncode, "only NaN or infinity for SampleOp node" in done.stderr) == (2, True)


def test_a_stand_in_that_was_mended_is_asked_again():
    for fault, status in ("flipped", "fail"), ("rough", "pass"):
        Path("mine.py").write_text(
            f"from {PLANTED[3:-1]} import contrib_{fault} as it\nprepare = it.prepare\n"
        )
        assert check("onnxruntime", "--stand-in", "py:mine")[1]["onnxruntime", "SampleOp"] == status


def test_a_plugin_that_is_added_takes_over_from_the_stand_in():
    assert check("onnxruntime")[1]["onnxruntime", "SampleOp"] == "skipped"
    Path("opcheck.toml").write_text('plugins = ["mine.py"]')
    Path("mine.py").write_text(
        "from opcheck.plugin import FLOATS, Domain\n"
        "operator = Domain('com.microsoft').operator\n"
        "operator('SampleOp', inputs={'X': 'T'}, outputs={'Y': 'T'}, types={'T': FLOATS})(lambda x: x)\n"
    )
    assert check("onnxruntime")[0].returncode == 0


def test_no_backend_is_held_to_values_that_the_stand_in_does_not_repeat():
    _, statuses = check("onnxruntime", "--stand-in", PLANTED + "contrib_random")
    assert statuses["onnxruntime", "SampleOp"] == statuses["onnxruntime", "(graph)"] == "skipped"


def test_a_runtime_that_is_as_noisy_as_8_bit_products_passes_with_4_bit_weights():
    product = "com.microsoft.MatMulBnb4<K = 128, N = 128, block_size = 32, quant_type = 1>"
    text = f"g (float[8, 128] x) => (float[8, 128] y) {{ y = {product}(x, w, s) }}"
    weights = np.random.default_rng(0).integers(256, size=128 * 64, dtype=np.uint8)
    save(model_of(text, w=weights, s=np.full(128 * 4, 0.2, np.float32)))
    done, statuses = check(PLANTED + "contrib_in_8_bits")
    assert (done.returncode, statuses["in_8_bits", "MatMulBnb4"]) == (0, "pass")
