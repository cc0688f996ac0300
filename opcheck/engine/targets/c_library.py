"""The kernels that one model has built for the CPU. Each is built once, whichever traces use it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from opcheck.engine.compiler.kernel import Call
from opcheck.engine.compiler.module import KEPT_KERNELS, assemble
from opcheck.engine.compiler.templates import Template
from opcheck.engine.targets import c_toolchain
from opcheck.engine.targets.c_products import start_routines
from opcheck.engine.targets.c_toolchain import HASTY, QUICK, TUNED, Flags, Kernels

DIALECT = """\
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#define HELD(scratch) ((i64 *)(scratch) - 8)
#define LIBM(function) __builtin_##function
#define BITCAST(From, To, x) (((union { From from; To to; }){x}).to)"""
_SHARED_OUT_FROM = 1 << 13  # characters of source for each compiler, which must repay starting it
_ALWAYS_OPTIMISED = 160_000  # characters for each model, which take about a second and a half
_WORK_PER_CHARACTER = 20_000  # operations that take less time unoptimised than optimising would
_UNOPTIMISED = (QUICK, HASTY)


class Need(NamedTuple):
    """What the library must know of a call. Unlike the call, it keeps no buffer alive."""

    source: str
    label: str
    work: float
    once: bool = False  # whether it makes a constant
    is_open: bool = False  # whether it takes its sizes as arguments already

    @classmethod
    def of(cls, call: Call) -> "Need":
        return cls(call.source, call.label, call.work, call.pointers[0].buffer.fixed, bool(call.sizes))


@dataclass(frozen=True)
class Function:
    module: Kernels  # which stays loaded while this lives
    address: int
    flags: Flags
    sizes: Sequence[int] = ()  # a template's arguments


class Library:
    """Most kernels are built from templates, which serve many sizes. Only those that are optimised for the
    first sizes that a node had, or for sizes that have come many times in a row, are exact.
    """

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._functions: dict[tuple[str, Flags], Function] = {}  # by the source of a call
        self._templates: dict[tuple[tuple[str, ...], Flags], dict[Template, Function]] = {}  # by skeleton
        self._first_sources: dict[str, set[str]] = {}  # by label
        self._characters = 0  # of all tuned kernels so far
        self._work = defaultdict[tuple[str, ...], float](float)  # left unoptimised, by skeleton

    def prepare(self, needs: list[Need], tuned: bool, last: bool) -> None:
        """For a first run. If optimising would take long, kernels that do little work wait for it.

        A template waits only until its work over all sizes has cost as much as optimising it.
        """
        if not tuned:
            self.functions(needs, QUICK)
            return
        slow = [need for need in needs if not self._find(need, TUNED)]
        new = {need.source for need in slow if not self._find(need, HASTY)}
        characters = sum(map(len, new))
        self._characters += characters
        limit = _ALWAYS_OPTIMISED if last else _ALWAYS_OPTIMISED // 4  # the rest of the run will need more
        hurries = characters > 2 * _SHARED_OUT_FROM and self._characters > limit
        work = defaultdict[str, float](float)
        for need in slow:
            if self._is_templated(need, TUNED):
                self._work[skeleton := Template.of(need.source).skeleton] += need.work
                work[need.source] = self._work[skeleton]
            else:
                work[need.source] += need.work
        waiting = {
            source
            for source in work
            if (hurries or source not in new) and work[source] < _WORK_PER_CHARACTER * len(source)
        }
        self._add([need for need in slow if need.source not in waiting], TUNED)
        self._add([need for need in slow if need.source in waiting and need.source in new], HASTY)
        self._note_first(needs)

    def best(self, needs: list[Need], tuned: bool) -> list[Function]:
        """Of those that are prepared."""
        known, flags = self._functions, TUNED if tuned else QUICK
        return [known.get((need.source, flags)) or known[need.source, HASTY] for need in needs]

    def functions(self, needs: list[Need], flags: Flags, exact: bool = False) -> list[Function]:
        """An exact one has its sizes as constants."""
        missing = [x for x in needs if not (found := self._find(x, flags)) or (exact and found.sizes)]
        self._add(missing, flags, exact)
        self._note_first(needs)
        return [self._functions[need.source, flags] for need in needs]

    def _note_first(self, needs: list[Need]) -> None:
        new = [need for need in needs if need.label not in self._first_sources]
        for need in new:
            self._first_sources.setdefault(need.label, set()).add(need.source)

    def trim(self) -> None:
        for kept in (self._functions, self._templates, self._work):
            if len(kept) > KEPT_KERNELS:
                kept.clear()

    def _is_templated(self, need: Need, flags: Flags) -> bool:
        is_first = need.source in self._first_sources.get(need.label, [need.source])
        return not need.is_open and (flags in _UNOPTIMISED or need.once or not is_first)

    def _find(self, need: Need, flags: Flags) -> Function | None:
        key = need.source, flags
        if key not in self._functions and self._templates and self._is_templated(need, flags):
            kernel = Template.of(need.source)
            for template, function in self._templates.get((kernel.skeleton, flags), {}).items():
                if (sizes := template.arguments(kernel)) is not None:
                    self._functions[key] = replace(function, sizes=sizes)
                    break
        return self._functions.get(key)

    def _add(self, needs: list[Need], flags: Flags, exact: bool = False) -> None:
        templated = {need.source: need for need in needs if not exact and self._is_templated(need, flags)}
        wider: dict[tuple[str, ...], Template] = {}
        for source in templated:
            kernel = Template.of(source)
            latest = next(reversed(self._templates.get((kernel.skeleton, flags), {})), kernel)
            template = wider.get(kernel.skeleton, latest).widened(kernel)
            wider[kernel.skeleton] = template.opened() if flags in _UNOPTIMISED else template
        templates = {template.source(): template for template in wider.values()}
        plain = {need.source: None for need in needs if need.source not in templated}
        try:
            built = dict(self._build(list(plain | templates), flags))
        except RuntimeError:  # the compiler needs one of the numbers to be a constant
            if not templates:
                raise
            self._add(needs, flags, exact=True)
            return
        self._functions |= {(source, flags): built[source] for source in plain}
        for source, template in templates.items():
            self._templates.setdefault((template.skeleton, flags), {})[template] = built[source]
        for need in templated.values():
            self._find(need, flags)

    def _build(self, sources: list[str], flags: Flags) -> Iterator[tuple[str, Function]]:
        if not sources:
            return
        cores = 1 if flags is QUICK else self._cores
        modules = [assemble(DIALECT, part) for part in _shared_out(sources, cores)]
        routines = start_routines("".join(sources))
        if len(modules) > 1:
            with ThreadPoolExecutor(cores) as compilers:
                list(compilers.map(lambda module: c_toolchain.built(module.source, flags, "c"), modules))
        else:
            c_toolchain.built(modules[0].source, flags, "c")
        for routine in routines:
            routine.result()
        for module in modules:
            loaded = c_toolchain.load_kernels(module.source, flags)
            yield from (
                (source, Function(loaded, loaded.address(name), flags))
                for source, name in module.names.items()
            )


def _shared_out(sources: list[str], cores: int) -> list[list[str]]:
    """Parts of about equal length. Each core gets two of a large module, in case one is slow to compile."""
    count = min(sum(map(len, sources)) // _SHARED_OUT_FROM, len(sources), 2 * cores if cores > 1 else 1)
    if count < 2:
        return [sources]
    count -= count % cores if count > cores else 0
    longest_first = sorted(sources, key=len, reverse=True)
    return [longest_first[start::count] for start in range(count)]
