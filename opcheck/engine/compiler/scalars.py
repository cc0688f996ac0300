"""The C text of each scalar operation. C and CUDA share it; the prelude supplies what differs."""

import numpy as np

from opcheck.engine.sizes import whole
from opcheck.spec import dtypes
from opcheck.spec.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}
_INSTRUCTIONS = frozenset({"abs", "sqrt", "floor", "ceil", "rint", "trunc", "copysign", "floordiv"})
_HALVES = {FLOAT16: "half", BFLOAT16: "bfloat"}


def type_name(dtype: DType) -> str:
    """Types with no arithmetic of their own are held as unsigned integers."""
    bits = 8 * dtype.numpy.itemsize
    if dtype.kind == "complex":
        return f"c{bits}"
    if dtype in (FLOAT32, FLOAT64):
        return f"f{bits}"
    return f"i{bits}" if dtype.kind == "int" and not dtype.is_narrow else f"u{bits}"


def literal(value: float, dtype: DType) -> str:
    name = type_name(dtype)
    if dtype.kind == "complex":
        part = FLOAT32 if dtype is dtypes.COMPLEX64 else FLOAT64
        return f"make_{name}({literal(value.real, part)}, {literal(value.imag, part)})"
    if dtype is BOOL:
        return str(int(bool(value)))
    if dtype.is_integer and not dtype.is_narrow:
        small = abs(value) < 1 << 31
        return f"({name}){whole(value)}" if small else f"({name}){int(value) % (1 << 64)}ULL"
    number = np.array(value).astype(dtype.numpy)
    if name[0] == "f" and np.isfinite(number):
        return f"({number[()]!s}{'f' if dtype is FLOAT32 else ''})"
    bits = f"{int(number.view(f'u{dtype.numpy.itemsize}')):#x}"
    return f"BITCAST(u{name[1:]}, {name}, {bits}ULL)" if name[0] == "f" else f"({name}){bits}"


def operation(op: str, dtype: DType, source: DType, *args: str) -> str:
    """`dtype` is the result's type and `source` that of the last operand. Operands are plain names."""
    a, b = args[0], args[-1]
    if op == "where":
        return f"{a} ? {args[1]} : {b}"
    if op == "cast":
        return _cast(a, source, dtype)
    if op == "bitcast":
        return f"BITCAST({type_name(source)}, {type_name(dtype)}, {a})"
    if source.kind == "complex":
        return _complex(op, type_name(source), a, b)
    if op in ("lt", "le", "eq", "ne", "and", "or", "xor"):
        return f"{a} {_SYMBOLS[op]} {b}"
    if source.is_float:
        return _float(op, type_name(source), args)
    if source is BOOL:
        return f"{a} ^ 1" if op == "not" else f"{a} {'|' if op in ('max', 'add') else '&'} {b}"
    return _integer(op, source, a, b)


def _float(op: str, name: str, args: tuple[str, ...]) -> str:
    if op in _SYMBOLS:
        return f" {_SYMBOLS[op]} ".join(args)
    if op == "neg":
        return f"-{args[0]}"
    if op not in _INSTRUCTIONS:
        return f"{op}_{name}({', '.join(args)})"
    function = {"abs": "fabs", "floordiv": "floor"}.get(op, op) + ("f" if name == "f32" else "")
    return f"LIBM({function})({(' / ' if op == 'floordiv' else ', ').join(args)})"


def _integer(op: str, dtype: DType, a: str, b: str) -> str:
    """Overflow wraps, and nothing is left undefined: a bad division would kill the process."""
    wide, signed = "u64" if dtype.bits == 64 else "u32", dtype.kind == "int"
    negated = f"({type_name(dtype)})(0 - ({wide}){a})"
    match op:
        case "add" | "sub" | "mul":
            return f"({wide}){a} {_SYMBOLS[op]} ({wide}){b}"
        case "neg":
            return negated
        case "abs":
            return f"{a} < 0 ? {negated} : {a}" if signed else a
        case "not":
            return f"~{a}"
        case "max" | "min":
            return f"{a} {'>' if op == 'max' else '<'} {b} ? {a} : {b}"
        case "shl":
            return f"({wide}){b} < {dtype.bits} ? ({wide}){a} << {b} : 0"
        case "shr":
            return f"({wide}){b} < {dtype.bits} ? {a} >> {b} : {f'-({a} < 0)' if signed else 0}"
        case "pow":
            return f"{'signed_power' if signed else 'power'}({a}, {b})"
    # Dividing by 1 in place of 0 or -1 leaves no branch, so that the loop vectorises.
    divisor = f"(({wide})(({wide}){b} + 1) < 2 ? 1 : {b})" if signed else f"({b} ? {b} : 1)"
    quotient, remainder = f"{a} / {divisor}", f"{a} % {divisor}"
    if dtype.bits < 64:
        quotient = f"({type_name(dtype)})quotient({a}, {divisor}, {dtype.bits}, {int(signed)})"
        remainder = f"({type_name(dtype)})({a} - {quotient} * {divisor})"
    rounds_down = f"(({remainder} != 0) & (({a} ^ {b}) < 0))"
    if op in ("mod", "fmod"):
        return remainder + f" + ({rounds_down} ? {b} : 0)" * (signed and op == "mod")
    if not signed:
        return f"{quotient} * ({b} != 0)"
    factor = f"({wide})({divisor} == {b} ? 1 : {b})"
    return f"({wide})({quotient}) * {factor}" + f" - {rounds_down}" * (op == "floordiv")


def _complex(op: str, name: str, a: str, b: str) -> str:
    match op:
        case "real" | "imag":
            return f"{a}.{op}"
        case "eq" | "ne":
            return f"{'!' * (op == 'ne')}({a}.real == {b}.real && {a}.imag == {b}.imag)"
        case "add" | "sub":
            return f"make_{name}({a}.real {_SYMBOLS[op]} {b}.real, {a}.imag {_SYMBOLS[op]} {b}.imag)"
        case "mul":
            real, imag = (
                f"{a}.real * {b}.real - {a}.imag * {b}.imag",
                f"{a}.real * {b}.imag + {a}.imag * {b}.real",
            )
            return f"make_{name}({real}, {imag})"
    raise TypeError(f"complex tensors have no {op}")


def _cast(a: str, source: DType, dtype: DType) -> str:
    if source in _HALVES:
        a, source = f"from_{_HALVES[source]}({a})", FLOAT32
    if dtype in _HALVES:
        exact_in_float32 = source is FLOAT32 or source.bits <= 16
        return f"to_{_HALVES[dtype]}({a if exact_in_float32 else f'round_to_odd({a})'})"
    if dtype is BOOL:
        return f"{a} != 0"
    if source is BOOL:  # a select keeps a vectorised loop at one element width
        return f"{a} ? {literal(1, dtype)} : {literal(0, dtype)}"
    if source.is_float and dtype.is_integer and dtype.bits <= 16:  # whose limits a float holds exactly
        return f"(i32)saturated_{type_name(source)}({a}, {dtype.min}, {dtype.max})"
    if source.is_float and dtype.is_integer:
        low, end = literal(float(dtype.min), source), literal(float(dtype.max + 1), source)
        inside = f"({type_name(dtype)})raised_or_zero_{type_name(source)}({a}, {low}, {end})"
        return f"{inside} | ({a} >= {end} ? {literal(dtype.max, dtype)} : 0)"
    return f"({type_name(dtype)}){a}"
