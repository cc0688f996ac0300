"""The errors that opcheck raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

from opcheck.support.kit import MAX_MESSAGE as MAX_MESSAGE

# Adapters raise these too, so they are defined in the one module that goes wherever an adapter does.
from opcheck.support.kit import CrashError as CrashError
from opcheck.support.kit import MachineError as MachineError
from opcheck.support.kit import UnavailableError as UnavailableError
from opcheck.support.kit import UnsupportedError as UnsupportedError
from opcheck.support.kit import UsageError as UsageError
from opcheck.support.kit import error_message as error_message


class PluginError(UsageError):
    """A plugin cannot be imported, or describes an operator wrongly."""


class Skipped(Exception):
    """A case does not exist in the variant asked for. The message says why."""


class InvalidModelError(ValueError):
    """A model, or the values fed to it, break a rule of the spec."""


class NodeError(InvalidModelError):
    """An invalid model, with the node already named."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name, or nothing if no name is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""
