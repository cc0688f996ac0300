"""Decides which combinations of a declaration's choices become cases.

The full product is far too large, so effort goes where faults hide:

- Every dtype: each edge, with each value of the crossed choices.
- Every dtype that has arithmetic, in the latest version: each option, several to a case.
- Main dtypes, in every version: the first alternative of each choice alone, the others several to a case,
  and the `large` shapes. In the latest: every shape, every type of each other variable, and every pair of
  options.
- The lead dtype, in every version: each value of each choice alone, every pair of options, and each edge
  with each option. In the latest: each shape with each option too.
- A rare choice would take the options packed beside it out of most runtimes' reach, so all of that is planned
  again without it.
- Layers and forms stay out of all that. The lead dtype tries each in every version, a form with each option
  too. In the latest version, float16 and the 8-bit integers try the first layer.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import combinations

from opcheck.runner.suites.matrix.choices import Cell, Choice, Chooser, InvalidCombinationError, Picks
from opcheck.runner.suites.matrix.draft import FORM, Draft
from opcheck.runner.suites.matrix.registry import Declaration
from opcheck.runner.suites.matrix.resizing import Resize
from opcheck.spec import dtypes

Pick = tuple[str, str]  # a choice's name and one of its labels

PACKED_TYPES = (dtypes.FLOAT16, dtypes.INT8, dtypes.UINT8)  # whose kernels pack weights in ways of their own

_SHORT_LIST = 4  # longer lists of types or crossed values stay out of pairs


def draft(
    declaration: Declaration, cell: Cell, picks: Picks, seed: int, rest: Chooser | None = None
) -> Draft | None:
    """The case with these picks, and `rest` or the defaults for other choices. None if it is not valid."""

    def choose(choice: Choice) -> str:
        if picks.get(choice.name) in choice.labels:
            return picks[choice.name]
        return rest(choice) if rest else choice.labels[0]

    return declared(declaration, Draft(cell, choose, seed))


def redraw(
    declaration: Declaration, case: Draft, seed: int, floor: float | None, resize: Resize | None = None
) -> Draft | None:
    """The same case with other data. Its choices are replayed in order, since two may share a name."""
    waiting = list(case.made)

    def replay(choice: Choice) -> str:
        for position, (earlier, label) in enumerate(waiting):
            if earlier.name == choice.name and label in choice.labels:
                return waiting.pop(position)[1]
        return choice.labels[0]  # other sizes may bring other choices

    again = declared(declaration, Draft(case.cell, replay, seed, floor, resize or case.resize))
    return again if again and again.name == case.name else None


def declared(declaration: Declaration, case: Draft) -> Draft | None:
    try:
        declaration(case)
        for name, types in case.outputs.items():
            if types == [None]:
                types[0] = case.dtype_of(name)
    except InvalidCombinationError:
        return None
    return case


def plan(declaration: Declaration, cell: Cell, seed: int) -> list[Draft]:
    """The cases of one cell. Their names do not depend on the seed."""
    cases = _combinations(_Planner(declaration, cell, seed))
    if rare := {name for case in cases.values() for name in case.rare}:
        cases |= _combinations(_Planner(declaration, cell, seed, left_at_default=rare))
    return [*cases.values(), *extras(declaration, cell, seed)]


def _combinations(planner: "_Planner") -> dict[str, Draft]:
    cell = planner.cell
    planner.cross({})
    if cell.is_lead:
        planner.each_alone(lambda choice, label: True)
        planner.pack(_is_option)  # those that are not valid alone
        planner.pair(_is_option, _is_option)
        special = ("edge", "shape") if cell.is_latest else ("edge",)
        planner.pair(lambda choice: choice.kind in special, _is_option)
    elif cell.is_main and cell.is_latest:
        planner.each_alone(_is_first_alternative)
        planner.pack(lambda choice: _is_option(choice) or choice.kind == "type")
        planner.pair(_is_option, _is_option)
        planner.each_alone(lambda choice, label: choice.kind == "shape")
    elif cell.is_main:
        planner.each_alone(_is_first_alternative)
        planner.pack(_is_option)
        planner.each_alone(lambda choice, label: choice.kind == "shape" and label.startswith("large"))
    elif cell.is_latest and not cell.dtype.is_narrow and cell.dtype.kind != "complex":
        planner.pack(_is_option)
    return planner.cases


def extras(declaration: Declaration, cell: Cell, seed: int) -> list[Draft]:
    """The cell's layers and forms."""
    if not (cell.is_lead or (cell.is_latest and cell.dtype in PACKED_TYPES)):
        return []
    planner = _Planner(declaration, replace(cell, has_extras=True), seed)
    planner.layers_and_forms()
    return [case for case in planner.cases.values() if case.is_layer or FORM in case.picks]


def _is_option(choice: Choice) -> bool:
    return choice.kind == "option" or (
        choice.kind in ("type", "crossed") and len(choice.labels) <= _SHORT_LIST
    )


def _is_first_alternative(choice: Choice, label: str) -> bool:
    """Tried alone, because among other options one may hide what another does."""
    return choice.kind != "shape" and label == choice.labels[1]


