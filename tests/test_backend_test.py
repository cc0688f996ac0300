"""ONNX's own runner, driving `opcheck.backend`, agrees with opcheck's."""

import unittest
import warnings

from onnx.backend.test import BackendTest

from opcheck import backend
from opcheck.runner.judge.errata import erratum
from opcheck.runner.judge.randomness import judge_random
from opcheck.runner.suites import open_suite


def test_the_stock_runner_passes_every_node_case_that_is_neither_random_nor_disputed():
    suite = open_suite()
    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
        tests = BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    judged = []
    for description in suite.index:
        case = suite.load(description.name)
        data_set = case.data_sets[0]
        # The stock comparison takes the length of each element of a sequence, so a scalar breaks it.
        if any(isinstance(y, list) and not all(x.ndim for x in y) for y in data_set.outputs):
            continue
        if not (erratum(description, data_set) or judge_random(case, data_set, data_set.outputs)):
            judged.append(tests(f"{description.name}_cpu"))
    result = unittest.TestResult()
    unittest.TestSuite(judged).run(result)
    assert not [test.id() for test, _ in (*result.failures, *result.errors, *result.skipped)]
    assert result.testsRun > 0.95 * len(suite.index)
