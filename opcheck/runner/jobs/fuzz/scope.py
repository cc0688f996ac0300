"""The operators, opsets and types that the fuzzer may draw for a backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx.defs import onnx_opset_version

from opcheck.runner.backends.claim import Claim
from opcheck.runner.execution.terms import claim_of
from opcheck.runner.suites.graphs.append import Operator
from opcheck.runner.suites.graphs.plan import EXPORTED_OPSETS
from opcheck.runner.suites.matrix.families import declarations
from opcheck.spec.domains import SHIPPED, is_onnx_domain, selecting_names
from opcheck.spec.spelling import spell_ops
from opcheck.support.errors import UsageError

_OLDEST_OPSET = 11  # the builder's rules use negative axes and broadcasts that older ones lack
# Where the variance is 0, as it often is in a random graph, its text gives NaN and its function body 0.
_UNSAFE = {("", "MeanVarianceNormalization")}
# With how often each starts a graph. Casts and quantisers bring the others.
_TYPES = {"float32": 24.0, "float16": 5, "float64": 3, "bfloat16": 1, "int32": 2, "int64": 2, "bool": 1}
_TYPES |= {"int8": 1, "uint8": 1, "int16": 0.2, "uint16": 0.2, "uint32": 0.2, "uint64": 0.2}


@dataclass(frozen=True)
class Scope:
    operators: frozenset[Operator]
    opsets: dict[int, float]  # each with how often it is drawn
    first_types: dict[str, float]
    types: frozenset[str] | None  # None is any


def scope_of(backend: str, ops: Sequence[str] = ()) -> Scope:
    """Within the claim of the backend's profile, and made of `ops` alone if any are given."""
    claim, named = claim_of(backend), set(spell_ops(ops, (op for _, op in declarations())))

    def is_wanted(domain: str, op: str) -> bool:
        if named:
            return not named.isdisjoint(selecting_names(domain, op))
        # No spec says which sizes a vendor's operator takes, so its errors on new ones would prove nothing.
        return not domain or not (domain in SHIPPED or is_onnx_domain(domain))

    def is_claimed(*parts: Operator, opset: int | None = None, types: Sequence[str] = ()) -> bool:
        return claim is None or not any(claim.beyond(parts, opset, types))

    operators = frozenset(each for each in declarations() if is_wanted(*each) and is_claimed(each))
    operators -= _UNSAFE
    if is_claimed(("", "Constant")) and operators:
        operators |= {("", "Constant")}
    first_types = {name: weight for name, weight in _TYPES.items() if is_claimed(types=[name])}
    scope = Scope(operators, _opsets(claim), first_types, claim.dtypes if claim else None)
    for kind, left in {"operators": operators, "opsets": scope.opsets, "dtypes": first_types}.items():
        if not left:
            raise UsageError(
                f"none of the {kind} that the fuzzer draws is left by --ops and what {backend} claims."
            )
    return scope


def _opsets(claim: Claim | None) -> dict[int, float]:
    """Mostly those that people export, and the latest that is claimed."""
    every = range(_OLDEST_OPSET, onnx_opset_version() + 1)
    claimed = [
        n for n in every if not claim or claim.opsets is None or any(n in part for part in claim.opsets)
    ]
    return {n: 8 if n in EXPORTED_OPSETS or n == claimed[-1] else 1 for n in claimed}
