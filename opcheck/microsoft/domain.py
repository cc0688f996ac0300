"""The domain that the modules beside this one fill, and what their schemas share."""

from opcheck.plugin import Domain, Tensor, dtypes

MICROSOFT = Domain("com.microsoft")

MODEL_FLOATS = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32)
FLOAT16_OR_32 = (dtypes.FLOAT16, dtypes.FLOAT32)
BYTES = (dtypes.UINT8, dtypes.INT8)

# The oracle adds the margins of a product's terms in quadrature, so each must be six standard deviations of
# its error. Rounding to a grid has one of 0.29 steps.
ROUNDING_IN_STEPS = 1.75


def formals(names: str) -> dict[str, str]:
    """Inputs or outputs in order, each as `name:type`, or as `name` alone if its type is T."""
    return {name: variable or "T" for name, _, variable in (word.partition(":") for word in names.split())}


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias.broadcast_to(x.shape)
