"""Chooses cases from a suite's index: by operator, name, opset and dtype, and then by shard."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opcheck.runner.cases.description import GRAPH_OP, UNKNOWN_OP, Description
from opcheck.runner.suites import NAMED, source_of
from opcheck.runner.suites.suite import DEFAULT_SEED, Suite, Wanted
from opcheck.spec.domains import SHIPPED, selecting_names
from opcheck.spec.spelling import spell_dtype, spell_ops
from opcheck.support.case_names import is_glob, unescaped, without_stock_affixes
from opcheck.support.errors import UsageError, did_you_mean
from opcheck.support.ranges import parse_ranges
from opcheck.variant_table import variant_names

_LOOKS_LIKE_A_CASE = re.compile(r"(.*(::|/))?test_", re.IGNORECASE)
_LIST_COLUMNS = re.compile(
    rf"\t.*\t({'|'.join(variant_names())})(@\d+)?$"
)  # as in the lists beside a run file


@dataclass(frozen=True)
class _Line:
    """A value of `--ops`, or a line of `--ops-file`. Only the suite can tell if it is a case's name."""

    text: str
    uncommented: str
    from_a_run: bool = False  # so it names a case, even if an operator has that name too


@dataclass(frozen=True)
class Selection:
    """Each filter that is given must hold. The `ops` and `cases` lists together make one filter."""

    ops: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # whole names
    patterns: tuple[str, ...] = ()
    opset: str | None = None
    dtypes: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None  # counted from 1
    at_opset: int | None = None  # a run records it in its variants, so it makes no run partial
    excluded: tuple[str, ...] = ()  # operators
    quick: bool = False
    lines: tuple[_Line, ...] = field(default=(), compare=False)  # what `ops` and `cases` were read from

    def filters(self) -> dict[str, Any]:
        """As a run's header records them."""
        lists = {"ops": self.ops, "cases": self.cases, "k": self.patterns, "dtype": self.dtypes}
        lists["exclude_ops"] = self.excluded
        given: dict[str, Any] = {name: sorted(set(items)) for name, items in lists.items() if items}
        return given | {name: value for name in ("opset", "quick") if (value := getattr(self, name))}


@dataclass(frozen=True)
class Chosen:
    suite: Suite
    selection: Selection  # with operators as the spec spells them
    cases: list[Description]
    seed: int | None = None  # of a generated suite
    untested_ops: tuple[str, ...] = ()  # asked for, but with no case among those selected

    def left_out(self, domains: Collection[str]) -> set[str]:
        """The cases that are not meant for a backend which claims only these of the shipped domains."""
        is_wanted = _wanted_with(domains, self.selection, self.suite.index)
        return {case.name for case in self.cases if not is_wanted(case)} if self.seed is not None else set()


def parse_selection(
    ops: Sequence[str] = (),
    ops_file: Path | None = None,
    patterns: Sequence[str] = (),
    opset: str | None = None,
    dtypes: Sequence[str] = (),
    shard: str | None = None,
    exclude_ops: Sequence[str] = (),
) -> Selection:
    """A selection from options as people type them. One that is given but blank is refused, not ignored."""
    _words(ops, "--ops")
    lines = (*(_Line(text, text) for text in ops), *(_read_lines(ops_file) if ops_file else ()))
    operators, cases = _operators_and_cases(lines)
    if opset is not None:
        parse_ranges(",".join(_words([opset], "--opset", separators=",")), "--opset")
    return Selection(
        ops=operators,
        cases=cases,
        patterns=tuple(_words(patterns, "-k", separators=",")),
        opset=opset,
        dtypes=tuple(map(spell_dtype, _words(dtypes, "--dtype"))),
        shard=None if shard is None else _parse_shard(shard),
        excluded=tuple(_words(exclude_ops, "--exclude-ops")),
        lines=lines,
    )


