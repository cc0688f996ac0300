"""The matrix suite: generated cases for every operator version and dtype.

`declare` and `Draft` are how an operator joins it; draft.py explains them.
"""

from opcheck.runner.suites.matrix.draft import Draft, layer
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare

__all__ = ["Draft", "declare", "layer", "timed"]
