"""Times the zoo's models, as they are saved, on `c` beside onnxruntime.

python benchmarks/model_speed.py ZOO [NAME...]    # ZOO is the folder that zoo.py fills

`opcheck bench MODEL` also checks the answers, and so times a changed graph where the saved one cannot be
judged. This script checks none: models.py does that.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx
import zoo

from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case, DataSet
from opcheck.runner.jobs.bench.limits import peak_flops
from opcheck.runner.jobs.bench.timing import on_the_clock, seconds_per_run, wait_until_idle
from opcheck.runner.jobs.bench.whole_model import product_flops
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.steps import next_inputs, usual_pairs
from opcheck.support.kit import BackendOptions

BACKENDS = ("c", "onnxruntime")
ROUNDS, STEPS = 3, 32


def load(folder):
    model, feeds = onnx.load(folder / zoo.MODEL), zoo.feeds_of(folder)
    if "scales" in feeds:  # Piper's last scale draws the length, and both sides must do the same work
        feeds["scales"][-1] = 0
    return model, [feeds[info.name] for info in model.graph.input if info.name in feeds]


def first_call(folder, threads):
    """To be called in a new process. It includes preparing the model."""
    model, inputs = load(folder)
    with TemporaryDirectory() as os.environ["OPCHECK_CACHE"]:
        return on_the_clock(lambda: open_backend("c", BackendOptions(threads)).prepare(model).run(inputs))


def decoding(prepared, graph, inputs):
    """The median step, with a cache that grows by one token in each."""
    pairs, seconds = usual_pairs(graph), []
    wait_until_idle()
    for _ in range(STEPS):
        start = perf_counter()
        outputs = prepared.run(inputs)
        seconds.append(perf_counter() - start)
        inputs = next_inputs(graph, pairs, inputs, dict(zip(graph.outputs, outputs, strict=True)))
    return median(seconds)


def at_new_lengths(prepared, inputs):
    """The median run of a text model, on texts of half to twice the length, each of which is new."""
    given, seconds = inputs[0].shape[1], []
    wait_until_idle()
    for length in np.random.default_rng(0).permutation(np.arange(given // 2, 2 * given))[:STEPS]:
        resized = [_with_length(x, given, length) for x in inputs]
        seconds.append(on_the_clock(partial(prepared.run, resized)))
    return median(seconds)


def _with_length(x, given, length):
    if x.dtype != np.int64:
        return x
    return np.resize(x, (1, length)) if x.shape == (1, given) else np.where(x == given, length, x)


def print_row(folder, threads, budget):
    """Returns the speed-up."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        first = fresh.submit(first_call, folder, threads).result()
    model, inputs = load(folder)
    flops = product_flops(Case(folder.name, model, [DataSet(inputs, [])]))
    sides = [open_backend(name, BackendOptions(threads)).prepare(model) for name in BACKENDS]
    for prepared in sides * 2:
        prepared.run(inputs)
    rounds = [[seconds_per_run(side, inputs, budget / ROUNDS)[0] for side in sides] for _ in range(ROUNDS)]
    own, peer = np.median(rounds, 0)
    shares = "".join(f"{flops / seconds / peak_flops(threads):7.0%}" for seconds in (own, peer))
    line = f"{folder.name:22}{own * 1e3:9.2f}{peer * 1e3:9.2f}{peer / own:7.2f}{shares}{first:8.1f}"
    if inputs[0].dtype == np.int64 and model.graph.input[0].type.tensor_type.shape.dim[1].dim_param:
        own_run, peer_run = (at_new_lengths(side, inputs) for side in sides)
        line += f"{peer_run / own_run:10.2f}"
    if usual_pairs(graph := OrderedGraph(model)):
        own_step, peer_step = map(partial(decoding, graph=graph, inputs=inputs), sides)
        line += f"{peer_step / own_step:10.2f}"
    print(line, flush=True)
    return peer / own


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all; or any folder in ZOO")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="to time each side")
    given = parser.parse_args()
    print(f"{'':22}{'milliseconds':>18}{'speed':>7}{'share of peak':>14}{'first':>8}{'speed with new':>20}")
    print(f"{'model':22}{'c':>9}{'peer':>9}{'':7}{'c':>7}{'peer':>7}{'call, s':>8}", end="")
    print(f"{'lengths':>10}{'tokens':>10}")
    folders = (zoo.fetch(name, given.zoo) for name in given.names or zoo.MAKERS)
    speeds = [print_row(folder, given.threads, given.seconds) for folder in folders]
    print(f"Geometric mean of {len(speeds)}: {geometric_mean(speeds):.2f}. The least: {min(speeds):.2f}.")


if __name__ == "__main__":
    main()
