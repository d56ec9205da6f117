import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from finn_steps import FinnStepsError, adapt_io
from finn_steps.boundary import adaptations
from finn_steps.cli import main
from tests.boundary.cases import FRAME, adapted, dims_of, fixed_point, net, passthrough
from tests.shapes.graphs import ops, parse, run

WIDTHS = {0x08: 8, 0x16: 16, 0x32: 32, 0x64: 64}
TYPES = {
    0x0216: "FLOAT16",
    0x0232: "FLOAT",
    0x0264: "DOUBLE",
    0x0508: "BOOL",
    0x0304: "INT8",
    0x0404: "UINT8",
}
for family, stem in ((0x000, "INT"), (0x100, "UINT"), (0x300, "INT"), (0x400, "UINT")):
    TYPES |= {family | code: f"{stem}{bits}" for code, bits in WIDTHS.items()}


@pytest.mark.parametrize(("code", "name"), TYPES.items())
def test_every_data_type(code, name):
    model = adapted(passthrough(), net(fixed_point(code, 0.0, 0)))
    x = np.ones((1, 3, 4, 5), onnx.helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    y = run(model, {"x": x})["y"]
    assert y.dtype == x.dtype and (y == x).all()


def test_fixed_point_is_dequantized_and_quantized():
    last = {"dims": [1, 4, 5, 3]}
    spec = net(fixed_point(0x0408, 0.5, -128) | last, fixed_point(0x0416, 0.25, -1000) | last)
    y = run(adapted(passthrough(), spec), {"x": FRAME})["y"]
    np.testing.assert_array_equal(y, (FRAME.astype(int) - 128) * 2 + 1000)


def test_a_port_that_carries_the_codes_already_is_not_scaled():
    model = passthrough(kind="uint8")
    assert adapted(model, net(fixed_point(0x0408, 0.5, -128))) == model
    with pytest.raises(FinnStepsError, match="model's own scale"):
        adapt_io(model, net(fixed_point(0x0416, 0.5, -128)))


@pytest.mark.parametrize(
    ("layout", "perm"),
    [
        ({"permute_order_to_src": [0, 3, 1, 2]}, (0, 2, 3, 1)),
        ({"permute_order_to_src": [0, 1, 2, 3]}, (0, 1, 2, 3)),
        ({"permute_order_to_src": []}, (0, 1, 2, 3)),
        ({"axis_format": "NSC", "src_axis_format": "NCS"}, (0, 2, 3, 1)),
        ({"axis_format": "NSC"}, (0, 2, 3, 1)),
        ({"axis_format": "NCS", "src_axis_format": "NSC"}, (0, 3, 1, 2)),
        ({"axis_format": "NSC", "src_axis_format": "NSC"}, (0, 1, 2, 3)),
        ({"axis_format": "NONTRIVIAL", "src_axis_format": "NONTRIVIAL"}, (0, 1, 2, 3)),
    ],
)
def test_the_stated_layout_decides_when_all_sides_are_equal(layout, perm):
    cube = {"dims": [1, 3, 3, 3]}
    model = adapted(passthrough("1,3,3,3"), net(cube | {"permute_order_to_src": []}, cube | layout))
    x = np.arange(27, dtype=np.float32).reshape(1, 3, 3, 3)
    np.testing.assert_array_equal(run(model, {"x": x})["y"], x.transpose(perm))


@pytest.mark.parametrize(
    ("declared", "dims", "expected"),
    [
        ("N,3,4,5", [1, 3, 4, 5], ["N", 3, 4, 5]),
        ("N,3,4,4", [1, 4, 4, 3], ["N", 4, 4, 3]),
        ("N,3,H,W", [1, 8, 8, 3], ["N", "H", "W", 3]),
        ("1,4,4,3", [1, 3, 4, 4], [1, 3, 4, 4]),
        ("8,1,16", [1, 8, 16], [1, 8, 16]),
        ("2,5", [5, 2], [5, 2]),
    ],
)
def test_older_files_have_only_dims(declared, dims, expected):
    model = adapted(passthrough(declared), net({"dims": dims}))
    assert dims_of(model.graph.input[0]) == dims_of(model.graph.output[0]) == expected


def renamed(x, y):
    model = passthrough()
    model.graph.input[0].name = model.graph.node[0].input[0] = x
    model.graph.output[0].name = model.graph.node[0].output[0] = y
    return model


def test_mangled_names_are_matched():
    model = adapted(renamed("input.1", "73"), net({"data_type": 0x0216}, names=("input_1", "_73")))
    assert ops(model) == ["Cast", "Identity", "Cast"]


def test_two_ports_with_one_mangled_name_are_refused():
    model = parse("(float[1,3,4,5] x, float[1,3,4,5] z) => (float[1,3,4,5] y) { y = Add(x, z) }")
    model.graph.node[0].input[:] = model.graph.input[0].name, model.graph.input[1].name = "a.b", "a/b"
    with pytest.raises(FinnStepsError, match="are both 'a_b'"):
        adapt_io(model, net({}, names=("a_b", "y")))


@pytest.mark.parametrize(
    ("declared", "spec", "said"),
    [
        ("1,3,3,3", net({"dims": [1, 3, 3, 3]}), "Say which is meant"),
        ("1,3,4,5", net({"dims": [1, 3, 20]}), "Input 'x': No permutation"),
        ("1,3,4,5", net({"permute_order_to_src": [0, 3, 1, 2]}), "does not turn"),
        ("1,3,4,5", net({"permute_order_to_src": [0, 1]}), "does not permute"),
        ("1,3,4,5", net({"axis_format": "NSC", "src_axis_format": "NCS"}), "does not turn"),
        ("1,3,4,5", net({}, names=("x", "out")), r"Output 'y': It is missing .* outputs \['out'\]"),
        ("1,3,4,5", net({"data_type": 0x0999}), "no QNN data type"),
        ("1,3,4,5", net({"dims": None}), "has no dims"),
        ("1,3,4,5", net({"data_type": 0x0408, "quant_params": [1]}), "quant_params"),
        ("1,3,4,5", net(fixed_point(0x0408, None, -128)), "finite numbers"),
        ("1,3,4,5", {"graph": {"tensors": []}}, "graph.tensors"),
    ],
)
def test_bad_files_are_explained(declared, spec, said):
    with pytest.raises(FinnStepsError, match=said):
        adapt_io(passthrough(declared), spec)


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "my.onnx modèls"
    folder.mkdir()
    onnx.save(passthrough(), folder / "m.onnx")
    (folder / "net.json").write_text(json.dumps(net({"data_type": 0x0108})))
    return folder / "m.onnx", folder / "net.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_command_takes_onnxruntimes_options_and_files_from_windows(files, encoding):
    model, spec = files
    content = json.loads(spec.read_text()) | {"converter_command": "C:\\Users\\José"}
    spec.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert main(["adapt-io", "--onnx_model", str(model), "-q", str(spec)]) == 0
    assert ops(onnx.load(model.with_name("m_add_trans.onnx"))) == ["Cast", "Identity", "Cast"]


def test_the_command_never_replaces_its_input_unasked(files):
    model, spec = files
    model = model.rename(model.with_suffix(".bin"))
    command, before = ["adapt-io", str(model), "--spec", str(spec)], model.read_bytes()
    assert (main(command), main([*command, "-o", str(model)]), main([*command, "-o", str(spec)])) == (0, 2, 2)
    assert model.read_bytes() == before
    assert main([*command, "-o", str(model), "--overwrite"]) == 0 and model.read_bytes() != before


def test_broken_json_leaves_no_output(files, capsys):
    model, spec = files
    spec.write_text('{"graph": \n}')
    assert main(["adapt-io", "-m", str(model), "--qnn_json", str(spec)]) == 2
    assert "line 2" in capsys.readouterr().err and len(list(model.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("stated", "perm"),
    [
        ({"axis_format": "NCHW", "src_axis_format": "NSC"}, (0, 3, 1, 2)),
        ({"axis_format": "NHWC", "src_axis_format": "NCS"}, (0, 2, 3, 1)),
        ({"axis_format": "nsc"}, (0, 2, 3, 1)),
        ({"axis_format": "NSC", "src_axis_format": "NHWC"}, ()),
        ({"axis_format": "NONTRIVIAL"}, ()),
    ],
)
def test_any_two_spellings_of_a_layout_settle_equal_dims(stated, perm):
    spec = net({"dims": [1, 3, 3, 3], "data_type": 0x0216, **stated})
    assert adaptations(adapted(passthrough("1,3,3,3"), spec))["x"].perm == perm


def test_an_unknown_axis_format_does_not_settle_equal_dims():
    with pytest.raises(FinnStepsError, match="permute_order_to_src"):
        adapt_io(passthrough("1,3,3,3"), net({"dims": [1, 3, 3, 3], "axis_format": "SIDEWAYS"}))


def test_a_scale_beside_a_bit_width_quantizes():
    encoding = {"bw_scale_offset": {"bitwidth": 8, "scale": 0.5, "offset": -3}}
    port = adaptations(adapted(passthrough(), net({"data_type": 0x0408, "quant_params": encoding})))["x"]
    assert (port.scale, port.zero_point) == ((0.5,), (3,))
