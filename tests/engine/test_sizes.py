import operator
import random

import pytest

from opcheck.engine.shapes import span_of
from opcheck.engine.sizes import (
    AXES,
    Candidates,
    Diverged,
    Numbers,
    below,
    divides,
    highest,
    larger,
    lowest,
    same,
    smaller,
)


def serves(candidates, sizes, values):
    candidates.chosen = [None] * AXES
    return candidates.choose(sizes, values)


def calculation(seed, a, b):
    """Plain Python, which knows nothing of open sizes."""
    rng, numbers = random.Random(seed), [a, b, a, b, 1, 2, 7, 64]
    for _ in range(8):
        x, y = rng.choice(numbers), rng.choice(numbers)
        if rng.random() < 0.3:
            numbers.append(rng.choice([min, max, larger, smaller, lambda x, y: 3 if x < y else 5])(x, y))
        elif y:
            steps = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
            numbers.append(rng.choice(steps)(x, y) % 1000)
        else:
            rng.random()
    return numbers


@pytest.mark.parametrize("seed", range(40))
def test_every_candidate_that_is_kept_gets_what_plain_numbers_give(seed):
    candidates = Candidates()
    sizes = [candidates.opened(20), candidates.opened(9)]
    numbers = Numbers(calculation(seed, *sizes))
    kept = [(a, b) for a in range(0, 100, 4) for b in range(0, 63, 3) if serves(candidates, sizes, (a, b))]
    assert (20, 9) in kept
    for values in kept:
        serves(candidates, sizes, values)
        assert numbers.updated().tolist() == calculation(seed, *values)


def test_a_comparison_keeps_only_the_candidates_that_agree():
    size = Candidates().opened(20)
    assert size < 30 and size != 12
    assert [n for n in range(100) if serves(size.candidates, [size], [n])] == [*range(6, 12), *range(13, 30)]


def test_questions_about_all_candidates_drop_none():
    size = Candidates().opened(20)
    assert same(2 * size, size + size) and not same(size, 20)
    assert below(size, size + 1) and not below(size, 21)
    assert divides(size, 3 * size) and not divides(2, size)
    assert (lowest(size), highest(size)) == (6, 91)


@pytest.mark.parametrize("use", [int, float, range, hash, lambda n: n / 2, lambda n: [0] * n])
def test_a_use_that_needs_the_plain_number_ends_the_trace(use):
    with pytest.raises(Diverged):
        use(Candidates().opened(20))


def test_a_size_that_outlasts_its_trace_gives_no_stale_answer():
    size = Candidates().opened(20)
    size.candidates.close()
    with pytest.raises(Diverged):
        _ = size + 1


@pytest.mark.parametrize("step", [None, 1, 2, 5, -1, -3])
def test_slices_follow_pythons_rules_at_every_size(step):
    ends = [None, 0, 1, 9, 30, -1, -9, -30, 2**63 - 1, -(2**63)]
    for subscript in (slice(start, stop, step) for start in ends for stop in ends):
        size = Candidates().opened(8)
        span = Numbers(span_of(subscript, size))
        for n in range(40):
            wanted = range(n)[subscript]
            assert span_of(subscript, n) == (wanted.start, wanted.step, len(wanted))
            if n > 1:
                assert serves(size.candidates, [size], [n])
                assert span.updated().tolist() == [wanted.start, wanted.step, len(wanted)]