def choose(
    suite_spec: str,
    selection: Selection,
    seed: int | None = None,
    jobs: int = 1,
    domains: Collection[str] = SHIPPED,
) -> Chosen:
    """Opens a suite and selects from it.

    A generated suite builds only the operators asked for, and of the shipped domains only these or those that
    the selection names.
    """
    source, ops = source_of(suite_spec), None
    if (seed is not None or selection.quick) and not source.seeded:
        seeded = " or ".join(name for name in NAMED if source_of(name).seeded)
        if selection.quick:
            raise UsageError(f"--quick is a part of --suite {seeded}; {suite_spec} has no such part.")
        raise UsageError(f"--seed draws data for --suite {seeded}; the cases of {suite_spec} are fixed.")
    if source.operator_of:
        needed = [*selection.ops, *(source.operator_of(name) or "" for name in selection.cases)]
        ops = spell_ops(needed, ()) if needed and all(needed) else None
    seed = DEFAULT_SEED if seed is None else seed
    domains = domains if source.seeded else SHIPPED
    # The name of a case does not tell its domain.
    left_out = set() if selection.cases else set(SHIPPED) - {*domains, *_named_domains(ops or selection.ops)}
    chosen = select(source.open(Wanted(suite_spec, ops, seed, jobs, left_out)), selection, domains)
    return replace(chosen, seed=seed if source.seeded else None)


def select(suite: Suite, selection: Selection, domains: Collection[str] = SHIPPED) -> Chosen:
    """Raises `UsageError` if a name is unknown, or if no case is left."""
    index = suite.index
    in_suite = _names_in(index)
    if selection.lines:
        ops, names = _operators_and_cases(selection.lines, {case.name for case in index}, in_suite)
        if not (ops or names):
            raise UsageError("--ops-file names nothing. Leave it out to select every case.")
        selection = replace(selection, ops=ops, cases=names, lines=())
    selection = replace(selection, ops=spell_ops(selection.ops, in_suite))
    selection = replace(selection, excluded=spell_ops(selection.excluded, in_suite))
    cases = list(filter(_wanted_with(domains, selection, index), index))
    for option, keep in _filters(selection, index):
        cases = [case for case in cases if keep(case)]
        if not cases:
            hint = (
                f", or try --suite {suite.fuller}"
                if suite.fuller and option.startswith(("--ops ", "--at-"))
                else ""
            )
            raise UsageError(
                f"no case of suite {suite.name} is left after {option}. See `opcheck list`{hint}."
            )
    if not cases:
        raise UsageError(f"suite {suite.name} holds no case.")
    untested = tuple(sorted(set(selection.ops) - _names_in(cases)))
    if selection.shard:
        number, count = selection.shard
        cases = sorted(cases, key=lambda case: case.name)[number - 1 :: count]
    return Chosen(suite, selection, cases, untested_ops=untested)


def _filters(
    selection: Selection, index: Sequence[Description]
) -> Iterable[tuple[str, Callable[[Description], bool]]]:
    """A case that cannot be read might match any filter on its content, so each of those keeps it."""
    if selection.ops or selection.cases:
        ops = {*selection.ops, UNKNOWN_OP} if selection.ops else set()
        named = {key for key in _operators_in(index) if ops & selecting_names(*key)}
        listed = {case.name for case in _find_cases(selection.cases, index)}
        yield (
            f"--ops {','.join(selection.ops)}",
            lambda case: (
                (case.domain, case.op) in named or case.name in listed or not named.isdisjoint(case.contains)
            ),
        )
    if selection.excluded:
        barred = {
            key for key in _operators_in(index) if selecting_names(*key).intersection(selection.excluded)
        }
        yield f"--exclude-ops {','.join(selection.excluded)}", lambda c: barred.isdisjoint(_operators_in([c]))
    if selection.patterns:
        names = [case.name for case in index]
        matched = {name for pattern in selection.patterns for name in _matches(pattern, names)}
        yield f"-k {','.join(selection.patterns)}", lambda case: case.name in matched
    if selection.opset:
        ranges = parse_ranges(selection.opset, "--opset")
        yield f"--opset {selection.opset}", lambda c: c.opset is None or any(c.opset in r for r in ranges)
    if selection.at_opset:
        yield f"--at-opset {selection.at_opset}", _exists_at(selection.at_opset)
    if selection.dtypes:
        wanted = set(selection.dtypes)
        yield (
            f"--dtype {','.join(selection.dtypes)}",
            lambda case: case.op == UNKNOWN_OP or not wanted.isdisjoint(case.dtypes),
        )
    if selection.quick:
        yield "--quick", lambda case: case.quick


def _named_domains(ops: Collection[str]) -> set[str]:
    """The shipped domains that these words name, or may: a bare name is ONNX's operator if it has one."""
    if not ops:
        return set()
    from opcheck.spec import schemas

    others = {op.lower() for op in ops} - {op.lower() for _, op in schemas.history()}
    return {domain for domain in SHIPPED for op in others if "." not in op or op.startswith(domain)}


