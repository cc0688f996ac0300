"""What run files say: scores, causes, triggers, diffs and trends. It never runs a case."""
