"""Makes a run at another commit, in a temporary git worktree. The user's checkout is never touched."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from opcheck.records import Run, read_run, write_run
from opcheck.runner.jobs.recipe import Recipe
from opcheck.runner.suites import NAMED
from opcheck.runs import case_lists, store
from opcheck.runs.scratch_tree import scratch_tree
from opcheck.runs.store import StoredRun
from opcheck.support.errors import UsageError
from opcheck.support.git import git, unbound_environment


def run_at(commit: str, recipe: Recipe, build: str | None) -> StoredRun:
    """Builds and runs at a commit, and stores the run as if it had been made in the checkout."""
    root = Path(git("rev-parse", "--show-toplevel"))
    with scratch_tree(root, commit) as scratch:
        tree = scratch.tree
        folder = tree / git("rev-parse", "--show-prefix")
        folder.mkdir(parents=True, exist_ok=True)
        environment = _environment(root, tree) | scratch.mark
        # With a line to follow, the shell stays, and with it the mark on a build that clears its environment.
        if build and (code := _wait_for(f"{build}\nexit", shell=True, cwd=folder, env=environment, stdout=2)):
            raise UsageError(f"--build exited with {code} at commit {commit[:10]}. Its output is above.")
        names = {_moved(backend, root, tree): backend for backend in recipe.backends}
        moved = replace(
            recipe, backends=list(names), suite=recipe.suite and _suite(recipe.suite, root, folder)
        )
        out = scratch.folder / "run.jsonl"
        command = [sys.executable, "-m", "opcheck", "run", *moved.arguments(), "--out", str(out)]
        environment["TMPDIR"] = str(scratch.folder)  # a run that is killed cannot remove its own files
        _wait_for(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        if not (out.exists() and (run := read_run(out)).complete):
            hint = "" if build else " If the runtime must be compiled there first, add --build CMD."
            raise UsageError(f"the run at commit {commit[:10]} did not finish, for the reason above.{hint}")
    # A build may touch tracked files, but the run still tests this commit.
    header = replace(run.header, commit=commit, dirty=False, suite=recipe.suite or run.header.suite)
    header = replace(header, backends=[names.get(name, name) for name in header.backends])
    results = [
        structs.replace(result, backend=names.get(result.backend, result.backend)) for result in run.results
    ]
    path = store.new_run_path(header.id)
    write_run(renamed := Run(header, results, complete=True), path)
    case_lists.write_lists(renamed, path)
    return StoredRun(path, header, complete=True)


def _wait_for(command: str | list[str], **options: Any) -> int:
    """An interrupt leaves the program alive, so that it is killed with its descendants and orphans none."""
    return subprocess.Popen(command, **options).wait()


def _environment(root: Path, tree: Path) -> dict[str, str]:
    """Sends imports and programs to the worktree, or an editable install would test the checkout again."""
    environment = {
        name: value for name, value in unbound_environment().items() if name != "GITHUB_STEP_SUMMARY"
    }
    imports = [_moved(os.path.abspath(entry), root, tree) for entry in sys.path]  # noqa: PTH100
    first = [entry for entry in imports if Path(entry).is_relative_to(tree)]
    for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        if environment.get(name):
            environment[name] = os.pathsep.join(
                _moved(e, root, tree) for e in environment[name].split(os.pathsep)
            )
    paths = [*first, str(tree), str(tree / "src"), environment.get("PYTHONPATH", "")]
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def _moved(text: str, root: Path, tree: Path) -> str:
    """Points each path into the checkout at the worktree, bar those into a virtual environment kept there."""
    moved = f"{text}/".replace(f"{root}/", f"{tree}/")
    for prefix in {Path(sys.prefix), *(marker.parent for marker in root.glob("*/pyvenv.cfg"))}:
        if root in prefix.parents:
            moved = moved.replace(f"{tree / prefix.relative_to(root)}/", f"{prefix}/")
    return moved[:-1]


def _suite(suite: str, root: Path, folder: Path) -> str:
    """The commit's own copy of a suite that git tracks, and the checkout's copy of any other."""
    if suite in NAMED:
        return suite
    path = Path(suite).resolve()
    there = folder / os.path.relpath(path)
    return str(there if path.is_relative_to(root) and there.exists() else path)
