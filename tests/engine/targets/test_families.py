import random

import numpy as np
import pytest

from opcheck.engine.targets import families
from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.trace import Trace
from opcheck.engine.tensor import from_host, full, on_host
from opcheck.spec.dtypes import INT64, STRING
from opcheck.support.errors import InvalidModelError
from tests.engine.compiler.open_programs import assert_sizes_agree_with_numpy
from tests.engine.support import run_tensors
from tests.engine.targets.test_compiled import floats, prepare


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """The kind of each trace that has come to its end. Small work gets families at once."""
    kinds, finish = [], Trace.finish
    monkeypatch.setattr(families, "_TRACES_OF_SMALL_WORK", 1)
    monkeypatch.setattr(
        Trace, "finish", lambda *given: kinds.append(type(given[0]).__name__) or finish(*given)
    )
    return kinds


def stored(**shapes):
    """Nodes that make weights of these shapes."""
    return " ".join(
        f"""{name}s = Constant <value_ints = {list(shape)}> () {name}n = ReduceProd <keepdims = 0> ({name}s)
        {name}r = Range(zero, {name}n, one) {name}f = Cast <to = 1> ({name}r) {name}w = Sin({name}f)
        {name} = Reshape({name}w, {name}s)"""
        for name, shape in shapes.items()
    )


INTEGERS = "int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1}"
# The nodes, the inputs' shapes at a size, and the weights' shapes
MODELS = {
    "growing cache": (
        """k = Concat <axis = 1> (a, b) t = Transpose <perm = [0, 2, 1]> (k) s = MatMul(b, t)
        p = Softmax(s) y = MatMul(p, k)""",
        lambda n: [(3, n, 64), (3, 1, 64)],
        {},
    ),
    "self-attention": (
        """q = MatMul(a, w) t = Transpose <perm = [0, 2, 1]> (a) s = MatMul(q, t) m = Trilu <upper = 0> (s)
        e = Tanh(m) p = Softmax(e) y = MatMul(p, a)""",
        lambda n: [(2, n, 48)],
        {"w": (48, 48)},
    ),
    "shape arithmetic": (
        """s = Shape(a) n = Gather(s, one) r = Range(zero, n, one) f = Cast <to = 1> (r) m = Cast <to = 1> (n)
        q = Div(f, m) c = Add(a, q) u = Unsqueeze(n, first) both = Concat <axis = 0> (u, rest)
        d = Reshape(c, both) e = Slice(w, first, u) y = Mul(d, e)""",
        lambda n: [(40, n)],
        {"w": (400, 40)},
    ),
    "images": (
        """c = Conv <pads = [1, 1, 1, 1]> (a, w) m = MaxPool <kernel_shape = [2, 2], strides = [2, 2],
        ceil_mode = 1> (c) v = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (m)
        y = ReduceMean(v, rest)""",
        lambda n: [(1, 16, n, n + 3)],
        {"w": (16, 16, 3, 3)},
    ),
    "sound": (
        """pads = Constant <value_ints = [0, 0, 3, 0, 0, 2]> () p = Pad <mode = "reflect"> (a, pads)
        scales = Constant <value_floats = [1.0, 1.0, 2.5]> () r = Resize <mode = "linear"> (p, , scales)
        t = ConvTranspose <strides = [4]> (r, w) two = Add(one, one) y = CumSum(t, two)""",
        lambda n: [(1, 16, n)],
        {"w": (16, 8, 8)},
    ),
    "recurrent": (
        """all, last = LSTM <direction = "bidirectional", hidden_size = 8> (a, w, r) y = Add(all, last)""",
        lambda n: [(n, 2, 5)],
        {"w": (2, 32, 5), "r": (2, 32, 8)},
    ),
}


