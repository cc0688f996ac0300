"""Suites on disk in the standard layout: a folder of cases, one case, or a wheel or zip file."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from opcheck.runner.cases.case import Case
from opcheck.runner.cases.codec import with_expectation
from opcheck.runner.cases.describe import as_expansion, describe, unexpanded_name
from opcheck.runner.cases.description import UNKNOWN_OP, BadCaseError, Description
from opcheck.runner.cases.layout import DATA_SET, MODEL, read_case, read_model, stored_digest
from opcheck.runner.cases.sources import Archive, Folder, Tree
from opcheck.runner.suites.suite import Suite, index_digest
from opcheck.support.errors import UsageError, did_you_mean

Places = dict[str, tuple[str, list[str]]]  # by a case's name: its folder, and the files in it


def open_path(spec: str, named_suites: Collection[str] = ()) -> Suite:
    """Opens `PATH`, or `PATH:PART` for the cases below one folder of it, such as a wheel's `node`.

    It is read afresh on every run, because people edit these files.
    """
    path, part = Path(spec).expanduser(), ""
    if not path.exists() and ":" in spec:
        whole, _, part = spec.rpartition(":")
        path = Path(whole).expanduser()
    if not path.exists():
        choices = ", ".join([*named_suites, "a folder, a wheel or a zip file"])
        hint = did_you_mean(spec, named_suites) or f" Give {choices}."
        raise UsageError(f"no suite at {spec}: there is no such file or folder.{hint}")
    path = path.parent.resolve() if path.name == MODEL else path.resolve()
    tree = Folder(path) if path.is_dir() else Archive(path)
    found = _find_cases(tree.files())
    places = [place for place in found if not part or f"/{part.strip('/')}/" in f"/{place}/"]
    if not places:
        raise UsageError(
            f"{spec} holds no case. A case is a folder with {MODEL} and test_data_set_0/output_0.pb."
        )
    names = _distinct_names(places, path.name)
    cases = dict(sorted((names[place], (place, found[place])) for place in places))
    index = [_describe(tree, cases, name) for name in cases]
    return Suite(spec.rstrip("/"), index_digest(index), index, partial(_load, tree, cases))


def _load(tree: Tree, cases: Places, name: str) -> Case:
    place, files = cases[name]
    return _with_subject(read_case(name, tree, place, files), tree, place)


def _with_subject(case: Case, tree: Tree, place: str) -> Case:
    """An expanded case tests the node of the plain case beside it."""
    if not place and isinstance(tree, Folder):
        tree, place = Folder(tree.root.parent), tree.root.name
    if case.subject is None and (plain := unexpanded_name(place)):
        with suppress(BadCaseError):
            return as_expansion(case, Case(plain, read_model(tree, plain), []))
    return case


def _describe(tree: Tree, cases: Places, name: str) -> Description:
    """A bad case stays in the index, as far as it can be described, to become an `error` row."""
    place, files = cases[name]
    with suppress(BadCaseError, ValueError):
        description = describe(case := _load(tree, cases, name))
        content = with_expectation(description.digest, case)
        return replace(description, digest=stored_digest(content, tree, place, files))
    with suppress(BadCaseError, ValueError):
        model_only = _with_subject(Case(name, read_model(tree, place), []), tree, place)
        return replace(describe(model_only), digest="")
    return Description(name, UNKNOWN_OP)


def _find_cases(files: list[str]) -> dict[str, list[str]]:
    """Each folder that has a model or a data set, with the files that it and its data sets hold."""
    contents: dict[str, list[str]] = {}
    for file in files:
        folder, _, name = file.rpartition("/")
        above, _, last = folder.rpartition("/")
        if DATA_SET.fullmatch(last):
            folder, name = above, f"{last}/{name}"
        contents.setdefault(folder, []).append(name)
    return {folder: names for folder, names in contents.items() if any(n == MODEL or "/" in n for n in names)}


def _distinct_names(places: list[str], root_name: str) -> dict[str, str]:
    """A case is named after its folder, with as many parents as tell it from others of that name."""
    parts = {place: PurePosixPath(place or root_name).parts for place in places}
    if "" in parts and len(parts) > 1:
        parts[""] = (".",)
    names: dict[str, str] = {}
    for length in range(1, max(map(len, parts.values())) + 1):
        tails = {place: "/".join(parts[place][-length:]) for place in places if place not in names}
        counts = Counter(tails.values())
        names |= {place: tail for place, tail in tails.items() if counts[tail] == 1}
    return names
