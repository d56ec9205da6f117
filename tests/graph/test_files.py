import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from finn_steps import FinnStepsError
from finn_steps.graph import files
from finn_steps.graph.files import check_output_path, load_model, replacing, save_model, write_text
from tests.legalize.models import parse


def weighted(value=1.0):
    model = parse(13, "(float[600] x) => (float[600] y) { a = Add(x, w) y = Mul(a, v) }")
    for number, name in enumerate("wv"):
        weights = np.arange(600, dtype=np.float32) * value + number
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


@pytest.fixture
def external(tmp_path, monkeypatch):
    """A model saved as one above 2 GB is."""
    monkeypatch.setattr(files, "INLINE_LIMIT", 100)
    save_model(weighted(), tmp_path / "in" / "m.onnx")
    return tmp_path / "in" / "m.onnx"


def refusal(path):
    with pytest.raises(FinnStepsError) as caught:
        load_model(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b'{"a": 1}', "not an ONNX model"), (b"version https://git-lfs.github.com", "LFS")],
)
def test_other_files_are_refused(tmp_path, content, reason):
    (tmp_path / "m.onnx").write_bytes(content)
    assert reason in refusal(tmp_path / "m.onnx")


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "m.onnx")
    assert "folder" in refusal(tmp_path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = parse(13, "(float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        assert "cut short" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("a = Add(x, y) y = Relu(a)", "depends on its own output"),
        ("y = Add(x, ghost)", "reads 'ghost'"),
        ("y = Relu(x) y = Neg(x)", "already has a source"),
        ("a = Relu(x)", "Nothing writes the output 'y'"),
        ("y = If<then_branch = t () => (float[2] a) { a = Add(x, b) b = Neg(a) }>(x)", "its own output"),
    ],
)
def test_broken_wiring_is_refused(tmp_path, nodes, reason):
    model = parse(13, f"(float[2] x) => (float[2] y) {{ {nodes} }}")
    save_model(model, tmp_path / "m.onnx")
    assert reason in refusal(tmp_path / "m.onnx")
    assert load_model(tmp_path / "m.onnx", check=False) == model


def test_a_tensor_must_fill_its_shape(tmp_path):
    model = weighted()
    model.graph.initializer[0].dims[0] = 2**40
    save_model(model, tmp_path / "m.onnx")
    assert "'w' has 2400 bytes" in refusal(tmp_path / "m.onnx")


def test_external_data_round_trips_and_onnx_reads_it(external):
    assert sorted(path.name for path in external.parent.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert load_model(external) == weighted()
    assert onnx.load(str(external)).graph.initializer[1].raw_data == weighted().graph.initializer[1].raw_data


def test_saving_leaves_the_model_and_older_weights_alone(external):
    older = external.with_name("copy.onnx")
    older.write_bytes(external.read_bytes())
    model = weighted(2)
    for _ in range(2):
        save_model(model, external)
    assert load_model(external) == model == weighted(2)
    assert load_model(older) == weighted()
    assert len(list(external.parent.glob("*.data"))) == 2


@pytest.mark.parametrize(
    ("location", "reason"),
    [
        ("gone.data", "missing"),
        ("short.data", "cut short"),
        ("../outside.data", "outside the model's folder"),
        ("{root}/outside.data", "outside the model's folder"),
        ("link.data", "outside the model's folder"),
    ],
)
def test_bad_external_data_is_refused_by_name(external, tmp_path, location, reason):
    (tmp_path / "outside.data").write_bytes(bytes(10_000))
    external.with_name("short.data").write_bytes(bytes(10))
    external.with_name("link.data").symlink_to(tmp_path / "outside.data")
    model = onnx.load(str(external), load_external_data=False)
    model.graph.initializer[0].external_data[-1].value = location.format(root=tmp_path)
    external.write_bytes(model.SerializeToString())
    assert "tensor 'w'" in refusal(external) and reason in refusal(external)


def test_an_input_is_not_an_output(external, tmp_path):
    (tmp_path / "link.onnx").symlink_to(external)
    with pytest.raises(FinnStepsError, match="also an input"):
        check_output_path(tmp_path / "link.onnx", [external])
    check_output_path(tmp_path / "link.onnx", [external], overwrite=True)
    with pytest.raises(FinnStepsError, match="holds the weights"):
        check_output_path(external.with_name("m.onnx.data"), [external], overwrite=True)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.txt"
    write_text(path, "old ä")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text(encoding="utf-8") == "old ä"


def test_a_write_keeps_permissions(tmp_path):
    path = tmp_path / "private.txt"
    path.touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_unwritable_path_is_refused(tmp_path):
    write_text(tmp_path / "file", "")
    for path in (tmp_path, tmp_path / "file" / "below"):
        with pytest.raises(FinnStepsError, match="Cannot write"):
            write_text(path, "text")
