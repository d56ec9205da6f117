import onnx

from finn_steps.cli import main
from tests.legalize.models import assert_same, parse

SQUEEZE = "(float[1,4] x) => (float[4] y) <int64[1] a = {0}> { y = Squeeze<axes = [%d]>(x, a) }"


def saved(folder, axis=0):
    path = folder / "mein Modell ä.onnx"
    onnx.save(parse(13, SQUEEZE % axis), str(path))
    return path


def test_writes_beside_the_input_and_lists_the_changes(tmp_path, capsys):
    assert main(["legalize", str(saved(tmp_path)), "--opset", "17"]) == 0
    assert "has the attribute 'axes', which does not fit opset 13: dropped" in capsys.readouterr().out
    result = onnx.load(str(tmp_path / "mein Modell ä_opset17.onnx"))
    assert_same(result, parse(13, "(float[1,4] x) => (float[4] y) { y = Squeeze(x) }"))


def test_overwrites_its_input_only_when_asked(tmp_path, capsys):
    path = saved(tmp_path)
    before, command = path.read_bytes(), ["legalize", str(path), "-o", str(path)]
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert path.read_bytes() == before
    assert main([*command, "--overwrite"]) == 0
    assert onnx.load(str(path)).opset_import[0].version == 19


def test_a_refusal_is_one_line_and_leaves_no_file(tmp_path, capsys):
    path = saved(tmp_path, axis=1)
    assert main(["legalize", str(path)]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert list(tmp_path.iterdir()) == [path]
