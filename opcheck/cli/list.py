"""`opcheck list`."""

import sys

from opcheck.cli import options
from opcheck.cli.declare import as_command, flag


@as_command
@options.cases
@flag("--by-op", help="One line for each operator.")
@flag("--json", "as_json", help="One JSON object for each case.")
@flag("--backends", help="Instead, say which backends can run here, and why not.")
def command(cases: options.Cases, by_op: bool, as_json: bool, backends: bool) -> None:
    """List the cases that a selection holds, or the backends."""
    from opcheck.report.text.listing import case_row, operator_rows, print_rows

    if backends:
        from opcheck.runner.backends import BUILT_IN, profiles
        from opcheck.runner.jobs.run import probe_backend

        print_rows([(name, *probe_backend(name)) for name in (*profiles(), *BUILT_IN)])
        return
    chosen = cases.choose().cases
    if as_json:
        import json

        sys.stdout.writelines(json.dumps(case.facts()) + "\n" for case in chosen)
    else:
        print_rows(operator_rows(chosen) if by_op else [case_row(case) for case in chosen])
    print(f"cases: {len(chosen):,}, operators: {len({case.op for case in chosen})}", file=sys.stderr)