@pytest.mark.parametrize(("nodes", "shapes", "weights"), MODELS.values(), ids=MODELS)
def test_one_trace_serves_sizes_on_both_sides_of_its_own(traces, nodes, shapes, weights):
    names = ", ".join("ab"[: len(shapes(1))])
    text = f"g ({names}) => (y) <{INTEGERS}> {{ {stored(**weights)} {nodes} }}"
    prepared, plain = prepare(text, "c", threads=2), prepare(text, "numpy")
    for n in (50, 51, 23, 32, 47, 63, 65, 96, 129, 144, 145):
        inputs = [floats(*shape) - 0.5 for shape in shapes(n)]
        (wanted,) = plain.run(inputs)
        np.testing.assert_allclose(prepared.run(inputs)[0], wanted, atol=1e-4 * np.abs(wanted).max())
    assert traces == ["Trace", "FamilyTrace"]


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_primitives_agree_with_numpy_at_sizes_that_were_not_traced(seed):
    assert_sizes_agree_with_numpy(seed, CompiledTarget("c", CpuDevice(2, tuned_from=2048 * (seed % 2))))


def test_most_of_those_chains_are_served_by_families(traces):
    runs = sum(
        assert_sizes_agree_with_numpy(seed, CompiledTarget("c", CpuDevice(2))) for seed in range(1, 20, 2)
    )
    assert len(traces) < runs / 2


COUNTED = """g (float[200] x) => (y) <int64[1] last = {1}, int64[2] pads = {0, 1}> {
    e = Floor(x) p = NonZero(e) t = Gather(x, p) y = CumSum(t, last) }"""


def test_a_size_that_data_decide_is_left_open_too(traces):
    prepared = prepare(COUNTED, "c")
    for count in (60, 70, *range(30, 190, 7)):
        x = np.float32(np.arange(200) < count)
        assert prepared.run([x])[0].tolist() == [list(range(1, count + 1))]
    assert traces == ["Trace", "FamilyTrace"]


def test_a_run_that_begins_again_keeps_its_draws():
    target, rng, drawn = CompiledTarget("c", CpuDevice(2)), random.Random(0), []

    def program():
        (count,) = on_host(lambda: drawn.append(rng.randint(2, 400)) or drawn[-1], [], INT64)
        return full((count.item(),), 1, INT64).sum()

    assert [run_tensors(program, target=target, replay_key="same") for _ in range(40)] == drawn


def test_sizes_that_come_steadily_are_traced_for_themselves(traces):
    prepared = prepare("g (float[n] x) => (y) { y = Softmax(x) }", "c")
    for size in (100, 110, *[120] * 30, 130, 140):
        prepared.run([floats(size)])
    assert traces == ["Trace", "FamilyTrace", "Trace"]


def test_an_error_gives_the_sizes_of_its_own_run():
    prepared = prepare("g (float[n] x, int64 i) => (y) { y = Gather(x, i) }", "c")
    for size in (20, 21, 22):
        prepared.run([floats(size), np.array(15)])
    with pytest.raises(InvalidModelError, match=r"an axis of size 14$"):
        prepared.run([floats(14), np.array(15)])


def test_sizes_that_must_match_are_still_checked():
    prepared = prepare("g (float[n] a, float[m] b) => (y) { y = Add(a, b) }", "c")
    for size in (20, 21, 22):
        prepared.run([floats(size), floats(size)])
    with pytest.raises(InvalidModelError, match=r"\(23,\) and \(24,\) do not broadcast"):
        prepared.run([floats(23), floats(24)])


@pytest.mark.parametrize(
    "program",
    [
        lambda x: sum((x[k] for k in range(x.shape[0])), x[0]),
        lambda x: x * x.shape[0] ** 0.5,
        lambda x: x + x.shape[0].numerator,
        lambda x: from_host(x.to_host().cumsum()),
        lambda x: on_host(lambda: x.shape[0], [], INT64)[0],
        lambda x: full((), f"{x.shape[0]}", STRING),
    ],
)
def test_a_program_that_needs_plain_sizes_gets_them_and_is_seldom_asked_again(program, monkeypatch):
    target, tries, start = CompiledTarget("c", CpuDevice(2)), [], CompiledTarget._start
    monkeypatch.setattr(CompiledTarget, "_start", lambda *given: tries.append(1) or start(*given))
    for size in range(2, 22):
        x = np.arange(size, dtype=np.float32)
        assert np.array_equal(
            run_tensors(program, x, target=target, replay_key="same"), run_tensors(program, x)
        )
    assert len(tries) < 8
