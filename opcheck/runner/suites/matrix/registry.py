"""Which declaration describes which operator."""

from collections.abc import Callable

from opcheck.runner.suites.matrix.draft import Draft

Declaration = Callable[[Draft], None]

DECLARED: dict[tuple[str, str], Declaration] = {}


def declare(*ops: str, domain: str = "") -> Callable[[Declaration], Declaration]:
    """Register a function that describes the valid inputs of these operators, in all their versions."""

    def register(declaration: Declaration) -> Declaration:
        for op in ops:
            if (domain, op) in DECLARED:
                raise ValueError(f"{op} already has a declaration, in {DECLARED[domain, op].__module__}")
            DECLARED[domain, op] = declaration
        return declaration

    return register
