"""A temporary git worktree that goes away, with all that runs in it, even if opcheck is killed outright."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from opcheck.support.git import GitError, git

_MARK = "OPCHECK_WORKTREE"  # in the environment of all that is started for one
_PREFIX = "opcheck-worktree-"
_LISTED = re.compile(rf"^worktree (.*/{_PREFIX}\w+)/tree/[^/\n]+$", re.MULTILINE)
_IN_USE = "in-use.lock"


@dataclass(frozen=True)
class ScratchTree:
    folder: Path  # holds the worktree, and any other temporary files
    tree: Path

    @property
    def mark(self) -> dict[str, str]:
        """To add to a program's environment, so that it does not outlive the worktree."""
        return {_MARK: str(self.folder)}


@contextmanager
def scratch_tree(root: Path, commit: str) -> Iterator[ScratchTree]:
    from filelock import FileLock

    folder = Path(mkdtemp(prefix=_PREFIX)).resolve()
    scratch = ScratchTree(folder, folder / "tree" / root.name)
    # The janitor acts when its input closes. In a session of its own, no signal to our group reaches it.
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True),
        FileLock(folder / _IN_USE),
    ):
        git("worktree", "add", "--quiet", "--detach", scratch.tree, commit, env=scratch.mark)
        if (scratch.tree / ".gitmodules").exists():
            git("submodule", "update", "--init", "--recursive", inside=scratch.tree, env=scratch.mark)
        yield scratch


def clear_abandoned_trees() -> None:
    """Those whose janitor died too, as when a container is stopped."""
    with suppress(GitError):
        for folder in map(Path, _LISTED.findall(git("worktree", "list", "--porcelain"))):
            from filelock import FileLock

            with suppress(OSError):  # it is in use, or another user's
                if folder.exists():
                    with FileLock(folder / _IN_USE, blocking=False):
                        pass
                _clear(folder)


def _clear(folder: Path) -> None:
    from opcheck.support.processes import kill_matching

    kill_matching(lambda process: process.environ().get(_MARK) == str(folder))
    shutil.rmtree(folder, ignore_errors=True)  # first, since git refuses to remove half a worktree
    with suppress(GitError):
        for listed in _LISTED.finditer(git("worktree", "list", "--porcelain")):
            if Path(listed[1]) == folder:
                git("worktree", "remove", "--force", "--force", listed[0].removeprefix("worktree "))


if __name__ == "__main__":
    sys.stdin.read()
    _clear(Path(sys.argv[1]))
