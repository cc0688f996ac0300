"""Runs git on the checkout that holds the working directory, even inside a hook."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from opcheck.support.errors import UsageError

# A hook inherits these from the git command that started it. They tie every later call to that command's
# repository, index and way of reading paths, wherever the call is made.
_OF_THE_CALLING_GIT = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GLOB_PATHSPECS",
        "GIT_GRAFT_FILE",
        "GIT_ICASE_PATHSPECS",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_LITERAL_PATHSPECS",
        "GIT_NAMESPACE",
        "GIT_NOGLOB_PATHSPECS",
        "GIT_NO_REPLACE_OBJECTS",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_REPLACE_REF_BASE",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
_CODE = ("--", ":/", ":(exclude)results", ":(top,exclude)*.pyc")


class GitError(UsageError):
    """Git failed. `reason` is what it said, which may be nothing."""

    def __init__(self, command: str, reason: str) -> None:
        super().__init__(f"git {command} failed: {reason or 'it gave no reason.'}")
        self.reason = reason


def unbound_environment() -> dict[str, str]:
    """This process's environment, for a program whose git calls must go by its own working directory."""
    return {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLING_GIT}


def git(command: str, *arguments: str | Path, inside: Path | None = None, env: Mapping[str, str] = {}) -> str:
    """What git prints, in the user's checkout or `inside` another. Raises `GitError`."""
    place = ["-C", str(inside)] if inside else _repository_kept_elsewhere()
    words = ["git", "--no-optional-locks", *place, command, *map(str, arguments)]
    try:
        done = subprocess.run(words, capture_output=True, env={**unbound_environment(), **env})
    except OSError as error:
        raise GitError(command, f"cannot start git: {error.strerror}.") from error
    if done.returncode:
        raise GitError(command, os.fsdecode(done.stderr).strip())
    return os.fsdecode(done.stdout).removesuffix("\n")


def in_checkout() -> bool:
    """Whether git ought to answer here."""
    return _has_dot_git() or "GIT_DIR" in os.environ


def _has_dot_git() -> bool:
    return any(os.path.lexists(folder / ".git") for folder in (Path.cwd(), *Path.cwd().parents))


def _repository_kept_elsewhere() -> list[str]:
    """A checkout that has no .git is known only by these variables."""
    options = {"GIT_DIR": "--git-dir", "GIT_WORK_TREE": "--work-tree"}
    given = [f"{option}={os.environ[name]}" for name, option in options.items() if os.environ.get(name)]
    return given if given and not _has_dot_git() else []


def uncommitted_changes() -> str:
    """What makes the checkout dirty, as a patch, whatever the user's settings for diffs."""
    return git("diff-index", "--binary", "--patch", "--submodule=diff", "HEAD", *_CODE)


def checkout_state() -> tuple[str | None, bool]:
    """The working directory's commit, and whether a tracked file outside results/ differs from it."""
    options = ["--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = git("status", *options, *_CODE).split("\n")
    except GitError as error:
        if in_checkout():
            print(f"note: this run records no commit, since {error}", file=sys.stderr)
        return None, False
    commit = next(line.split()[2] for line in lines if line.startswith("# branch.oid"))
    if commit == "(initial)":
        return None, False
    return commit, any(not line.startswith("#") for line in lines)
