"""Feeds a decoder's cache back, and moves its other inputs on by one token."""

import re
from collections.abc import Container, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from opcheck.runner.cases.case import Value
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.spec.dtypes import Array
from opcheck.support.errors import UsageError, did_you_mean

Pairs = dict[str, str]  # by input, the output that is fed back to it

# What tells the name of a cache's input from that of its output.
_TENSES = re.compile(
    r"(past|present)(_key_values?(?=[._]\d))?|(?<![a-z])(new|next|updated|out(put)?|in(put)?)(?![a-z])"
)
_TOKENS = re.compile(r"(decoder_)?(input_ids|tokens|idx)")
_POSITIONS = re.compile(r"(decoder_)?(position_ids|positions|cache_position|input_pos)")
_MASK = re.compile(r"(decoder_)?(attention|attn)_mask")
_PAST_LENGTH = re.compile(r"past_seq(uence)?_len(gth)?|offset|start_pos")
_TOTAL_LENGTH = re.compile(r"seqlens_k|total_seq(uence)?_len(gth)?")
_CACHE_SWITCH = "use_cache_branch"
_EMBEDDED = "inputs_embeds"


def usual_pairs(graph: OrderedGraph) -> Pairs:
    """Such as `present.0.key` to `past_key_values.0.key`, and `state_out` to `state`."""

    def stem(name: str) -> str:
        return " ".join(re.findall(r"[a-z]+|\d+", _TENSES.sub("", name.lower())))

    outputs = {stem(name): name for name in graph.outputs}
    names = (info.name for info in graph.inputs)
    found = {
        n: outputs[stem(n)]
        for n in names
        if stem(n) in outputs and (re.search("[a-z]", stem(n)) or "past" in n)
    }
    return {name: output for name, output in found.items() if name != output and not _TOKENS.fullmatch(name)}


def pairs_of(graph: OrderedGraph, options: Sequence[str], steps: int) -> Pairs:
    """An option is `OUTPUT=INPUT`, where a `*` stands for the same text in both."""
    inputs = [info.name for info in graph.inputs]
    pairs = usual_pairs(graph)
    for option in options:
        source, _, target = (part.strip() for part in option.partition("="))
        if not target or source.count("*") != target.count("*") or source.count("*") > 1:
            raise UsageError(f"--feed-back {option} is not OUTPUT=INPUT. Write h_out=h, or 'new_*=old_*'.")
        pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))))
        matches = list(filter(None, map(pattern.fullmatch, graph.outputs)))
        if not matches:
            hint = did_you_mean(source, graph.outputs)
            raise UsageError(f"--feed-back {option}: the model has no output {source}.{hint}")
        for match in matches:
            name = target.replace("*", "".join(match.groups()))
            if name not in inputs:
                raise UsageError(
                    f"--feed-back {option}: the model has no input {name}.{did_you_mean(name, inputs)}"
                )
            pairs[name] = match[0]
    if options and steps == 1:
        raise UsageError("--feed-back has no use in one step. Add --steps 3.")
    if steps > 1 and not pairs:
        raise UsageError(
            "--steps feeds outputs back, and none is named like an input, as present.0.key is like "
            "past_key_values.0.key. Pair them with --feed-back OUTPUT=INPUT."
        )
    return pairs


def _is_decoders(name: str, names: Container[str]) -> bool:
    """Beside `decoder_input_ids`, a plain `input_ids` or `attention_mask` is the encoder's."""
    return name.startswith("decoder") or "decoder_input_ids" not in names


def covers_the_past(name: str, names: Container[str]) -> bool:
    """Whether the input is a mask over the tokens in the cache and the new ones."""
    return bool(_MASK.fullmatch(name)) and _is_decoders(name, names)


def follows_the_cache(name: str, names: Container[str]) -> bool:
    """Whether `after_cache` sets the input."""
    is_count = any(pattern.fullmatch(name) for pattern in (_POSITIONS, _PAST_LENGTH, _TOTAL_LENGTH))
    return is_count or covers_the_past(name, names) or name == _CACHE_SWITCH


def _is_tokens(name: str, names: Container[str]) -> bool:
    return bool(_TOKENS.fullmatch(name)) and _is_decoders(name, names)


