"""Result rows for the tests of reports."""

from opcheck.records import Result

HOSTILE = "<img src=x onerror=alert(1)></script>[red]**b**|`x`\x1b[2J"


def row(case, status="pass", **fields):
    phase = {"fail": "compare", "unsupported": "prepare", "error": "run"}.get(status)
    usual = {"op": "MaxPool", "backend": "mine", "variant": "base", "version": 22, "dtype": "float32"}
    return Result(case=case, status=status, **usual | {"phase": phase} | fields)
