"""What every form of a diff calls each kind of change."""

from opcheck.analysis.diff import Change, Diff, Kind

# The title of its section, and what one and several are called.
WORDS: dict[Kind, tuple[str, str, str]] = {
    "regression": ("Regressions", "regression", "regressions"),
    "fix": ("Fixes", "fix", "fixes"),
    "changed_failure": ("Changed kind of failure", "changed failure", "changed failures"),
    "unclaimed": ("Failures that are no longer claimed", "no longer claimed", "no longer claimed"),
    "eased": ("Failures that now pass only as claimed", "passed only as claimed", "passed only as claimed"),
    "claimed": ("Cases that are newly claimed", "newly claimed", "newly claimed"),
    "not_loaded": ("Cases that could not be loaded", "not loaded", "not loaded"),
    "added": ("Cases added to the suite", "added", "added"),
    "removed": ("Cases removed from the suite", "removed", "removed"),
    "changed_case": ("Cases changed in the suite", "changed in the suite", "changed in the suite"),
}


def sections(diff: Diff) -> list[tuple[Kind, str, list[Change]]]:
    """The kinds of change that occur, with their titles, regressions first."""
    return [(kind, words[0], found) for kind, words in WORDS.items() if (found := diff.of_kind(kind))]
