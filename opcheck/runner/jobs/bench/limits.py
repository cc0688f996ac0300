"""Measures what the machine can do at best: copy memory, and multiply and add."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import onnx.parser

from opcheck.engine.targets import c_toolchain
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Value
from opcheck.runner.jobs.bench.timing import median_seconds, on_the_clock, seconds_per_run, wait_until_idle
from opcheck.support.errors import UnavailableError
from opcheck.support.kit import BackendOptions

_COPIED_BYTES = 1 << 26
_TRIES = 10
# Enough independent sums to keep every multiplier busy, and few enough to stay in registers.
_MULTIPLY_AND_ADD = """
#ifdef __aarch64__
#define SUMS 24
#else
#define SUMS 12
#endif
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
int operations(void) {
  volatile Vector given = {0}, result;
  Vector sums[SUMS], factor = given + 0.5f, term = given + 1;
  _Pragma("GCC unroll 24") for (int k = 0; k < SUMS; k++) sums[k] = given;
  for (int step = 0; step < 4000000; step++)
    _Pragma("GCC unroll 24") for (int k = 0; k < SUMS; k++) sums[k] = sums[k] * factor + term;
  _Pragma("GCC unroll 24") for (int k = 0; k < SUMS; k++) result = sums[k];
  return 4000000 * SUMS * 2 * (sizeof(Vector) / sizeof(float));
}"""


@cache
def host_bandwidth(threads: int) -> float:
    """Bytes read and written each second by a plain copy."""
    source = np.ones((threads, _COPIED_BYTES // threads), np.uint8)
    copy = np.zeros_like(source)
    with ThreadPoolExecutor(threads) as pool:
        measure = partial(on_the_clock, lambda: list(pool.map(np.copyto, copy, source)))
        return 2 * source.nbytes / median_seconds(measure, 0.2)


@cache
def gpu_bandwidth() -> float:
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 22]> copy (float[n] x) => (float[n] y) { y = Identity(x) }'
    )
    inputs: list[Value] = [np.ones(2 * _COPIED_BYTES, np.float32)]
    prepared = open_backend("cuda", BackendOptions()).prepare(model)
    prepared.run(inputs)
    return 2 * 4 * 2 * _COPIED_BYTES / seconds_per_run(prepared, inputs, 0.05)[0]


@cache
def peak_flops(threads: int) -> float | None:
    """Float32 operations each second, in registers alone. None without a C compiler."""
    try:
        operations = c_toolchain.load(
            _MULTIPLY_AND_ADD, (*c_toolchain.TUNED, "-ffp-contract=fast")
        ).operations
    except UnavailableError:
        return None
    wait_until_idle()
    with ThreadPoolExecutor(threads) as pool:
        on_each = partial(on_the_clock, lambda: list(pool.map(lambda _: operations(), range(threads))))
        return threads * operations() / min(on_each() for _ in range(_TRIES))
