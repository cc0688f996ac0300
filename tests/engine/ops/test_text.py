from io import BytesIO

import numpy as np
import onnx.parser
import pytest
from PIL import Image

from opcheck import backend
from opcheck.support.errors import InvalidModelError
from tests.engine.support import run_op


def texts(*values):
    return np.array(values, object)


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [(r"\pL+", "Éa", True), (r"\w+", "é", False), ("[[:digit:]]", "7", True), (r"a$\n", "a\n", False)],
)
def test_patterns_are_read_as_re2_reads_them(pattern, text, matches):
    assert run_op("RegexFullMatch", texts(text), pattern=pattern).tolist() == [matches]


def test_a_backreference_is_not_re2():
    with pytest.raises(InvalidModelError, match="not valid RE2"):
        run_op("RegexFullMatch", texts("aa"), pattern=r"(a)\1")


def test_any_whitespace_separates_and_both_ends_are_trimmed():
    pieces, counts = run_op("StringSplit", texts(" a\tb c ", "d"), outputs=2, maxsplit=1)
    assert (pieces.tolist(), counts.tolist()) == ([["a", "b c"], ["d", ""]], [2, 1])


def test_stop_words_ignore_case_while_the_rest_keeps_it():
    assert run_op("StringNormalizer", texts("The", "Elm"), stopwords=["tHE"]).tolist() == ["Elm"]


def test_ngrams_are_counted_with_skips_and_weighed_in_pool_order():
    x = np.random.default_rng(6).integers(0, 4, (3, 30)) + 2**60
    grams = [(0,), (2,), (0, 1), (0, 2), (1, 0), (0, 1, 1), (0, 1, 2), (2, 1, 1)]
    indexes, weights = [3, 0, 8, 1, 7, 2, 5, 4], np.arange(1.0, 9)
    expected = np.zeros((3, 9))
    for row, (gram, index, weight) in (
        (r, entry) for r in range(3) for entry in zip(grams, indexes, weights, strict=True)
    ):
        for step, start in np.ndindex(1 if len(gram) == 1 else 3, 30):
            expected[row, index] += weight * (tuple(x[row, start :: step + 1][: len(gram)] - 2**60) == gram)
    pool = {"pool_int64s": [2**60 + word for gram in grams for word in gram], "ngram_counts": [0, 2, 8]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    y = run_op(
        "TfIdfVectorizer", x, mode="TFIDF", ngram_indexes=indexes, weights=weights.tolist(), **pool, **lengths
    )
    np.testing.assert_array_equal(y, expected)


def test_a_corrupt_image_decodes_to_an_empty_matrix():
    assert run_op("ImageDecoder", np.frombuffer(b"\x89PNG but no more", np.uint8)).shape == (0, 0, 3)


def test_sixteen_bit_samples_are_scaled_to_eight():
    stream = BytesIO()
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save(stream, "PNG")
    y = run_op("ImageDecoder", np.frombuffer(stream.getvalue(), np.uint8), pixel_format="Grayscale")
    assert y.tolist() == [[[0], [128], [255]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_of_every_size_become_their_shortest_text_without_an_exponent(dtype):
    powers = 10.0 ** np.arange(-8, 18).astype(dtype)
    spread = np.random.default_rng(0).standard_normal((20, 1)) * powers
    x = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), *spread, [0, -0.0]])
    x = x.astype(dtype)
    assert run_op("Cast", x, to=8).tolist() == [np.format_float_positional(value, trim="0") for value in x]


def test_a_prepared_model_reads_new_strings_in_each_run(target):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 22]>
        g (string[2] x) => (string[2, n] pieces, int64[2] counts, int64[2, n] numbers, bool[2] lone) {
            pieces, counts = StringSplit<delimiter = ",">(x)
            zero = Constant<value_string = "0">()
            tens = StringConcat(pieces, zero)
            numbers = Cast<to = 7>(tens)
            lone = RegexFullMatch<pattern = "[0-9]+">(x)
        }"""
    )
    prepared = backend.prepare(model, target=target)
    for x, numbers, lone in [
        (["1,2", "3,4"], [[10, 20], [30, 40]], [False, False]),
        (["5", "6,7e"], [[50, 0], [60, 7]], [True, False]),
        (["-8,9,1", "2"], [[-80, 90, 10], [20, 0, 0]], [False, True]),
    ]:
        assert [y.tolist() for y in prepared.run([texts(*x)])[2:]] == [numbers, lone]
    with pytest.raises(InvalidModelError, match="cannot read 'a0'"):
        prepared.run([texts("a,b", "c")])


@pytest.mark.parametrize("mode", ["TF", "IDF"])
@pytest.mark.parametrize(("indexes", "counted"), [([3, 0], [[1, 0, 0, 2]]), ([1, 1], [[0, 3]])])
def test_unweighted_ngrams_land_in_their_columns(mode, indexes, counted):
    y = run_op(
        "TfIdfVectorizer",
        texts("a", "b", "c", "a")[None],
        mode=mode,
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=indexes,
        pool_strings=["a", "b"],
    )
    assert y.tolist() == [[count - (mode == "IDF" and count > 1) for count in counted[0]]]
