"""How few entries `--update` writes for a whole run, and whether any change of a status hides behind one.

python benchmarks/gate_rules.py RUN.jsonl
"""

import random
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from opcheck.analysis.messages import short_message
from opcheck.gate.check import check, matches, sizes
from opcheck.gate.expectations import Expectations, allows, read_expectations
from opcheck.gate.outcome import outcomes
from opcheck.gate.update import update_file
from opcheck.records import Result, Run, is_verdict, read_run
from opcheck.statuses import CONCEDED, FAULTS

WHOLE_CHECKS = 3  # changes that go through all of the gate, to show that the look-up speaks for it


def written(run: Run, path: Path) -> str:
    update_file(path, run, short_message)
    return path.read_text(encoding="utf-8")


def gate_passes_with(changed: Result, run: Run, expectations: Expectations) -> bool:
    key = changed.case, changed.backend, changed.variant
    results = [changed if (r.case, r.backend, r.variant) == key else r for r in run.results]
    return check(replace(run, results=results), expectations).passed


def main(run: Run) -> int:
    with TemporaryDirectory() as folder:
        path, started = Path(folder, "known.toml"), time.process_time()
        text = written(run, path)
        seconds, expectations = time.process_time() - started, read_expectations(path).in_suite_of(run)
        shuffled = replace(run, results=random.Random(0).sample(run.results, len(run.results)))
        is_stable = text == written(run, path) == written(shuffled, Path(folder, "other.toml"))
    failures = sum(not allows(None, *outcomes(result)) for result in run.results)
    named = sum(len(entry.cases) for entry in expectations.entries if not entry.conditions)
    print(f"{failures:,} failures in {len(run.results):,} results: {len(expectations.entries):,} entries")
    print(f"{len(text.splitlines()):,} lines, {named:,} cases by name, {seconds:.1f} CPU seconds")
    print(f"the same text again, and from shuffled rows: {is_stable}")

    changes = [
        structs.replace(
            result, status="pass" if status == "eased" else status, eased=status == "eased", flaky=None
        )
        for result in filter(is_verdict, run.results)
        for status in ("pass", *FAULTS, *CONCEDED)
        if status not in outcomes(result) and (result.status, status) != ("disputed", "pass")
    ]
    hidden = [changed for changed in changes if not expectations.is_surprise(changed)]
    # A skipped case may fit a rule, and then only the rule's count shows that it has begun to fail.
    skipped = (result for result in run.results if result.status == "skipped")
    begun = [structs.replace(result, status=status) for result in skipped for status in FAULTS]
    doubtful = [changed for changed in begun if not expectations.is_surprise(changed)]
    full = {entry for entry, size in sizes(matches(run, expectations)).items() if size == entry.count}
    hidden += [changed for changed in doubtful if expectations.entry_for(changed) not in full]
    sample = random.Random(0).sample(changes, WHOLE_CHECKS) + doubtful[:WHOLE_CHECKS]
    hidden += [changed for changed in sample if gate_passes_with(changed, run, expectations)]
    print(f"{len(changes) + len(begun):,} changes of one status, of which the gate misses {len(hidden):,}")
    return int(bool(hidden) or not is_stable or not check(run, expectations).passed)


if __name__ == "__main__":
    sys.exit(main(read_run(Path(sys.argv[1]))))
