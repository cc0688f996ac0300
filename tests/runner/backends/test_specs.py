import pytest

from opcheck.runner.backends import open_backend, parse_backends
from opcheck.runner.backends.protocol import BackendOptions
from opcheck.support.errors import UsageError


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        (" NumPy, c ,,numpy,", ["numpy", "c"]),
        ("onnxruntime:CUDA,py:a.b:C", ["onnxruntime:CUDA", "py:a.b:C"]),
        ("cmd:run -O=1,2 {model},reference", ["cmd:run -O=1,2 {model}", "reference"]),
        ("cmd:run --langs=a,c {model},cmd:other,", ["cmd:run --langs=a,c {model}", "cmd:other"]),
        ("cmd:run 'a,c,b' {model}", ["cmd:run 'a,c,b' {model}"]),
        ("cmd:run --shape=1,,2 {model}", ["cmd:run --shape=1,,2 {model}"]),
    ],
)
def test_a_list_splits_at_commas_outside_templates(text, specs):
    assert parse_backends(text) == specs


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("onxruntime", "Did you mean onnxruntime"),
        ("py:", "does not say what to run"),
        ("reference:CPU", "takes nothing after its name"),
        ("onnxruntime:NoSuch", "no provider 'NoSuch'. It has .*CPU"),
        ("openvino:NoSuch", "no device 'NoSuch'"),
        ("py:no_such_module", "cannot import no_such_module"),
        ("py:json", "has no prepare"),
        ("py:json:JSONDecodr", "Did you mean JSONDecoder"),
        ("cmd:./no_such {model} {inputs} {outputs}", "not an executable"),
        ("cmd:true {model} {output}", "lacks {outputs}"),
        ("cmd:true 'open {model} {outputs}", "No closing quotation"),
    ],
)
def test_a_wrong_backend_is_one_clear_message(spec, message):
    with pytest.raises(UsageError, match=message):
        open_backend(spec, BackendOptions())
