"""All that a plugin imports to add operators in a custom domain. docs/custom-domains.md is the guide."""

from opcheck import dtypes
from opcheck.engine.ops.arguments import check_shape, checked_indices, ints, one_of, require, scalar
from opcheck.engine.registry import Node
from opcheck.engine.tensor import Tensor, concat, constant, from_host, full, iota, positions, stack, where
from opcheck.errors import InvalidModelError
from opcheck.plugin.domain import Domain
from opcheck.runner.suites.matrix.draft import Draft

FLOATS = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)
INTEGERS = tuple(dtype for dtype in dtypes.ALL if dtype.is_integer and not dtype.is_narrow)
INDICES = (dtypes.INT32, dtypes.INT64)
NUMBERS = FLOATS + INTEGERS

__all__ = [
    "FLOATS",
    "INDICES",
    "INTEGERS",
    "NUMBERS",
    "Domain",
    "Draft",
    "InvalidModelError",
    "Node",
    "Tensor",
    "check_shape",
    "checked_indices",
    "concat",
    "constant",
    "dtypes",
    "from_host",
    "full",
    "ints",
    "iota",
    "one_of",
    "positions",
    "require",
    "scalar",
    "stack",
    "where",
]
