"""Holds a plugin's functions to its schema, so that a slip in one is an error and never a verdict."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from onnx.defs import OpSchema

from opcheck.engine.tensor import Tensor
from opcheck.runner.suites.matrix.choices import InvalidCombinationError
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.registry import Declaration
from opcheck.spec import schemas
from opcheck.spec.domains import qualified_name
from opcheck.support.errors import PluginError


def checked_definition(function: Callable[..., Any], schema: OpSchema) -> Callable[..., Any]:
    """The function, refusing any output that the schema does not describe."""
    label = f"the definition of {qualified_name(schema.domain, schema.name)}"
    variables = [formal.type_str for formal in schema.inputs]
    optional = OpSchema.FormalParameterOption.Optional
    outputs = [
        (p.name, p.type_str, schemas.tensor_types(p.types), p.option == optional) for p in schema.outputs
    ]

    @wraps(function)
    def checked(*inputs: Tensor | None, **attributes: Any) -> tuple[Tensor | None, ...]:
        result = function(*inputs, **attributes)
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(results) > len(outputs):
            raise PluginError(f"{label} returns {len(results)} values, but has {len(outputs)} outputs")
        results += (None,) * (len(outputs) - len(results))
        bound = {variable: [x.dtype] for variable, x in zip(variables, inputs, strict=False) if x is not None}
        for y, (name, variable, types, is_optional) in zip(results, outputs, strict=True):
            allowed = bound.get(variable, types)
            if not (y.dtype in allowed if isinstance(y, Tensor) else y is None and is_optional):
                given = y if y is None or isinstance(y, Tensor) else type(y).__name__
                wanted = " or ".join(map(str, allowed))
                raise PluginError(f"{label} returns {given} as {name}, which must be a Tensor of {wanted}")
        return results

    return checked


def checked_declaration(declaration: Declaration) -> Declaration:
    """The declaration, naming its operator and its line if it fails."""

    @wraps(declaration)
    def checked(draft: Draft) -> None:
        try:
            declaration(draft)
        except InvalidCombinationError:
            raise
        except Exception as error:
            inner = error.__traceback__ and error.__traceback__.tb_next
            place = f", at {inner.tb_frame.f_code.co_filename}:{inner.tb_lineno}" if inner else ""
            label = qualified_name(draft.cell.schema.domain, draft.op)
            raise PluginError(
                f"the declaration of {label} fails for {draft.name}: {type(error).__name__}: {error}{place}."
            ) from error

    return checked
