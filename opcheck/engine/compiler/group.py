"""The primitives that end up in one kernel, and their lowering to scalar expressions."""

from dataclasses import dataclass
from itertools import product as combinations
from math import inf, prod

from opcheck.engine.compiler.access import Index, broadcast_index, reshape_index, view_index
from opcheck.engine.compiler.expr import Builder, Expr, mask_of
from opcheck.engine.compiler.kernel import Kernel, Local, Phase, Pointer, extent_of, load, store
from opcheck.engine.compiler.loops import ceil_div
from opcheck.engine.compiler.nodes import Buffer, Primitive
from opcheck.engine.shapes import strides_of
from opcheck.engine.sizes import divides, highest, lowest, same, same_shape, typical
from opcheck.engine.target import ELEMENTWISE, Shape
from opcheck.spec.dtypes import INT64

Request = tuple[Primitive, Index]

_SHORT_REDUCTION = 8
_MAX_TAPS = 256
_MAX_UNROLLED_WEIGHT = 1024  # of all the taps, each of which is written out
_MAX_PLANE = 1 << 22
MAX_INTERLEAVE = 4
_FEWEST_TURNED_ROWS, _DEEPEST_TURNED = 512, 256


@dataclass(frozen=True)
class Tuning:
    """What fusion and rewriting need to know about a machine."""

    tuned_from: int  # the least work that repays an optimised kernel
    tasks: int  # how many independent rows keep the machine busy
    largest_summed_matrix: int  # elements of a right operand, up to which a product is fused as a sum
    keeps_layouts: bool  # whether permutations are put off
    stages_windows: bool  # whether a window's source is first copied, padded, to a local plane
    summed_reuse: int = 4096  # how many such operands' worth of terms that sum may have
    split_from: int = 1 << 15  # terms for one task, from which a reduction is cut up to be shared out
    longest_scatter: float = inf  # the most updates that one thread should write in turn
    launches_cost: bool = False  # whether a launch saved is worth a longer kernel, or a test for each element
    lanes: int = 1  # the neighbouring elements that a loop needs to fill a vector


@dataclass(frozen=True)
class _Plane:
    """A window's source, laid out so that a strided window reads neighbouring elements."""

    loops: list[Expr]
    local: Local
    written_at: Expr
    read_at: Expr


