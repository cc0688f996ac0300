"""`serve:COMMAND`, its protocol, and the example servers."""

import io
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TypeProto, helper, numpy_helper, parser

from opcheck.runner.backends import open_backend
from opcheck.runner.backends import serve_wire as wire
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.execution.executor import Executor
from opcheck.runner.jobs.repro import write_repro
from opcheck.spec import dtypes
from opcheck.support.errors import UsageError
from opcheck.support.kit import BackendOptions
from tests.runner.small_suites import X, make_case, neg_case

pytestmark = pytest.mark.usefixtures("workdir")

EXAMPLES = Path(__file__).parents[3] / "examples"
PYTHON = shlex.quote(sys.executable)

# Computes Neg with no library, and misbehaves as the model's name tells it to.
SERVER = r"""
import os, re, signal, struct, subprocess, sys, time
read, out = sys.stdin.buffer, open(1, "wb", 0)
out.write(b"Welcome to the board\n")
while True:
    fields = []
    while (line := read.readline().split()) != [b"end"]:
        fields.append((line or sys.exit(), read.read(int(line[1]) if line[1:] else 0)))
    request, reply = fields[0][0][0], b"opcheck:ok\nend\n"
    if request == b"open":
        said = b";".join(data for line, data in fields if line[0] == b"option")
        reply = b"opcheck:ready 0 %s\nversion %d\nsaid=%s" % (sys.argv[1].encode(), len(said) + 5, said)
        reply += b"version 9\nnumpy=0.1end\n"
    elif request == b"prepare":
        fault = re.search(rb"test_([a-z]+)", fields[-1][1])[1].decode()
        if fault in ("unsupported", "error", "crash", "skipped"):
            reply = b"opcheck:%s 3\nwhyend\n" % fault.encode()
    elif request == b"release" and fault == "destructor":
        os.abort()
    elif request == b"run":
        y = struct.pack("<3f", *(-x for x in struct.unpack("<3f", fields[1][1])))
        head, tail = b"opcheck:ok\ntensor 12 float32 3\n", b"end\n"
        os.write(2, b"on stderr\n")
        if fault == "orphan":
            subprocess.Popen(["sleep", "60"])
        if fault in ("segfault", "orphan"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "exit":
            sys.exit(0)
        if fault == "hang":
            out.write(b"on stdout")
            time.sleep(60)
        reply = {
            "stray": b"opcheck: so far\n" + b"\xff" * 4090 + head + y + tail,
            "inside": head + b"debug\n" + y + tail,
            "size": b"opcheck:ok\ntensor 12 float32 4\n" + y + tail,
            "dtype": b"opcheck:ok\ntensor 12 float 3\n" + y + tail,
            "huge": b"opcheck:ok\ntensor 9999999999 float32 3\n",
            "word": b"opcheck:fine\n" + tail,
            "overwritten": head + y + b"overwritten 0 0\n" + tail,
            "beyond": head + y + b"overwritten 0 1\n" + tail,
            "nothing": b"opcheck:ok\n" + tail,
        }.get(fault, head + y + tail)
    out.write(reply)
"""


def served(version="1"):
    Path("server.py").write_text(SERVER)
    return f"serve:{PYTHON} server.py {version}"


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    program = tmp_path_factory.mktemp("served") / "served_runtime"
    subprocess.run(["cc", "-Wall", "-Werror", EXAMPLES / "served_runtime.c", "-o", program], check=True)
    return f"serve:{program}"


def identity(*values):
    graph = helper.make_graph(
        [parser.parse_node("y = Identity(x)")], "g", *([helper.make_value_info(n, TypeProto())] for n in "xy")
    )
    return Case("test", helper.make_model(graph), [DataSet([value], [value]) for value in values])


