"""Sorts the cases of the graphs suite into pairs of a producer and its consumer, and all others."""

from opcheck.records import Result


def graph_part(result: Result) -> tuple[str, str] | str | None:
    """The producer and the consumer, or else the choice that names the graph's kind, or else nothing."""
    if not (result.choices and result.choices[0].startswith("family=")):
        return None
    choices = dict(choice.partition("=")[::2] for choice in result.choices)
    if "middle" in choices:  # the producer does not feed the consumer, so their cell would mislead
        return f"middle={choices['middle']}"
    if "producer" in choices and "consumer" in choices:
        return choices["producer"], choices["consumer"]
    return f"recipe={choices['recipe']}" if "recipe" in choices else result.choices[0]
