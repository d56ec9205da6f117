import json

import numpy as np
import onnx
import pytest

from finn_steps.cli import main
from tests.shapes.graphs import ops, parse, shape_of

CACHE = """(float[batch,seq,4] x, int64[1] stop) => (float[?,?,?] y) { y = Slice(x, zero, stop, one) }"""


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(CACHE, zero=[0], one=[1]), "my modèl.onnx", save_as_external_data=True, size_threshold=0)
    np.savez("in.npz", x=np.zeros((5, 6, 4)), stop=[2])
    np.save("x.npy", np.zeros((5, 6, 4)))
    return "my modèl.onnx"


@pytest.mark.parametrize(
    "pins",
    [
        "--shape x=1,6,4 --value stop=2",
        "--shape x=1x6x4 --value stop=[2]",
        "--shape x=(1,6,4) --shape stop=(1,) --value stop=2",
        "--shape seq=6 --value stop=in.npz",
        "--shapes [[1,6,4],[1]] --value stop=2",
        '--shapes {"seq":6} --value stop=2',
        "--shape x=in.npz --value stop=2",
        "--input in.npz --value stop=2",
        "--input x.npy --value stop=2",
    ],
)
def test_pins_give_a_fixed_model(saved, pins, capsys):
    assert main(["check", saved, *pins.split(), "-o", "fixed.onnx"]) == 0
    assert shape_of(onnx.load("fixed.onnx"), "y") == (1, 2, 4)
    assert "output 'y': [1, 2, 4]" in capsys.readouterr().out


def test_all_problems_are_listed_and_nothing_is_written(saved, tmp_path, capsys):
    assert main(["check", saved, "--json", "-o", "fixed.onnx"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [(p["kind"], p["inputs"]) for p in report["problems"]] == [
        ("open-dimension", ["x"]),
        ("value-dependent", ["stop"]),
    ]
    assert not report["ok"] and not (tmp_path / "fixed.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--shape x=one", "Cannot read 'one'"),
        ("--shape seq=6 --shape seq=7", "conflicting pins 6 and 7"),
        ("--value 3", "names no input"),
        ("--input in.npz -o in.npz", "also an input"),
        ("--value stop=in.npz -o in.npz", "also an input"),
    ],
)
def test_bad_usage_exits_with_2(saved, arguments, said, capsys):
    assert main(["check", saved, *arguments.split()]) == 2
    assert said in capsys.readouterr().err


def test_the_model_is_replaced_only_when_asked(saved):
    command = ["check", saved, "--shape", "seq=6", "--value", "stop=2", "-o", saved]
    assert main(command) == 2 and shape_of(onnx.load(saved), "y") is None
    assert main([*command, "--overwrite"]) == 0 and shape_of(onnx.load(saved), "y") == (1, 2, 4)


@pytest.mark.parametrize(("axes", "repairable"), [("", True), (", other", False)])
def test_an_opset_fault_hides_no_shape_problem(tmp_path, capsys, axes, repairable):
    text = f"""(float[1,4,1] x) => (float[] y, float[] z) {{
        y = Squeeze <axes = [0]> (x{axes})  t = Squeeze <axes = [2]> (x)  z = Reshape(t, five)
    }}"""
    onnx.save(parse(text, five=[5], other=[2]), tmp_path / "m.onnx")
    assert main(["check", str(tmp_path / "m.onnx"), "--json"]) == 1
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [(p["kind"], p["node"], p["repairable"]) for p in problems] == [
        ("opset", "y_node", repairable),
        ("opset", "t_node", True),
        ("mismatch", "z_node", False),
    ]


def test_opset_faults_fail_the_check_but_are_repaired_on_writing(tmp_path):
    source, output = str(tmp_path / "m.onnx"), str(tmp_path / "out.onnx")
    onnx.save(parse("(float[1,4] x) => (float[4] y) { y = Squeeze <axes = [0]> (x) }"), source)
    assert (main(["check", source]), main(["check", source, "-o", output]), main(["check", output])) == (
        1,
        0,
        0,
    )
    assert ops(onnx.load(output)) == ["Squeeze"]