class _Planner:
    """Learns a declaration's choices by running it, since later ones depend on earlier answers."""

    def __init__(
        self, declaration: Declaration, cell: Cell, seed: int, left_at_default: Collection[str] = ()
    ) -> None:
        self.declaration, self.cell, self.seed = declaration, cell, seed
        self.left_at_default = left_at_default
        self.cases: dict[str, Draft] = {}
        self.known: dict[Pick, tuple[Choice, Picks]] = {}  # with the earlier picks under which it was offered
        self.covered: set[frozenset[Pick]] = set()  # single picks and pairs

    def cross(self, picks: Picks, settled: int = 0) -> None:
        """Every combination of edges and crossed choices after the first `settled`."""
        offered = self._run(picks)
        crossed = [choice for choice in offered if choice.kind in ("edge", "crossed")]
        for position, choice in enumerate(crossed[settled:], settled + 1):
            for label in choice.labels[1:]:
                self.cross(picks | {choice.name: label}, position)

    def layers_and_forms(self) -> None:
        self._run({})
        layers = [pick for pick in self.known if pick[0] == "shape" and pick[1].startswith("layer")]
        for pick in layers[: None if self.cell.is_lead else 1]:
            choice, context = self.known[pick]
            self._run(context | (choice.companions or {}).get(pick[1], {}) | dict([pick]))
        for form in [pick for pick in self.known if pick[0] == FORM and self.cell.is_lead]:
            self._run(dict([form]))
            for pick, choice, context in self._discovered():
                if choice.kind in ("option", "crossed") and self.cell.is_latest:
                    self._run(context | dict([form, pick]), target=frozenset([form, pick]))

    def each_alone(self, wanted: Callable[[Choice, str], bool]) -> None:
        for pick, choice, context in self._discovered():
            if choice.kind not in ("edge", "crossed") and wanted(choice, pick[1]):
                self._run(context | dict([pick]))

    def pack(self, wanted: Callable[[Choice], bool]) -> None:
        """Each value of each wanted choice at least once, in few cases."""

        def uncovered(choice: Choice) -> str:
            fresh = (
                label for label in choice.labels[1:] if frozenset([(choice.name, label)]) not in self.covered
            )
            return next(fresh, choice.labels[0]) if wanted(choice) else choice.labels[0]

        for pick, choice, context in self._discovered():
            if wanted(choice):
                self._cover(frozenset([pick]), context, uncovered)
                # Some values are valid only beside another option.
                for helper in [known for known, (other, _) in self.known.items() if _is_option(other)]:
                    if frozenset([pick]) not in self.covered:
                        self._run(context | dict([helper, pick]), target=frozenset([pick]))

    def pair(self, first: Callable[[Choice], bool], second: Callable[[Choice], bool]) -> None:
        """Every pair of values of two choices, several pairs to a case."""
        for a, choice_a, context_a in self._discovered():
            for b, (choice_b, context_b) in list(self.known.items()) if first(choice_a) else []:
                if second(choice_b) and a[0] != b[0] and not _conflict(context_a, context_b, a, b):
                    self._cover(frozenset([a, b]), context_a | context_b, self._most_new_pairs([a, b], first))

    def _most_new_pairs(self, chosen: list[Pick], partner: Callable[[Choice], bool]) -> Chooser:
        def choose(choice: Choice) -> str:
            if not _is_option(choice):
                return choice.labels[0]
            others = [pick for pick in chosen if pick[0] != choice.name and partner(self.known[pick][0])]
            gains = {
                label: sum(frozenset([(choice.name, label), other]) not in self.covered for other in others)
                for label in choice.labels[1:]
            }
            best = max(gains, key=gains.__getitem__)
            if not gains[best]:
                return choice.labels[0]
            if (choice.name, best) in self.known:
                chosen.append((choice.name, best))
            return best

        return choose

    def _cover(self, target: frozenset[Pick], context: Picks, rest: Chooser) -> None:
        """Make a case that holds the target. `rest` makes the other choices, if that gives a valid one."""
        for chooser in (rest, None):
            if target not in self.covered:
                self._run(context | dict(target), chooser, target)

    def _discovered(self) -> Iterator[tuple[Pick, Choice, Picks]]:
        """Every known pick, including those that come to light on the way."""
        done = 0
        while fresh := list(self.known.items())[done:]:
            done += len(fresh)
            yield from ((pick, choice, context) for pick, (choice, context) in fresh)

    def _run(
        self, picks: Picks, rest: Chooser | None = None, target: frozenset[Pick] = frozenset()
    ) -> list[Choice]:
        """Keep the case if it is valid and holds the target. Returns the choices that were offered."""
        offered: list[Choice] = []
        so_far: Picks = {}

        def observe(choice: Choice) -> str:
            if choice.name in self.left_at_default:
                return choice.labels[0]
            offered.append(choice)
            for other in choice.labels[1:]:
                if (choice.name, other) not in self.known:
                    self.known[choice.name, other] = choice, dict(so_far)
            label = picks.get(choice.name)
            if label is None or label not in choice.labels:
                label = rest(choice) if rest else choice.labels[0]
            if label != choice.labels[0]:
                so_far[choice.name] = label
            return label

        case = draft(self.declaration, self.cell, {}, self.seed, observe)
        if case and target <= so_far.items():
            self.cases.setdefault(case.name, case)
            self._record(case)
        return offered

    def _record(self, case: Draft) -> None:
        picks = list(case.picks.items())
        special = {
            choice.name for choice, _ in case.made if choice.kind in ("shape", "edge")
        } & case.picks.keys()
        for size in (1, 2):
            # An empty tensor or a NaN can hide what an option does, so such a case covers no option.
            groups = map(frozenset, combinations(picks, size))
            self.covered.update(g for g in groups if not special or any(name in special for name, _ in g))


def _conflict(context_a: Picks, context_b: Picks, a: Pick, b: Pick) -> bool:
    left, right = context_a | dict([a]), context_b | dict([b])
    return any(right.get(name, label) != label for name, label in left.items())
