"""Chains: each producer with each consumer, and triples, among the operators that compilers rewrite."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

from opcheck.runner.suites.graphs.append import Operator, append, consumers
from opcheck.runner.suites.graphs.builder import Builder, Wire
from opcheck.runner.suites.graphs.declared import add_declared
from opcheck.runner.suites.graphs.registry import ANY_TYPE, Recipe
from opcheck.runner.suites.matrix.choices import label_of
from opcheck.runner.suites.matrix.samples import Shape
from opcheck.spec import schemas
from opcheck.spec.domains import is_onnx_domain, qualified_name
from opcheck.spec.dtypes import DType

ARITHMETIC = "Add Sub Mul Div"
POWERS = "Neg Abs Reciprocal Sqrt Pow Exp Log"
CLAMPS = "Relu Clip Min Max"
ACTIVATIONS = "LeakyRelu PRelu Sigmoid Tanh HardSigmoid HardSwish Elu Softplus Gelu Erf"
COMPARISONS = "Equal Less Greater GreaterOrEqual"
LOGIC = "Not And Or Where"
RESHAPES = "Reshape Flatten Squeeze Unsqueeze Expand"
CUTS = "Slice Concat Split Gather Pad Tile"
PRODUCTS = "Conv ConvTranspose MatMul Gemm"
POOLS = "MaxPool AveragePool LpPool GlobalAveragePool"
NORMS = "BatchNormalization LayerNormalization InstanceNormalization Softmax LogSoftmax"
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL2 ArgMax"
_OTHERS = (
    "Sum Floor Round Sign Cast Identity Dropout Transpose Shape Resize DepthToSpace SpaceToDepth ScatterND "
    "TopK CumSum QuantizeLinear DequantizeLinear"
)
REWRITTEN = (
    f"{ARITHMETIC} {POWERS} {CLAMPS} {ACTIVATIONS} {COMPARISONS} {LOGIC} {RESHAPES} {CUTS} {PRODUCTS} "
    f"{POOLS} {NORMS} {REDUCTIONS} {_OTHERS}"
).split()
_SELF_MERGING = "Transpose Cast Slice Pad Concat Gather Reshape Clip Unsqueeze"

_AFFINE = f"{ARITHMETIC} BatchNormalization"

# Every pair gets one graph. Where optimisers have a kind of rule, it gets this many.
_AFFINITIES: list[tuple[tuple[str, ...], int]] = [
    # Two of a kind merge, or cancel.
    ((ARITHMETIC, ARITHMETIC), 36),
    ((CLAMPS, CLAMPS), 24),
    (("Div", "Mul"), 72),
    (("Relu", "Clip"), 48),
    ((f"{POWERS} Mul Div", f"{POWERS} Mul Div"), 4),
    ((RESHAPES, RESHAPES), 8),
    ((CUTS, CUTS), 6),
    *(((op, op), 32) for op in _SELF_MERGING.split()),
    ((REDUCTIONS, f"{REDUCTIONS} Reshape Squeeze Unsqueeze"), 2),
    ((f"{COMPARISONS} Not", f"{LOGIC} Cast"), 6),
    (("Softmax", "Log"), 6),
    # A product takes in what scales, shifts, clamps or rearranges its operands and its result.
    ((PRODUCTS, f"{_AFFINE} Sum"), 30),
    ((PRODUCTS, f"{CLAMPS} {ACTIVATIONS} Transpose Reshape"), 4),
    ((_AFFINE, PRODUCTS), 16),
    (("Transpose", "MatMul Gemm"), 48),
    (("MatMul Gemm", "Transpose"), 24),
    (("Pad", f"Conv ConvTranspose {POOLS}"), 48),
    ((f"{RESHAPES} Cast", "MatMul Gemm"), 5),
    ((_AFFINE, NORMS), 4),
    ((NORMS, _AFFINE), 4),
    # These sink through their consumers, or vanish into them.
    (("Transpose", f"{RESHAPES} {CUTS} {REDUCTIONS} Softmax Shape Resize"), 8),
    ((f"{RESHAPES} {CUTS}", "Transpose Shape"), 5),
    (("Expand Tile", f"{ARITHMETIC} Where Max Equal Pow PRelu"), 6),
    (("Cast", f"{ARITHMETIC} {COMPARISONS} {CLAMPS} Shape"), 5),
    ((CLAMPS, "QuantizeLinear Cast MaxPool"), 14),
    (("DequantizeLinear", f"QuantizeLinear {CLAMPS} {RESHAPES} Transpose MaxPool Slice Gather"), 4),
    # Triples
    ((ARITHMETIC, ARITHMETIC, ARITHMETIC), 2),
    ((PRODUCTS, _AFFINE, "Relu Clip Add Mul BatchNormalization"), 2),
    (("Mul Div Transpose", "MatMul Gemm", "Mul Div Add Transpose"), 4),
    (("Reshape Flatten", "MatMul", "Add Reshape"), 6),
    (("MatMul", "Reshape Transpose", "BatchNormalization Add"), 8),
    (("Pad", "Cast Relu Transpose", "Conv MaxPool AveragePool"), 6),
    (("Reshape Unsqueeze Transpose", "Transpose Reshape Expand", "Reshape Squeeze Transpose"), 4),
    ((CLAMPS, CLAMPS, "Relu Clip"), 2),
    ((COMPARISONS, "Not Cast", "Where Mul"), 2),
]

_IMAGES: dict[str, Shape] = {"cube": (2, 4, 4, 4), "image": (1, 4, 5, 6), "line": (3, 3, 3)}
_MATRICES: dict[str, Shape] = {"square": (4, 4), "matrix": (3, 5)}
_SHAPES: dict[str, Shape] = {"cube": (3, 3, 3), "square": (4, 4), "image": (2, 3, 4, 5), "ones": (1, 3, 1, 4)}
_OF_IMAGES = f"Conv ConvTranspose {POOLS} InstanceNormalization".split()
_OF_BLOCKS = ("Resize", "DepthToSpace", "SpaceToDepth")


def shape_for(g: Builder, *ops: str) -> Shape:
    """A shape that suits the first of these operators that minds. Equal sizes let a wrong axis run."""
    for op in ops:
        if op in _OF_BLOCKS:
            return _IMAGES["cube"]
        if op in _OF_IMAGES or op == "Gemm":
            return g.choose("on", _MATRICES if op == "Gemm" else _IMAGES)
    rare = g.seldom("on_few", {"no": None, "vector": (5,), "single": (1,), "scalar": ()})
    return g.choose("on", _SHAPES) if rare is None else rare


def link(g: Builder, op: str, x: Wire) -> list[Wire]:
    """Appends one of ONNX's operators, whose choices go by its name."""
    earlier = sum(node.op_type == op for node in g.nodes)
    g.topic = f"{op.lower()}{earlier + 1 if earlier else ''}"
    made = append(g, ("", op), x)
    g.topic = ""
    return made


