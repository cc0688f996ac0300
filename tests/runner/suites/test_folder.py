import shutil
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from opcheck.runner.cases import sources as trees
from opcheck.runner.cases.case import DataSet
from opcheck.runner.cases.codec import case_digest, with_expectation
from opcheck.runner.cases.describe import describe
from opcheck.runner.cases.description import BadCaseError
from opcheck.runner.cases.layout import write_case
from opcheck.runner.jobs.export import export_cases
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.selection import parse_selection, select
from opcheck.support.errors import UsageError
from tests.runner.small_suites import X, make_case, neg_case

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
INPUT, OUTPUT = "test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"


def described(case):
    """As a folder describes it: there, the expected values are content."""
    return replace(describe(case), digest=with_expectation(case_digest(case), case))


@pytest.fixture
def root(tmp_path):
    write_case(neg_case(), tmp_path / "mes modèles" / "test_neg")
    return tmp_path / "mes modèles"


def names(path):
    return [case.name for case in open_suite(str(path)).index]


def zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder)


def test_a_folder_one_case_its_model_and_a_zip_give_the_same_case(root):
    for path in (root, root / "test_neg", root / "test_neg/model.onnx", zipped(root)):
        assert open_suite(str(path)).index == [described(neg_case())]


def test_stray_files_and_link_loops_are_passed_over(root):
    for stray in (
        "README",
        "test_neg/test_data_set_0/input_0.pb.bak",
        "__MACOSX/x/model.onnx",
        "real/data.json",
    ):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_text("stray")
    (root / "test_neg" / "loop").symlink_to(root)
    assert open_suite(str(root)).index == [described(neg_case())]


def test_names_that_repeat_stay_distinct_and_a_part_can_be_chosen(root):
    for place in ("data/node/test_a", "data/simple/test_a", "data/simple/test_b"):
        write_case(neg_case(), root / place)
    assert names(zipped(root)) == ["node/test_a", "simple/test_a", "test_b", "test_neg"]
    assert names(f"{zipped(root)}:simple") == ["test_a", "test_b"]


def test_inputs_and_data_sets_go_in_numeric_order(root):
    inputs = {f"x{k}": X + k for k in range(12)}
    case = make_case("test_sum", [helper.make_node("Sum", list(inputs), ["y"])], inputs, {"y": X})
    write_case(
        replace(case, data_sets=[DataSet(list(inputs.values()), [X + n]) for n in range(11)]), root / "t"
    )
    data_sets = open_suite(str(root)).load("t").data_sets
    assert [x[0] for x in data_sets[0].inputs] == list(range(1, 13))
    assert [data_set.outputs[0][0] for data_set in data_sets] == list(range(1, 12))


def test_an_initializer_listed_as_an_input_takes_no_file(root):
    add = helper.make_node("Add", ["w", "x"], ["y"])
    case = make_case("t", [add], {"w": X, "x": -X}, {"y": X * 0}, 6, [numpy_helper.from_array(X, "w")])
    write_case(replace(case, data_sets=[DataSet([-X], [X * 0])]), root / "t")
    assert [x.tolist() for x in open_suite(str(root)).load("t").data_sets[0].inputs] == [[-1, 2, -3]]


def test_allowances_and_standing_survive_the_layout(root):
    outputs = [[X, X], X]
    case = neg_case(standing="self-only")
    case.model.graph.output.insert(
        0, helper.make_tensor_sequence_value_info("s", onnx.TensorProto.FLOAT, None)
    )
    case = replace(
        case, data_sets=[DataSet([X], outputs, [[None, np.array([0.5, np.inf, -0.0], "f")], None])]
    )
    write_case(case, root / "test_neg")
    assert open_suite(str(root)).index == [described(case)]


def test_an_expanded_case_tests_the_operator_of_the_case_beside_it(root):
    body = make_case("t", [helper.make_node("Mul", ["x", "x"], ["y"])], {"x": X}, {"y": X})
    write_case(body, root / "test_neg_expanded_ver13")
    for path in (root, root / "test_neg_expanded_ver13", zipped(root)):
        found = open_suite(str(path)).index[-1]
        assert (found.op, found.expanded) == ("Neg", True)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.onnx", b"", "empty"),
        ("model.onnx", LFS, "git lfs pull"),
        ("model.onnx", slice(30), "cut short"),
        ("model.onnx", slice(-6), "no opset"),
        ("model.onnx", None, "missing"),
        (INPUT, b"", "empty"),
        (INPUT, LFS, "git lfs pull"),
        (INPUT, slice(-3), "cut short"),
        (INPUT, slice(4), r"does not make a float32 tensor of shape \(3,\)"),
        (INPUT, None, "missing"),
        (INPUT, numpy_helper.from_array(np.arange(3)).SerializeToString(), "holds int64"),
        (OUTPUT, None, "missing"),
        ("test_data_set_0/output_1.pb", b"more", "one file too many"),
        ("data.json", b"{", "line 1"),
        ("data.json", b'{"rtoll": 1}', "Did you mean rtol"),
        ("data.json", b'{"atol": Infinity}', "finite number"),
    ],
)
def test_a_bad_case_names_its_file_and_spares_the_others(root, file, content, cause):
    write_case(neg_case(), root / "test_bad")
    path = root / "test_bad" / file
    if content is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[content] if isinstance(content, slice) else content)
    suite = open_suite(str(root))
    assert len(select(suite, parse_selection(["Neg"], opset="13", dtypes=["float32"])).cases) == 2
    assert suite.load("test_neg").data_sets
    with pytest.raises(BadCaseError, match=f"test_bad/{file}: .*{cause}"):
        suite.load("test_bad")


