"""How GroupQueryAttention stores keys and values: as they are, or quantised."""

from dataclasses import dataclass

from opcheck.microsoft.domain import ROUNDING_IN_STEPS
from opcheck.plugin import (
    Draft,
    InvalidModelError,
    Tensor,
    concat,
    dtypes,
    full,
    loosened,
    one_of,
    onto_grid,
    unpack_bytes,
    where,
)

_NIBBLE_ZERO = 8  # a 4-bit code is stored this much higher, so that it has no sign


@dataclass(frozen=True)
class CacheFormat:
    computed: dtypes.DType
    stored: dtypes.DType
    scale: Tensor | None  # which broadcasts against (batch, heads, tokens, size)

    def appended(self, past: Tensor | None, new: Tensor) -> Tensor:
        """The past and the new tokens, with one element for each value."""
        if self.scale is not None:
            steps = new.to(self.scale.dtype) / self.scale
            if self.stored is dtypes.UINT8:
                past = None if past is None else unpack_bytes(past, 4)
                new = onto_grid(steps.clip(-8, 7), full((), _NIBBLE_ZERO, self.stored), self.stored)
            else:
                new = onto_grid(steps, None, self.stored)
        return new if past is None else concat([past, new], 2)

    def packed(self, tokens: Tensor) -> Tensor:
        return tokens[..., 0::2] + tokens[..., 1::2] * 16 if self.stored is dtypes.UINT8 else tokens

    def read(self, tokens: Tensor, is_prompt: Tensor) -> Tensor:
        """For a prompt, a kernel may use the new tokens as they were before it stored them."""
        if (scale := self.scale) is None:
            return tokens
        steps = tokens.to(scale.dtype) - (_NIBBLE_ZERO if self.stored is dtypes.UINT8 else 0)

        def margin() -> Tensor:
            spacing = scale * steps.abs() * self.stored.eps if self.stored.is_float else scale
            return where(is_prompt[..., None, None], spacing * ROUNDING_IN_STEPS, 0)

        return loosened(steps * scale, margin).to(self.computed)


def cache_format(
    name: str, kind: str, scale: Tensor | None, stored: dtypes.DType, bits: int | None, new: Tensor
) -> CacheFormat:
    if one_of(f"{name}_quant_type", kind, ("NONE", "PER_TENSOR", "PER_CHANNEL")) == "NONE":
        return CacheFormat(new.dtype, stored, None)
    if scale is None or stored.bits != 8 or (bits == 4) != (stored is dtypes.UINT8):
        raise InvalidModelError(
            f"a quantised cache needs {name}_scale, and a past of int8 or float8, or of uint8 for 4 bits"
        )
    shape = () if kind == "PER_TENSOR" else (new.shape[1], 1, new.shape[3])
    return CacheFormat(new.dtype, stored, scale.reshape(shape))


def cache_inputs(c: Draft, shape: tuple[int, int, int | None, int], is_prompt: bool) -> None:
    """A capacity of None leaves the past out."""
    batch, heads, capacity, size = shape
    formats = {"plain": ("", 0), "int8": ("PER_TENSOR", 8), "int8_per_channel": ("PER_CHANNEL", 8)}
    if not is_prompt:  # whose result would be as open as four bits are coarse
        formats["int4"] = ("PER_CHANNEL", 4)
    kind, bits = c.choose("cache", formats) if capacity is not None else formats["plain"]
    stored = {0: c.dtype, 8: dtypes.INT8, 4: dtypes.UINT8}[bits]
    c.bind("past_key", stored)
    c.set("kv_cache_bit_width", bits or None)
    for name in ("key", "value"):
        c.output(f"present_{name}")
        if capacity is not None:
            reach = (stored.min, stored.max) if bits else (-1, 1)
            c.tensor(f"past_{name}", (batch, heads, capacity, size // 2 if bits == 4 else size), *reach)
        if bits:
            step = 1 / (1 << (bits - 1))
            c.set(f"{name[0]}_quant_type", kind)
            c.tensor(
                f"{name[0]}_scale",
                (1,) if kind == "PER_TENSOR" else (1, heads, 1, size),
                1.5 * step,
                2 * step,
            )
