import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

from opcheck import backend
from opcheck.engine.compiler.cache import compiled
from opcheck.engine.targets import c_toolchain
from tests.engine.support import run_tensors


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


def test_a_compiler_that_cannot_link_is_one_message_and_exit_2(workdir):
    done = run_opcheck("--backend", "c", CC="cc -Wl,--no-such-option")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "cannot build and load" in done.stderr


def test_a_library_that_cannot_be_loaded_is_one_message_and_exit_2(workdir):
    done = run_opcheck("--backend", "c", CC="cc -c")  # writes an object file in its place
    assert done.returncode == 2 and "cannot build and load" in done.stderr


def test_kernels_load_when_the_temporary_folder_and_the_cache_are_mounted_noexec(tmp_path):
    def in_mount(*command):
        script = 'mount -t tmpfs -o noexec none "$TMPDIR" && exec "$@"'
        environment = os.environ | {"TMPDIR": str(tmp_path), "OPCHECK_CACHE": str(tmp_path / "cache")}
        call = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]
        return subprocess.run(call, capture_output=True, text=True, env=environment)

    if not shutil.which("unshare") or in_mount("true").returncode:
        pytest.skip("cannot make a private mount")
    program = "from tests.engine.support import run_op; print(run_op('Neg', np.float32(2), target='c'))"
    done = in_mount(sys.executable, "-c", f"import numpy as np; {program}")
    assert done.stdout == "-2.0\n", done.stderr


def test_each_load_gives_its_own_code_and_keeps_no_descriptor():
    before = psutil.Process().num_fds()
    libraries = [c_toolchain.load(f"int f() {{ return {k}; }}", c_toolchain.QUICK) for k in range(9)]
    assert [library.f() for library in libraries] == list(range(9))
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("in_memory", [True, False], ids=["memfd", "no memfd"])
def test_models_still_compile_once_the_cache_and_the_temporary_folder_are_deleted(
    target, in_memory, own_cache, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    if not in_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    for added in (7001 + in_memory, 7003 + in_memory):
        assert run_tensors(lambda x, k=added: x + k, np.float32(1), target=target) == 1 + added
        for folder in (own_cache, temporary):
            shutil.rmtree(folder, ignore_errors=True)
