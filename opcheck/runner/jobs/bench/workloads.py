"""What is timed: each operator as its declaration gives it, with weights stored as in a real model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from onnx import ModelProto, helper

from opcheck.runner.cases.case import Case, DataSet, Value, fed_inputs
from opcheck.runner.jobs.bench.drafting import drafted
from opcheck.runner.oracle import UndecidedError, expect
from opcheck.runner.suites.matrix import models
from opcheck.runner.suites.matrix.choices import Cell, cells_of
from opcheck.runner.suites.matrix.families import declarations
from opcheck.runner.suites.matrix.real_uses import Timed, uses_of
from opcheck.runner.variants.stored import inputs_that_are, store
from opcheck.spec.domains import is_onnx_domain, qualified_name, selecting_names
from opcheck.spec.dtypes import FLOAT32, DType
from opcheck.spec.spelling import spell_ops

SIZES = ("small", "large", "odd")  # the last is large too, with sizes that no tile or vector divides

CHAIN = "Chain"  # no operator, but five of them in a row, for a backend to fuse
_LINKS = (("Add", "A"), ("Sigmoid", ""), ("Mul", "A"), ("Relu", ""))  # after a Mul, with any second input
_DRAWS = 3


@dataclass(frozen=True)
class Workload:
    op: str
    cells: tuple[Cell, ...]  # of one dtype, the newest version first
    use: Timed | None  # None grows the declaration's own sizes

    @property
    def name(self) -> str:
        return f"{self.op} {self.use.name if self.use else ''}".strip()

    @property
    def dtype(self) -> DType:
        return self.cells[0].dtype

    def case(self, size: str, runs: Callable[[Case], bool] = lambda case: True) -> Case:
        """With expected values, in the newest version that `runs`, or else the newest of all."""
        cell = next((cell for cell in self.cells if self._is_run(cell, runs)), self.cells[0])
        for seed in range(_DRAWS - 1):
            with suppress(UndecidedError):  # this draw lies too close to a decision
                return self._case(cell, size, seed)
        return self._case(cell, size, _DRAWS)

    def _is_run(self, cell: Cell, runs: Callable[[Case], bool]) -> bool:
        try:
            return runs(self._case(cell, "small", 0))
        except Exception:  # an old version may lack what the use picks
            return False

    def built(self, cell: Cell, size: str, seed: int = 0) -> tuple[ModelProto, list[Value]]:
        """The model, with every operand fed, and its inputs."""
        model, inputs = models.build(drafted(cell, self.use, size, seed))
        if self.op == CHAIN:
            _lengthen(model)
        return model, inputs

    def _case(self, cell: Cell, size: str, seed: int) -> Case:
        model, inputs = self.built(cell, size, seed)
        return self.deployed(model, expect(model, inputs))

    def deployed(self, model: ModelProto, data: DataSet) -> Case:
        """What `built` gave, with its weights and shape-like operands stored."""
        models.state_shapes(model, data.outputs)
        case = Case(self.name, model, [data])
        names = {*inputs_that_are(case, ("shape", "weight")), *(self.use.stored if self.use else ())}
        # With nothing left to feed, a backend would fold the model and run no kernel.
        return case if names >= {info.name for info in fed_inputs(model.graph)} else store(case, names)


def _lengthen(model: ModelProto) -> None:
    nodes = model.graph.node
    result = nodes[0].output[0]
    for step, (op, other) in enumerate(_LINKS):
        nodes[-1].output[0] = f"step{step}"
        nodes.append(helper.make_node(op, [f"step{step}", *other.split()], [result]))


def workloads(ops: Sequence[str], types: Sequence[DType]) -> Iterator[Workload]:
    """Those of the operators or domains named, or else of all ONNX's operators."""
    named = [name for text in ops for name in text.replace(",", " ").split()]
    wanted = set(spell_ops(named, [CHAIN]))
    for (domain, op), declaration in sorted(declarations(None if named else [""]).items()):
        if wanted & selecting_names(domain, op) if named else is_onnx_domain(domain):
            title = op if is_onnx_domain(domain) else qualified_name(domain, op)
            uses: list[Timed | None] = [*uses_of(declaration, op)]
            for use in uses or [None]:
                yield from _in_types(title, cells_of(domain, op), use, types)
    if CHAIN in wanted:
        plain, *_ = uses_of(declarations([""])["", "Mul"], "Mul")
        yield from _in_types(CHAIN, cells_of("", "Mul"), Timed(plain.sizes, "of five"), types)


def _in_types(op: str, cells: list[Cell], use: Timed | None, types: Sequence[DType]) -> Iterator[Workload]:
    """An operator that means other data than floats is timed on its own type, in the place of float32."""
    own = (use and use.data) or next((cell.dtype.name for cell in reversed(cells) if cell.is_lead), "")
    for dtype in types:
        name = own if dtype is FLOAT32 else dtype.name
        if chosen := [cell for cell in reversed(cells) if cell.dtype.name == name]:
            yield Workload(op, tuple(chosen), use)
