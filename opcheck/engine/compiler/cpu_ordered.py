"""The CPU's schedule for a scan or a scatter, whose steps along one axis must run in turn."""

from opcheck.engine.compiler import loops
from opcheck.engine.compiler.cpu_writer import LANES, MAX_UNROLLED
from opcheck.engine.compiler.kernel import Kernel, Local, extent_of, load, store
from opcheck.engine.sizes import larger, typical

_COLUMNS = 4096
_FEWEST_SCANNED = 256  # columns; with fewer, threads would write to the same cache lines at each step


def side_by_side(kernel: Kernel, threads: int) -> bool:
    """Makes each step cover neighbouring columns, as vectors. Returns False if there are none to speak of."""
    loops.simplify(kernel)
    exprs, (phase,) = kernel.exprs, kernel.phases
    index, combiner = phase.effects[-1].args[0], phase.effects[-1].param[1]
    var = next((var for var in kernel.outer if (var, 1) in index.terms), None)
    if var is None or typical(var.extent) < MAX_UNROLLED:
        return False
    others = typical(extent_of(kernel.outer) // var.extent)
    shares = max(loops.ceil_div(threads, others), typical(var.extent) // _COLUMNS)
    fewest = _FEWEST_SCANNED if isinstance(phase.effects[0].param[0], Local) else 2 * LANES
    width = loops.even_width(var.extent, larger(fewest, loops.ceil_div(var.extent, shares)), LANES)
    if combiner and var.extent % width:  # tiles that overlap would combine an update twice
        width = next(
            var.extent // count
            for count in range(loops.ceil_div(var.extent, width), 0, -1)
            if var.extent % count == 0
        )
    column = loops.tile(kernel, var, width)
    total, combiner = phase.effects[0].param
    if isinstance(total, Local):  # a scan's running total
        at, (adding, writing) = exprs.index(column), phase.effects
        total.size, term = column.extent, adding.args[1]
        # The total is read before it changes, since the writer hoists the read out of a loop of one column.
        reached = exprs.compute(combiner, (load(exprs, total, at, *phase.loops), term), total.dtype)
        phase.effects = [
            store(exprs, writing.param[0], writing.args[0], reached),
            store(exprs, total, at, term, combiner),
        ]
    phase.loops.append(column)
    return True
