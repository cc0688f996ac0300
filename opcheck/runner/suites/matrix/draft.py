"""What a declaration writes on: one case in the making.

A declaration is a function that builds ONE valid node and, wherever something could be otherwise, asks
its `Draft` to choose. The planner calls it many times for each version and dtype, with different answers.

    @declare("ArgMax", "ArgMin")
    def arg_reduction(c: Draft) -> None:
        shape = c.shape((3, 4, 5), rank6=(2, 1, 3, 2, 2, 3), large=(3, 5, 71))
        c.option("axis", [None, 1, -1])  # None leaves it out; the first value is the default
        c.option("keepdims", [None, 0])
        c.option("select_last_index", [None, 1], crossed=True)  # no choice at all before version 12
        c.tensor(0, shape, edge=c.edge("ties", "negative", "close"))

That gives names such as `test_argmax_v13_int8_select_last_index_1_ties`.

- Inputs and attributes are both set by their schema name, or inputs by position, so an argument that moved
  from one to the other is declared once. Setting a name that this version lacks does nothing.
- Choices may depend on earlier choices, on `c.version` and on `c.dtype`, but never on drawn data: the seed
  changes values, not names. Offer a choice only where it has an effect, since a fault must show in it.
- Offer only what the spec decides. `c.require(...)` leaves out a combination that is not valid.
- A case whose allowances would let a plainly wrong answer through is drawn again, at last with values that
  do not cancel. If that does not help either, it is not scored.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar, cast

import numpy as np
from onnx import NodeProto, TypeProto
from onnx.defs import OpSchema

from opcheck.runner.cases.case import Value
from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.choices import (
    Cell,
    Choice,
    Chooser,
    InvalidCombinationError,
    Kind,
    Picks,
    element_types,
    label_of,
)
from opcheck.runner.suites.matrix.resizing import Resize
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import dtypes, graphs, schemas
from opcheck.spec.dtypes import Array, DType

T = TypeVar("T")

FORM = "rare form"  # the name of the choice that `Draft.form` makes, which no declaration would give its own
_LONGEST_NAME = 240  # a case is exported as a folder, and file systems allow 255 bytes


@dataclass(frozen=True)
class Typed:
    """A value whose type cannot be read off it: a sequence, an optional or a map."""

    value: Value
    type: TypeProto


def layer(sizes: T, **picks: object) -> T:
    """For `Draft.shape`: a real layer's sizes, with the other choices that such a layer makes."""
    labels = {name: "" if value is True else label_of(value) for name, value in picks.items()}
    return cast(T, _Layer(sizes, labels))


@dataclass(frozen=True)
class _Layer:
    sizes: Any
    picks: Picks


@dataclass(frozen=True)
class Formal:
    """One input or output of a schema."""

    name: str
    type_variable: str
    types: list[DType]
    optional: bool


@dataclass(frozen=True)
class Signature:
    """A schema's parameters, copied once because reading them from onnx is slow."""

    inputs: dict[str, Formal]
    outputs: dict[str, Formal]
    attributes: dict[str, int]  # name to AttributeProto type
    defaults: dict[str, Any]


@cache
def signature_of(domain: str, op: str, version: int) -> Signature:
    def formals(parameters: Sequence[OpSchema.FormalParameter]) -> dict[str, Formal]:
        optional = OpSchema.FormalParameterOption.Optional
        return {
            p.name: Formal(p.name, p.type_str, element_types(p.types), p.option == optional)
            for p in parameters
        }

    schema = next(s for s in schemas.versions(domain, op) if s.since_version == version)
    attributes = schema.attributes
    defaults = graphs.attributes(NodeProto(), schema)
    return Signature(
        formals(schema.inputs),
        formals(schema.outputs),
        {name: int(attribute.type) for name, attribute in attributes.items()},  # type: ignore[call-overload]
        {name: value.decode() if isinstance(value, bytes) else value for name, value in defaults.items()},
    )


