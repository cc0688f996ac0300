import numpy as np
import pytest

from opcheck.engine.compiler.templates import Template
from opcheck.engine.targets import c_library, c_toolchain, open_target
from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from opcheck.engine.targets.families import Families
from tests.engine.compiler.random_programs import random_input, random_program
from tests.engine.support import run_tensors
from tests.engine.targets.test_compiled import floats, prepare

LAYER = """g (float[n, 96] x, float[96, 96] w) => (float[n, 96] y) <int64[1] axes = {0}> {
    p = MatMul(x, w)
    t = Tanh(p)
    m = ReduceMean(t, axes)
    d = Sub(t, m)
    y = Softmax(d) }"""


@pytest.fixture
def built(monkeypatch):
    """The flags and source of each module that is loaded from now on."""
    modules, load = [], c_toolchain.load_kernels
    monkeypatch.setattr(c_toolchain, "load_kernels", lambda *key: modules.append(key[::-1]) or load(*key))
    return modules


@pytest.fixture
def no_families(monkeypatch):
    monkeypatch.setattr(Families, "takes_a_try", lambda _: False)


def test_sizes_that_keep_changing_stop_needing_the_compiler(built, no_families):
    text = "g (float[n] x) => (float[n] y) { m = ReduceMean(x) y = Sub(x, m) }"
    prepared = prepare(text, "c")
    for size in range(100, 130):
        x = floats(size)
        np.testing.assert_allclose(prepared.run([x])[0], x - x.mean(), atol=1e-6)
    assert len(built) <= 4


def test_a_template_gives_the_bits_of_an_exact_kernel_and_yields_to_one(built, no_families):
    inputs, prepared = [floats(200, 96), floats(96, 96)], prepare(LAYER, "c")
    wanted = prepare(LAYER, "c").run(inputs)[0].tobytes()
    prepared.run([floats(100, 96), inputs[1]])
    assert {prepared.run(inputs)[0].tobytes() for _ in range(10)} == {wanted}
    assert ["size0" in source for _, source in (built[0], built[-1])] == [False, False]
    assert any("size0" in source for _, source in built)


def test_a_large_model_is_optimised_for_its_second_run_with_the_same_bits(built, monkeypatch):
    monkeypatch.setattr(c_library, "_ALWAYS_OPTIMISED", 0)
    monkeypatch.setattr(c_library, "_SHARED_OUT_FROM", 100)
    inputs, prepared = [floats(50, 96), floats(96, 96)], prepare(LAYER, "c", threads=2)
    first = prepared.run(inputs)[0]
    assert {flags for flags, _ in built} == {c_toolchain.HASTY} and len(built) > 1
    assert prepared.run(inputs)[0].tobytes() == first.tobytes()
    assert built[-1][0] == c_toolchain.TUNED


@pytest.mark.parametrize("seed", range(16))
def test_chains_of_primitives_agree_with_numpy_as_their_sizes_change(seed, no_families):
    target, x = CompiledTarget("c", CpuDevice(threads=2, tuned_from=seed % 2 << 40)), random_input(seed)
    for cut in range(4 if x.ndim else 0):
        wanted = run_tensors(random_program(seed), x[cut:])
        got = run_tensors(random_program(seed), x[cut:], target=target, replay_key="same")
        assert all(map(np.array_equal, got, wanted))


def test_a_template_takes_only_numbers_that_keep_their_type():
    body = "void KERNEL() {{ x{0} = {0}.5f * 1e-{0} + 0x{0}p-{0} + {0}ULL + {0}00000000 + {0} + 3; }}"
    first, second = (
        Template.of(body.format(size).replace(".5", part)) for size, part in [(128, ".5"), (128, ".25")]
    )
    template = first.widened(second)
    assert template.source().endswith(
        "x128 = size0 * 1e-128 + 0x128p-128 + 128ULL + 12800000000 + size1 + 3; }"
    )
    assert template.arguments(second) == [np.float32(128.25).view(np.uint32), 128]


def test_a_kernel_that_cannot_be_a_template_is_built_as_it_is():
    device = open_target("c").device
    for size in (100, 200):
        need = c_library.Need(f"void KERNEL() {{ enum {{ SIZE = {size} }}; }}", "node", 0)
        device._library.prepare([need], False, True)
    assert len(device._library._functions) == 2


def test_a_template_is_optimised_once_its_work_over_many_sizes_repays_that(built, monkeypatch):
    monkeypatch.setattr(c_library, "_ALWAYS_OPTIMISED", 0)
    monkeypatch.setattr(c_library, "_SHARED_OUT_FROM", 1)
    library = c_library.Library(1)
    for size in range(100, 110):
        source = f"void KERNEL(void **args) {{ int size = {size}; }}"
        needs = [c_library.Need(source, "node", 0.3 * c_library._WORK_PER_CHARACTER * len(source))]
        library.prepare(needs, True, True)
        assert library.best(needs, True)[0].flags == (c_toolchain.HASTY if size < 104 else c_toolchain.TUNED)
    assert len(built) == 2


def test_a_kernel_that_fetches_ahead_can_be_a_template(built, monkeypatch):
    monkeypatch.setattr(c_library, "_ALWAYS_OPTIMISED", 0)
    monkeypatch.setattr(c_library, "_SHARED_OUT_FROM", 1)
    text = "g (float[1, 8, 40, 40] x) => (float[1, 8, 40, 40] y) { y = MaxPool <%s> (x) }"
    prepare(text % "kernel_shape = [3, 3], pads = [1, 1, 1, 1]", "c").run([floats(1, 8, 40, 40)])
    [(_, source)] = built
    assert "  PREFETCH(" in source and "size0" in source


def test_scratch_memory_is_only_for_the_threads_that_a_call_uses():
    devices = [CpuDevice(threads) for threads in (1, 16)]
    for device in devices:
        run_tensors(lambda x: x.argsort(0), floats(50_000), target=CompiledTarget("c", device))
    assert 0 < devices[0]._scratch.size == devices[1]._scratch.size
