"""Operators and dtypes as people type them, and as the spec spells them. Imports nothing heavy at first."""

from collections.abc import Iterable, Sequence

from opcheck.spec.domains import selecting_names
from opcheck.support.errors import UsageError, did_you_mean

_SHORT_NAMES = {
    "avgpool": "AveragePool",
    "batchnorm": "BatchNormalization",
    "globalavgpool": "GlobalAveragePool",
    "groupnorm": "GroupNormalization",
    "instancenorm": "InstanceNormalization",
    "layernorm": "LayerNormalization",
    "lpnorm": "LpNormalization",
    "mvn": "MeanVarianceNormalization",
    "nllloss": "NegativeLogLikelihoodLoss",
    "nms": "NonMaxSuppression",
    "rmsnorm": "RMSNormalization",
    "sce": "SoftmaxCrossEntropyLoss",
}
_SHORT_DTYPES = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
}


def spell_ops(names: Sequence[str], in_suite: Iterable[str]) -> tuple[str, ...]:
    known = _SHORT_NAMES | {op.lower(): op for op in sorted(in_suite, reverse=True)}

    def spelled(name: str) -> str | None:
        return known.get(name.lower()) or known.get(name.lower().replace("_", ""))

    if not all(map(spelled, names)):
        from opcheck.spec import schemas

        for history in (schemas.history, schemas.custom_history):  # plugins load only if a name needs them
            known = {n.lower(): n for operator in history() for n in selecting_names(*operator)} | known
            if all(map(spelled, names)):
                break
    for name in names:
        if not spelled(name):
            raise UsageError(f"no operator named {name!r}.{did_you_mean(name, known.values())}")
    return tuple(dict.fromkeys(filter(None, map(spelled, names))))


def spell_dtype(name: str) -> str:
    from opcheck.spec.dtypes import BY_NAME

    dtype = BY_NAME.get(_SHORT_DTYPES.get(name.lower(), name.lower()))
    if dtype is None:
        raise UsageError(f"no dtype named {name!r}.{did_you_mean(name, BY_NAME)}")
    return dtype.name
