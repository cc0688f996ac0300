"""Faults that give an operator the semantics of another of its versions."""

from dataclasses import replace

import numpy as np

from benchmarks.faults.kernels import Kernel, as_opset, before, drop, ignore, misread, tiled, when

FAULTS: dict[str, Kernel] = {
    "Softmax-11: no flattening": lambda c: replace(c, opset=13).having(axis=c.get("axis", 1)).run(),
    "Softmax-1..11: default axis is -1": lambda c: c.having(axis=c.get("axis", -1)).run(),
    "LogSoftmax-1: no flattening": lambda c: replace(c, opset=13).having(axis=c.get("axis", 1)).run(),
    "Hardmax-13: still flattens": lambda c: replace(c, opset=11).having(axis=c.get("axis", -1)).run(),
    "Add-6: axis ignored": ignore("axis"),
    "Greater-1: axis ignored": ignore("axis"),
    "Clip-6: attributes ignored, as in 11": ignore("min", "max"),
    "Pad-2: value ignored, as in 11": ignore("value"),
    "Squeeze-11: axes ignored, as in 13": ignore("axes"),
    "ReduceMean-13: axes ignored, as in 18": ignore("axes"),
    "Split-11: split ignored, as in 13": ignore("split"),
    "Slice-10: steps ignored, as in 1": drop(4),
    "RoiAlign-10: half-pixel shift, as in 16": as_opset(16),
    "RoiAlign-16: no half-pixel shift by default, as in 10": lambda c: c.having(
        coordinate_transformation_mode=c.get("coordinate_transformation_mode", "output_half_pixel")
    ).run(),
    "DFT-20: default axis is 1, as in 17": when(
        lambda c: c.input(2) is None, lambda c: replace(c, opset=17, inputs=c.inputs[:2]).run()
    ),
    "Selu-1: defaults of 6": as_opset(6),
    "ScatterElements-16: reduction ignored, as in 13": ignore("reduction"),
    "Shape-15: start and end ignored, as in 13": ignore("start", "end"),
    "AveragePool-19: dilations ignored, as in 11": ignore("dilations"),
    "GatherND-12: batch_dims ignored, as in 11": ignore("batch_dims"),
    "Dropout-12: training_mode ignored, as in 10": drop(2),
    "Pad-19: wrap as edge": misread("mode", "wrap", "edge"),
    "OneHot-11: negative indices give no hit, as in 9": before(0, lambda i: np.where(i < 0, 100, i)),
    "DequantizeLinear-13: one scale for the tensor, as in 10": before(
        1, lambda s: np.full_like(s, s.flat[0])
    ),
    "Max-8: no broadcasting, as in 6": tiled(0),
}
