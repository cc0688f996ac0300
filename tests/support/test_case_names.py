import random
from fnmatch import fnmatchcase

from opcheck.support.case_names import Globs, escaped, lookalikes, unescaped


def texts(pieces, longest):
    draw = random.Random(0)
    return {"".join(draw.choices(pieces, k=draw.randint(1, longest))) for _ in range(300)}


def test_the_index_of_globs_finds_what_trying_each_finds():
    globs = texts("aaabbb*?[]!", 8)
    index = Globs(globs)
    for name in texts("aaabbb[]", 8):
        assert sorted(index.fitting(name)) == sorted(glob for glob in globs if fnmatchcase(name, glob))


def test_any_name_comes_back_from_one_line_of_utf_8():
    for name in texts(["\\", "u", "dce9", "005c", "\udce9", "\n", "\r", "\t", "é"], 6):
        line = escaped(name).encode().decode()
        assert (unescaped(line), line.split()) == (name, [line])


def test_only_names_that_fit_another_are_lookalikes():
    names = ["a[1]", "a1", "b[1]", "c_cpu", "d_cpu", "d", "E", "e", "F"]
    assert lookalikes(names) == ["E", "a[1]", "d_cpu", "e"]
