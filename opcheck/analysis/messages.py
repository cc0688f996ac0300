"""A backend's messages: the line that matters, and the words that stay the same from case to case."""

import re
from functools import lru_cache

from opcheck.records import Result
from opcheck.statuses import severity_label
from opcheck.support.text import one_line

_MESSAGE_LIMIT = 400
_MOST_WORDS = 14
# What a runtime says about itself and not about the case: source positions and stock preambles.
_NOISE = re.compile(
    r"""FrontEnd\ API\ failed\ with\ \w+: | Model\ wasn't\ fully\ converted\.(?:\s+Summary:\s+--)?
      | Failed\ operations\ detailed\ log:\s+-- | While\ validating\ (?:ONNX\ )?node\ '.*?'(?::|$)
      | Non-zero\ status\ code\ returned\ while\ running\ \w+\ node\.\ Name:'.*?'\ Status\ Message:
      | \[ONNXRuntimeError\]\ :\ \d+\ :\ \w+\ : | Exception\ during\ \w+: | In\ Node,\ \(.*\)\ ,\ Error
      | \[\w+\]\ END:\ node:\ .*\ CALLBACK\ HAS\ THROWN: | ^Node\ \S+\ of\ type\ \w+$
      | (?:error:\ )?OpenCV\(\S+\)\ \S+\ error:\ \(-?\d+:.*?\) | in\ function\ '.*' | ^>\s
      | (?:Exception\ from|Check\ '.*?'\ failed\ at)\ \S+:\d+:
      | (?<!\S)\S+\.(?:cc|cpp|h|hpp|cu):\d+\ (?:[\w:<>,*&\ ]{1,200}\(.*?\)(?:\ const)?(?:\ \[with\ .*?\])?\ )?
    """,
    re.VERBOSE | re.MULTILINE,
)
_DIAGNOSTIC = re.compile(r"(?:^|[\s:])(?:error|Check failed|Assertion failed): +(\S.*)")
_CAUSE = re.compile(r"^Caused by:\n(?:.*\n)*? *(?:\d+: )?(.+)\n*(?:\n\S|\Z)", re.MULTILINE)
_RAISED = re.compile(r"^[\w.]*(?:Error|Exception): +\S.*(?<!:)$", re.MULTILINE)
_ASIDE = re.compile(r"""\s*(?:File "|\d+: |at \S+:\d|Shape inference input shapes|\W*$)|.*:\s*$""")
_ENCLOSED = re.compile(
    r"""\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>|(?<!\w)'[^']*'(?!\w)|"[^"]*"|`[^`]*`"""
)
_WORD = re.compile(r"(?<![\w/\\])(?:[a-z][a-z_]{0,24}|SIG[A-Z]+)(?![\w/\\])")
_TYPE_WORDS = frozenset(("float", "double", "half", "bool", "boolean", "string", "int", "nan", "inf"))
_TOOL_OPERATOR = re.compile(r"""['"]([a-z_]+\.[a-z_.]+)['"]""")  # such as MLIR's 'linalg.generic'


def with_severity(result: Result, text: str) -> str:
    return f"{text} [{severity_label(result.severity)}]" if result.severity else text


def short_message(result: Result) -> str:
    """One result's message on one line, without the runtime's source positions."""
    return with_severity(result, gist(result.message)) if result.message else ""


@lru_cache(maxsize=1 << 14)
def gist(message: str) -> str:
    """A compiler's first error, the last of a chain of causes or a traceback, or else the first statement."""
    text = _NOISE.sub("", message)
    lines = text.splitlines()
    if len(lines) > 1:
        if found := _DIAGNOSTIC.search(text) or _CAUSE.search(text):
            text = found[1]
        elif "Traceback" in text and (raised := _RAISED.findall(text)):
            text = raised[-1]
        else:
            text = next((line for line in lines if not _ASIDE.match(line)), text)
    return one_line(text, _MESSAGE_LIMIT) or one_line(message, _MESSAGE_LIMIT)


@lru_cache(maxsize=1 << 14)
def signature(message: str) -> str:
    """The gist without its numbers, shapes, types and names."""
    text = gist(message)
    head = text.partition(":")[0]
    words = [head] * head.isidentifier() + _TOOL_OPERATOR.findall(text)[:1]
    for _ in range(3):
        text = _ENCLOSED.sub(" ", text)
    words += [
        word for word in _WORD.findall(text) if word not in _TYPE_WORDS and not word.startswith("test_")
    ]
    return " ".join(words[:_MOST_WORDS])
