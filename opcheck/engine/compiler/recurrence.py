"""A loop over time: the calls of one step are made once, and repeated with their pointers moved."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.engine.compiler.kernel import Call, Pointer
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.sizes import highest, is_open, larger, smaller
from opcheck.engine.target import Params, Shape
from opcheck.spec.dtypes import DType


def blank(shape: Shape, dtype: DType) -> Primitive:
    """Its buffer never gets memory: each step has another in its place."""
    node = Primitive("blank", (), (), shape, dtype)
    node.varies = node.looped = True
    node.settle(Buffer(node))
    return node


def record(
    operands: Sequence[Primitive], params: Params, shape: Shape, dtype: DType, label: str
) -> Primitive:
    results: list[Primitive] = []
    for x in (x.under_reshapes() for x in operands[: len(params[-1])]):
        if x.buffer or not x.looped or x in results:  # each needs a kernel of its own in every step
            x = Primitive("broadcast", (x,), (), x.shape, x.dtype, label)
            x.varies = x.looped = True
        results.append(x)
    others = [x.under_reshapes() for x in operands[len(results) :]]
    node = Primitive("recur", (*results, *others), params, shape, dtype, label)
    node.looped = False
    return node


def repeated(node: Primitive, step: list[Call]) -> Iterator[Call]:
    """If the number of steps is open, those beyond it have no tasks."""
    steps, reverse, slots = node.params
    whole, *buffers = (x.buffer for x in (node, *node.operands) if x.buffer)
    parts, inputs = len(slots), (len(buffers) - len(slots)) // 2
    results_and_blanks, sequences = buffers[: parts + inputs], buffers[2 * parts + inputs :]
    before = [Pointer(buffer, 0) for buffer in buffers[parts + inputs :][:parts]]
    for done in range(highest(steps)):
        time = larger(steps - 1 - done, 0) if reverse else smaller(done, steps - 1)
        runs = smaller(larger(steps - done, 0), 1)
        after = [Pointer(whole, start + time % count * pitch) for start, pitch, count in slots]
        rows = [Pointer(buffer, buffer.size // steps * time) for buffer in sequences]
        places = dict(zip(results_and_blanks, [*after, *before, *rows], strict=True))
        for call in step:
            pointers = [
                Pointer(to.buffer, to.offset + pointer.offset)
                if (to := places.get(pointer.buffer))
                else pointer
                for pointer in call.pointers
            ]
            skipping = {"tasks": call.settings["tasks"] * runs} if is_open(runs) else {}
            yield replace(call, pointers=pointers, settings=call.settings | skipping)
        before = after
