"""Operators that run a subgraph: If, Loop, Scan and SequenceMap."""

from collections.abc import Sequence
from itertools import count

from onnx import ValueInfoProto

from opcheck.engine.ops.arguments import ints
from opcheck.engine.registry import Subgraph, Value, operator
from opcheck.engine.tensor import Tensor, constant, full, stack
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BOOL, INT64
from opcheck.support.errors import InvalidModelError


@operator("If")
def if_(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if cond.item() else else_branch())


@operator("Loop")
def loop(
    trip_count: Tensor | None = None, cond: Tensor | None = None, *initial: Value, body: Subgraph
) -> tuple[Value, ...]:
    """Without a `cond` input, the condition that the body yields is passed on but never obeyed."""
    declared = _scan_outputs(body, 1 + len(initial))
    condition: Value = constant(True, BOOL) if cond is None else cond
    carried, rows = list(initial), []
    for iteration in count() if trip_count is None else range(trip_count.item()):
        if cond is not None and not _tensor(condition).item():
            break
        condition, *results = body(constant(iteration, INT64), condition, *carried)
        carried = [_kept(value) for value in results[: len(initial)]]
        rows.append(results[len(initial) :])
    return *carried, *_stacked(rows, declared)


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidModelError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    states = list(inputs[:-num_scan_inputs])
    declared = _scan_outputs(body, len(states))
    sequences = [
        (x.flip(axis) if backward else x).moveaxis(axis, 0)
        for x, axis, backward in zip(
            inputs[-num_scan_inputs:],
            _flags("scan_input_axes", scan_input_axes, num_scan_inputs),
            _flags("scan_input_directions", scan_input_directions, num_scan_inputs),
            strict=True,
        )
    ]
    rows = []
    for step in range(_common_size(sequences, 0, "length")):
        results = body(*states, *(x[step] for x in sequences))
        rows.append(results[len(states) :])
        states = [_tensor(value).materialize() for value in results[: len(states)]]
    outputs = [
        (y.flip(0) if backward else y).moveaxis(0, axis)
        for y, axis, backward in zip(
            _stacked(rows, declared),
            _flags("scan_output_axes", scan_output_axes, len(declared)),
            _flags("scan_output_directions", scan_output_directions, len(declared)),
            strict=True,
        )
    ]
    return *states, *outputs


@operator("Scan", until=9)
def scan_batches(
    sequence_lens: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None,
) -> tuple[Tensor, ...]:
    """Version 8 scans axis 1 of each batch entry on its own, and pads short outputs."""
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidModelError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    states, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    batch, longest = _common_size(inputs, 0, "batch size"), _common_size(sequences, 1, "length")
    lengths = [longest] * batch if sequence_lens is None else ints(sequence_lens)
    if len(lengths) != batch or not all(0 <= length <= longest for length in lengths):
        raise InvalidModelError(f"sequence_lens must be {batch} values from 0 to {longest}, not {lengths}")
    entries = [
        scan(
            *(state[entry] for state in states),
            *(x[entry, :length] for x in sequences),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        for entry, length in enumerate(lengths)
    ]
    if not entries:
        empties = _stacked([], _scan_outputs(body, len(states)))
        return *states, *(y.reshape((0, longest, *y.shape[1:])) for y in empties)
    columns = list(zip(*entries, strict=True))
    padded = [[_padded(y, longest, column) for y in column] for column in columns[len(states) :]]
    return tuple(stack(column, 0) for column in (*columns[: len(states)], *padded))


@operator("SequenceMap")
def sequence_map(sequence: list[Value], *others: Value, body: Subgraph) -> tuple[list[Value], ...]:
    if any(isinstance(other, list) and len(other) != len(sequence) for other in others):
        raise InvalidModelError(f"all its input sequences must have the first one's length, {len(sequence)}")
    rows = [
        body(sample, *(other[position] if isinstance(other, list) else other for other in others))
        for position, sample in enumerate(sequence)
    ]
    return tuple([row[output] for row in rows] for output in range(len(body.proto.output)))


def _tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise InvalidModelError("its body gives a sequence or an empty optional where a tensor is needed")
    return value


def _kept(value: Value) -> Value:
    return value.materialize() if isinstance(value, Tensor) else value


def _flags(name: str, given: list[int] | None, needed: int) -> list[int]:
    if given and len(given) != needed:
        raise InvalidModelError(f"{name} has {len(given)} values, but must have {needed}")
    return given or [0] * needed


def _common_size(tensors: Sequence[Tensor], axis: int, meaning: str) -> int:
    sizes = {x.shape[x.axis(axis)] for x in tensors}
    if len(sizes) != 1:
        raise InvalidModelError(f"its inputs differ in {meaning}: {sorted(sizes)}")
    return sizes.pop()


def _scan_outputs(body: Subgraph, carried: int) -> list[ValueInfoProto]:
    if len(body.proto.output) < carried:
        raise InvalidModelError(f"its body has {len(body.proto.output)} outputs, but needs {carried} or more")
    return list(body.proto.output[carried:])


def _stacked(rows: list[list[Value]], declared: list[ValueInfoProto]) -> list[Tensor]:
    """Each scan output, with the iterations on axis 0."""
    if rows:
        return [stack([_tensor(value) for value in column], 0) for column in zip(*rows, strict=True)]
    empties = []
    for output in declared:  # with no iteration, only the body's declaration tells the type and shape
        tensor = output.type.tensor_type
        if not tensor.elem_type:
            raise InvalidModelError(f"it ran no iteration, and its body declares no type for '{output.name}'")
        sizes = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
        empties.append(full((0, *sizes), 0, dtypes.from_code(tensor.elem_type)))
    return empties


def _padded(y: Tensor, length: int, batch: Sequence[Tensor]) -> Tensor:
    element = max(batch, key=lambda other: other.shape[0]).shape[1:]
    return y.reshape((y.shape[0], *element)).pad([(0, length - y.shape[0])] + [(0, 0)] * len(element))