def _wanted_with(
    domains: Collection[str], selection: Selection, index: Sequence[Description]
) -> Callable[[Description], bool]:
    """Whether each of a case's operators of a shipped domain is claimed, or is asked for by name."""
    unwanted = {key for key in _operators_in(index) if key[0] in SHIPPED and key[0] not in domains}
    if not unwanted:
        return lambda _: True
    asked = {word for word in selection.ops if _named_domains([word])}
    named = {key for key in unwanted if asked & selecting_names(*key)}
    listed = {case.name for case in _find_cases(selection.cases, index)}

    def is_wanted(case: Description) -> bool:
        own = unwanted & _operators_in([case])
        return not own or case.name in listed or not own.isdisjoint(named)

    return is_wanted


def _exists_at(opset: int) -> Callable[[Description], bool]:
    """Whether a case tests operators of the default domain, in the versions that this opset gives them."""
    from opcheck.spec import schemas

    def exists(case: Description) -> bool:
        since = case.opset if case.op == GRAPH_OP else case.version
        ops = [op for domain, op in case.contains or [(case.domain, case.op)] if not domain]
        return bool(ops) and (since is None or all(schemas.has_one_version(op, since, opset) for op in ops))

    newest = max(
        versions[-1].since_version for (domain, _), versions in schemas.history().items() if not domain
    )
    if opset > newest:
        raise UsageError(f"--at-opset {opset} is past {newest}, the newest opset of the installed onnx.")
    return exists


def _operators_and_cases(
    lines: Iterable[_Line], case_names: Collection[str] = (), operators: Iterable[str] = ()
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    taken = {name.lower() for name in operators}
    ops: list[str] = []
    cases: list[str] = []
    for line in lines:
        spellings = (unescaped(line.text), line.text, line.text.strip(), line.uncommented.strip())
        whole = next((name for name in spellings if name in case_names), None)
        if whole is not None and (line.from_a_run or whole.lower() not in taken):
            cases.append(whole)
            continue
        for word in re.findall(r"[^,\s]+", line.uncommented):
            is_case = _LOOKS_LIKE_A_CASE.match(word) or (word in case_names and word.lower() not in taken)
            (cases if is_case else ops).append(word)
    return tuple(ops), tuple(cases)


def _find_cases(names: Sequence[str], index: Sequence[Description]) -> list[Description]:
    """The cases of these names, in any letter case, or as the stock runner spells them."""
    if not names:
        return []
    known = {case.name.lower(): case for case in index} | {case.name: case for case in index}
    found = []
    for name in names:
        plain = without_stock_affixes(name)
        case = next((known[key] for key in (name, name.lower(), plain, plain.lower()) if key in known), None)
        if case is None:
            hint = did_you_mean(
                plain if "test" in plain.lower() else f"test_{plain}", (c.name for c in index)
            )
            raise UsageError(f"no case named {name!r}.{hint or ' See `opcheck list`.'}")
        found.append(case)
    return found


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    """The case that a pattern names exactly; or else those that it globs; or else those that contain it."""
    if pattern in names:
        return [pattern]
    pattern = pattern.lower()
    plain = without_stock_affixes(pattern)
    if exact := [name for name in names if name.lower() in (pattern, plain)]:
        return exact
    if not is_glob(plain):
        return [name for name in names if plain in name.lower()]
    matches = re.compile(f"(.*/)?(test_)?{fnmatch.translate(plain)}", re.IGNORECASE).match
    return [name for name in names if matches(name)]


def _operators_in(cases: Iterable[Description]) -> set[tuple[str, str]]:
    return {each for case in cases for each in case.contains or [(case.domain, case.op)]}


def _names_in(cases: Iterable[Description]) -> set[str]:
    return {name for operator in _operators_in(cases) for name in selecting_names(*operator)}


def _words(texts: Sequence[str], option: str, separators: str = r",\s") -> list[str]:
    words = [word.strip() for text in texts for word in re.split(f"[{separators}]", text) if word.strip()]
    if texts and not words:
        raise UsageError(f"{option} names nothing. Leave it out to select every case.")
    return words


def _read_lines(path: Path) -> list[_Line]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read --ops-file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"--ops-file {path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [_LIST_COLUMNS.sub("", line) for line in text.split("\n") if line]
    if not lines:
        raise UsageError(f"--ops-file {path} names nothing. Leave it out to select every case.")
    from_a_run = path.name.endswith((".failed.txt", ".passed.txt"))
    return [_Line(line, line.partition("#")[0], from_a_run) for line in lines]


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text} is not I/N with I from 1 to N. The first of four is 1/4.")
    return int(match[1]), int(match[2])
