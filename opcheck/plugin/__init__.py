"""All that a plugin imports to add operators in a custom domain. docs/custom-domains.md is the guide."""

from opcheck.engine.ops.arguments import check_shape, checked_indices, ints, one_of, require, scalar
from opcheck.engine.ops.attention import pack_heads, unpack_heads
from opcheck.engine.ops.detection import suppress_overlaps
from opcheck.engine.ops.language_models import grouped_matmul
from opcheck.engine.ops.linalg import centred, rounded_product
from opcheck.engine.ops.over_time import State
from opcheck.engine.ops.packing import unpack_bytes
from opcheck.engine.ops.quantization import dynamic_grid, onto_grid
from opcheck.engine.ops.recurrent import (
    Activation,
    Product,
    gru_step,
    lstm_step,
    resolve_activations,
    rnn_step,
)
from opcheck.engine.ops.sliding import per_axis, slides_over, windows
from opcheck.engine.ops.softmax import log_softmax
from opcheck.engine.registry import Node
from opcheck.engine.tensor import Tensor, concat, constant, from_host, full, iota, positions, stack, where
from opcheck.plugin.domain import Domain
from opcheck.plugin.pieces import byte_steps, leaping, loosened, onnx_operator, onnx_outputs, unspecified
from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.families.pooling import geometry, require_decided_windows, require_fit
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.spec import dtypes
from opcheck.support.errors import InvalidModelError, UnsupportedError

FLOATS = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)
INTEGERS = tuple(dtype for dtype in dtypes.ALL if dtype.is_integer and not dtype.is_narrow)
INDICES = (dtypes.INT32, dtypes.INT64)
NUMBERS = FLOATS + INTEGERS
