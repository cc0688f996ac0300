"""Reads an operator's schema off the signature of its definition, so that the two cannot disagree."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from onnx import helper
from onnx.defs import OpSchema

from opcheck.engine.tensor import Tensor
from opcheck.spec.dtypes import DType
from opcheck.support.errors import PluginError, did_you_mean

_Kind, _Option = OpSchema.AttrType, OpSchema.FormalParameterOption
_SINGLE = {bool: _Kind.INT, int: _Kind.INT, float: _Kind.FLOAT, str: _Kind.STRING, Tensor: _Kind.TENSOR}
_LISTS = {int: _Kind.INTS, float: _Kind.FLOATS, str: _Kind.STRINGS}


def schema_of(
    function: Callable[..., Any],
    domain: str,
    name: str,
    since: int,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    types: Mapping[str, Iterable[DType]],
) -> OpSchema:
    for what, given in (("inputs", inputs), ("outputs", outputs), ("types", types)):
        if not isinstance(given, Mapping) or not (given or what == "inputs"):
            raise PluginError(f"{what} is {given!r}, and must be a dict with an entry for each")
    for formal, variable in (*inputs.items(), *outputs.items()):
        if not isinstance(variable, str) or variable not in types:
            hint = did_you_mean(str(variable), types)
            raise PluginError(f"{formal} has the type {variable!r}, which is not a key of types.{hint}")
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    positional = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if len(positional) != len(inputs):
        raise PluginError(
            f"inputs names {len(inputs)}, but {function.__name__} takes {len(positional)} by position; "
            "attributes go after a `*`"
        )
    required = [p for p in positional if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    # Python allows no default before a parameter that has none.
    skippable = [p for p in required[:-1] if NoneType in get_args(p.annotation)]
    positional = [p.replace(default=None) if p in skippable else p for p in positional]
    return OpSchema(
        name,
        domain,
        since,
        inspect.getdoc(function) or "",
        inputs=[_input(*entry, p) for entry, p in zip(inputs.items(), positional, strict=True)],
        outputs=[_output(*entry) for entry in outputs.items()],
        type_constraints=[(variable, _type_strings(variable, types[variable]), "") for variable in types],
        attributes=[_attribute(p) for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "node"],
    )


def _input(name: str, variable: str, parameter: Parameter) -> OpSchema.FormalParameter:
    if parameter.kind is parameter.VAR_POSITIONAL:
        stem = name.removesuffix("...")
        return OpSchema.FormalParameter(
            stem, variable, param_option=_Option.Variadic, is_homogeneous=stem == name
        )
    if parameter.default is parameter.empty:
        return OpSchema.FormalParameter(name, variable)
    if parameter.default is not None:
        raise PluginError(f"the input {name} may default only to None; attributes go after a `*`")
    return OpSchema.FormalParameter(name, variable, param_option=_Option.Optional)


def _output(name: str, variable: str) -> OpSchema.FormalParameter:
    option = _Option.Optional if name.endswith("?") else _Option.Single
    return OpSchema.FormalParameter(name.removesuffix("?"), variable, param_option=option)


def _type_strings(variable: str, allowed: Iterable[DType]) -> list[str]:
    listed = list(allowed) if isinstance(allowed, Iterable) else []
    if not listed or not all(isinstance(dtype, DType) for dtype in listed):
        raise PluginError(f"the types of {variable} must be a list such as FLOATS or [dtypes.INT64]")
    return [f"tensor({dtype.onnx_name})" for dtype in dict.fromkeys(listed)]


def _attribute(parameter: Parameter) -> OpSchema.Attribute:
    name, default, hint = parameter.name, parameter.default, parameter.annotation
    if get_origin(hint) in (Union, UnionType) and len(others := set(get_args(hint)) - {NoneType}) == 1:
        [hint] = others
    is_list = get_origin(hint) in (list, tuple, Sequence)
    element: Any = next(iter(get_args(hint)), None) if is_list else hint
    kind = (_LISTS if is_list else _SINGLE).get(element)
    if kind is None:
        raise PluginError(
            f"annotate the attribute {name} as int, bool, float, str, Tensor or a list of int, float or str"
        )
    if default is parameter.empty or default is None:
        return OpSchema.Attribute(name, kind, required=default is not None)
    values = default if is_list and isinstance(default, list | tuple) else [default]
    accepted: Any = {float: (int, float), bool: (int,)}.get(element, element)
    if (
        element is Tensor
        or is_list != (values is default)
        or not all(isinstance(v, accepted) for v in values)
    ):
        raise PluginError(f"the attribute {name} cannot default to {default!r}, given its annotation")
    values = [int(value) if element is bool else element(value) for value in values]
    proto = helper.make_attribute(name, values if is_list else values[0], attr_type=kind.value)  # type: ignore[attr-defined]
    return OpSchema.Attribute(name, proto)