def new_tokens(shapes: Mapping[str, tuple[int, ...]]) -> int:
    """How many tokens inputs of these shapes add to the cache."""
    embedded = (1, 1, *shapes.get(_EMBEDDED, ()))[-2]
    return next((shape[-1] for name, shape in shapes.items() if _is_tokens(name, shapes) and shape), embedded)


def shapes_of(inputs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: getattr(x, "shape", ()) for name, x in inputs.items()}


def after_cache(inputs: dict[str, Any], past: int) -> dict[str, Any]:
    """Drawn inputs, changed to follow a cache of `past` tokens."""
    new = new_tokens(shapes_of(inputs))

    def changed(name: str, x: Any) -> Any:
        if covers_the_past(name, inputs):
            return np.ones_like(x)
        if _POSITIONS.fullmatch(name) and np.ndim(x):
            return np.broadcast_to(past + np.arange(x.shape[-1]), x.shape).astype(x.dtype)
        if _TOTAL_LENGTH.fullmatch(name):
            return np.full_like(x, past + new - (name == "seqlens_k"))
        return np.full_like(x, past) if _PAST_LENGTH.fullmatch(name) or name == _CACHE_SWITCH else x

    return {name: changed(name, x) for name, x in inputs.items()}


def next_inputs(
    graph: OrderedGraph, pairs: Pairs, before: Sequence[Value], outputs: Mapping[str, Any]
) -> list[Value]:
    """The next token is the likeliest one. An input that is not known by its name stays as it was."""
    inputs: dict[str, Any] = {info.name: x for info, x in zip(graph.inputs, before, strict=True)}
    logits = next((y for name, y in outputs.items() if "logits" in name.lower()), None)
    fixed = {info.name for info in graph.inputs if _has_fixed_length(info)}
    taken = new_tokens(shapes_of(inputs))
    coming = new_tokens(shapes_of({name: inputs[name] for name in inputs if name in fixed}))

    def following(name: str, x: Any, is_fixed: bool) -> Any:
        if name in pairs:
            fed = outputs[pairs[name]]
            # A merged decoder gives its encoder's cache once, and then an empty tensor.
            return x if getattr(x, "size", 0) and not getattr(fed, "size", 1) else fed
        if name == _CACHE_SWITCH:
            return np.ones_like(x)
        if _PAST_LENGTH.fullmatch(name) or _TOTAL_LENGTH.fullmatch(name):
            return np.asarray(x + (taken if _PAST_LENGTH.fullmatch(name) else coming), x.dtype)
        if not isinstance(x, np.ndarray) or not x.ndim:
            return x
        if _is_tokens(name, inputs):
            return _likeliest(logits, x if is_fixed else x[..., -1:])
        if _POSITIONS.fullmatch(name):
            return x + x.shape[-1] if is_fixed else x[..., -1:] + 1
        if covers_the_past(name, inputs) and not is_fixed:
            row = x[..., -1:, :] if x.ndim > 2 else x  # the last token's, which sees itself
            return np.concatenate([row, row[..., -1:] if x.ndim > 2 else np.ones_like(row[..., -1:])], -1)
        return x[..., -1:, :] if name == _EMBEDDED and x.ndim > 1 and not is_fixed else x

    return [following(name, x, name in fixed) for name, x in inputs.items()]


def _has_fixed_length(info: ValueInfoProto) -> bool:
    """Along the axis that runs over the tokens."""
    dims, axis = info.type.tensor_type.shape.dim, -2 if info.name == _EMBEDDED else -1
    return len(dims) >= -axis and dims[axis].dim_value > 0


def _likeliest(logits: Any, tokens: Array) -> Array:
    """In the place of `tokens`, which stay unless the logits have a row for each sequence."""
    shape, sequences = getattr(logits, "shape", ()), prod(tokens.shape[:-1])
    if not shape or not logits.size or not sequences or prod(shape[:-1]) % sequences:
        return tokens
    best = logits.reshape(*tokens.shape[:-1], -1, shape[-1])[..., -1:, :].argmax(-1)
    return np.broadcast_to(best, tokens.shape).astype(tokens.dtype)
