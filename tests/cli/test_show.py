from pathlib import Path

import pytest

from tests.runner.jobs.scripts import run_script
from tests.runner.small_suites import faulty_suite, opcheck

pytestmark = pytest.mark.usefixtures("workdir")

FAULTY = ("--suite", "suite", "--backend", "py:faulty")


def test_show_prints_the_model_the_inputs_and_the_worst_elements_and_writes_a_script():
    faulty_suite("wrong")
    code, output = opcheck("show", "TEST_00_wrong_cpu", *FAULTY, "--repro", "bug")
    assert code == 1 and "y = Neg (x)" in output and "[ 1. -2.  3.]" in output
    rows = [line.split() for line in output[output.index("index") :].split("\n")]
    assert rows[1:3] == [["[2]", "-3.0", "3.0", "6"], ["[1]", "2.0", "-2.0", "4"]]
    assert run_script(Path("bug/repro.py"))[0] == 1
    Path("faulty.py").write_text(Path("faulty.py").read_text().replace('case "wrong"', 'case "mended"'))
    assert run_script(Path("bug/repro.py")) == (0, "The outputs match.\n")


@pytest.mark.parametrize(("fault", "words"), [("segfault", "last words"), ("hang", "TIMEOUT on py:faulty")])
def test_show_survives_its_backend(fault, words):
    faulty_suite(fault)
    code, output = opcheck("show", f"test_00_{fault}", *FAULTY, "--timeout", 1)
    assert code == 1 and words in output and "y, expected" in output


def test_kernels_prints_the_generated_code():
    faulty_suite("fine")
    code, output = opcheck("show", "test_00_fine", "--suite", "suite", "--backend", "c", "--kernels")
    assert code == 0 and "void " in output[output.index("Kernels on c") :]
