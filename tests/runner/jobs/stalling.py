"""A suite whose backend stops at one case for as long as a file exists, so that a test can act mid-run."""

import time
from pathlib import Path

from opcheck.records import read_run
from tests.runner.small_suites import faulty_suite

FAULTS = (
    "fine",
    "wrong",
    "refuse",
    "segfault",
    "raise",
    "fine",
    "stall",
    "fine",
    "wrong",
    "abort",
    "fine",
    "fine",
)
STALL = """
def prepare(model, device="CPU", _plain=prepare, **_):
    if model.graph.name.endswith("stall") and Path({gate!r}).exists():
        Path({gate!r}).write_text(os.environ.get("WORKER_NAME", "here"))
        while Path({gate!r}).exists():
            time.sleep(0.02)
    return _plain(model)

__version__ = os.environ.get("FAULTY_VERSION", "1")
"""


def stalling_suite():
    """Writes `suite` and `faulty.py`. Gives the file that stalls the backend, which then writes to it."""
    faulty_suite(*FAULTS)
    gate = Path("gate").absolute()
    with Path("faulty.py").open("a") as adapter:
        adapter.write(STALL.format(gate=str(gate)))
    return gate


def wait_until(is_so, process=None):
    deadline = time.monotonic() + 240
    while not is_so():
        assert time.monotonic() < deadline
        assert not process or process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def verdicts(path):
    run = read_run(Path(path))
    rows = [(r.case, r.variant, r.backend, r.status, r.phase, r.message, r.digest) for r in run.results]
    return run.complete, sorted(rows)
