"""What a backend lacks, where that is plainly an opset, a domain, an operator, a version or a dtype."""

from collections import Counter
from collections.abc import Iterable

from opcheck.records import GRAPH_OP, Result

OPERATOR = "the operator"


class Abilities:
    """All that a backend took on, whether or not it got it right."""

    def __init__(self, taken: Iterable[Result], refused: list[Result]) -> None:
        facts = {(r.domain, r.op, r.version, r.opset, r.dtype, tuple(r.dtypes)) for r in taken}
        self._opsets: dict[str, int] = {}
        self._dtypes: set[str | None] = set()
        self._of_operator: dict[tuple[str, str], set[object]] = {}
        for domain, op, version, opset, dtype, dtypes in facts:
            self._opsets[domain] = max(self._opsets.get(domain, 0), opset or 0)
            self._dtypes.update(dtypes, [dtype])
            own = self._of_operator.setdefault((domain, op), set())
            own.update(dtypes, [dtype, version, (version, dtype)])
        self._refused_cells = Counter((r.domain, r.op, r.version, r.dtype) for r in refused)

    def lacks(self, result: Result) -> str:
        """Empty if it is something narrower, such as the value of an attribute."""
        newest = self._opsets.get(result.domain)
        if newest is None and result.domain and self._opsets:
            return f"the domain {result.domain}"
        if newest and (result.opset or 0) > newest and "opset" in result.message.lower():
            return f"opsets after {newest}" + (f" of {result.domain}" if result.domain else "")
        own = self._of_operator.get((result.domain, result.op))
        if own is None and result.op != GRAPH_OP and not result.expanded:
            return OPERATOR
        dtypes = [name for name in (*result.dtypes, result.dtype) if name]
        if self._dtypes and (nowhere := [name for name in dtypes if name not in self._dtypes]):
            return _type(nowhere[0])
        if own is None or result.op == GRAPH_OP or result.expanded:
            return ""
        if result.version and result.version not in own:
            is_old = any(isinstance(version, int) and version > result.version for version in own)
            if is_old or all(name in own for name in dtypes):
                return "older versions" if is_old else "newer versions"
        if not_here := [name for name in dtypes if name not in own]:
            return _type(not_here[0])
        cell = result.version, result.dtype
        if result.dtype and cell not in own and self._refused_cells[result.domain, result.op, *cell] > 1:
            return _type(result.dtype)
        return ""


def _type(name: str) -> str:
    """`seq(int8)` is missing as a sequence, since its elements are named before it."""
    container, bracket, _ = name.partition("(")
    return f"{container}(...) values" if bracket else name
