"""The errors that opcheck raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_MESSAGE = 2000  # characters


class UsageError(Exception):
    """The call or one of its inputs is wrong. The command line prints the message and exits 2."""


class UnavailableError(UsageError):
    """A backend or target cannot run on this machine. The message says what is missing."""


class PluginError(UsageError):
    """A plugin cannot be imported, or describes an operator wrongly."""


class UnsupportedError(Exception):
    """A backend explicitly refuses a model that uses something it does not implement."""


class CrashError(Exception):
    """A program that a backend started was killed by a signal. The case's status is `crash`."""


class MachineError(Exception):
    """The machine lacks something that one case needs, such as a locale. The case is `skipped`."""


class Skipped(Exception):
    """A case does not exist in the variant asked for. The message says why."""


class InvalidModelError(ValueError):
    """A model, or the values fed to it, break a rule of the spec."""


class NodeError(InvalidModelError):
    """An invalid model, with the node already named."""


def error_message(error: BaseException) -> str:
    text = str(error).strip()
    if not isinstance(error, UnsupportedError | CrashError | MachineError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text[:MAX_MESSAGE]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name, or nothing if no name is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""