def sample(dtype, shape):
    texts = np.array(["", "a b\nend\n", "é\0"], object)
    return np.resize(texts if dtype.name == "string" else np.array([1, -1, 0.5]).astype(dtype.numpy), shape)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("unsupported", "unsupported", "why"),
        ("error", "error", "why"),
        ("crash", "crash", "why"),
        ("skipped", "skipped", "why"),
        ("segfault", "crash", "killed by SIGSEGV"),
        ("orphan", "crash", "killed by SIGSEGV"),
        ("destructor", "crash", "killed by SIGABRT"),
        ("exit", "crash", "exited with code 0"),
        ("stray", "pass", ""),
        ("inside", "error", "the server's reply is malformed"),
        ("size", "error", "it has 12 bytes, and takes 16"),
        ("dtype", "error", "'float' is no dtype"),
        ("huge", "error", "more than 2 GiB"),
        ("word", "error", "it is opcheck:fine"),
        ("overwritten", "fail", "input x"),
        ("beyond", "error", "Count from 0"),
        ("nothing", "fail", "returned 0 outputs"),
    ],
)
def test_whatever_a_server_does_is_one_cases_verdict(fault, status, words):
    with Executor() as executor:
        result = executor.observe(neg_case(f"test_{fault}"), served()).result
        assert result.status == status and words in result.message
        assert executor.observe(neg_case(), served()).result.status == "pass"


def test_a_hung_server_times_out_with_all_that_it_printed():
    with Executor(timeout=2) as executor:
        result = executor.observe(neg_case("test_hang"), served()).result
        assert (result.status, result.phase) == ("timeout", "run")
        assert "on stderr" in result.stderr


def test_a_server_gets_its_options_and_its_versions_are_not_taken_for_ours():
    backend = open_backend(served(), BackendOptions(settings={"level": 3, "cpu": "a b"}))
    assert backend.versions() == {"said": 'level=3;cpu="a b"', "backend's numpy": "0.1"}


def test_two_prepared_models_can_be_run_in_turn(in_c):
    backend = open_backend(in_c, BackendOptions())
    neg, same = backend.prepare(neg_case().model), backend.prepare(identity().model)
    assert [prepared.run([X])[0][0] for prepared in (neg, same, neg)] == [-1, 1, -1]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("./absent", "is not an executable file"),
        ("cat", "echoes the request"),
        ("sh -c 'echo no route to the board >&2; exit 255'", "code 255.\nno route to the board"),
        (f"{PYTHON} server.py 2", "speaks protocol version 2"),
    ],
)
def test_a_server_that_does_not_open_is_refused_with_the_cause(command, words):
    served()
    with Executor() as executor, pytest.raises(UsageError, match=words):
        executor.versions(f"serve:{command}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_kind_of_value_crosses_to_the_example_in_c_and_back(in_c):
    tensors = [sample(dtype, shape) for dtype in dtypes.BY_NAME.values() for shape in ((), (0, 2), (3, 3))]
    others = [None, [], [X, X[:1]], [[X], None], {1: X, -(2**62): X}, [{"a": np.array(1.5), "": np.array(2)}]]
    with Executor() as executor:
        seen = executor.observe(identity(*tensors, *others, np.arange(1 << 20)), in_c)
        assert seen.result.status == "pass" and len(seen.outputs) == len(tensors) + len(others) + 1
        assert executor.observe(neg_case(), in_c).result.status == "pass"
        assert seen.versions == {"served_runtime": "1.0"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in dtypes.BY_NAME if name != "string"])
def test_a_tensors_bytes_are_those_of_raw_data(name):
    array = sample(dtypes.BY_NAME[name], (3, 3)).T
    sent = wire.read_field(io.BytesIO(b"".join(wire.encode(array))))
    assert sent == ("tensor", [dtypes.BY_NAME[name].name, "3", "3"], numpy_helper.from_array(array).raw_data)


def test_the_example_in_python_passes_refuses_and_reports_errors():
    backend = f"serve:{PYTHON} {shlex.quote(str(EXAMPLES / 'served_runtime.py'))}"
    cases = [
        make_case("test", [parser.parse_node(node)], {"x": X}, {"y": 2 * X})
        for node in ("y = Add(x, x)", "y = Mul(x, x)", "y = Det(x)", "y = Add(x, z)")
    ]
    with Executor() as executor:
        statuses = [executor.observe(case, backend).result.status for case in cases]
    assert statuses == ["pass", "fail", "unsupported", "error"]


@pytest.mark.parametrize(("name", "code"), [("test_neg", 0), ("test_overwritten", 1)])
def test_a_reproducer_brings_its_server(name, code):
    with Executor() as executor:
        seen = executor.observe(neg_case(name), served())
    script = write_repro(neg_case(name), seen, Path("repro"))
    Path("server.py").unlink()
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, "changed input 0" in done.stdout) == (code, bool(code)), done.stderr