class Group:
    """One loop nest over `shape`. It can take in either the reductions of one row, or staged windows."""

    def __init__(self, shape: Shape, work: int, tuning: Tuning, flat: bool = False) -> None:
        self.exprs = exprs = Builder()
        self.axes = [exprs.var(size) for size in shape]
        self.index: Index = tuple(map(exprs.index, self.axes))
        self.loops = [var for var in self.axes if var.moves]
        self.size = prod(shape)
        self.work = max(typical(work), typical(self.size))
        self.tuning = tuning
        self.flat = flat  # takes in neither
        self.product: Primitive | None = None  # whose elements it finishes
        self._finishing: int | None = None  # the serial of that product, as soon as it is known
        self.labels: dict[str, None] = {}
        self._outer: int | None = None  # the variables that tell rows or planes apart
        self._row: list[Expr] = []
        self._operands: dict[Request, list[Request]] = {}
        self._taps: dict[Request, list[Expr]] = {}
        self._planes: dict[Request, _Plane] = {}
        self._values: dict[Request, Expr] = {}
        self._phases: list[Phase] = []

    @property
    def tuned(self) -> bool:
        return self.work >= self.tuning.tuned_from

    # Deciding what to take in

    def repeats(self, node: Primitive, index: Index) -> bool:
        """Whether each of the node's elements would be computed several times."""
        return max(typical(self.size), typical(self.exprs.iterations(mask_of(index)))) >= 2 * node.bulk

    def is_short(self, reduction: Primitive, index: Index) -> bool:
        terms = reduction.operands[0]
        limit = min(_MAX_TAPS, _MAX_UNROLLED_WEIGHT // max(terms.weight, 1)) if terms.windowed else 0
        limit = max(limit, _SHORT_REDUCTION)
        return highest(reduction.summarises) <= limit and not self.repeats(reduction, index)

    def fits_row(self, node: Primitive, index: Index) -> bool:
        """Whether a reduction, or a statistic made from one, can be computed once for each row."""
        mask = mask_of(index)
        if self.flat or self._planes or mask & ~mask_of(self.loops):
            return False
        if self.exprs.iterations(mask) > node.size:
            return False
        if self._outer is not None:
            return mask == self._outer and same(extent_of(self._row), node.summarises)
        row = self.size // self.exprs.iterations(mask)
        return same(row, 1) or same(row, node.summarises)

    def finishes(self, node: Primitive, index: Index) -> bool:
        """Takes in a product, or what follows from one, if each element is asked for once, row by row."""
        if self._finishing != node.barrier and (self.flat or self._outer is not None):
            return False
        strides = dict(self.exprs.flatten(index, node.shape).terms)
        if not same(node.size, self.size) or strides.keys() != set(self.loops):
            return False
        stored = sorted(self.loops, key=lambda var: -typical(strides[var]))
        if not same_shape(
            tuple(map(strides.__getitem__, stored)), strides_of(tuple(x.extent for x in stored))
        ):
            return False
        if stored != self.loops and not (
            same(stored[-1].extent, node.shape[-1])
            and (stored[-1] is self.loops[-1] or self._turns(node, stored))
        ):
            return False
        self._finishing, self.flat = node.barrier, True
        if node.op == "product":
            self.product, self.work = node, max(self.work, self.tuning.tuned_from)
        return True

    def _turns(self, node: Primitive, stored: list[Expr]) -> bool:
        """Whether to transpose the tiles of a product that is so shallow that another kernel would matter."""
        while node.op != "product":
            node = max(node.operands, key=lambda x: (x.barrier, x.finishes))
        column, (m, n) = stored[-1], node.shape[-2:]
        run = extent_of(self.loops[self.loops.index(column) + 1 :])
        return (
            [var for var in self.loops if var is not column] == stored[:-1]
            and same(column.extent, n)
            and lowest(run) >= _FEWEST_TURNED_ROWS
            and divides(run, m)
            and typical(node.params[0].depth) <= _DEEPEST_TURNED
        )

    def operands(self, node: Primitive, index: Index) -> list[Request]:
        """What computing this element here asks of the node's operands. A take's source is left out."""
        request = (node, index)
        if request not in self._operands:
            self.labels[node.label] = None
            self._operands[request] = self._find_operands(node, index)
        return self._operands[request]

    def _find_operands(self, node: Primitive, index: Index) -> list[Request]:
        exprs, op = self.exprs, node.op
        if op in ELEMENTWISE or not node.operands:
            return [
                (x, index if same_shape(x.shape, node.shape) else broadcast_index(exprs, index, x.shape))
                for x in node.operands
            ]
        source = node.operands[0]
        if op == "product":
            return []
        if op == "transform":
            axes = sorted({axis for axis, _ in node.params})
            return [(source, inner) for inner in self.across(index, axes, source.shape)]
        if op == "take":
            indices = node.operands[1]
            return [(indices, index[node.params[0] :][: len(indices.shape)])]
        if op == "concat":
            axis, start, pieces = node.params[0], 0, []
            for piece in node.operands:
                inside = exprs.clamp(exprs.index(index[axis], -start), piece.shape[axis])
                pieces.append((piece, (*index[:axis], inside, *index[axis + 1 :])))
                start += piece.shape[axis]
            return pieces
        if op == "reduce":
            return [(source, self._reduced_index(node, index))]
        inner = view_index(exprs, node, index)
        if op == "window" and self._stages(node, index, inner):
            inner = self._stage(node, index, inner)
        return [(source, inner), *((fill, ()) for fill in node.operands[1:])]

    def across(self, index: Index, axes: list[int], shape: Shape) -> list[Index]:
        """The index at each place along some axes."""
        choices = [
            [self.exprs.linear((), k) for k in range(size)] if axis in axes else [i]
            for axis, (i, size) in enumerate(zip(index, shape, strict=True))
        ]
        return list(combinations(*choices))

    def _reduced_index(self, node: Primitive, index: Index) -> Index:
        exprs, axes = self.exprs, node.params[1]
        sizes = tuple(node.operands[0].shape[axis] for axis in axes)
        self.work = max(self.work, node.operands[0].bulk // (4 if node.operands[0].windowed else 1))
        if self.is_short(node, index):
            taps = self._taps[node, index] = [exprs.var(size) for size in sizes]
            inner = tuple(map(exprs.index, taps))
        else:
            if self._outer is None:
                self._outer = mask_of(index)
                # Reusing the result's own variables makes `x - mean` one expression in every phase.
                spare = [var for var in self.loops if not var.vars & self._outer]
                self._row = spare or [exprs.var(size) for size in sizes if not same(size, 1)]
            row = tuple(map(exprs.index, self._row))
            inner = reshape_index(exprs, row, tuple(var.extent for var in self._row), sizes)
        replaced = dict(zip(axes, inner, strict=True))
        return tuple([replaced.get(axis, i) for axis, i in enumerate(index)])

    def _stages(self, window: Primitive, index: Index, inner: Index) -> bool:
        if not (self.tuning.stages_windows and self.tuned and window.params) or self.flat or self._row:
            return False
        source, first, own = window.operands[0], window.params[0][0], mask_of(self.loops)
        if [axis for axis, *_ in window.params] != list(range(first, len(source.shape))):
            return False  # it already runs along another axis
        planes, positions = mask_of(inner[:first]), mask_of(inner[first:])
        overlaps = any(size > step for _, size, step, _ in window.params)
        direct = source.pinned and window.params[-1][2] == 1
        return (
            (source.op == "pad" or (overlaps and not direct))
            and bool(planes and positions & ~own)
            and not planes & (positions | ~own)
            and self._outer in (None, planes)
            and typical(prod(source.shape[first:])) <= _MAX_PLANE
        )

    def _stage(self, window: Primitive, index: Index, inner: Index) -> Index:
        exprs, source, first = self.exprs, window.operands[0], window.params[0][0]
        *heights, width = source.shape[first:]
        step = window.params[-1][2] if window.params[-1][2] <= MAX_INTERLEAVE else 1
        sizes = [*heights, step, ceil_div(width, step)]
        *rows, parity, column = map(exprs.var, sizes)
        read_column, read_parity = exprs.divide(inner[-1], step)
        self._outer = mask_of(inner[:first])
        self._planes[window, index] = _Plane(
            [var for var in (*rows, column, parity) if var.moves],
            Local(source.dtype, prod(sizes), exprs.anchor()),
            exprs.flatten([*rows, parity, column], sizes),
            exprs.flatten([*inner[first:-1], read_parity, read_column], sizes),
        )
        last = exprs.clamp(exprs.linear([(column, step), (parity, 1)]), width)
        return (*inner[:first], *map(exprs.index, rows), last)

    # Lowering

    def address(self, buffer: Buffer, flat: Expr) -> tuple[Pointer, Expr]:
        offset = flat.offset
        return Pointer(buffer, offset), flat if same(offset, 0) else self.exprs.index(flat, -offset)

    def value(self, node: Primitive, index: Index) -> Expr:
        """The element as this kernel gets it: loaded if the node has a buffer, else computed."""
        value = self._values.get((node, index))
        if value is None:
            if buffer := node.under_reshapes().buffer:
                value = load(self.exprs, *self.address(buffer, self.exprs.flatten(index, node.shape)))
            else:
                value = self.compute(node, index)
            self._values[node, index] = value
        return value

    def compute(self, node: Primitive, index: Index) -> Expr:
        exprs, op = self.exprs, node.op
        values = [self.value(*request) for request in self.operands(node, index)]
        if op in ELEMENTWISE:
            return exprs.compute(op, tuple(values), node.dtype)
        match op:
            case "full":
                return exprs.literal(node.params[0], node.dtype)
            case "iota":
                return exprs.make("value", index, None, INT64)
            case "product":
                return exprs.make("product", (exprs.flatten(index, node.shape),), None, node.dtype)
            case "take":
                (source, indices), axis = node.operands, node.params[0]
                picked = exprs.pick(values[0], source.shape[axis])
                return self.value(source, (*index[:axis], picked, *index[axis + len(indices.shape) :]))
            case "pad":
                result, fill = values
                for i, (before, _), size in zip(index, node.params, node.operands[0].shape, strict=True):
                    inside = exprs.within(exprs.index(i, -before), size)
                    result = exprs.compute("where", (inside, result, fill), node.dtype)
                return result
            case "concat":
                axis, result, end = node.params[0], values[-1], node.shape[node.params[0]]
                for later, value in zip(node.operands[:0:-1], values[-2::-1], strict=True):
                    end -= later.shape[axis]
                    result = exprs.compute(
                        "where", (exprs.within(index[axis], end), value, result), node.dtype
                    )
                return result
            case "reduce":
                return self._reduce(node, index, values[0])
        if plane := self._planes.get((node, index)):
            self._phases.append(Phase(plane.loops, [store(exprs, plane.local, plane.written_at, values[0])]))
            return load(exprs, plane.local, plane.read_at)
        return values[0]

    def _reduce(self, node: Primitive, index: Index, body: Expr) -> Expr:
        exprs, combiner = self.exprs, node.params[0]
        if (node, index) in self._taps:
            for tap in reversed(self._taps[node, index]):
                body = exprs.fold(combiner, tap, body) if tap.moves else body
            return body
        # It joins the first pass over the row that comes after every reduction it uses.
        level = len(self._phases)
        while level and not any(e.param[0].anchor.vars & body.vars for e in self._phases[level - 1].effects):
            level -= 1
        if level == len(self._phases):
            self._phases.append(Phase(self._row, []))
        total = Local(node.dtype, 1, exprs.anchor(), combiner)
        self._phases[level].effects.append(store(exprs, total, exprs.zero, body, combiner))
        return load(exprs, total, exprs.zero)

    def kernel(self, effects: list[Expr], in_order: Expr | None = None) -> Kernel:
        """`in_order` is a variable whose steps must run one after another."""
        mask = ~in_order.vars if in_order else -1 if self._outer is None else self._outer
        outer = [var for var in self.loops if var.vars & mask]
        phases = [*self._phases, Phase([var for var in self.loops if not var.vars & mask], effects)]
        return Kernel(self.exprs, outer, phases, self.work, self.tuned, in_order is not None)
