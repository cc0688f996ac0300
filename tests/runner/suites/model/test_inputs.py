from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from opcheck import backend
from opcheck.runner.suites.model.draw import draw_inputs
from opcheck.runner.suites.model.files import read_inputs, read_model
from opcheck.runner.suites.model.graph import OrderedGraph
from opcheck.runner.suites.model.request import ModelRequest, parse_request
from opcheck.support.errors import UsageError
from tests.runner.suites.model.support import model_of, network, save

pytestmark = pytest.mark.usefixtures("workdir")

TEXT = model_of(
    """g (int64[batch, length] ids, int64[batch, length] attention_mask) => (float[] y) {
        flat = Flatten<axis = 0>(ids) e = Gather(table, flat) m = Cast<to = 1>(attention_mask)
        s = ReduceSum(m) y = Mul(e, s) }""",
    table=np.zeros((50, 4), np.float32),
)
PAIR = model_of("g (float[2] a, int32[n] b) => (float[2] y) { y = Identity(a) }").graph.input


def draw(model, *shapes, seed=0):
    return draw_inputs(OrderedGraph(model), ModelRequest(Path("net.onnx"), shapes=tuple(shapes), seed=seed))


def test_indices_cover_their_table_and_masks_end_in_padding():
    ids, mask = draw(TEXT, "ids=2x512")
    assert (ids.min(), ids.max()) == (0, 49)
    assert mask.tolist() == [[1] * 448 + [0] * 64] * 2


def test_the_seed_decides_the_draw():
    assert np.array_equal(draw(TEXT)[0], draw(TEXT)[0])
    assert not np.array_equal(draw(TEXT)[0], draw(TEXT, seed=1)[0])


@pytest.mark.parametrize("options", [["ids=2x7"], ["ids = (2, 7)"], ["ids=[2,7]"], ["batch=2", "length=7"]])
def test_shapes_reach_every_input_that_shares_an_axis(options):
    assert [x.shape for x in draw(TEXT, *options)] == [(2, 7), (2, 7)]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("id=1x2", "Did you mean ids"),
        ("ids=3", r"where ids is \(batch x length\)"),
        ("ids=1x-2", "NAME=SIZES"),
    ],
)
def test_a_wrong_shape_is_explained(option, message):
    with pytest.raises(UsageError, match=message):
        draw(TEXT, option)


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("float[2, 3] x, int64[2] s", "y = Reshape(x, s)"),
        ("float[2, 3] x, int64[3] s", "y = Reshape(x, s)"),
        ("float[2, 3] x, int64[2] s", "y = Expand(x, s)"),
        ("float[2, 3] x, int64[2] s", "y = Tile(x, s)"),
        ("int64[2] s", "y = ConstantOfShape(s)"),
        ("float[5, 2] x, int64[1] k", "y, i = TopK(x, k)"),
        ("float[2, 9] x, int64[40, 2] i", "y = GatherND(x, i)"),
        ("float[4, 4] x, int64[1] a, int64[1] b, int64[1] c, int64[1] d", "y = Slice(x, a, b, c, d)"),
        ("float[1, 1, 2, 2] x, float[4] s", "y = Resize(x, , s)"),
        ("float[3, 40] x, int64[40] n", "y = ReverseSequence(x, n)"),
        ("int64[99] a, int64[99] b", "y = Div(a, b)"),
        ("float[99] x", "y = Log(x)"),
        ("string[9] s", "y = Cast<to = 1>(s)"),
        ("float a, float b, float c", "y = Range(a, b, c)"),
    ],
)
def test_inputs_that_steer_a_node_get_values_that_it_accepts(inputs, nodes):
    model = model_of(f"g ({inputs}) => (y) {{ {nodes} }}")
    [y] = backend.prepare(model).run(draw(model))
    assert y.size
    assert np.isfinite(y).all()


def test_strings_come_from_the_vocabulary_that_reads_them():
    encoder = 'ai.onnx.ml.LabelEncoder<keys_strings = ["red", "blue"], values_int64s = [1, 2]>'
    [words] = draw(model_of(f"g (string[40] s) => (int64[40] y) {{ y = {encoder}(s) }}"))
    assert set(words) == {"red", "blue"}


def test_npz_files_read_by_name_or_in_order_and_take_the_declared_types():
    np.savez("named.npz", b=[1, 2, 3], a=[0.5, 1.5])
    np.savez_compressed("ordered.npz", [0.5, 1.5], [1, 2, 3])
    for name in ("named.npz", "ordered.npz"):
        a, b = read_inputs(Path(name), list(PAIR))
        assert (a.dtype, a.tolist(), b.dtype, b.tolist()) == (np.float32, [0.5, 1.5], np.int32, [1, 2, 3])


