from collections.abc import Sequence
from itertools import count

import numpy as np
import pytest
from onnx import helper

from opcheck.analysis import grid as spec
from opcheck.plugin import FLOATS, Domain, Node, Tensor, dtypes
from opcheck.runner.suites.matrix import generate, registry
from opcheck.spec import schemas
from opcheck.support.errors import InvalidModelError, PluginError
from tests.engine.support import run_op

X = np.float32([1, 2])
PLAIN = {"inputs": {"X": "T"}, "outputs": {"Y": "T"}, "types": {"T": FLOATS}}
NUMBERS = count()


@pytest.fixture
def domain():
    """A fresh one, since an operator stays for the life of the process."""
    return Domain(f"test.domain{next(NUMBERS)}")


def test_the_schema_is_read_off_the_signature(domain):
    @domain.operator(
        "All", inputs={"A": "T", "B": "T", "rest": "T"}, outputs={"Y": "T", "Z?": "T"}, types={"T": FLOATS}
    )
    def every(
        a,
        b=None,
        *rest,
        node: Node,
        size: int,
        flag: bool = True,
        gain: float = 2,
        mode: "str | None" = None,
        axes: Sequence[int] = (1, 2),
        names: list[str] = (),
        table: Tensor | None = None,
    ):
        return a * gain * size

    [schema] = schemas.versions(domain.name, "All")
    options = [formal.option.name for formal in (*schema.inputs, *schema.outputs)]
    assert options == ["Single", "Optional", "Variadic", "Single", "Optional"]
    assert {
        name: (a.type.name, a.required, helper.get_attribute_value(a.default_value))
        for name, a in schema.attributes.items()
    } == {
        "size": ("INT", True, None),
        "flag": ("INT", False, 1),
        "gain": ("FLOAT", False, 2.0),
        "mode": ("STRING", False, None),
        "axes": ("INTS", False, [1, 2]),
        "names": ("STRINGS", False, []),
        "table": ("TENSOR", False, None),
    }
    assert run_op("All", X, X, X, domain=domain.name, size=3).tolist() == [6, 12]
    with pytest.raises(InvalidModelError, match="its attribute size is missing"):
        run_op("All", X, X, X, domain=domain.name)


def test_a_version_holds_until_the_next(domain):
    domain.operator("Op", since=3, **PLAIN)(lambda x: x * 3)
    domain.operator("Op", **PLAIN)(lambda x: x)
    assert [run_op("Op", X, domain=domain.name, opset=opset)[0] for opset in (1, 2, 3, 4)] == [1, 1, 3, 3]


def test_a_custom_operator_is_none_of_onnxs_cells(domain):
    cells = len(spec.cells())
    domain.operator("Relu", since=99, **PLAIN)(lambda x: -x)
    for cached in (schemas.history, spec.operators, spec.cells):
        cached.cache_clear()
    assert len(spec.cells()) == cells
    assert run_op("Relu", X).tolist() == [1, 2]


def mistyped(x, *, axis: int = 1.5): ...


def scalar_for_list(x, *, axes: list[int] = 1): ...


@pytest.mark.parametrize(
    ("changes", "function", "message"),
    [
        ({}, lambda x, axis: x, "inputs names 1, but <lambda> takes 2 by position"),
        ({}, lambda x=1: x, "the input X may default only to None"),
        ({}, lambda x, *, axis: x, "annotate the attribute axis"),
        ({}, mistyped, "the attribute axis cannot default to 1.5"),
        ({}, scalar_for_list, "the attribute axes cannot default to 1"),
        ({"inputs": ["X"]}, lambda x: x, "must be a dict"),
        ({"outputs": {"Y": "U"}}, lambda x: x, "Y has the type 'U', which is not a key of types"),
        ({"types": {"T": ["float32"]}}, lambda x: x, "the types of T must be a list such as FLOATS"),
        ({"since": 0}, lambda x: x, "since is 0"),
        ({"rounds_like": "Sigmod"}, lambda x: x, "Did you mean Sigmoid"),
    ],
)
def test_a_wrong_description_names_the_operator_and_the_cause(domain, changes, function, message):
    with pytest.raises(PluginError, match=rf"{domain.name}\.Op: .*{message}"):
        domain.operator("Op", **PLAIN | changes)(function)


def test_nothing_is_defined_twice_or_declared_without_a_definition(domain):
    with pytest.raises(PluginError, match="one of ONNX's own domains"):
        Domain("ai.onnx.ml")
    with pytest.raises(PluginError, match="no operator Op to declare"):
        domain.declare("Op")
    domain.operator("Op", **PLAIN)(lambda x: x)
    with pytest.raises(PluginError, match="Op-1 is already defined"):
        domain.operator("Op", **PLAIN)(lambda x: x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "returns None as Y"),
        (lambda x: x.to_host(), "returns ndarray as Y"),
        (lambda x: x.cast(dtypes.FLOAT64), "must be a Tensor of float32"),
        (lambda x: (x, x), "returns 2 values"),
    ],
)
def test_an_output_that_the_schema_does_not_describe_is_an_error(domain, function, message):
    domain.operator("Op", **PLAIN)(function)
    with pytest.raises(PluginError, match=message):
        run_op("Op", X, domain=domain.name)


def test_a_failing_declaration_is_named_with_its_line(domain):
    domain.operator("Op", **PLAIN)(lambda x: x)
    domain.declare("Op")(lambda c: c.tensor("Z", (3,)))
    try:
        with pytest.raises(PluginError, match=r"Op fails for .*KeyError: 'Z', at .*test_domain.py:\d+"):
            generate.generate(domain.name, "Op", 0)
    finally:
        del registry.DECLARED[domain.name, "Op"]  # or it would join other tests' matrix suites
