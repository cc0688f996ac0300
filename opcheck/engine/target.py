"""What a target must implement: the primitives that every operator is built from.

A primitive is `apply(op, operands, params, shape, dtype)`, where `shape` and `dtype` describe the result.
The tensor API has checked the operands, and has widened them to a type that has arithmetic.

    op                  operands               params
    full                                       value
    iota                                       (the result is 0, 1, 2, ... in int64)
    any of ELEMENTWISE  broadcastable tensors
    reshape, broadcast  x
    permute             x                      the order of the axes
    slice               x                      (start, step) for each axis
    pad                 x, scalar fill         (before, after) for each axis
    window              x                      (axis, size, step, dilation) for each windowed axis
    concat              pieces                 axis
    take                x, indices             axis; indices are clamped
    scatter             x, indices, updates    axis, a combiner or None; indices are clamped
    reduce              x                      combiner, sorted axes; the axes stay, with size 1
    scan                x                      combiner, axis
    argsort             x                      axis, descending; the result may hold only the first places
    matmul              two stacks of matrices
    materialize         x
    recur               see below              the steps, whether in reverse, and each part's `Slots`

A shortcut is a primitive that a target may decline, and that its caller then composes from those above.

    argsort             rows                   descending; the last axis, and 32 or 64 bits
    true_positions      a flat mask            (the result has as many elements as are true)
    suppress            boxes, alive, limit    the most to keep; as `ops.detection.suppress_overlaps`
    exp_sum             x                      axis; along it, the maximum m, and sum(exp(x - m)) - 1
    determinant         a stack of matrices
    grouped_product     rows, matrices, groups (as GroupedMatMul; each row has one or more groups)
    rounded_product     rows, a matrix         block size; as `ops.linalg.rounded_product`
    convolve            image, weights         a `Sliding`
    blank               x                      (it stands for what each step of a `recur` has in place of x)

Only a target that gives blanks gets a `recur`. Its operands are the state after a step, the blanks that this
came from, the first state, and the sequences, a row for each time. Its result is flat, and holds the slots.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from opcheck.spec import dtypes
from opcheck.spec.dtypes import Array, DType

Shape = tuple[int, ...]
Params = tuple[Any, ...]
# From the input tensors' data and shapes to the outputs' data, and an outline of how the outputs nest.
Program = Callable[[list[Any], list[Shape]], tuple[list[Any], Any]]
HostFunction = Callable[..., list[Array]]

FLOAT_FUNCTIONS = frozenset(
    {"exp", "expm1", "log", "log1p", "sqrt", "erf", "floor", "ceil", "rint", "trunc", "atan2", "copysign"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
    | {"logaddexp"}
)
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
ELEMENTWISE = (
    FLOAT_FUNCTIONS
    | COMPARISONS
    | {"neg", "abs", "add", "sub", "mul", "div", "floordiv", "mod", "fmod", "pow", "max", "min"}
    | {"not", "and", "or", "xor", "shl", "shr", "where", "cast", "bitcast", "real", "imag"}
)
VIEWS = frozenset({"reshape", "broadcast", "permute", "slice", "pad", "window"})
OFFSET_PERIOD = 64  # elements; generated code may depend on an address only through its remainder by this


class Sliding(NamedTuple):
    """The geometry of a convolution, with an entry for each spatial axis."""

    group: int
    befores: Shape  # the padding in front
    strides: Shape
    dilations: Shape
    counts: Shape  # the result's sizes
    transposed: bool = False


class Slots(NamedTuple):
    """Where a loop keeps one part of its state, in elements. Each time has the next slot, in a ring."""

    start: int
    pitch: int
    length: int


def identity_of(combiner: str, dtype: DType) -> float:
    """The result of combining no values."""
    if combiner in ("add", "mul"):
        return int(combiner == "mul")
    if dtype.is_float:
        return float("inf") if combiner == "min" else float("-inf")
    return dtype.max if combiner == "min" else dtype.min


class Target(ABC):
    """Executes primitives for one session. What it holds for a tensor, its `data`, is its own affair."""

    name: str
    rounds_node_outputs = True

    def __init__(self, profile: bool = False) -> None:
        self.op = ""  # the operator being evaluated
        self.node = ""  # and its node, as messages name it
        self.attributes: dict[str, Any] = {}  # the node's, when `evaluate_node` is called
        self.declared = dtypes.FLOAT32  # the declared type of the result of the primitive being applied
        self.tape: list[Any] | None = None  # records primitives while a gradient is being taken
        self.launches = 0
        self.host_ops: set[str] = set()
        self.timings: list[tuple[str, float]] | None = [] if profile else None

    def working_type(self, dtype: DType) -> DType:
        """The type in which arithmetic on `dtype` is done."""
        if dtype.is_float and dtype.bits < 32:
            return dtypes.FLOAT32
        if dtype.is_narrow:
            return dtypes.INT8 if dtype.kind == "int" else dtypes.UINT8
        return dtype

    @contextmanager
    def active(self) -> Iterator[None]:
        """Sends the tensor API's primitives here."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def evaluate_node(self, evaluate: Callable[[], Any]) -> Any:
        """Surrounds each node's evaluation, for a target that times or tracks nodes."""
        return evaluate()

    def leave_to_host(self) -> None:
        """Notes that the current operator computes off the target, in a way that cannot be replayed."""
        self.host_ops.add(self.op)

    def fetch(self, data: Any) -> Array:
        """The value as the target computed it, for an operator that goes on with it off the target."""
        self.leave_to_host()
        return self.read(data)

    def call_host(self, function: HostFunction, operands: Sequence[Any]) -> list[tuple[Array, Any]]:
        """Each array that the function gives for the operands' values, with the data that stands for it."""
        self.leave_to_host()
        return [(array, self.constant(array)) for array in function(*map(self.fetch, operands))]

    def shortcut(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Any:
        """As `apply`, or None to decline."""
        return None

    def array_of(self, result: Any) -> Array:
        """The values of one of the results of `run`."""
        return result

    def versions(self) -> dict[str, str]:
        """The compilers and devices that results depend on."""
        return {}

    def resident_timer(self) -> Callable[[], float] | None:
        """On a GPU, something that times the latest run's launches again, with the data left where it is."""
        return None

    def sources(self) -> list[str]:
        """The code generated for the latest run."""
        return []

    @abstractmethod
    def constant(self, array: Array) -> Any:
        """Data for a value that is the same in every run. The array is never written to."""

    @abstractmethod
    def apply(self, op: str, operands: Sequence[Any], params: Params, shape: Shape, dtype: DType) -> Any: ...

    @abstractmethod
    def read(self, data: Any) -> Array:
        """The value, now. What the program does next may depend on it."""

    @abstractmethod
    def require(self, condition: Any, message: str) -> None:
        """Raises `InvalidModelError` before the run ends, unless the scalar condition holds."""

    @abstractmethod
    def run(
        self, program: Program, inputs: list[Array], replay_key: Hashable | None
    ) -> tuple[list[Array], Any]:
        """Runs the program and returns arrays that are the caller's to keep, with the program's outline.

        Calls with equal input shapes, input types and `replay_key`, if not None, run the same program.
        """


_active: ContextVar[Target] = ContextVar("target")
active_target = _active.get
