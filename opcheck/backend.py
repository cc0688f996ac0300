"""The engine as a standard `onnx.backend` module.

`prepare(model, device="CPU", target="numpy").run(inputs)`; `device="CUDA"` picks the `cuda` target.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from opcheck.engine.graph import load_model
from opcheck.engine.registry import KNOWN_OPSETS
from opcheck.engine.session import Session
from opcheck.engine.targets import open_target
from opcheck.spec import schemas
from opcheck.support.errors import InvalidModelError as InvalidModelError
from opcheck.support.errors import UnavailableError, UnsupportedError, UsageError

_ARRAYS = (np.ndarray, np.generic)


class PreparedModel(BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = namedtupledict("Outputs", session.graph.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of values, a dict by name, or one array. Outputs index by position or by name."""
        alone = isinstance(inputs, _ARRAYS)
        return tuple.__new__(self._outputs, self.session.run([inputs] if alone else inputs))


class Engine(Backend):
    @classmethod
    def prepare(
        cls,
        model: ModelProto | str | PathLike[str],
        device: str = "CPU",
        *,
        target: str | None = None,
        threads: int | None = None,
        nan_check: bool = False,
        profile: bool = False,
        **kwargs: Any,
    ) -> PreparedModel:
        """A model given by path may keep its tensors in files beside it."""
        if device not in ("CPU", "CUDA", "CUDA:0"):
            raise UsageError(f"no device named '{device}': use CPU or CUDA")
        if device != "CPU" and target not in (None, "cuda"):
            raise UsageError(f"the {target} target does not run on {device}")
        name = target or ("numpy" if device == "CPU" else "cuda")
        proto = model if isinstance(model, ModelProto) else onnx.load(model)
        opened = open_target(name, threads=threads, profile=profile)
        return PreparedModel(Session(proto, opened, nan_check=nan_check))

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load_model(model)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device in ("CUDA", "CUDA:0"):
            try:
                open_target("cuda")
            except UnavailableError:
                return False
            return True
        return device == "CPU"

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, in the opset `opset_version` or else the newest."""
        names: Sequence[str] = [name for name in node.input if name]
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_empty_tensor_value_info(name) for name in feeds],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        domain = schemas.canonical_domain(node.domain)
        versions = [schema.since_version for schema in schemas.versions(domain, node.op_type)]
        newest = min(max(versions, default=1), KNOWN_OPSETS.get(domain, 1 << 31))
        opset = helper.make_opsetid(domain, kwargs.pop("opset_version", newest))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **kwargs)


prepare = Engine.prepare
is_compatible = Engine.is_compatible
supports_device = Engine.supports_device
run_model = Engine.run_model
run_node = Engine.run_node
