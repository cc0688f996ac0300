import numpy as np
import onnx.parser
import pytest

from opcheck import backend
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def test_a_seed_repeats_a_draw_and_no_seed_does_not():
    def draw(**seed):
        return run_op("RandomUniform", shape=[8], **seed).tolist()

    assert draw(seed=0.5) == draw(seed=0.5) != draw(seed=0.25)
    assert draw(seed=0.0) == draw(seed=0.0)
    assert draw() != draw()


def test_normal_draws_have_the_asked_moments():
    y = run_op("RandomNormalLike", np.zeros(20000, np.int8), dtype=11, mean=3.0, scale=0.5, seed=1.0)
    assert y.dtype == np.float64
    np.testing.assert_allclose([y.mean(), y.std()], [3, 0.5], atol=0.02)


def test_multinomial_reads_log_probabilities_and_shuffles():
    logits = np.float32([[0, np.log(3), -np.inf], [-np.inf, -np.inf, 900]])
    y = run_op("Multinomial", logits, sample_size=8000, seed=1.0)
    assert y[0, :4000].mean() == pytest.approx(0.75, abs=0.03)
    assert set(y[1]) == {2}


def test_bernoulli_is_certain_at_both_ends():
    assert run_op("Bernoulli", np.float32([0, 1] * 500), dtype=9).tolist() == [False, True] * 500


def test_training_dropout_scales_what_it_keeps():
    y, mask = run_op("Dropout", np.ones(4000, np.float32), np.float32(0.75), np.True_, outputs=2, seed=-3)
    np.testing.assert_array_equal(y, mask * 4)
    assert mask.mean() == pytest.approx(0.25, abs=0.03)


def test_old_dropout_trains_unless_it_is_a_test():
    x = np.ones(200, np.float32)
    y, mask = run_op("Dropout", x, outputs=2, opset=6)
    assert set(y) == {0, 2}
    assert mask.dtype == np.float32
    np.testing.assert_array_equal(run_op("Dropout", x, opset=6, is_test=1), x)
    np.testing.assert_array_equal(run_op("Dropout", x, opset=7), x)


def test_a_ratio_of_one_is_refused():
    with pytest.raises(InvalidModelError, match=r"ratio is 1\.0"):
        run_op("Dropout", np.ones(2, np.float32), np.float32(1), np.True_)


def test_a_prepared_model_draws_afresh_in_each_run_and_no_run_is_a_shift_of_another(target):
    text = """<ir_version: 10, opset_import: ["": 22]>
        g () => (double[3000] y) { y = RandomUniform<shape=[3000], dtype=11>() }"""
    prepared = backend.prepare(onnx.parser.parse_model(text), target=target)
    assert len(np.unique([prepared.run([])[0] for _ in range(3)])) == 9000


def test_a_seed_gives_the_same_draws_on_every_target(compiled):
    logits = np.random.default_rng(0).random((5, 700), np.float32)
    logits[:, ::3] = -np.inf
    got, wanted = (
        run_op("Multinomial", logits, sample_size=600, seed=2.0, target=t) for t in (compiled, "numpy")
    )
    assert np.array_equal(got, wanted) and (got % 3).all()
