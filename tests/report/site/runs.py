"""The runs behind the browser tests: twelve backends, three suites, and one backend at three commits."""

from msgspec.structs import replace

from opcheck.records import GRAPH_OP, Element, Header, Outline, OutlineNode, Run, Sample
from tests.report.rows import HOSTILE, row

OTHERS = [f"py:adapters/accelerator_{number}.py" for number in range(9)]
COMMITS = ["aaaa111111", "bbbb222222", "cccc333333"]
OUTLINE = Outline(
    [OutlineNode("MaxPool", ["x"], ["y"])],
    {"x": "float32[1, 1, 4]", "y": "float32[1, 1, 2]"},
    ["x"],
    [],
    ["y"],
)


def wrong(case, severity="values", error=0.96, **fields):
    message = f"output y: {len(case)} elements wrong; worst at [0]: 1.5, expected 0.54"
    return row(case, "fail", **{"message": message, "severity": severity, "worst_error": error} | fields)


def official():
    """Of the backend `mine`, at its last commit."""
    sample = Sample("output y", 1, 2, [Element([0, 0, 1], "0.54", "1.5")])
    ceil = {"attributes": {"ceil_mode": 1, "kernel_shape": [2, 2]}, "sample": sample, "outline": OUTLINE}
    refusal = {"op": "Cast", "version": 21, "message": "no kernel, sorry"}
    return [
        *(row(f"test_pool_{n}", attributes={"kernel_shape": [2, n]}) for n in (2, 3, 20)),
        *(wrong(f"test_pool_ceil{'_x' * n}", **ceil) for n in range(3)),
        row("test_pool_bytes", dtype="uint8", version=12),
        *(row(f"test_gemm_{n}", op="Gemm", version=13) for n in range(10)),
        *(row(f"test_conv_{n}", op="Conv") for n in range(2)),
        row("test_convtranspose", op="ConvTranspose"),
        wrong("test_conv_close", "tolerance", 5e-08, op="Conv", worst_ulp=8e15),
        row("test_einsum", "crash", op="Einsum", version=12, phase="run", message="killed by SIGFPE"),
        row("test_range", op="Range", version=11),
        wrong("test_range_expanded", op="Range", version=11, expanded=True),
        row("test_loop", op="Loop", version=21),
        wrong("test_loop_odd", op="Loop", version=21, standing="self-only"),
        row("test_cast", op="Cast", version=21, dtypes=["float32", "int8"]),
        *(row(f"test_cast_{n}", "unsupported", dtypes=["float32", "int4"], **refusal) for n in range(4)),
        row("test_scaler", op="Scaler", domain="ai.onnx.ml", version=1),
        row("test_tree", op="GatherTree", domain="vendor.ops", version=1),
        row("test_lost", "error", op="Elu", phase="load", message="bad case: model.onnx is missing"),
        row(HOSTILE, "error", op="Relu", version=14, message=HOSTILE, attributes={HOSTILE: HOSTILE}),
    ]


def passing(results, backend):
    cleared = {
        "phase": None,
        "message": "",
        "severity": "",
        "sample": None,
        "outline": None,
        "worst_error": None,
    }
    return [replace(result, backend=backend, status="pass", **cleared) for result in results]


def graph(name, *choices, make=row, **fields):
    return make(name, op=GRAPH_OP, version=None, choices=list(choices), **fields)


def all_runs():
    now = official()
    before = [
        replace(r, status="unsupported", phase="prepare") if r.op == "Gemm" else r
        for r in [*passing(now[:6], "mine"), *now[6:]]
    ]
    half = [
        row("test_pool_2", variant="half", dtype="float16"),
        row("test_pool_3", variant="half", dtype="float16"),
    ]
    matrix = [
        *(wrong(f"test_maxpool_v22_float16_{n}", dtype="float16") for n in range(2)),
        *(row(f"test_abs_v13_{n}", op="Abs", version=13) for n in range(1200)),
        *(wrong(f"test_abs_v13_big_{n}", op="Abs", version=13, choices=["values=big"]) for n in range(242)),
    ]
    chain = "family=chain", "producer=Relu"
    graphs = [
        graph("test_relu_clip", *chain, "consumer=Clip", make=wrong, combination=["Relu", "Clip"]),
        graph("test_relu_cast_clip", *chain, "middle=Cast", "consumer=Clip"),
        graph("test_relu_add", *chain, "consumer=Add"),
        graph("test_add_clip", "family=chain", "producer=Add", "consumer=Clip"),
        graph("test_layer_norm", "family=idiom", "recipe=layer_norm"),
    ]
    others = [r for name in OTHERS for r in passing(now, name)]
    others = [replace(r, status="unsupported", phase="prepare") if r.op == "Gemm" else r for r in others]
    only_here = [row(f"test_new_{n}", op="Neg", version=13, backend=OTHERS[0]) for n in range(50)]
    runs = [
        ("onnx", [*passing(now, "numpy"), *others, *only_here, *passing(now, HOSTILE)], None),
        ("matrix", matrix, None),
        ("graphs", graphs, None),
        ("onnx", half, None),
        ("onnx", before, COMMITS[0]),
        ("onnx", before, COMMITS[1]),
        ("onnx", now, COMMITS[2]),
    ]
    for day, (suite, results, commit) in enumerate(runs, start=1):
        backends, variants = (list({getattr(r, name): 0 for r in results}) for name in ("backend", "variant"))
        time = f"2026-01-0{day}T12:00:00+00:00"
        yield Run(Header(f"run{day}", time, suite, "abc", backends, variants, commit=commit), results, True)