def test_a_model_that_is_cut_anywhere_is_a_bad_case(root):
    case = neg_case()
    case.model.graph.node[0].domain = "com.example"
    case.model.opset_import.add(domain="com.example", version=1)
    data = case.model.SerializeToString()
    for size in range(len(data)):
        (root / "test_neg/model.onnx").write_bytes(data[:size])
        with pytest.raises(BadCaseError, match=r"model\.onnx: .*(cut short|empty)"):
            open_suite(str(root)).load("test_neg")


def test_a_damaged_byte_in_a_model_stops_neither_listing_nor_export(root, tmp_path):
    node = helper.make_node("Elu", ["x"], ["y"], alpha=2.0, domain="ai.onnx")
    case = make_case("t", [node], {"x": X}, {"y": X})
    data = case.model.SerializeToString()
    for position in range(len(data)):
        write_case(case, root / str(position))
        (root / f"{position}/model.onnx").write_bytes(data[:position] + b"\xff" + data[position + 1 :])
    exported = export_cases(select(open_suite(str(root)), parse_selection()), ["base"], tmp_path / "out")
    assert len(exported.cases) + len(exported.bad) == len(data) + 1
    assert any("b'\\xfflu' is not UTF-8" in bad["reason"] for bad in exported.bad)


def test_a_case_with_no_expected_output_is_bad(root):
    shutil.rmtree(root / "test_neg/test_data_set_0")
    with pytest.raises(BadCaseError, match="no expected output"):
        open_suite(str(root)).load("test_neg")


def test_a_data_json_with_a_bom_sets_the_tolerance(root):
    (root / "test_neg/data.json").write_bytes('{"rtol": 0.25, "model_name": "m"}\r\n'.encode("utf-8-sig"))
    assert open_suite(str(root)).load("test_neg").rtol == 0.25


def with_external_data(root, location):
    weights = numpy_helper.from_array(X, "x")
    onnx.external_data_helper.set_external_data(weights, location, offset=4)
    weights.ClearField("raw_data")
    write_case(
        make_case("t", [helper.make_node("Neg", ["x"], ["y"])], {}, {"y": -X}, 13, [weights]), root / "t"
    )
    for path in (root / "t/weights", root / "outside"):
        path.write_bytes(b"skip" + X.tobytes())


def test_external_data_is_loaded_from_the_cases_folder(root):
    with_external_data(root, "./weights")
    for path in (root, zipped(root)):
        assert numpy_helper.to_array(open_suite(str(path)).load("t").model.graph.initializer[0]).tolist() == [
            1,
            -2,
            3,
        ]


def test_a_git_lfs_pointer_is_not_the_data_of_a_tensor_that_it_would_fill(root):
    with_external_data(root, "weights")
    model = onnx.load(root / "t/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data.add(key="length", value=str(X.nbytes))
    (root / "t/model.onnx").write_bytes(model.SerializeToString())
    (root / "t/weights").write_bytes(LFS)
    for path in (root, zipped(root)):
        with pytest.raises(BadCaseError, match="git lfs pull"):
            open_suite(str(path)).load("t")


@pytest.mark.parametrize("location", ["../outside", "{root}/outside", "link"])
def test_external_data_stays_inside_the_cases_folder(root, location):
    with_external_data(root, location.format(root=root))
    (root / "t/link").symlink_to(root / "outside")
    with pytest.raises(BadCaseError, match="outside the case's folder"):
        open_suite(str(root)).load("t")


def test_graphs_nest_up_to_the_stated_limit(root):
    for depth in (30, 40):
        case = neg_case()
        graph = case.model.graph
        for _ in range(depth):
            graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
            graph.name = "branch"
        write_case(case, root / str(depth))
    suite = open_suite(str(root))
    assert suite.load("30").data_sets
    with pytest.raises(BadCaseError, match="nested over 30"):
        suite.load("40")


def test_a_file_over_the_limit_is_refused_unread(root):
    with (root / "test_neg" / INPUT).open("wb") as file:
        file.truncate(1 << 40)  # sparse, and more than any memory
    with pytest.raises(BadCaseError, match="over the limit of 2 GiB"):
        open_suite(str(root)).load("test_neg")


def test_an_archive_is_refused_if_too_large_or_with_a_member_outside(root, monkeypatch):
    with zipfile.ZipFile(root / "escape.zip", "w") as archive:
        archive.writestr("../test_x/model.onnx", "")
    with pytest.raises(UsageError, match="member outside"):
        open_suite(str(root / "escape.zip"))
    monkeypatch.setattr(trees, "MAX_ARCHIVE_BYTES", 10)
    with pytest.raises(UsageError, match="over the limit for an archive"):
        open_suite(zipped(root))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("matrx", "Did you mean matrix"),
        ("{root}:node", "holds no case"),
        ("{root}/test_neg/data.json", "not a readable"),
    ],
)
def test_what_is_no_suite_is_refused(root, spec, message):
    with pytest.raises(UsageError, match=message):
        open_suite(spec.format(root=root))
