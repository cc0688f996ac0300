"""Where cases come from, found by the names that `--suite` takes. Imports nothing heavy."""

from collections.abc import Collection

from opcheck.runner.suites.protocol import Suite

OFFICIAL = "onnx"
MATRIX = "matrix"
MODEL_PREFIX = "model:"
DEFAULT_SEED = 0


def open_suite(
    spec: str = OFFICIAL, ops: Collection[str] | None = None, seed: int = DEFAULT_SEED, jobs: int = 1
) -> Suite:
    """Raises `UsageError` if there is no such suite. Only a generated suite needs more than `spec`."""
    if spec == OFFICIAL:
        from opcheck.runner.suites.official import open_official

        return open_official()
    if spec == MATRIX:
        from opcheck.runner.suites.matrix import open_matrix

        return open_matrix(ops, seed, jobs)
    if spec.startswith(MODEL_PREFIX):
        from opcheck.runner.suites.model.request import parse_request
        from opcheck.runner.suites.model.suite import open_model

        return open_model(parse_request(spec))
    from opcheck.runner.suites.folder import open_path

    return open_path(spec)
