from opcheck.records import Header, Run
from opcheck.report.text.terminal import print_summary
from tests.report.rows import HOSTILE, row


def test_the_summary_shows_what_the_debugging_aids_found(capsys):
    slow = row("slow", profile=[("Conv node #1", 0.5), (HOSTILE, 0.001)], first_non_finite="Log node #2")
    print_summary(Run(Header("id", "", "onnx", "", ["mine"], ["base"]), [row("plain"), slow], True))
    summary = capsys.readouterr().out
    assert "slow: Log node #2" in summary and "500.000 ms  slow: Conv node #1" in summary
    assert "\x1b" not in summary
