from opcheck.cli.progress import Tally
from opcheck.records import Result


def rows(count, status, op="Abs"):
    return [Result("test", op, "numpy", "base", status)] * count


def test_the_time_left_goes_by_this_sittings_pace_once_the_backend_is_open():
    tally = Tally(10_000, earlier=rows(5000, "pass"))
    tally.add([], now=0)
    tally.add(rows(1, "pass"), now=300)
    assert tally.text(now=300) == "0 wrong answers, 5,001 pass"
    tally.add(rows(99, "pass"), now=399)
    assert tally.text(now=399).startswith("1 h 22 min left, ")
    tally.add(rows(4890, "pass"), now=5289)
    assert tally.text(now=5289).startswith("10 s left, ")


def test_wrong_answers_come_first_with_their_commonest_operators():
    earlier = rows(9, "pass") + rows(1, "fail", "Pad") + rows(3, "fail", "Conv") + rows(2, "crash", "If")
    assert Tally(99, earlier).text(now=0) == "4 wrong answers (Conv, Pad), 9 pass, 2 crashes"
