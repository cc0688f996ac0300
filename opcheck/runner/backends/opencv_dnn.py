"""OpenCV's dnn module as a backend: `opencv`."""

from __future__ import annotations

import os
import re
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import cv2
import numpy as np
from onnx import GraphProto, ModelProto

from opcheck.support import kit

# It counts only from the dnn module: a limit that a layer meets in OpenCV's core is that layer's fault.
_REFUSAL = re.compile(
    r"/dnn/.*?("
    r"\b(unsupported|not (yet |currently )?(supported|implemented)|only support(s|ed)|supports \S+ only)\b"
    r"|\bonly [^\n]* (is|are) supported|must be constants?\b|Unknown reduction"
    r"|\n>\s+'([^'|&]+ == CV_\w+( \|\| )?)+'\n> where"  # a layer's list of the types that it takes
    r")|Unsupported operations:|blob data type = \S+ is not supported",
    re.IGNORECASE | re.DOTALL,
)
_NAME = re.compile(r"(?<=layer )'.*?'|(?<=node )'.*?'")  # from the model, so it may hold any word
_LOGGED_CAUSE = re.compile(
    r"DNN/ONNX: error '(.*?)\s*' occurred when processing|(Unsupported operations:.*)", re.DOTALL
)


class OpenCvBackend(kit.Backend):
    def __init__(self, argument: str, options: kit.BackendOptions) -> None:
        self._winograd = kit.settings_of(options, winograd=True)["winograd"]
        if not hasattr(cv2.dnn, "ENGINE_OPENCV"):
            raise kit.UnavailableError(f"opcheck needs OpenCV 5.1 or later, and this is {cv2.__version__}.")
        if options.threads:
            cv2.setNumThreads(options.threads)

    def prepare(self, model: ModelProto) -> kit.Prepared:
        with kit.refusals(_is_refusal):
            net = _read(model)
            if net.empty() and (cause := _why_unread(model)):
                raise cv2.error(cause)
        if not self._winograd:
            net.enableWinograd(False)
        return kit.Prepared(partial(_run, net, model.graph))

    def versions(self) -> dict[str, str]:
        return {"opencv": cv2.__version__}


def _read(model: ModelProto) -> Any:
    """With OpenCV's own engine: some builds would otherwise hand the model to onnxruntime."""
    return cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8), cv2.dnn.ENGINE_OPENCV)


def _why_unread(model: ModelProto) -> str:
    """A model that OpenCV cannot import gives an empty net. The cause is only in the log, at level INFO."""
    logging = cv2.utils.logging
    streams = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with TemporaryFile("w+", errors="replace") as log:
        level = logging.setLogLevel(logging.LOG_LEVEL_INFO)
        try:
            for descriptor in streams:
                os.dup2(log.fileno(), descriptor)
            _read(model)
        finally:
            logging.setLogLevel(level)
            for descriptor, original in streams.items():
                os.dup2(original, descriptor)
                os.close(original)
        log.seek(0)
        found = _LOGGED_CAUSE.search(log.read())
    return (found[1] or " ".join(found[2].split())) if found else ""


def _run(net: Any, graph: GraphProto, inputs: list[kit.Value]) -> list[kit.Value]:
    with kit.refusals(_is_refusal):
        for info, value in zip(kit.fed_inputs(graph), inputs):
            if not isinstance(value, np.ndarray):
                raise kit.UnsupportedError("OpenCV's API carries no sequence, map or empty optional")
            net.setInput(value, info.name)
        return list(net.forward([info.name for info in graph.output]))


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, cv2.error) and bool(_REFUSAL.search(_NAME.sub("", str(error))))
