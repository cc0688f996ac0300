"""What the adapters share: a graph's inputs, refusals, and outputs in the runner's form."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from opcheck.errors import UnsupportedError
from opcheck.runner.case import Value


def fed_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """The graph inputs that have no initializer."""
    graph = model.graph
    initialized = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in initialized]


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
    array = numpy_helper.to_array(output) if isinstance(output, TensorProto) else np.asarray(output)
    if array.dtype.kind not in "OSUT":
        return array
    texts = [text.decode() if isinstance(text, bytes) else text for text in array.ravel().tolist()]
    return np.fromiter(texts, object, len(texts)).reshape(array.shape)
