import pytest

from opcheck.engine.targets.c import CpuDevice
from opcheck.engine.targets.compiled import CompiledTarget
from tests.engine.compiler.random_programs import assert_agrees_with_numpy
from tests.engine.emulated_gpu import emulated_target

NEVER = 1 << 40
TARGETS = {
    "c, plain loops": lambda: CompiledTarget("c", CpuDevice(threads=2, tuned_from=NEVER)),
    "c, optimised": lambda: CompiledTarget("c", CpuDevice(threads=3, tuned_from=0)),
    "emulated cuda, plain loops": lambda: emulated_target(tuned_from=NEVER),
    "emulated cuda, optimised": lambda: emulated_target(tuned_from=0),
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("seed", range(120))
def test_a_chain_of_primitives_gives_what_numpy_gives(seed, name):
    assert_agrees_with_numpy(seed, TARGETS[name]())