def _plainly(g: Builder, operator: Operator, x: Wire | None) -> list[Wire]:
    """With the declaration's defaults. Its other options are for the matrix suite to try."""
    chooser, g.chooser = g.chooser, lambda choice: choice.labels[0]
    made = append(g, operator, x, glue=True) if x else add_declared(g, *operator, None)
    g.chooser = chooser
    g.require(made)
    return made


def _chain(operators: tuple[Operator, ...], g: Builder) -> list[Wire]:
    x, outputs = None, list[Wire]()
    for domain, op in operators:
        if domain or op not in REWRITTEN:
            x, *more = _plainly(g, (domain, op), x)
        else:
            x, *more = link(g, op, x or g.input(shape_for(g, *(name for _, name in operators))))
        outputs += more
    assert x
    return [x, *outputs]


def chains() -> Iterator[Recipe]:
    counts: Counter[tuple[str, ...]] = Counter(product(REWRITTEN, REWRITTEN))
    for kinds, count in _AFFINITIES:
        counts |= dict.fromkeys(product(*map(str.split, kinds)), count)
    for ops, count in counts.items():
        yield _recipe(tuple(("", op) for op in ops), count)
    # Any other operator, a plugin's too, meets what optimisers push through or fold into their neighbours.
    newest = max(schema.since_version for versions in schemas.history().values() for schema in versions)
    for other in sorted({each for dtype in ANY_TYPE for each in consumers(newest, dtype)}):
        if other[0] or other[1] not in REWRITTEN:
            for operators in (("", "Transpose"), other), (other, ("", "Transpose")), (other, ("", "Mul")):
                if tuple(op for _, op in operators) not in counts:
                    yield _recipe(operators, 1)


def _recipe(operators: tuple[Operator, ...], count: int) -> Recipe:
    names = [qualified_name(*operator) for operator in operators]
    roles = ("producer", "consumer") if len(names) == 2 else ("producer", "middle", "consumer")
    return Recipe(
        "chain",
        "_".join(map(label_of, names)),
        partial(_chain, operators),
        types_for(operators[0]),
        spellings=count,
        near_misses=0.1,
        facts=tuple(f"{role}={name}" for role, name in zip(roles, names, strict=True)),
        domain=next((domain for domain, _ in operators if not is_onnx_domain(domain)), ""),
    )


@cache
def types_for(operator: Operator) -> list[DType]:
    """Those that some version takes."""
    taken = {dtype for schema in schemas.versions(*operator) for dtype in schemas.cell_types(schema)}
    return [dtype for dtype in ANY_TYPE if dtype in taken or operator == ("", "Where")]
