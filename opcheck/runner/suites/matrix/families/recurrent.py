"""LSTM, GRU and RNN. Every weight is distinct, so a swapped gate, bias or direction shows."""

import math

import numpy as np

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ROLES = {"RNN": 1, "GRU": 2, "LSTM": 3}  # how many activations a direction has

# Functions, alphas and betas. Those that take a parameter come first, so that it does not matter whether the
# others consume one. Affine and ScaledTanh are no longer operators, and so have no defaults.
_ACTIVATIONS: dict[str, tuple[list[str], list[float], list[float]]] = {
    "default": ([], [], []),
    "plain": (["Relu", "Sigmoid", "Softsign"], [], []),
    "smooth": (["Softsign", "Softplus", "Sigmoid"], [], []),
    "default_parameters": (["HardSigmoid", "LeakyRelu", "Elu"], [], []),
    "alpha": (["LeakyRelu", "Elu", "ThresholdedRelu"], [0.25, 0.75, 0.125], []),
    "threshold": (["ThresholdedRelu", "LeakyRelu", "Tanh"], [0.375, 0.5], []),
    "alpha_beta": (["HardSigmoid", "ScaledTanh", "Affine"], [0.375, 1.25, 0.75], [0.625, 0.5, -0.25]),
    "scaled": (["ScaledTanh", "Affine", "HardSigmoid"], [0.75, 0.5, 0.375], [1.5, 0.125, 0.25]),
    "per_direction": (["Sigmoid", "Tanh", "Softsign", "Softsign", "Sigmoid", "Tanh"], [], []),
}


@declare("LSTM", "GRU", "RNN")
@timed((64, 16, 256, 256), with_B=True)
@timed((64, 1, 128, 128), name="bidirectional", direction="bidirectional", with_B=True)
def recurrent(c: Draft) -> None:
    gates = _GATES[c.op]
    activations = c.choose("activations", list(_ACTIVATIONS), crossed=True)
    if activations == "per_direction":
        direction = "bidirectional"
        c.set("direction", direction)
    else:
        # The default of GRU-1 is misspelt, so that version always names its direction.
        usual = "forward" if c.version == 1 and c.op == "GRU" else None
        direction = c.option("direction", [usual, "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    _activations(c, activations, count)
    plain = activations == "default"
    steps, batch, width, size = (
        c.shape(
            (3, 2, 4, 5),
            one_step=(1, 1, 1, 2),
            large=(4, 3, 19, 17),
            huge=(2, 9, 67, 69),
            layer=layer((3, 4, 64, 128), with_B=True),
            layer_odd=layer((2, 5, 33, 131), direction="bidirectional"),
        )
        if plain
        else c.shape((2, 2, 4, 5))
    )
    c.require(steps < 20 or c.is_timed)  # the bound on the error grows with each
    c.set("hidden_size", size)
    layout = c.option("layout", [None, 1])
    c.option("linear_before_reset", [None, 1])
    clip = c.option("clip", [None, 0.5]) if plain else None
    coupled = plain and not clip and c.option("input_forget", [None, 1])
    # Whether `clip` reaches h(Ct) is open. In two steps from a small cell state, Ct stays below it.
    small_cell = bool(clip) and c.op == "LSTM"
    steps = min(steps, 2) if small_cell else steps

    reach = 2 / math.sqrt(width + size)
    c.tensor("X", (batch, steps, width) if layout else (steps, batch, width), -1.5, 1.5)
    w = c.tensor("W", (count, gates * size, width), -reach, reach)
    r = c.tensor("R", (count, gates * size, size), -reach, reach)
    if c.version < 7:  # whose equations leave R untransposed, against the shapes of its other versions
        blocks = r.reshape(count, gates, size, size)
        blocks[...] = np.where(np.tri(size, dtype=bool), blocks, blocks.swapaxes(2, 3))
    state = (batch, count, size) if layout else (count, batch, size)
    if coupled:
        # Which gate leads is open. Under either, a cell that equals a constant candidate stays as it is.
        b = c.tensor("B", (count, 8 * size), -1, 1)
        w[:, 3 * size :] = r[:, 3 * size :] = b[:, 7 * size :] = 0
        b[:, 3 * size : 4 * size] = 0.625
        c.set("initial_c", np.full(state, 0.5545997223493823))  # tanh(0.625)
    else:
        if c.present("B"):
            c.tensor("B", (count, 2 * gates * size), -0.5, 0.5)
        if c.present("initial_c"):
            c.tensor("initial_c", state, *((-0.07, 0.07) if small_cell else (-1, 1)))
    if c.present("initial_h"):
        c.tensor("initial_h", state, -1, 1)
    if c.present("P"):
        c.tensor("P", (count, 3 * size), -1, 1)
    _lengths_and_outputs(c, steps, batch)


def _activations(c: Draft, choice: str, directions: int) -> None:
    names, alphas, betas = _ACTIVATIONS[choice]
    roles = _ROLES[c.op]
    if choice == "per_direction":
        c.set("activations", names[:roles] + names[3 : 3 + roles])
    elif names:
        # Before version 3, GRU gives its parameters no defaults.
        c.require(choice != "default_parameters" or c.version > 1)
        c.require(directions == 1 or not 0 < len(alphas) < roles)
        c.set("activations", names[:roles] * directions)
        c.set("activation_alpha", alphas[:roles] * directions or None)
        c.set("activation_beta", betas[:roles] * directions or None)


def _lengths_and_outputs(c: Draft, steps: int, batch: int) -> None:
    finals = [name for name in c.signature.outputs if name != "Y"]
    lengths = c.choose("sequence_lens", ["none", "full", "short"])
    if lengths != "none":
        short = [max(steps - 1 - entry // 2, 1) if entry % 2 == 0 else steps for entry in range(batch)]
        c.set("sequence_lens", short if lengths == "short" else [steps] * batch)
    # What Y holds past the end of a sequence is open.
    asked = (
        finals
        if lengths == "short"
        else c.choose("outputs", {"all": ["Y", *finals], "first": ["Y"], "last": finals[-1:]})
    )
    for name in asked:
        c.output(name)
    if "Y" in asked:
        c.set("output_sequence", 1)
