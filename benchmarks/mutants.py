"""Plants faults in the NumPy engine, one at a time, and counts how many each suite catches.

    python benchmarks/mutants.py [--survivors] [OPERATOR ...]

Faults are made from the schemas, each for one operator version and one dtype.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.defs import OpSchema

from opcheck.records import Status
from opcheck.runner.backends import open_backend
from opcheck.runner.cases.case import Case, Value
from opcheck.runner.cases.description import Description
from opcheck.runner.execution.observation import run_case
from opcheck.runner.suites import MATRIX, OFFICIAL, open_suite
from opcheck.runner.suites.suite import Suite
from opcheck.spec import dtypes, schemas
from opcheck.spec.dtypes import DType
from opcheck.support.kit import BackendOptions, Prepared

Run = Callable[[ModelProto, list[Value]], list[Value]]
Fault = Callable[[Run, ModelProto, list[Value]], list[Value]]

MAIN_DTYPES = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)
SHORTCUTS = {
    dtypes.FLOAT64: np.float32,
    dtypes.FLOAT32: np.float16,
    dtypes.INT64: np.float64,
    dtypes.INT32: np.float32,
}
# Ignoring these changes nothing that the spec promises.
INERT = ("consumed_inputs", "seed")


@dataclass(frozen=True)
class Mutant:
    """The engine, with one fault in one operator version and dtype."""

    kind: str
    what: str
    schema: OpSchema
    dtype: DType
    fault: Fault

    def __str__(self) -> str:
        return f"{self.schema.name}-{self.schema.since_version} {self.dtype}: {self.kind} {self.what}".strip()


@dataclass(frozen=True)
class Faulty:
    """A `Backend`, which runs once it has a model."""

    fault: Fault
    model: Any = None

    def prepare(self, model: ModelProto) -> Prepared:
        return Prepared(Faulty(self.fault, model).run)

    def run(self, inputs: list[Value]) -> list[Value]:
        with np.errstate(all="ignore"):
            return self.fault(run_engine, self.model, inputs)

    def versions(self) -> dict[str, str]:
        return {}


ENGINE = open_backend("numpy", BackendOptions())


def run_engine(model: ModelProto, inputs: list[Value]) -> list[Value]:
    return ENGINE.prepare(model).run(inputs)


def nodes_of(model: ModelProto, op: str) -> list[NodeProto]:
    return [node for node in model.graph.node if node.op_type == op]


def ignore_attribute(op: str, name: str, run: Run, model: ModelProto, inputs: list[Value]) -> list[Value]:
    for node in nodes_of(model, op):
        for attribute in [attribute for attribute in node.attribute if attribute.name == name]:
            node.attribute.remove(attribute)
    return run(model, inputs)


def ignore_input(op: str, position: int, run: Run, model: ModelProto, inputs: list[Value]) -> list[Value]:
    for node in nodes_of(model, op):
        if position < len(node.input):
            node.input[position] = ""
    return run(model, inputs)


def shortcut(dtype: DType, run: Run, model: ModelProto, inputs: list[Value]) -> list[Value]:
    def lossy(value: Any) -> Any:
        if isinstance(value, list):
            return [lossy(item) for item in value]
        is_affected = isinstance(value, np.ndarray) and value.dtype == dtype.numpy
        return value.astype(SHORTCUTS[dtype]).astype(dtype.numpy) if is_affected else value

    return lossy(run(model, lossy(inputs)))


def lose_tail(run: Run, model: ModelProto, inputs: list[Value]) -> list[Value]:
    """A vector loop that serves tensors of 256 elements or more, and forgets what is left over."""

    def cut(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.size < 256:
            return value
        flat = value.flatten()
        flat[flat.size // 8 * 8 :] = 0
        return flat.reshape(value.shape)

    return [cut(output) for output in run(model, [cut(value) for value in inputs])]


def mutants(schema: OpSchema) -> Iterator[Mutant]:
    optional = OpSchema.FormalParameterOption.Optional
    for dtype in (dtype for dtype in schemas.cell_types(schema) if dtype in MAIN_DTYPES):
        plant = partial(Mutant, schema=schema, dtype=dtype)
        for name, attribute in schema.attributes.items():
            if not attribute.required and name not in INERT:
                yield plant("ignores attribute", name, fault=partial(ignore_attribute, schema.name, name))
        for position, formal in enumerate(schema.inputs):
            if formal.option == optional and schema.name != "Loop":  # which might then never end
                yield plant("ignores input", formal.name, fault=partial(ignore_input, schema.name, position))
        if dtype in SHORTCUTS:
            yield plant("takes a lossy shortcut", "", fault=partial(shortcut, dtype))
        yield plant("loses a vector tail", "", fault=lose_tail)


def status(case: Case, description: Description, fault: Fault) -> Status:
    return run_case(case, Faulty(fault), "mutant", description=description).result.status


def passes(case: Case, description: Description, fault: Fault) -> bool:
    return status(case, description, fault) == "pass"


def no_fault(run: Run, model: ModelProto, inputs: list[Value]) -> list[Value]:
    return run(model, inputs)


def trial(suite: Suite, ops: Collection[str] | None = None) -> Iterator[tuple[Mutant, bool]]:
    """Each mutant, and whether a case that the engine passes no longer passes with it."""
    by_cell = defaultdict(list)
    for description in suite.index:
        if not description.expanded:
            by_cell[description.op, description.version, description.dtype].append(description)
    for (_, op), versions in schemas.history().items():
        for mutant in (m for schema in versions if not ops or op in ops for m in mutants(schema)):
            cases = (
                (suite.load(d.name), d) for d in by_cell[op, mutant.schema.since_version, mutant.dtype.name]
            )
            yield mutant, any(not passes(*case, mutant.fault) and passes(*case, no_fault) for case in cases)


def print_rates(suite: str, outcomes: list[tuple[str, bool]]) -> None:
    """From each fault's kind, and whether it was caught."""
    planted = Counter(name for kind, _ in outcomes for name in (kind, "all"))
    caught = Counter(name for kind, is_caught in outcomes if is_caught for name in (kind, "all"))
    for kind, count in sorted(planted.items()):
        print(f"{suite:7} {kind:24} {caught[kind]:5} of {count:5}  {caught[kind] / count:.1%}")


def main(arguments: list[str]) -> None:
    ops = [argument for argument in arguments if argument != "--survivors"] or None
    for name in (OFFICIAL, MATRIX):
        outcomes = list(trial(open_suite(name, ops, jobs=2), ops))
        for mutant, is_caught in outcomes:
            if name == MATRIX and not is_caught and "--survivors" in arguments:
                print("survives:", mutant)
        print_rates(name, [(mutant.kind, is_caught) for mutant, is_caught in outcomes])


if __name__ == "__main__":
    main(sys.argv[1:])