class Draft:
    """One case of one cell. Required outputs are there from the start; everything else is asked for."""

    is_timed = False  # it is made for `opcheck bench`, and not for the suite

    def __init__(
        self,
        cell: Cell,
        chooser: Chooser,
        seed: int,
        floor: float | None = None,
        resize: Resize | None = None,
    ) -> None:
        self.cell = cell
        self.op, self.version, self.dtype = cell.schema.name, cell.schema.since_version, cell.dtype
        self.signature = signature_of(cell.schema.domain, self.op, self.version)
        self.made: list[tuple[Choice, str]] = []
        self.attributes: dict[str, Any] = {}
        self.inputs: dict[str, list[Array | Typed | str]] = {}
        self.outputs: dict[str, list[DType | TypeProto | None]] = {
            name: [None] for name, formal in self.signature.outputs.items() if not formal.optional
        }
        self.nodes_before: list[NodeProto] = []
        self.extra_inputs: dict[str, Array | Typed] = {}
        self.opsets = {cell.schema.domain: self.version}  # add to it for the nodes of a subgraph
        self.scores_sign_of_zero = False  # set it where the spec or IEEE 754 tells -0 from +0
        self.rare: set[str] = set()  # choices whose alternatives few runtimes implement
        # Set when earlier draws gave a blunt case. Floats that would lie on both sides of 0, and so cancel,
        # then start at this share of their upper end.
        self.floor = floor
        self.resize = resize  # edits what `shape` returns
        self.sizes: list[Any] = []  # what each call of `shape` chose, before that
        self._chooser, self._seed = chooser, seed
        self._name_parts = [cell.name]
        first = next(iter((self.signature.inputs or self.signature.outputs).values()))
        self._bound = {first.type_variable: cell.dtype}

    @property
    def name(self) -> str:
        return self.name_with()

    def name_with(self, *suffixes: str) -> str:
        name = "_".join([*self._name_parts, *map(label_of, suffixes)])
        if len(name) > _LONGEST_NAME:
            return f"{name[: _LONGEST_NAME - 9]}_{zlib.crc32(name.encode()):08x}"
        return name

    @property
    def picks(self) -> Picks:
        """The choices that were not left at their default."""
        return {choice.name: label for choice, label in self.made if label != choice.labels[0]}

    @property
    def is_ordinary(self) -> bool:
        """It has the usual shape and form, and no special values."""
        return not {"shape", FORM, "values"} & self.picks.keys()

    @property
    def is_layer(self) -> bool:
        return self.picks.get("shape", "").startswith("layer")

    @property
    def values(self) -> list[Value]:
        """All that the model is fed."""
        given = [*(value for values in self.inputs.values() for value in values), *self.extra_inputs.values()]
        return [v.value if isinstance(v, Typed) else v for v in given if not isinstance(v, str)]

    @property
    def tensors(self) -> list[Array]:
        """Those among the values, and those inside sequences."""
        flat = (x for value in self.values for x in (value if isinstance(value, list) else [value]))
        return [np.asarray(x) for x in flat if isinstance(x, np.ndarray | np.generic)]

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the run's seed and the case's name so far, so no case depends on another."""
        return np.random.default_rng([self._seed, zlib.crc32(self.name.encode())])

    def choose(self, name: str, options: Sequence[T] | Mapping[str, T], *, crossed: bool = False) -> T:
        """One of the options, which a mapping also names. The first is the default.

        A crossed choice is tried in every dtype and with every edge; keep it for what changes the arithmetic.
        """
        return self._pick(name, "crossed" if crossed else "option", options)

    def flag(self, name: str, *, crossed: bool = False) -> bool:
        """A choice between False and True."""
        return self.choose(name, {"no": False, "": True}, crossed=crossed)

    def fixed(self, name: str, value: T) -> T:
        """A value that the suite never varies, and that `timed` may replace by a real model's."""
        return self._pick(name, "option", {"usual": value})

    def shape(self, default: T, **others: T) -> T:
        """A choice of shapes or other sizes.

        One named `large...` (about a thousand elements) is tried in every version and main dtype. `huge`
        (tens of thousands) is tried in the latest version's lead dtype alone. One named `layer...` has
        the sizes of a real layer; see `layer`. Other sizes and ranks are derived from the default, so
        `require` whatever the definition does not check.
        """
        if not (self.cell.is_lead and self.cell.is_latest):
            others = {label: shape for label, shape in others.items() if not label.startswith("huge")}
        if not self.cell.has_extras:
            others = {label: shape for label, shape in others.items() if not label.startswith("layer")}
        companions = {label: shape.picks for label, shape in others.items() if isinstance(shape, _Layer)}
        chosen = self._pick("shape", "shape", {"usual": default, **others}, companions)
        self.sizes.append(sizes := chosen.sizes if isinstance(chosen, _Layer) else chosen)
        return self.resize(sizes, (len(self.sizes) - 1,)) if self.resize else sizes

    def form(self, *names: str) -> str:
        """A choice of rare forms, such as converters write; "" for the usual. Each meets each option."""
        offered = names if self.cell.has_extras else ()
        return self._pick(FORM, "form", {"usual": "", **{name: name for name in offered}})

    def edge(self, *names: str) -> str:
        """A choice of special values, tried in every dtype; "" for ordinary ones.

        Names in `samples.EDGES` are offered in the dtypes that have them, and `tensor` and `draw` know how
        to fill them. Any other name is the declaration's own to fill.
        """
        offered = [name for name in names if name not in samples.EDGES or samples.EDGES[name](self.dtype)]
        return self._pick("values", "edge", {"ordinary": "", **{name: name for name in offered}})

    def option(self, name: str, options: Sequence[Any] | Mapping[str, Any], *, crossed: bool = False) -> Any:
        """Choose the value of an attribute or input, and set it. None leaves it out.

        Returns the value in force: the schema's default if it was left out, and None if there is none.
        """
        if not self.has(name):
            return None
        value = self.choose(name, options, crossed=crossed)
        self.set(name, value)
        return self.signature.defaults.get(name) if value is None else value

    def present(self, name: str) -> bool:
        """Choose whether an input is given. False if this version lacks it, True if it requires it."""
        formal = self.signature.inputs.get(name)
        return formal is not None and (not formal.optional or self.flag(f"with_{name}"))

    def require(self, condition: object) -> None:
        """Leave this combination of choices out unless the condition holds."""
        if not condition:
            raise InvalidCombinationError

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or input of this name."""
        return name in self.signature.attributes or name in self.signature.inputs

    def dtype_of(self, parameter: str | int, among: Sequence[DType] | None = None) -> DType:
        """The element type of an input or output. The first call for a type variable is a choice."""
        formal = self._formal(parameter)
        if formal.type_variable not in self._bound:
            types = [dtype for dtype in among or formal.types if dtype in formal.types]
            self.require(types)
            if among is None:
                integers = all(dtype.is_integer for dtype in types)
                usual = [dtypes.INT64] if integers else [self.dtype, dtypes.FLOAT32]
                types.sort(key=lambda dtype: usual.index(dtype) if dtype in usual else len(usual))
            self._bound[formal.type_variable] = self._pick(formal.name, "type", types)
        return self._bound[formal.type_variable]

    def bind(self, parameter: str | int, dtype: DType) -> None:
        """Fix the type of a parameter that follows from something else, such as an attribute."""
        self._bound[self._formal(parameter).type_variable] = dtype

    def allowed(self, parameter: str | int) -> list[DType]:
        """The element types that the schema allows for an input or output."""
        return self._formal(parameter).types

    def draw(
        self,
        shape: Shape,
        low: float | None = None,
        high: float | None = None,
        *,
        edge: str = "",
        dtype: DType | None = None,
    ) -> Array:
        """Distinct values in [low, high] (by default ±4 for floats, ±60 for integers), or an edge's."""
        dtype, top = dtype or self.dtype, samples.FLOAT_REACH if high is None else high
        straddles_zero = (low is None or low < 0) and top > 0 and edge != "negative"
        if self.floor is not None and samples.is_wide_float(dtype) and straddles_zero:
            low = max(self.floor * top, -samples.FLOAT_REACH if low is None else low)
        return samples.special(self.rng, dtype, tuple(shape), edge, low, high)

    def tensor(
        self,
        name: str | int,
        shape: Shape,
        low: float | None = None,
        high: float | None = None,
        *,
        edge: str = "",
    ) -> Array:
        """Draw values in an input's own type, and set it."""
        values = self.draw(shape, low, high, edge=edge, dtype=self.dtype_of(name))
        self.feed(name, values)
        return values

    def set(self, name: str | int, value: Any) -> None:
        """Set an attribute or an input (in its own type), whichever this version has. None leaves it out."""
        if value is None:
            return
        if isinstance(name, str) and name in self.signature.attributes:
            self.attributes[name] = value
        elif isinstance(name, int) or name in self.signature.inputs:
            self.feed(name, samples.as_array(value, self.dtype_of(name)))
        elif not any(_names(schema, name) for schema in schemas.versions(self.cell.schema.domain, self.op)):
            raise KeyError(f"no version of {self.op} has an attribute or input named {name!r}")

    def feed(self, name: str | int, *values: Array | Typed | str) -> None:
        """Give an input its value as it is, or a variadic one its values. A string names a value made
        `before`.
        """
        self.inputs[self._formal(name).name] = list(values)

    def before(self, *nodes: NodeProto, **inputs: Array | Typed) -> None:
        """Put other nodes in front of the one under test, with graph inputs for them or for a subgraph to
        capture.
        """
        self.nodes_before += nodes
        self.extra_inputs |= inputs

    def output(self, name: str, *types: DType | TypeProto | None) -> None:
        """Ask for an optional output, or give the types of a container or a variadic one (None skips)."""
        self.outputs[name] = list(types) or [None]

    def optional_outputs(self, *names: str) -> list[str]:
        """Choose, for each of these optional outputs (by default all), whether it is asked for."""
        optional = [name for name, formal in self.signature.outputs.items() if formal.optional]
        asked = [name for name in optional if (not names or name in names) and self.flag(f"with_{name}")]
        for name in asked:
            self.output(name)
        return asked

    def _formal(self, parameter: str | int) -> Formal:
        if isinstance(parameter, int):
            return list(self.signature.inputs.values())[parameter]
        return self.signature.inputs.get(parameter) or self.signature.outputs[parameter]

    def _pick(
        self,
        name: str,
        kind: Kind,
        options: Sequence[T] | Mapping[str, T],
        companions: Mapping[str, Picks] | None = None,
    ) -> T:
        labelled = options if isinstance(options, Mapping) else {label_of(value): value for value in options}
        if isinstance(labelled.get("none"), str) and any(
            value is None for value in options
        ):  # the two share a label
            labelled = {**labelled, "default": None}  # type: ignore[dict-item]
        choice = Choice(name, kind, tuple(labelled), companions)
        if len(labelled) == 1:
            return labelled[choice.labels[0]]
        label = self._chooser(choice)
        self.made.append((choice, label))
        value = labelled[label]
        if label != choice.labels[0] or (kind == "crossed" and value):
            self._name_parts.append(
                label_of(label if kind in ("shape", "edge", "form") else f"{name}_{label}")
            )
        return value


def _names(schema: OpSchema, name: str) -> bool:
    return name in schema.attributes or any(formal.name == name for formal in schema.inputs)
