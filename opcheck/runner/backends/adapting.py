"""What the adapters share: refusals, and outputs in the runner's form."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from onnx import TensorProto, numpy_helper

from opcheck.runner.cases.case import Value
from opcheck.runner.cases.values import as_array
from opcheck.support.errors import UnsupportedError


@contextmanager
def refusals(is_refusal: Callable[[Exception], bool]) -> Iterator[None]:
    """Turns a runtime's own way of saying "not implemented" into `UnsupportedError`."""
    try:
        yield
    except Exception as error:
        if is_refusal(error):
            raise UnsupportedError(str(error).strip() or type(error).__name__) from error
        raise


def as_value(output: Any) -> Value:
    """An output as the judge takes it. Only the container changes, never a dtype, shape or element."""
    if output is None:
        return None
    if isinstance(output, list | tuple):
        return [as_value(element) for element in output]
    if isinstance(output, Mapping):
        return dict(output)
    array = as_array(numpy_helper.to_array(output) if isinstance(output, TensorProto) else output)
    is_no_tensor = array.dtype == object and not array.shape and not isinstance(array.item(), str)
    return output if is_no_tensor else array
