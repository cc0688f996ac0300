"""For the operators that compilers rewrite: operands and attributes that tempt them to.

Any other operator joins a graph through its declaration for the matrix suite.
"""

from opcheck.runner.suites.graphs.rules import elementwise, layers, movement
from opcheck.runner.suites.graphs.rules.operands import RULES

__all__ = ["RULES", "elementwise", "layers", "movement"]
