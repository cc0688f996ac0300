"""A suite's identities do not follow the code paths that NumPy, its BLAS and libm choose for the CPU."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from opcheck.runner.suites import open_suite

OPS = ["Cosh", "Exp", "ReduceProd", "RotaryEmbedding", "Softmax"]
PROGRAM = """
import json, sys
from opcheck.runner.suites import open_suite
suite = open_suite(sys.argv[1], sys.argv[2:])
print(json.dumps([suite.digest, {case.name: case.digest for case in suite.index}]))
"""


@pytest.mark.parametrize("spec", ["onnx", "matrix"])
def test_the_plainest_cpu_gives_the_same_digests(spec, tmp_path):
    plainest = {
        "OPCHECK_CACHE": str(tmp_path),
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA",
    }
    command = [sys.executable, "-c", PROGRAM, spec, *OPS]
    there = subprocess.run(command, env=os.environ | plainest, capture_output=True, check=True).stdout
    here = open_suite(spec, OPS)
    assert json.loads(there) == [here.digest, {case.name: case.digest for case in here.index}]
