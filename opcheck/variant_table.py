"""The registry of variants: other forms of a case, each with its flag. Imports nothing heavy."""

from dataclasses import dataclass

BASE = "base"  # the case as it is


@dataclass(frozen=True)
class Form:
    flag: str  # without its dashes, also the config's key
    help: str
    maker: str  # "module:function", which takes a case and `arguments`, and returns a new case
    arguments: tuple[str, ...] = ()


_MAKERS = "opcheck.runner.variants"
RETYPE = f"{_MAKERS}.floats:in_type"

# By the names that run files and expectations files store.
VARIANTS = {
    "half": Form("--float_as_half", "float32 as float16.", RETYPE, ("float16",)),
    "bfloat16": Form("--float_as_bfloat16", "float32 as bfloat16.", RETYPE, ("bfloat16",)),
    "double": Form("--float_as_double", "float32 as float64.", RETYPE, ("float64",)),
    "constant": Form("--input_as_constant", "Inputs as initializers.", f"{_MAKERS}.stored:with_constants"),
    "shapes": Form(
        "--shapes_as_constant",
        "Shape-like inputs, such as axes and pads, as initializers.",
        f"{_MAKERS}.stored:with_stored_shapes",
    ),
    "weights": Form(
        "--weights_as_constant",
        "Weights and shape-like inputs as initializers.",
        f"{_MAKERS}.stored:with_stored_weights",
    ),
    "dynamic": Form("--dynamic_shapes", "Symbolic sizes.", f"{_MAKERS}.symbolic:with_symbolic_sizes"),
}

# Users' gates rest on what `--all-variants` runs, so a new variant stays out of it.
ALL_VARIANTS = (BASE, "half", "bfloat16", "double", "constant")


def variant_names() -> list[str]:
    return [BASE, *VARIANTS]


def stamped(variant: str, opset: int | None) -> str:
    """The name of a variant under `--at-opset`, such as `half@17`."""
    return f"{variant}@{opset}" if opset else variant


def unstamped(variant: str) -> tuple[str, int | None]:
    name, _, opset = variant.partition("@")
    return (name, int(opset)) if opset.isdecimal() else (variant, None)


def variant_order(variant: str) -> tuple[int, int, str]:
    """A sort key. A variant that only another release knows comes last."""
    name, opset = unstamped(variant)
    return opset or 0, [*variant_names(), name].index(name), name


def variant_flags(*variants: str) -> list[str]:
    """The words that ask for these. An unknown one gets a flag that is refused: none would run the base."""
    names = [unstamped(variant)[0] for variant in variants]
    every = ALL_VARIANTS if set(ALL_VARIANTS) <= set(names) else ()
    words = ["--all-variants"] * bool(every)
    words += [VARIANTS[n].flag if n in VARIANTS else f"--{n}" for n in names if n not in (BASE, *every)]
    opset = unstamped(variants[0])[1] if variants else None
    return [*words, "--at-opset", str(opset)] if opset else words
