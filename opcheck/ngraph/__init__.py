"""The plugin for `opcheck.ngraph`: the operators of OpenVINO's nGraph interpreter that ONNX lacks."""

from opcheck.ngraph import atan2, cells, decoding, detection, embeddings, patches

__all__ = ["atan2", "cells", "decoding", "detection", "embeddings", "patches"]
