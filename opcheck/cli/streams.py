"""Makes standard output and error safe to print to, whatever they are connected to."""

import io
import os
import sys

from opcheck.support.files import Outlet, discard_output


def prepare_streams() -> None:
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # closed, so the next file to be opened would take its place
            discard_output(descriptor)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None or not stream.isatty():
            outlet = io.BufferedWriter(Outlet(descriptor, "w", closefd=False))
            setattr(sys, name, stream := io.TextIOWrapper(outlet, stream.encoding if stream else "utf-8"))
        # A name or a message must not end a command on a terminal that cannot spell it.
        stream.reconfigure(errors="backslashreplace", line_buffering=True)
