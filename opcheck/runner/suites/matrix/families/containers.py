"""Sequences and optionals, and Identity, which passes on a value of any kind."""

from onnx import TypeProto, helper

from opcheck.runner.suites.matrix.draft import Draft, Typed
from opcheck.runner.suites.matrix.families.movement import any_shape, axis_option, cube_shape, payload_edge
from opcheck.runner.suites.matrix.models import sequence_type, tensor_type
from opcheck.runner.suites.matrix.real_uses import TOKENS, timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec.dtypes import Array, DType

_ELEMENT_SHAPES = ((2, 3), (4,), (1, 2, 2), (), (0, 2))
_TIMED_ELEMENTS = ((256, 768),) * 4
_FORMS = {
    "tensor": "tensor({})",
    "sequence": "seq(tensor({}))",
    "optional": "optional(tensor({}))",
    "optional_sequence": "optional(seq(tensor({})))",
}


def sequence(c: Draft, length: int, edge: str = "", dtype: DType | None = None) -> Typed:
    """Tensors that differ in shape as well as in values."""
    tensors = [c.draw(shape, edge=edge, dtype=dtype) for shape in c.shape(_ELEMENT_SHAPES[:length])]
    return Typed(list(tensors), sequence_type(dtype or c.dtype))


def forms_of(types: set[str], dtype: DType) -> list[str]:
    """The kinds of value with this element type that a constraint allows."""
    return [form for form, pattern in _FORMS.items() if pattern.format(dtype.onnx_name) in types]


def value_of(c: Draft, form: str, dtype: DType | None = None, *, empty: bool = False) -> Typed:
    if form.endswith("sequence"):
        inner = sequence(c, 3, dtype=dtype)
    else:
        shape = c.shape((2, 3))
        stated = [None] * len(shape) if c.resize else shape  # a body's types serve every run
        inner = Typed(c.draw(shape, edge="big", dtype=dtype), tensor_type(dtype or c.dtype, stated))
    if not form.startswith("optional"):
        return inner
    return Typed(None if empty else inner.value, helper.make_optional_type_proto(inner.type))


def _input_forms(c: Draft) -> list[str]:
    return forms_of(c.cell.schema.inputs[0].types, c.dtype)


def _element_type(kind: TypeProto) -> TypeProto:
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


@declare("Identity")
@timed(TOKENS)
def identity(c: Draft) -> None:
    form = c.choose("of", _input_forms(c))
    if form == "tensor":
        edge = payload_edge(c)
        c.tensor(0, any_shape(c), edge=edge)
        return
    value = value_of(c, form, empty=form.startswith("optional") and c.flag("empty"))
    c.feed(0, value)
    c.output("output", value.type)


@declare("Optional")
@timed(TOKENS)
def optional(c: Draft) -> None:
    value = value_of(c, c.choose("of", _input_forms(c)))
    if c.flag("empty"):
        c.set("type", value.type)
    else:
        c.feed(0, value)
    c.output("output", helper.make_optional_type_proto(value.type))


@declare("OptionalHasElement")
@timed(TOKENS)
def optional_has_element(c: Draft) -> None:
    form = c.choose("of", _input_forms(c) + ["nothing"] * (c.version >= 18 and c.cell.is_lead))
    if form != "nothing":
        c.feed(0, value_of(c, form, empty=form.startswith("optional") and c.flag("empty")))


@declare("OptionalGetElement")
@timed(TOKENS)
def optional_get_element(c: Draft) -> None:
    value = value_of(c, c.choose("of", _input_forms(c)))
    c.feed(0, value)
    c.output("output", _element_type(value.type))


@declare("SequenceEmpty")
@timed()
def sequence_empty(c: Draft) -> None:
    c.set("dtype", None if c.cell.is_lead and not c.flag("with_dtype") else c.dtype)
    c.output("output", sequence_type(c.dtype))


@declare("SequenceConstruct")
@timed(_TIMED_ELEMENTS)
def sequence_construct(c: Draft) -> None:
    edge = payload_edge(c)
    shapes = c.shape(_ELEMENT_SHAPES[: c.choose("inputs", [2, 1, 3, 4, 5])])
    c.feed(0, *(c.draw(shape, edge=edge) for shape in shapes))
    c.output("output_sequence", sequence_type(c.dtype))


@declare("SequenceLength")
@timed(_TIMED_ELEMENTS)
def sequence_length(c: Draft) -> None:
    c.feed(0, sequence(c, c.choose("length", [3, 0, 1, 5])))


@declare("SequenceAt", "SequenceErase", "SequenceInsert")
@timed(_TIMED_ELEMENTS, _TIMED_ELEMENTS[0])
def sequence_position(c: Draft) -> None:
    edge, length = payload_edge(c), c.choose("length", [4, 1, *[0] * (c.op == "SequenceInsert")])
    last = length if c.op == "SequenceInsert" else length - 1
    positions = {"default": None, "middle": 1, "first": 0, "last": last, "neg1": -1, "neglength": -length}
    if c.op == "SequenceAt":
        del positions["default"]
    position = c.option("position", positions)
    c.require(position is None or -length <= position <= last)
    c.feed(0, sequence(c, length, edge))
    if c.op == "SequenceAt":
        c.bind("tensor", c.dtype)
        return
    if c.op == "SequenceInsert":
        c.feed("tensor", c.draw(c.shape((3, 1)), edge=edge))
    c.output("output_sequence", sequence_type(c.dtype))


@declare("ConcatFromSequence")
@timed((64, 8, 768), length=5)
def concat_from_sequence(c: Draft) -> None:
    edge, shape = payload_edge(c), cube_shape(c)
    stacked = c.option("new_axis", [None, 1])
    axis = axis_option(c, len(shape) + stacked, required=True)
    tensors: list[Array] = [
        c.draw(shape if stacked else (*shape[:axis], shape[axis] + extra, *shape[axis + 1 :]), edge=edge)
        for extra in range(c.choose("length", [2, 1, 5]))
    ]
    c.feed(0, Typed(list(tensors), sequence_type(c.dtype)))
    c.bind("concat_result", c.dtype)


@declare("SplitToSequence")
@timed((16, 128, 768))
def split_to_sequence(c: Draft) -> None:
    edge = payload_edge(c)
    shape = c.shape((5, 4, 7), vector=(5,), rank6=(4, 1, 2, 4, 1, 4), large=(5, 4, 53))
    length = shape[axis_option(c, len(shape))]
    c.option("split", {"none": None, "chunks": 3, "ones": 1, "sizes": [1, length - 3, 2]})
    c.option("keepdims", [None, 0])
    c.tensor(0, shape, edge=edge)
    c.output("output_sequence", sequence_type(c.dtype))
