import inspect

import pytest

from opcheck.engine import registry
from opcheck.spec import schemas

ONNX_SCHEMAS = [
    schema
    for (domain, _), versions in schemas.history().items()
    for schema in versions
    if domain in registry.KNOWN_OPSETS
]


def test_every_version_of_every_operator_is_implemented():
    missing = [
        f"{schema.name}-{schema.since_version}"
        for schema in ONNX_SCHEMAS
        if registry.implementation(schema.domain, schema.name, schema.since_version) is None
    ]
    assert missing == []


def test_every_implementation_accepts_all_inputs_and_attributes_of_its_versions():
    problems = []
    for schema in ONNX_SCHEMAS:
        if function := registry.implementation(schema.domain, schema.name, schema.since_version):
            signature = inspect.signature(function)
            keywords = dict.fromkeys(schema.attributes.keys() - {"consumed_inputs"})
            keywords |= {"node": None} if "node" in signature.parameters else {}
            for count in (schema.min_input, min(schema.max_input, len(schema.inputs) + 1)):
                try:
                    signature.bind(*[None] * count, **keywords)
                except TypeError as error:
                    problems.append(f"{schema.name}-{schema.since_version}: {error}")
    assert problems == []


def test_two_functions_cannot_claim_one_version():
    registry.load_operators()
    with pytest.raises(ValueError, match="same version of Softmax"):
        registry.operator("Softmax", since=11, until=12)(lambda x: x)
