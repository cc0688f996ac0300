import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.codec import case_digest
from opcheck.runner.suites.packed import cached_pack
from tests.runner.small_suites import X, neg_case

ODD_VALUES = [None, [X, X[:0]], {"é": X[0]}, {3: np.array("a", object)}, np.array([["a", ""]], object)]


BUILDS = []


def build():
    BUILDS.append(1)
    yield neg_case("test_a")
    data_sets = [DataSet(ODD_VALUES, [X], [np.abs(X)])]
    yield replace(neg_case("test_b", standing="self-only", rtol=0.5), data_sets=data_sets)


@pytest.fixture
def builds():
    BUILDS.clear()
    return BUILDS


@pytest.fixture
def open_small(own_cache, builds):
    return lambda: cached_pack("small", build)


def test_a_suite_is_built_once_and_its_cases_come_back_whole(open_small, builds):
    with ThreadPoolExecutor(3) as threads:
        suites = list(threads.map(lambda _: open_small(), range(3)))
    assert len(builds) == 1
    suite = pickle.loads(pickle.dumps(suites[-1]))  # as it reaches a spawned worker
    case = suite.load("test_b")
    assert (case.standing, case.rtol, case.model.ir_version) == ("self-only", 0.5, 7)
    assert case_digest(case) == suite.index[1].digest
    assert case.data_sets[0].allowances[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(X.tobytes(), (X + 1).tobytes()),
        lambda data: data.replace(b'"Neg"', b'"Abs"'),
        lambda data: data[:-12] + b"\x05" + data[-11:],
    ],
)
def test_a_damaged_file_is_built_again(open_small, builds, damage):
    first = open_small()
    first.source.write_bytes(damage(first.source.read_bytes()))
    assert open_small() == first
    assert len(builds) == 2


@pytest.mark.parametrize("removed", [True, False])
def test_a_file_that_is_lost_during_a_run_is_built_again(open_small, builds, removed):
    suite = open_small()
    suite.source.write_bytes(suite.source.read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    if removed:
        shutil.rmtree(suite.source.parent)
    assert suite.load("test_a").data_sets[0].inputs[0].tolist() == X.tolist()
    assert (suite.load("test_b").name, len(builds)) == ("test_b", 2)


def test_a_cache_that_cannot_be_written_is_done_without(open_small, own_cache):
    own_cache.write_text("a file where the folder should be")
    assert open_small().load("test_a").name == "test_a"
