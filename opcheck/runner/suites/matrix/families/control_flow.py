"""If, Loop, Scan and SequenceMap. Bodies mostly pass values on, so that they are valid in every dtype."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TypeProto, helper
from onnx.helper import make_node

from opcheck.runner.suites.matrix.choices import typical_first
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.families.containers import forms_of, sequence, value_of
from opcheck.runner.suites.matrix.models import sequence_type, tensor_type
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec import dtypes, schemas
from opcheck.spec.dtypes import DType

_FLAG, _COUNTER = tensor_type(dtypes.BOOL, ()), tensor_type(dtypes.INT64, ())


def _graph(
    name: str, nodes: list[NodeProto], inputs: Mapping[str, TypeProto], outputs: Mapping[str, TypeProto]
) -> GraphProto:
    given, made = ([helper.make_value_info(*item) for item in side.items()] for side in (inputs, outputs))
    return helper.make_graph(nodes, name, given, made)


def _copy(source: str, target: str) -> NodeProto:
    return make_node("Identity", [source], [target])


def _carried(c: Draft) -> tuple[DType, str]:
    """Choose the element type and kind of the values that a body hands on with Identity."""
    identity = schemas.resolve("", "Identity", c.version)
    assert identity
    types = c.cell.schema.outputs[0].types & identity.inputs[0].types
    dtype = c.choose("of", typical_first(schemas.tensor_types(types)), crossed=True)
    return dtype, c.choose("as", forms_of(types, dtype))


@declare("If")
@timed((256, 768))
def branch(c: Draft) -> None:
    dtype, form = _carried(c)
    c.set("cond", c.choose("cond", {"true": True, "false": False, "false_in_vector": [False]}))
    count = c.choose("outputs", [1, 2, 3, 4, 5]) if form == "tensor" else 1
    # Each branch captures graph inputs of its own.
    for side in ("then", "else"):
        values = {f"{side}_{index}": value_of(c, form, dtype) for index in range(count)}
        c.before(**values)
        outputs = {f"{name}_out": value.type for name, value in values.items()}
        c.set(f"{side}_branch", _graph(side, [_copy(name, f"{name}_out") for name in values], {}, outputs))
    c.output("outputs", *outputs.values())


@declare("Loop")
@timed((256, 768))
def loop(c: Draft) -> None:
    dtype, form = _carried(c)
    # As the trip count, the first condition, and the iteration whose body says to stop.
    endings: dict[str, tuple[int | None, bool | None, int]] = {
        "count": (3, True, 99),
        "condition": (9, True, 2),
        "while": (None, True, 4),
        "for": (3, None, 99),
        "for_ignoring_condition": (5, None, 1),
        "one_trip": (1, True, 99),
        "no_trips": (0, True, 99),
        "false_at_once": (3, False, 99),
    }
    trips, condition, last = c.choose("ends", endings)
    c.set("M", trips)
    c.set("cond", condition)

    # The carried values swap places on each trip, and the scan outputs record the trip and the first of them.
    first, second = value_of(c, form, dtype), value_of(c, form, dtype)
    c.feed("v_initial", first, second)
    c.before(answers=np.arange(9) < last)
    nodes = [
        make_node("Gather", ["answers", "trip"], ["go_on"]),
        _copy("b", "next_a"),
        _copy("a", "next_b"),
    ]
    outputs = {"go_on": _FLAG, "next_a": first.type, "next_b": first.type}
    results: list[DType | TypeProto] = [first.type, first.type]
    # The spec gives no shape to a scan output after no trips.
    if trips != 0 and condition is not False and form == "tensor" and not c.flag("without_scan_outputs"):
        nodes += [_copy("a", "seen"), _copy("trip", "trips")]
        outputs |= {"seen": first.type, "trips": _COUNTER}
        results += [dtype, dtypes.INT64]
    inputs = {"trip": _COUNTER, "going": _FLAG, "a": first.type, "b": first.type}
    c.set("body", _graph("body", nodes, inputs, outputs))
    c.output("v_final_and_scan_outputs", *results)


@declare("Scan")
@timed(100, (8, 256))
def scan(c: Draft) -> None:
    batched = c.version == 8
    dtype = c.choose("of", typical_first(c.allowed(1)), crossed=True) if batched else c.dtype
    steps = c.shape(4, one_step=1, large=67)
    count = c.choose("scan_inputs", [2, 1, 3])
    states = c.choose("states", [1, 0, 2])
    flags = {"none": None, "first": [1, 0, 0][:count], "all": [1] * count}
    c.option("directions" if batched else "scan_input_directions", flags)
    c.option("scan_output_directions", flags)
    axes = {"none": None, "mixed": [1, 2, 0][:count]} | (
        {"negative": [-1, -3, -2][:count]} if c.version >= 11 else {}
    )
    input_axes = c.option("scan_input_axes", axes) or [0] * count
    c.option("scan_output_axes", axes)
    batch = (2,) * batched
    if batched and not c.flag("without_lengths"):  # what lies past a shorter length is undefined
        c.set("sequence_lens", [steps, steps])

    element = c.shape((2, 3))
    initial = [c.draw(batch + element, edge="big", dtype=dtype) for _ in range(states)]
    scanned = [c.draw((*batch, steps, *element), edge="big", dtype=dtype) for _ in range(count)]
    c.feed(
        "initial_state_and_scan_inputs",
        *initial,
        *(np.moveaxis(x, 0, axis) for x, axis in zip(scanned, input_axes, strict=True)),
    )
    c.set("num_scan_inputs", count)

    # The states and elements form a shift register, so every output depends on the order of steps.
    inputs = [f"state_{index}" for index in range(states)] + [f"element_{index}" for index in range(count)]
    outputs = [f"out_{index}" for index in range(len(inputs))]
    nodes = [_copy(source, target) for source, target in zip(inputs[1:] + inputs[:1], outputs, strict=True)]
    kind = tensor_type(dtype, element)
    c.set("body", _graph("body", nodes, dict.fromkeys(inputs, kind), dict.fromkeys(outputs, kind)))
    c.output("final_state_and_scan_outputs", *[dtype] * len(outputs))


@declare("SequenceMap")
@timed(((256, 768),) * 3)
def sequence_map(c: Draft) -> None:
    length = c.choose("length", [3, 1, 0])
    extras = c.choose(
        "with", {"nothing": [], "sequence": [True], "tensor": [False], "both": [False, True, True]}
    )
    c.feed(0, sequence(c, length))
    others = [sequence(c, length) if is_sequence else c.draw(c.shape((3,))) for is_sequence in extras]
    if others:
        c.feed("additional_inputs", *others)
    inputs = [f"in_{index}" for index in range(1 + len(extras))]
    outputs = [f"out_{index}" for index in range(len(inputs))]
    nodes = [_copy(source, target) for source, target in zip(reversed(inputs), outputs, strict=True)]
    kind = tensor_type(c.dtype)
    c.set("body", _graph("body", nodes, dict.fromkeys(inputs, kind), dict.fromkeys(outputs, kind)))
    c.output("out_sequence", *[sequence_type(c.dtype)] * len(outputs))
