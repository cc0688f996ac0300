import pytest

from opcheck.analysis.messages import gist, signature

COMPILER = """CompilerToolError: Error invoking the compiler
Error code: 1
Diagnostics:
/tmp/{0}/in.mlir:{1}:10: error: failed to legalize operation '{2}' that was explicitly marked illegal
    %{1} = torch.operator "onnx.{0}"(%arg0) : (!torch.vtensor<[{1},4],f32>)
/tmp/{0}/in.mlir:{1}:10: note: see current operation"""
TRACEBACK = """TVMError: Traceback (most recent call last):
  3: tvm::relax::Normalize(tvm::Expr)
  File "/src/op.cc", line 40
InternalError: the rank of the input is 5"""
CHAIN = """RuntimeError: Failed analyse for node #2 "y" Resize

Caused by:
    0: Infering facts
    1: Impossible to unify 3 with 4"""
PREAMBLES = """RuntimeError: Exception from src/core.cpp:105:
Check 'false' failed at src/report.cpp:150:
While validating node 'opset1::Reshape r (a[0]:f32[2,1,3])' with friendly_name 'r':
Shape inference input shapes {[2,1,3],[3]}
Requested output shape [0,1,3] is incompatible"""


@pytest.mark.parametrize(
    ("message", "line"),
    [
        (
            COMPILER.format("A", 3, "a.b"),
            "failed to legalize operation 'a.b' that was explicitly marked illegal",
        ),
        (TRACEBACK, "InternalError: the rank of the input is 5"),
        ("OpenCV(5.1.0) /io/a.cpp:84: error: (-2:Unspecified error) in function 'f'\n> no mask", "no mask"),
        (CHAIN, "Impossible to unify 3 with 4"),
        (PREAMBLES, "Requested output shape [0,1,3] is incompatible"),
        ("Fail: /src/lrn.h:20 size_ % 2 == 1 was false.", "Fail: size_ % 2 == 1 was false."),
    ],
)
def test_a_long_diagnostic_comes_down_to_the_line_that_matters(message, line):
    assert gist(message) == line


def test_names_and_numbers_do_not_tell_messages_apart_but_a_compilers_own_operation_does():
    first, second, third = (
        COMPILER.format(*each) for each in (("A", 3, "a.b"), ("B", 7, "a.b"), ("A", 3, "c.d"))
    )
    assert signature(first) == signature(second) != signature(third)
    assert signature("no Add(7) for tensor(int8) at 'n1'") == signature("no Mul(13) for tensor(float) at 'x'")
