"""A generated suite: built in parts on all cores, and cached part by part."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from opcheck.runner.suites.packed import Build, Pack, cached_pack, find_cached
from opcheck.runner.suites.suite import Suite, Wanted
from opcheck.runs.digests import digest_of
from opcheck.spec.plugin_loader import plugins_digest
from opcheck.support.cache import source_digest
from opcheck.support.processes import context
from opcheck.support.versions import package_version

if TYPE_CHECKING:
    from opcheck.runner.cases.case import Case

_WORTH_A_NOTICE = 20  # parts, which take a few seconds


def generated_suite(wanted: Wanted, parts: Mapping[str, Build], plural: str) -> Suite:
    """The cases of these parts, in order. `plural` says what the parts are, such as "operators".

    A part's key is a file name that stands for all that its cases depend on, besides the seed, opcheck's
    source and the versions of onnx, NumPy and ml_dtypes.
    """
    seed = str(wanted.seed)
    folder = f"{wanted.name}-{digest_of(seed, *map(package_version, ('onnx', 'numpy', 'ml_dtypes')))}"
    builds = {f"{folder}/{key}": build for key, build in parts.items()}
    found = {key: find_cached(key, build) for key, build in builds.items()}
    missing = [key for key, pack in found.items() if pack is None]
    if len(missing) > _WORTH_A_NOTICE:
        print(f"Generating the cases of {len(missing)} {plural}. They are cached.", file=sys.stderr)
    if (workers := min(wanted.jobs, len(missing))) > 1:
        with ProcessPoolExecutor(workers, context(), _end_with_parent) as pool:
            found |= zip(missing, pool.map(cached_pack, missing, map(builds.get, missing)), strict=True)
    packs = [pack or cached_pack(key, builds[key]) for key, pack in found.items()]
    # Of what makes the cases, so that it is known without generating them all.
    digest = digest_of(source_digest(), plugins_digest(), package_version("onnx"), seed)
    index = [description for pack in packs for description in pack.index]
    by_name = {name: pack for pack in packs for name in pack.places}
    return Suite(wanted.name, digest, index, partial(_load, by_name))


def _load(packs: Mapping[str, Pack], name: str) -> "Case":
    return packs[name].load(name)


def _end_with_parent() -> None:
    """Makes a worker stop at once on Ctrl-C, and not outlive a parent that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
