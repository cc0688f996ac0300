"""Keeps users' text as text in the terminal, in Markdown and in shell commands."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

# Controls, line separators, direction overrides and lone surrogates: all that can move a cursor or hide text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word is not emphasis. `@`, `#`, `:` and `www.` start mentions, emoji and links.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.|^[-+=]|(?<=\d)\.(?= )"
)


def plain(text: str) -> str:
    """One line, with control characters spelled out."""
    return str(text) if text.isprintable() else _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plain_lines(text: str) -> list[str]:
    """As `plain`, for text whose line breaks matter."""
    return [plain(line) for line in text.replace("\r\n", "\n").expandtabs(4).rstrip("\n").split("\n")]


def one_line(text: str, limit: int = 200) -> str:
    """A message folded onto one printable line of at most `limit` characters."""
    line = plain(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def markdown(text: str) -> str:
    """Text for a Markdown paragraph, heading or table cell."""
    return _MARKUP.sub(lambda match: "\\" + match[0], plain(text))


def markdown_code(text: str, *, in_table: bool = False) -> str:
    """An inline code span that no backtick in the text can close."""
    text = plain(text).replace("|", "\\|") if in_table else plain(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already. A heading that ends with a colon aligns its column to the right."""
    rule = ["--:" if title.endswith(":") else "---" for title in header]
    titles = [title.removesuffix(":") for title in header]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, rule, *rows))


def count(number: int, noun: str) -> str:
    """Such as "1 case" or "2,228 cases"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], limit: int, spell: Callable[[str], str] = str) -> str:
    """Such as "Abs, Add and 3 more"."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(spell, names[:limit])) + more


def shell_word(word: str) -> str:
    """One argument, safe both to print and to paste into a shell."""
    if not _UNPRINTABLE.search(word):
        return shlex.quote(word)
    encoded = word.encode(errors="surrogatepass")
    spelled = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in encoded)
    return f"$'{''.join(spelled)}'"


def shell_command(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))


def short_time(time: str) -> str:
    """A run's ISO 8601 time, to the minute."""
    return f"{time[:16].replace('T', ' ')} UTC"


def words(text: str) -> frozenset[str]:
    """For a long list of names in source, which the formatter would give a line each."""
    return frozenset(text.split())
