"""A test case in memory: a model, its data, and how closely outputs must match."""

from dataclasses import dataclass, field
from typing import TypeAlias

from onnx import ModelProto, NodeProto

from opcheck.records import Standing
from opcheck.runner.cases.description import Kind
from opcheck.spec.dtypes import Array
from opcheck.support.kit import Value as Value
from opcheck.support.kit import fed_inputs as fed_inputs

# Shaped like a value: per element, the largest absolute error that passes. None demands equality, and
# infinity marks an element that the spec does not decide. 0.0 equals -0.0, except where the allowance
# is `SAME_SIGN`: that demands the sign of a zero too.
Allowance: TypeAlias = "Array | list[Allowance] | None"
SAME_SIGN = -0.0


@dataclass(frozen=True)
class DataSet:
    inputs: list[Value]  # one for each graph input that has no initializer, in order
    outputs: list[Value]
    allowances: list[Allowance] | None = None  # one for each output; replaces the case's rtol and atol


@dataclass(frozen=True)
class Case:
    name: str
    model: ModelProto
    data_sets: list[DataSet]
    rtol: float = 1e-3
    atol: float = 1e-7
    standing: Standing = "official"
    kind: Kind = "node"
    subject: NodeProto | None = None  # the node under test, where the graph holds several or only its body
    subject_opset: int | None = None  # that of an expanded node, which its body need not share
    undecided: str = ""  # why a match says nothing about the values, and so counts as `skipped`
    retypable: bool = True  # the oracle can give useful expected values in another float type
    unmade: str = ""  # why it has no data: a fault of opcheck or of a plugin, which a run reports
    choices: list[str] = field(default_factory=list)  # of a generated case: what its node does not show
    quick: bool = False  # of a generated case: `--quick` runs it

    @property
    def expanded(self) -> bool:
        return self.kind == "expanded"
