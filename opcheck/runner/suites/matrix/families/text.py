"""Operators on strings and encoded images."""

from io import BytesIO

import numpy as np

from opcheck.runner.suites.matrix import samples
from opcheck.runner.suites.matrix.draft import Draft
from opcheck.runner.suites.matrix.real_uses import timed
from opcheck.runner.suites.matrix.registry import declare
from opcheck.spec.dtypes import STRING, UINT8

_PHRASES = (
    "one two",
    "a,b,,c",
    ",lead",
    "trail,",
    "  two  spaces",
    "x--y---z",
    "é,日本 語",
    "plain",
    "a b c d,e",
)
_WORDS = ("Monday", "monday", "MONDAY", "Tuesday", "the", "The", "them", "x1Y2", "Friday")
_PATTERNS = {
    "literal": "abc",
    "alternation": "a|ab|abc",
    "classes": r"[a-c]+\d{2,3}",
    "dot": "a.c",
    "ignore_case": "(?i)abc",
    "unicode_class": r"\p{Lu}\p{Ll}*",
    "posix_class": "[[:alpha:]]+",
    "ascii_only": r"\w+",
    "quoted": r"\Qa.c\E",
    "optional": "(abc)?",
    "end_anchor": r"abc$\n?",
}
_SUBJECTS = (
    "abc",
    "ab",
    "abcd",
    "xabc",
    "ABC",
    "Abc",
    "abc\n",
    "a\nc",
    "a.c",
    "aéc",
    "Éa",
    "ab12",
    "c1234",
    "a\u0661\u0662",
    "",
)


@declare("StringConcat")
@timed(((50_000,), (50_000,)))
def string_concat(c: Draft) -> None:
    left, right = c.shape(
        ((3, 4), (3, 4)),
        scalars=((), ()),
        first_broadcasts=((4,), (3, 4)),
        second_broadcasts=((3, 4), ()),
        both_broadcast=((3, 1), (2, 1, 4)),
        empty=((0, 3), (3,)),
        large=((17, 61), (61,)),
    )
    edge = c.edge("extremes")
    c.tensor("X", left, edge=edge)
    c.tensor("Y", right, edge=edge)


@declare("StringSplit")
@timed((20_000,))
def string_split(c: Draft) -> None:
    shape = c.shape((3, 3), scalar=(), rank3=(2, 1, 5), large=(17, 61))
    delimiter = c.option("delimiter", {"none": None, "comma": ",", "dashes": "--", "space": " ", "empty": ""})
    limit = c.option("maxsplit", [None, 1, 2, 0])
    # The spec does not count the pieces of an empty string, nor say what the last piece keeps of its spaces.
    extra = ["end  "] if delimiter or limit is None else []
    phrases = [text for text in _PHRASES if delimiter or limit != 0 or text == text.strip()]
    if c.edge("other_whitespace"):
        extra += ["tab\there", "new\nline"]
    c.feed("X", samples.from_pool(c.rng, STRING, shape, (extra + phrases)[:9]))


@declare("StringNormalizer")
@timed((), 50_000, case_change_action="lower", stopwords="some")
def string_normalizer(c: Draft) -> None:
    rows = c.shape((), matrix=(1,))
    c.require(rows in ((), (1,)))
    c.option("case_change_action", [None, "LOWER", "UPPER"])
    words = {"none": None, "some": ["monday", "The"], "all": list(_WORDS)}
    if c.option("stopwords", words):
        c.option("is_case_sensitive", [None, 1])
    c.feed("X", samples.from_pool(c.rng, STRING, (*rows, c.shape(len(_WORDS))), _WORDS))


@declare("RegexFullMatch")
@timed((50_000,), pattern="classes")
def regex_full_match(c: Draft) -> None:
    c.option("pattern", _PATTERNS, crossed=True)
    c.feed(
        "X",
        samples.from_pool(c.rng, STRING, c.shape((3, 5), scalar=(), empty=(2, 0), large=(17, 61)), _SUBJECTS),
    )


@declare("TfIdfVectorizer")
@timed((256, 256))
def tf_idf_vectorizer(c: Draft) -> None:
    shape = c.shape((3, 24), vector=(24,), shorter_than_grams=(2, 2), large=(5, 211))
    words = samples.landmarks(c.dtype)[-4:] if c.edge("big") else c.draw((4,)).tolist()
    grams = [[0], [2], [1], [0, 1], [1, 0], [2, 2], [1, 2], [0, 1, 2], [2, 0, 0], [1, 1, 0]]
    pool = [words[number] for gram in grams for number in gram]
    c.set("pool_strings" if c.dtype is STRING else "pool_int64s", pool)
    c.set("ngram_counts", [0, 3, 11])
    shortest, longest = c.choose("lengths", [(1, 3), (1, 1), (2, 2), (2, 3)])
    c.set("min_gram_length", shortest)
    c.set("max_gram_length", longest)
    c.option("max_skip_count", [0, 1, 3])
    c.option("ngram_indexes", {"in_order": list(range(10)), "shuffled": [4, 9, 0, 7, 2, 8, 1, 5, 3, 6]})
    if c.option("mode", ["TF", "IDF", "TFIDF"]) != "TF":
        c.option("weights", {"none": None, "given": [0.25 + 0.375 * step for step in range(10)]})
    c.feed("X", samples.from_pool(c.rng, c.dtype, shape, [*words, *words[:3]]))


@declare("ImageDecoder")
@timed((480, 640))
def image_decoder(c: Draft) -> None:
    """Only lossless formats, and grey only from grey: the spec fixes neither a DCT nor luma's weights."""
    from PIL import Image

    container = c.choose("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP", "JPEG2000"], crossed=True)
    size = c.shape((5, 7), one_pixel=(1, 1), large=(37, 29))
    pixel_format = c.option("pixel_format", [None, "BGR", "Grayscale"], crossed=True)
    gray = pixel_format == "Grayscale" or c.flag("from_gray")
    stream = BytesIO()
    Image.fromarray(c.draw(size if gray else (*size, 3), 0, 255, dtype=UINT8)).save(
        stream, container, lossless=True
    )
    c.feed(0, np.frombuffer(stream.getvalue(), np.uint8))