def test_npz_files_carry_strings_and_bfloat16():
    np.savez("in.npz", s=["né"], h=np.array([1.5], ml_dtypes.bfloat16))
    infos = model_of("g (string[1] s, bfloat16[1] h) => (y) { y = Identity(s) }").graph.input
    s, h = read_inputs(Path("in.npz"), list(infos))
    assert (s.dtype, s[0], h.dtype, float(h[0])) == (object, "né", ml_dtypes.bfloat16, 1.5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.array([1, 2], object), "b": [1]}, "never loaded"),
        ({"a": [1, 2]}, "no value for the model's input 'b'"),
        ({"a": [1, 2], "b": [1], "c": [1]}, "has no input 'c'"),
        ({"a": [1, 2], "b": [1.5]}, "int32 cannot hold"),
        ({"a": [1, 2], "b": [2**40]}, "int32 cannot hold"),
        ({"a": [1, 2, 3], "b": [1]}, r"has shape \(3,\), and the model takes \(2\)"),
    ],
)
def test_a_wrong_npz_file_is_explained(arrays, message):
    np.savez("in.npz", **arrays)
    with pytest.raises(UsageError, match=message):
        read_inputs(Path("in.npz"), list(PAIR))


def test_pb_files_feed_the_input_that_they_name_or_else_number(workdir):
    a, b = np.float32([1, 2]), np.int32([3])
    for files in (
        {"input_0": (b, "b"), "input_1": (a, "a")},
        {"input_0": (a, ""), "b": (b, ""), "output_0": (a, "y")},
    ):
        folder = workdir / str(len(files))
        folder.mkdir()
        for stem, tensor in files.items():
            onnx.save_tensor(numpy_helper.from_array(*tensor), folder / f"{stem}.pb")
        assert [x.tolist() for x in read_inputs(folder, list(PAIR))] == [[1, 2], [3]]


def test_external_data_is_read_through_a_hub_caches_links(workdir):
    for folder in ("blobs", "snapshot"):
        (workdir / folder).mkdir()
    onnx.save(network(1), "blobs/net.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("net.onnx", "data"):
        (workdir / "snapshot" / name).symlink_to(workdir / "blobs" / name)
    assert read_model(Path("snapshot/net.onnx"))[0].graph == network(1).graph


def test_external_data_outside_the_models_folder_is_refused(workdir):
    (workdir / "inner").mkdir()
    (workdir / "other").write_bytes(bytes(128))
    model = network(1)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../other")
    Path("inner/net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UsageError, match="must lie in the model's own folder"):
        read_model(Path("inner/net.onnx"))


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "empty"), (b"version https://git-lfs", "LFS"), (b"\xff" * 9, "not an ONNX model")],
)
def test_a_file_that_is_no_model_is_explained(data, message):
    save(network(1)).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_model(Path("net.onnx"))


def test_a_suite_name_gives_its_request_back():
    request = ModelRequest(
        Path("a b/50%?é.onnx"), Path("x&y+.npz"), ("a&b=1x2", "n=3"), 4, True, "cmd:./r {model}"
    )
    assert parse_request(request.suite) == request


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("net.onnx.txt", "onnxtxt"),
        ("net.onnx.txt", "textproto"),
        ("net.onnxtxt", "onnxtxt"),
        ("net.pbtxt", "textproto"),
        ("net.JSON", "json"),
    ],
)
def test_a_model_in_a_text_format_loads_and_a_cut_one_is_explained(name, kind):
    model = model_of("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.save(model, name, format=kind)
    text = Path(name).read_text()
    Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert [node.op_type for node in read_model(Path(name))[0].graph.node] == ["Neg"]
    Path(name).write_text(text[: text.index("Neg")])
    with pytest.raises(UsageError, match=f"no ONNX model in the {kind} format"):
        read_model(Path(name))


def test_onnxruntimes_own_format_is_named():
    Path("net.ort").write_bytes(b"\x14\0\0\0ORTM" + bytes(40))
    with pytest.raises(UsageError, match=r"\.ort format\. Give the \.onnx"):
        read_model(Path("net.ort"))


@pytest.mark.parametrize("size", [2, 1000])
def test_a_git_lfs_pointer_is_never_read_as_weights(size):
    model = model_of("g (float[n] x) => (float[n] y) { y = Add(x, w) }", w=np.ones(size, np.float32))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("w.bin").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 8\n")
    with pytest.raises(UsageError, match=r"w\.bin: a Git LFS pointer"):
        read_model(Path("net.onnx"))


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_an_npz_file_damaged_in_any_byte_is_explained_or_reads_the_same(write):
    write("good.npz", a=np.float32([1, 2]), b=np.int32([3]))
    data, refused = Path("good.npz").read_bytes(), 0
    for place in range(len(data)):
        Path("in.npz").write_bytes(data[:place] + bytes([data[place] ^ 0x49]) + data[place + 1 :])
        try:
            assert [x.tolist() for x in read_inputs(Path("in.npz"), PAIR)] == [[1, 2], [3]]
        except UsageError:
            refused += 1
    assert refused > len(data) / 2
