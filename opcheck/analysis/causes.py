"""Groups failures by cause: messages that differ only in names and numbers are one cause."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from opcheck.analysis.messages import with_severity
from opcheck.analysis.scores import grouped, operator_name
from opcheck.records import Phase, Result, shown_status
from opcheck.statuses import BUGS, PROBLEMS, RAISED, RANKS, ShownStatus
from opcheck.support.text import one_line

_MESSAGE_LIMIT = 400
# What a runtime says about itself and not about the case: source positions and stock preambles.
_NOISE = re.compile(
    r"""FrontEnd\ API\ failed\ with\ \w+: | Model\ wasn't\ fully\ converted\.\s+(?:Summary:\s+--)?
      | Failed\ operations\ detailed\ log:\s+-- | While\ validating\ ONNX\ node\ '.*?':
      | Non-zero\ status\ code\ returned\ while\ running\ \w+\ node\.\ Name:'.*?'\ Status\ Message:
      | \[ONNXRuntimeError\]\ :\ \d+\ :\ \w+\ :
      | (?:Exception\ from|Check\ '.*?'\ failed\ at)\ \S+:\d+:
      | \S+\.(?:cc|cpp|h|hpp|cu):\d+\ (?:[\w:<>,*&\ ]+\(.*?\)(?:\ const)?(?:\ \[with\ .*?\])?\ )?
    """,
    re.VERBOSE,
)
_VARYING = re.compile(
    r"""( (?<!\w)'[^']*'(?!\w) | "[^"]*"
        | (?:\b[A-Z]\w+|\0)(?:-\d+|\(\d+\))
        | [(\[{][-\d,?.\ ]*[)\]}]
        | \b(?:b?float|u?int|complex|[fiu]|bf)\d+(?:e\d\w*)?\b | \b(?:float|double|bool|boolean|string)\b
        | \btest_\w+ | \b0x[0-9a-f]+\b | \0
        | (?<![A-Za-z\d])[-+]?(?:\d+(?:[.,]\d+)*(?:e[-+]?\d+)?|(?:nan|inf)\b)
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Cause:
    status: ShownStatus
    phase: Phase | None
    text: str  # one printable line: the shared message, with "…" where the cases differ
    results: list[Result]

    @property
    def operators(self) -> list[str]:
        """Those with the most cases first."""
        return [name for name, _ in Counter(map(operator_name, self.results)).most_common()]


@lru_cache(maxsize=1 << 16)
def _pieces(message: str, op: str) -> tuple[str, ...]:
    """Fixed text at the even places, names and numbers at the odd ones."""
    text = one_line(_NOISE.sub("", message[: 8 * _MESSAGE_LIMIT]), _MESSAGE_LIMIT) or "no message"
    if op and op in text:
        text = re.sub(rf"(?<![A-Za-z\d]){re.escape(op)}(?![A-Za-z\d])", "\0", text)
    return tuple(piece.replace("\0", op) for piece in _VARYING.split(text))


def short_message(result: Result) -> str:
    """One result's message on one line, without the runtime's source positions."""
    return (
        with_severity(result, one_line("".join(_pieces(result.message, result.op)))) if result.message else ""
    )


def _cause_pieces(result: Result) -> tuple[str, ...]:
    """What is wrong with a disputed case is the case, which its note explains."""
    return _pieces((result.status == "disputed" and result.note) or result.message, result.op)


def _key(result: Result) -> tuple[ShownStatus, Phase | None, str, tuple[str, ...]]:
    # Wrong answers and crashes read alike whatever went wrong, so the operator is the best sign of the cause.
    operator = operator_name(result) if result.status in BUGS and result.status not in RAISED else ""
    return shown_status(result), result.phase, operator, _cause_pieces(result)[::2]


def _shared_text(results: list[Result]) -> str:
    messages = set(map(_cause_pieces, results))
    places = zip(*messages, strict=True)
    return re.sub("…+", "…", "".join(place[0] if len(set(place)) == 1 else "…" for place in places))


def group_by_cause(results: Iterable[Result]) -> list[Cause]:
    """The results that did not pass: wrong answers first, then by status, the largest group first in each."""
    groups = grouped((result for result in results if result.status in PROBLEMS), _key)
    causes = [
        Cause(status, phase, _shared_text(group), group) for (status, phase, *_), group in groups.items()
    ]
    return sorted(causes, key=lambda cause: (RANKS[cause.status], -len(cause.results), cause.text))
