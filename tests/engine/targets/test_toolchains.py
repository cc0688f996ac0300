import os
import subprocess
import sys

import pytest

from opcheck import backend
from opcheck.engine.compiler.cache import compiled


def run_opcheck(*arguments, **environment):
    command = [sys.executable, "-m", "opcheck", "run", "--ops", "Log", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_missing_compiler_is_one_message_and_exit_2(workdir):
    done = run_opcheck("--backend", "c", PATH="", CC="")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "needs a C compiler" in done.stderr


def test_a_program_that_is_no_compiler_is_refused(workdir):
    done = run_opcheck("--backend", "c", CC="true")
    assert done.returncode == 2 and "neither gcc nor clang" in done.stderr


@pytest.mark.skipif(backend.supports_device("CUDA"), reason="this machine has a GPU")
def test_a_missing_gpu_is_one_message_and_exit_2(workdir):
    done = run_opcheck("--backend", "cuda")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "needs an NVIDIA GPU" in done.stderr


def test_a_module_is_built_once_for_each_toolchain_and_source(own_cache):
    assert compiled("gcc 1", "a", lambda: b"first") == b"first"
    assert compiled("gcc 1", "a", lambda: b"again") == b"first"
    assert compiled("gcc 2", "a", lambda: b"other compiler") == b"other compiler"
    assert compiled("gcc 1", "b", lambda: b"other source") == b"other source"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_module_is_built_again(own_cache, damage):
    compiled("gcc", "a", lambda: b"first")
    (entry,) = (own_cache / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiled("gcc", "a", lambda: b"second") == b"second"
    assert compiled("gcc", "a", lambda: b"third") == b"second"


def test_a_cache_that_cannot_be_written_costs_only_time(own_cache):
    own_cache.write_text("a file stands where the folder should be")
    assert compiled("gcc", "a", lambda: b"built") == b"built"
