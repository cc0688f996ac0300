"""Ranges of opsets or versions, as people write them: `13`, `11-18`, `-18`, `11-`, or several with commas."""

import re

from opcheck.support.errors import UsageError


def parse_ranges(text: str, option: str, noun: str = "an opset") -> tuple[range, ...]:
    """`option` starts the message about a mistake."""
    ranges = []
    for word in [word.strip() for word in text.split(",") if word.strip()] or [""]:
        match = re.fullmatch(r"(\d*)\s*(-?)\s*(\d*)", word)
        if not match or word in ("", "-") or (match[3] and not match[2]):
            raise UsageError(f"{option} {text} is not {noun} or a range. Write 13, 11-18, -18 or 11-.")
        low, high = match[1], match[3] if match[2] else match[1]
        ranges.append(range(int(low or 0), int(high or 1 << 31) + 1))
        if not ranges[-1]:
            raise UsageError(f"{option} {word} runs backwards. Write {high}-{low}.")
    return tuple(ranges)
