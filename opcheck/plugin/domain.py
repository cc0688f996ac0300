"""A custom domain: registers an operator's schema, definition and declaration where ONNX's own are."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import get_args

from onnx import defs

from opcheck.engine import registry
from opcheck.engine.registry import Function
from opcheck.plugin.guards import checked_declaration, checked_definition
from opcheck.plugin.schema import schema_of
from opcheck.runner.oracle.families import share_family
from opcheck.runner.suites.graphs.registry import FLOATS, RECIPES, Build, Recipe, register_recipe
from opcheck.runner.suites.matrix.choices import label_of
from opcheck.runner.suites.matrix.registry import Declaration, declare
from opcheck.spec import schemas
from opcheck.spec.domains import is_onnx_domain, qualified_name
from opcheck.spec.dtypes import DType
from opcheck.spec.operands import Role, state_roles
from opcheck.spec.plugin_loader import load_shipped
from opcheck.support.errors import PluginError, did_you_mean


class Domain:
    """The operators of one domain, such as `Domain("com.example")`."""

    def __init__(self, name: str) -> None:
        if is_onnx_domain(name):
            raise PluginError(f"{name!r} is one of ONNX's own domains; choose a name such as com.example")
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise PluginError(f"{name!r} cannot name a domain; use letters, digits, dots, _ and -")
        self.name = name
        load_shipped(name)  # first, so that a clash with one of its operators names the user's plugin

    def operator(
        self,
        name: str,
        *,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        types: Mapping[str, Iterable[DType]],
        since: int = 1,
        rounds_like: str | None = None,
        roles: Mapping[str, Role] | None = None,
    ) -> Callable[[Function], Function]:
        """Makes a function on tensors an operator's definition, from opset `since` until its next version.

        `inputs` and `outputs` map names, in order, to keys of `types`. An output named with a closing `?` is
        optional. The rest of the schema is read off the function: a positional parameter with a default is an
        optional input, and so is a `Tensor | None` that a required input follows. `*rest` is a variadic one,
        which may mix types if its name closes with `...`. Each keyword-only parameter is an attribute.

        `rounds_like` names an ONNX operator whose other honest formulas, such as a fast sigmoid, this one
        has too. The matrix suite then allows what they lose.

        `roles` says which inputs are a "weight", like a "shape", or "data", where their names do not.
        """
        label = qualified_name(self.name, name)

        def register(function: Function) -> Function:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise PluginError(f"{name!r} cannot name an operator; use letters, digits and _")
            if type(since) is not int or since < 1:
                raise PluginError(f"{label}: since is {since!r}, and must be a whole number from 1")
            if rounds_like is not None and not defs.has(rounds_like):
                hint = did_you_mean(rounds_like, (op for _, op in schemas.history()))
                raise PluginError(f"{label}: rounds_like names {rounds_like!r}, which ONNX lacks.{hint}")
            if other := registry.implementation(self.name, name, since):
                raise PluginError(f"{label}-{since} is already defined, in {other.__module__}")
            try:
                schema = schema_of(function, self.name, name, since, inputs, outputs, types)
                _check_roles(roles or {}, inputs)
            except (PluginError, defs.SchemaError) as error:
                raise PluginError(f"{label}: {error}") from error
            schemas.register(schema)
            state_roles(schema, roles or {})
            if rounds_like:
                share_family(label, rounds_like)
            claim = registry.operator(name, since=since, until=since + 1, domain=self.name)
            claim(checked_definition(function, schema))
            return function

        return register

    def idiom(self, dtypes: Sequence[DType] = FLOATS, graphs: int = 12) -> Callable[[Build], Build]:
        """Makes a function that builds a graph with these operators a recipe of the graphs suite.

        The suite draws this many `graphs` from its choices, and adds near misses of each.
        """

        def add(build: Build) -> Build:
            name = label_of(f"{self.name}_{build.__name__}")
            if name in RECIPES:
                raise PluginError(f"{self.name} already has an idiom named {build.__name__}")
            register_recipe(Recipe("idiom", name, build, dtypes, graphs, near_misses=3, domain=self.name))
            return build

        return add

    def declare(self, *names: str) -> Callable[[Declaration], Declaration]:
        """Makes a function the description of these operators' valid inputs, for the matrix suite."""
        for name in names:
            if not isinstance(name, str):
                raise PluginError('declare takes the names of operators, as in @domain.declare("MyOp")')
            if not schemas.is_registered(self.name, name):
                raise PluginError(
                    f"{self.name} has no operator {name} to declare inputs for; define it first"
                )
        return lambda declaration: declare(*names, domain=self.name)(checked_declaration(declaration))


def _check_roles(roles: Mapping[str, Role], inputs: Mapping[str, str]) -> None:
    if not isinstance(roles, Mapping):
        raise PluginError(f'roles is {roles!r}, and must be a dict such as {{"W": "weight"}}')
    for name, role in roles.items():
        if name not in inputs:
            raise PluginError(f"roles names {name!r}, which is no input.{did_you_mean(str(name), inputs)}")
        if role not in get_args(Role):
            raise PluginError(f"the role of {name} is {role!r}; choose from {', '.join(get_args(Role))}")
