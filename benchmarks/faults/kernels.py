"""Ways to make one node go wrong, from which the tables build their faults."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from opcheck import backend

Values = list[Any]

F16, F32, F64, I32, I64, U64 = "float16", "float32", "float64", "int32", "int64", "uint64"

# Their second input holds indices or sizes, which keep their type.
_INDEXED = ("CumSum", "Gather", "Pad", "Reduce", "Scatter", "TopK")


@dataclass(frozen=True)
class Call:
    """One node and its inputs, with None for an omitted one."""

    op: str
    domain: str
    opset: int
    inputs: Values
    attributes: dict[str, Any]
    outputs: list[str]

    @property
    def x(self) -> Any:
        return self.inputs[0]

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        axes = self.get("axes", self.input(1))
        if axes is None or not len(axes):
            return () if self.get("noop_with_empty_axes") else tuple(range(self.x.ndim))
        return tuple(int(axis) % self.x.ndim for axis in axes)

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def having(self, **attributes: Any) -> "Call":
        merged = self.attributes | attributes
        return replace(self, attributes={name: value for name, value in merged.items() if value is not None})

    def fed(self, index: int, value: Any) -> "Call":
        return replace(self, inputs=[value if i == index else old for i, old in enumerate(self.inputs)])

    def run(self) -> Values:
        """The right answer."""
        names = ["" if value is None else f"input{i}" for i, value in enumerate(self.inputs)]
        node = helper.make_node(self.op, names, self.outputs, domain=self.domain)
        for name, value in self.attributes.items():
            kind = AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        feeds = {name: value for name, value in zip(names, self.inputs, strict=True) if name}
        return list(backend.run_node(node, feeds, opset_version=self.opset))


Kernel = Callable[[Call], Values]


def force(**attributes: Any) -> Kernel:
    return lambda c: c.having(**attributes).run()


def ignore(*names: str) -> Kernel:
    return force(**dict.fromkeys(names))


def misread(name: str, value: Any, taken_as: Any) -> Kernel:
    return given(name, value, force(**{name: taken_as}))


def attribute(name: str, change: Callable[[Any], Any]) -> Kernel:
    return when(lambda c: name in c.attributes, lambda c: c.having(**{name: change(c.get(name))}).run())


def drop(index: int) -> Kernel:
    return lambda c: c.fed(index, None).run()


def as_opset(opset: int) -> Kernel:
    return lambda c: replace(c, opset=opset).run()


def when(applies: Callable[[Call], Any], kernel: Kernel) -> Kernel:
    return lambda c: kernel(c) if applies(c) else c.run()


def given(name: str, value: Any, kernel: Kernel) -> Kernel:
    return when(lambda c: c.get(name) == value, kernel)


def on(dtype: str, kernel: Kernel) -> Kernel:
    return when(lambda c: c.x.dtype.name.startswith(dtype), kernel)


def before(index: int, change: Callable[[Any], Any]) -> Kernel:
    def kernel(c: Call) -> Values:
        value = c.input(index)
        return (c if value is None else c.fed(index, np.asarray(change(value)).astype(value.dtype))).run()

    return kernel


def after(change: Callable[[Any, Call], Any], index: int = 0) -> Kernel:
    def kernel(c: Call) -> Values:
        ys = c.run()
        return [np.asarray(change(y, c)).astype(y.dtype) if i == index else y for i, y in enumerate(ys)]

    return kernel


def formula(function: Callable[..., Any]) -> Kernel:
    return after(lambda _, c: function(*c.inputs))


def through(dtype: str, other: str) -> Kernel:
    """Computes values of one type in another, for the first output."""

    def kernel(c: Call) -> Values:
        kept = 1 if c.op.startswith(_INDEXED) else None
        inputs = [
            x.astype(other) if x is not None and x.dtype == dtype and i != kept else x
            for i, x in enumerate(c.inputs)
        ]
        right = c.run()
        return [replace(c, inputs=inputs).run()[0].astype(right[0].dtype), *right[1:]]

    return on(dtype, kernel)


def tiled(index: int) -> Kernel:
    """Broadcasts an input by repeating its flat data."""
    return lambda c: c.fed(
        index, np.resize(c.inputs[index], np.broadcast_shapes(*map(np.shape, c.inputs)))
    ).run()


def each(ops: str, what: str, kernel: Kernel) -> dict[str, Kernel]:
    """Rows for the same fault in several operators."""
    return {f"{op}: {what}": kernel for op in ops.split()}
