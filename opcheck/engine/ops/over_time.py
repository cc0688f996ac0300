"""A loop over time that carries a state. A compiled target traces its step once, however long it is."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from opcheck.engine.target import OFFSET_PERIOD, Slots
from opcheck.engine.tensor import Tensor, apply, full, shortcut, stack

State = tuple[Tensor, ...]
Step = Callable[..., State]  # from the state and a row of each sequence


def over_time(
    step: Step, state: State, sequences: Sequence[Tensor], reverse: bool = False
) -> tuple[Tensor, State]:
    """The state's first part at each time, stacked, and the last state.

    The parts have one type, and keep their shapes. The step may not read values, check them or call the host.
    """
    state = tuple(part.widened().materialize() for part in state)
    if sequences[0].shape[0] > 1 and (traced := _traced_once(step, state, sequences, reverse)):
        return traced
    times = range(sequences[0].shape[0])[:: -1 if reverse else 1]
    sequences, firsts = [x.materialize() for x in sequences], []
    for time in times:
        state = tuple(part.materialize() for part in step(state, *(x[time] for x in sequences)))
        firsts.append(state[0])
    return stack(firsts[:: times.step], 0) if times else full((0, *state[0].shape), 0, state[0].dtype), state


def _traced_once(
    step: Step, state: State, sequences: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, State] | None:
    given = [*state, *(x[0] for x in sequences)]
    blanks = [blank for x in given if (blank := shortcut("blank", [x], (), x.shape, x.dtype)) is not None]
    if len(blanks) < len(given):
        return None
    updated = step(tuple(blanks[: len(state)]), *blanks[len(state) :])
    rows = [x.widened().flatten(1).pad([(0, _pitch(x[0]) - x[0].size)]) for x in sequences]
    steps = sequences[0].shape[0]
    counts = [steps, *[2] * (len(state) - 1)]  # a step reads one slot, and writes another
    *starts, size = accumulate((n * _pitch(x) for n, x in zip(counts, state, strict=True)), initial=0)
    slots = tuple(map(Slots, starts, map(_pitch, state), counts))
    operands = [*(part.widened() for part in updated), *blanks, *state, *rows]
    whole = apply("recur", operands, (steps, reverse, slots), (size,), state[0].dtype, state[0].stored)
    histories = [
        whole[start:][: count * pitch].reshape((count, pitch))[:, : part.size].reshape((count, *part.shape))
        for part, (start, pitch, count) in zip(state, slots, strict=True)
    ]
    return histories[0], tuple(x[0 if reverse else (steps - 1) % x.shape[0]] for x in histories)


def _pitch(row: Tensor) -> int:
    return row.size + -row.size % OFFSET_PERIOD
