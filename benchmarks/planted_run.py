"""The results of the engine on the matrix suite, with one fault planted in each of many operators."""

import random
from dataclasses import replace

from benchmarks import mutants
from benchmarks.faults import FAULTS, Fault
from benchmarks.faults.kernels import Call
from opcheck.analysis.scores import grouped
from opcheck.records import Result
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites import MATRIX, open_suite


def draw_faults(seed: int, operators: int) -> list[Fault]:
    chance = random.Random(seed)
    by_operator = list(grouped(FAULTS, lambda fault: fault.op).values())
    return [chance.choice(own) for own in chance.sample(by_operator, min(operators, len(by_operator)))]


def planted_results(faults: list[Fault]) -> dict[str, list[Result]]:
    """By the fault's name. An error is left out, since it may come from the way in which it was planted."""
    suite = open_suite(MATRIX, {fault.op for fault in faults}, jobs=1)
    descriptions = grouped(suite.index, lambda description: description.op)
    found: dict[str, list[Result]] = {fault.name: [] for fault in faults}
    for fault in faults:
        cured = replace(fault, kernel=Call.run)
        for description in descriptions[fault.op]:
            case = suite.load(description.name)
            result = run_case(case, mutants.Faulty(fault), "planted", description=description).result
            if result.status == "pass" or (
                result.status == "fail" and mutants.passes(case, description, cured)
            ):
                found[fault.name].append(result)
    return found
