"""What each operand of an operator is in a deployed model: data, a weight, or something like a shape."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Literal

from onnx import ModelProto, NodeProto
from onnx.defs import OpSchema

from opcheck.spec import graphs
from opcheck.spec.domains import is_onnx_domain

# A `shape` operand says how the others are laid out or walked: axes, pads, k. A `weight` is learnt, so its
# shape is fixed. An operand such as Add's second is `either`: a weight in one model, and data in the next.
Role = Literal["data", "shape", "weight", "either"]

SHAPES: tuple[Role, ...] = ("shape",)
WEIGHTS: tuple[Role, ...] = ("shape", "weight", "either")  # all that a deployed model may store

# By its name, in lower case. Only an operand that takes nothing but integers can be shape-like by name.
_SHAPE_NAME = re.compile(
    r"(.*_)?(ax[ei]s|shape|sizes?|pads|starts|ends|steps|repeats|split|count|perm|dims?)|(top_)?k|num_.*"
)
_WEIGHT_NAME = re.compile(
    r"[wrbp]|(.*_)?(weights?|bias|scales?|zero_points?|zp|gamma|beta|gain|slope|mean|var|table|embedding)"
    r"|(cos|sin)_cache"
)
_DATA_NAME = re.compile(r"(attention|attn|per_sample)_.*")  # these come with each input, whatever follows

# Where a name says nothing, or misleads.
_BY_OPERATOR: dict[str, dict[Role, str]] = {
    **{op: {"data": "B"} for op in ("GeGLU", "SwiGLU")},
    **{op: {"either": "Y"} for op in ("BitShift", "Pow", "StringConcat", "Where")},
    "ArrayFeatureExtractor": {"weight": "Y"},
    "Clip": {"weight": "min max"},
    "ConstantOfShape": {"shape": "input"},
    "DFT": {"shape": "dft_length"},
    "Dropout": {"shape": "ratio training_mode"},
    "Gather": {"either": "data"},
    "LinearAttention": {"data": "beta"},
    "MelWeightMatrix": {"shape": "dft_length sample_rate lower_edge_hertz upper_edge_hertz"},
    "NonMaxSuppression": {"shape": "max_output_boxes_per_class iou_threshold score_threshold"},
    "OneHot": {"shape": "depth", "weight": "values"},
    "Pad": {"shape": "constant_value"},
    "Range": {"shape": "start limit delta"},
    "Resize": {"shape": "roi scales"},
    "STFT": {"shape": "frame_step frame_length", "weight": "window"},
    "Split": {"shape": "split"},
    "Tile": {"shape": "tiles axis"},
    "Upsample": {"shape": "scales"},
}

# A weight is still one after these, and so is what they read.
_REPACKING = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Transpose", "Unsqueeze"}
_MEASURING = {"Shape", "Size"}

_stated: dict[tuple[str, str, int], Mapping[str, Role]] = {}


def state_roles(schema: OpSchema, by_name: Mapping[str, Role]) -> None:
    """Overrides what the names of a plugin's operands suggest."""
    _stated[schema.domain, schema.name, schema.since_version] = by_name


@cache
def roles(schema: OpSchema) -> dict[str, Role]:
    """Of each input, by its name in the schema."""
    own = _BY_OPERATOR.get(schema.name, {}) if is_onnx_domain(schema.domain) else {}
    known = {name: role for role, names in own.items() for name in names.split()}
    known |= _stated.get((schema.domain, schema.name, schema.since_version), {})
    return {f.name: known.get(f.name) or _suggested(f, schema.inputs[0].name) for f in schema.inputs}


def _suggested(formal: OpSchema.FormalParameter, first: str) -> Role:
    name = formal.name.lower()
    if _SHAPE_NAME.fullmatch(name) and set(formal.types) <= {"tensor(int32)", "tensor(int64)"}:
        return "shape"
    if name in ("b", "c") and first.lower() == "a":
        return "either"
    is_data = _DATA_NAME.fullmatch(name) or (formal.name == first and len(name) == 1)
    return "weight" if _WEIGHT_NAME.fullmatch(name) and not is_data else "data"


def node_roles(node: NodeProto, schema: OpSchema | None) -> list[Role]:
    """Of each of the node's inputs. Those of an unknown operator are data."""
    formal = list(roles(schema).values()) if schema else []
    return [
        formal[min(position, len(formal) - 1)] if formal else "data" for position in range(len(node.input))
    ]


def value_roles(
    model: ModelProto, nodes: Sequence[NodeProto] | None = None, imported: Mapping[str, int] | None = None
) -> dict[str, Role]:
    """Of each value that the graph reads, or that these nodes in these opsets read, by all its uses."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    imported = imported or graphs.opsets(model)
    uses: dict[str, set[Role]] = defaultdict(set)

    def walk(some: Sequence[NodeProto]) -> None:
        for node in reversed(some):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                inside = value_roles(model, function.node, graphs.opsets(function))
                own = [inside.get(name, "data") for name in function.input]
            else:
                own = node_roles(node, graphs.schema_of(node, imported))
            result = _settled([role for name in node.output for role in uses[name]])
            passes_on = node.op_type in _REPACKING or (
                result == "shape" and all(uses[name] == {"shape"} for name in node.output)
            )
            for name, role in zip(node.input, own, strict=False):
                inherits = passes_on and role != "shape" and result != "data"
                uses[name].add("data" if node.op_type in _MEASURING else result if inherits else role)
            for graph in graphs.subgraphs(node):
                walk(graph.node)

    walk(model.graph.node if nodes is None else nodes)
    return {name: _settled(used) for name, used in uses.items() if name}


def _settled(used: Collection[Role]) -> Role:
    """One shape-like use is enough, since a compiler needs the value. A weight is nowhere data."""
    order: tuple[Role, ...] = ("shape", "data", "weight", "either")
    return next((role for role in order if role in used), "data")
