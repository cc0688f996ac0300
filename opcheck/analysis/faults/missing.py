"""What a backend lacks, where that is plainly an opset, a domain, an operator, a version or a dtype."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from opcheck.analysis.scores import operator_name
from opcheck.records import GRAPH_OP, Result
from opcheck.spec.domains import qualified_name

OPERATOR = "the operator"


@dataclass
class _Taken:
    dtypes: set[str | None] = field(default_factory=set)
    cells: set[tuple[int | None, str | None]] = field(default_factory=set)  # version and dtype
    versions: set[int] = field(default_factory=set)  # none are known of an operator met only in graphs


class Abilities:
    """All that a backend took on, whether or not it got it right."""

    def __init__(self, taken: Iterable[Result], refused: list[Result]) -> None:
        facts = {
            (r.domain, r.op, r.version, r.opset, r.dtype, tuple(r.dtypes), tuple(r.graph_ops)) for r in taken
        }
        self._newest: dict[str, int] = {}  # opset, by domain
        self._operators: dict[str, _Taken] = defaultdict(_Taken)
        for domain, op, version, opset, dtype, dtypes, inside in facts:
            self._newest[domain] = max(self._newest.get(domain, 0), opset or 0)
            for name in (qualified_name(domain, op), *inside):
                self._operators[name].dtypes.update(dtypes, [dtype])
            if version:
                own = self._operators[qualified_name(domain, op)]
                own.versions.add(version)
                own.cells.add((version, dtype))
        self._dtypes = set().union(*(own.dtypes for own in self._operators.values()))
        self._domains = {*self._newest, *(name.rpartition(".")[0] for name in self._operators)}
        self._refused_cells = Counter((r.domain, r.op, r.version, r.dtype) for r in refused)
        self._too_new: dict[str, int] = {}
        for result in filter(self._is_too_new, refused):
            opset = result.opset or 0
            self._too_new[result.domain] = min(opset, self._too_new.get(result.domain, opset))

    def lacks(self, result: Result) -> str:
        """Empty if it is something narrower, such as the value of an attribute."""
        domain, own = result.domain, self._operators.get(operator_name(result))
        if self._is_too_new(result):
            return f"opset {self._too_new[domain]} and later" + (f" of {domain}" if domain else "")
        is_one_node = result.op != GRAPH_OP and not result.expanded
        if own is None and is_one_node:
            return (
                f"the domain {domain}"
                if domain and self._domains and domain not in self._domains
                else OPERATOR
            )
        dtypes = [name for name in (*result.dtypes, result.dtype) if name]
        if self._dtypes and (nowhere := [name for name in dtypes if name not in self._dtypes]):
            return _type(nowhere[0])
        if own is None or not is_one_node:
            return ""
        not_here = [name for name in dtypes if name not in own.dtypes]
        if result.version and own.versions and result.version not in own.versions:
            if result.version < max(own.versions):
                return "older versions"
            if not not_here:
                return "newer versions"
        if not_here:
            return _type(not_here[0])
        cell = result.version, result.dtype
        is_absent = own.cells and cell not in own.cells and self._refused_cells[domain, result.op, *cell] > 1
        return _type(result.dtype) if is_absent and result.dtype else ""

    def _is_too_new(self, result: Result) -> bool:
        """A backend with few operators has few opsets too, so its own word must confirm it."""
        newest = self._newest.get(result.domain)
        return bool(newest and (result.opset or 0) > newest and "opset" in result.message.lower())


def _type(name: str) -> str:
    """`seq(int8)` is missing as a sequence, since its elements are named before it."""
    container, bracket, _ = name.partition("(")
    return f"{container}(...) values" if bracket else name
