"""Which model is checked on which inputs, and the suite name that says so. Imports nothing heavy."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from opcheck.runner.suites.suite import DEFAULT_SEED, MODEL_PREFIX
from opcheck.support.errors import UsageError

DEFAULT_STAND_IN = "onnxruntime"


@dataclass(frozen=True)
class ModelRequest:
    model: Path
    inputs: Path | None = None  # None draws them
    shapes: tuple[str, ...] = ()  # as --shape takes them
    seed: int = DEFAULT_SEED
    every_node: bool = False
    stand_in: str = DEFAULT_STAND_IN  # computes the nodes that the oracle cannot
    steps: int = 1  # runs in a row, each fed the cache of the one before
    feed_back: tuple[str, ...] = ()  # as --feed-back takes them

    @property
    def suite(self) -> str:
        """As `--suite` takes it, such as `model:net.onnx?shape=x=1x128&seed=3`."""
        options = [("inputs", str(self.inputs))] if self.inputs else []
        options += [("shape", shape) for shape in sorted(self.shapes)]
        options += [("seed", str(self.seed))] * (self.seed != DEFAULT_SEED)
        options += [("every_node", "1")] * self.every_node
        options += [("stand_in", self.stand_in)] * (self.stand_in != DEFAULT_STAND_IN)
        options += [("steps", str(self.steps))] * (self.steps != 1)
        options += [("feed_back", pair) for pair in self.feed_back]
        path = re.sub(r"[%?]", lambda match: quote(match[0]), str(self.model))
        query = urlencode(options, safe="/=:,", errors="surrogateescape")
        return MODEL_PREFIX + path + (f"?{query}" if query else "")


def parse_request(suite: str) -> ModelRequest:
    path, _, query = suite.removeprefix(MODEL_PREFIX).partition("?")
    pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape")
    options = dict(pairs)
    seed, steps = options.get("seed", str(DEFAULT_SEED)), options.get("steps", "1")
    known = {"inputs", "shape", "seed", "every_node", "stand_in", "steps", "feed_back"}
    if options.keys() - known or not (seed.isdecimal() and steps.isdecimal() and int(steps)):
        raise UsageError(f"cannot read the suite name {suite}. Copy it from what `opcheck model` prints.")
    return ModelRequest(
        Path(unquote(path)).expanduser(),
        Path(options["inputs"]) if "inputs" in options else None,
        tuple(value for name, value in pairs if name == "shape"),
        int(seed),
        "every_node" in options,
        options.get("stand_in", DEFAULT_STAND_IN),
        int(steps),
        tuple(value for name, value in pairs if name == "feed_back"),
    )
