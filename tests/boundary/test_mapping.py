import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from finn_steps import FinnStepsError, adapt_io, fix_shapes
from finn_steps.graph.annotations import DATATYPE_KEY, annotate, datatypes
from tests.boundary.cases import FRAME, adapted, dims_of, passthrough
from tests.shapes.graphs import RandomGraph, ops, parse, run

PLANAR = FRAME.transpose(0, 3, 1, 2).astype(np.float32)


@pytest.mark.parametrize(
    "placement",
    [
        {"layout": "NHWC"},
        {"layout": "channels_last"},
        {"layout": "nhwc", "model_layout": "NCHW"},
        {"perm": [0, 2, 3, 1]},
        {"dims": [1, 4, 5, 3]},
    ],
)
def test_uint8_frames_with_their_channels_last(placement):
    model = adapted(passthrough("N,3,4,5"), {"x": {"dtype": "uint8", **placement}, "y": {}})
    assert ops(model) == ["Cast", "Transpose", "Identity"] and dims_of(model.graph.input[0]) == ["N", 4, 5, 3]
    assert datatypes(model.graph) == {"x": "UINT8"}
    np.testing.assert_array_equal(run(model, {"x": FRAME})["y"], PLANAR)


def test_ports_that_match_change_nothing():
    assert adapted(passthrough(), {"*": {"dtype": np.float32, "layout": "NCHW"}}) == passthrough()


def test_scales_and_zero_points_per_channel_normalize_an_image():
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    port = {"dtype": "uint8", "layout": "NHWC", "scale": 1 / (255 * deviation), "zero_point": 255 * mean}
    model = adapted(fix_shapes(passthrough()), {"x": port, "*": None})
    expected = ((FRAME / 255 - mean) / deviation).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(run(model, {"x": FRAME})["y"], expected, atol=1e-6)
    np.testing.assert_allclose(execute_onnx(ModelWrapper(model), {"x": FRAME})["y"], expected, atol=1e-6)


@pytest.mark.parametrize("opset", [7, 10, 13, 19])
@pytest.mark.parametrize(
    ("dtype", "zero_point", "codes"),
    [
        ("uint8", 3, [0, 1, 3, 5, 5, 255]),
        ("int4", 0, [-8, -2, 0, 2, 2, 7]),
        ("int16", -1, [-32768, -3, -1, 1, 1, 32767]),
        ("uint32", 2**31, [0, 2**31 - 2, 2**31, 2**31 + 2, 2**31 + 2, 2**32 - 1]),
        ("int64", 0, [-(2**63), -2, 0, 2, 2, 2**63 - 1024]),
    ],
)
def test_an_output_rounds_half_to_even_and_saturates(opset, dtype, zero_point, codes):
    spec = {"x": {}, "y": {"dtype": dtype, "scale": 0.5, "zero_point": zero_point}}
    x = np.array([-1e30, -0.75, 0.25, 0.75, 1.25, 1e30], np.float32)
    assert run(adapted(passthrough("6", opset=opset), spec), {"x": x})["y"].tolist() == codes


def test_outputs_read_inside_and_ports_captured_by_subgraphs_keep_their_values():
    text = """(float[2,3] x, bool flag) => (float[2,3] y, float[2,3] z) {
        y = Add(x, x_original)
        z = If (flag) <then_branch = a () => (float[2,3] t) { t = Mul(x, y) },
                       else_branch = b () => (float[2,3] e) { e = Neg(y) }>
    }"""
    model = parse(text, x_original=0.25)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x_original", onnx.TensorProto.FLOAT, []))
    turned = {"dtype": "int8", "perm": [1, 0]}
    result = adapted(model, {"x": turned, "y": turned, "*": {}})
    x = np.arange(6, dtype=np.int8).reshape(2, 3)
    got = run(result, {"x": x.T, "flag": np.array(True)})
    np.testing.assert_array_equal(got["y"], x.T)
    np.testing.assert_array_equal(got["z"], x * (x + 0.25))


def test_outputs_that_no_node_writes():
    model = parse("(float[2] x) => (float[2] x, float[2] c, float[2] y) { y = Add(x, c) }", c=[1.0, 2.0])
    got = run(adapted(model, {"*": "int8"}), {"x": np.array([3, 4], np.int8)})
    assert {name: value.tolist() for name, value in got.items()} == {"x": [3, 4], "c": [1, 2], "y": [4, 6]}


def test_notes_stay_with_the_models_own_tensor():
    model = passthrough("1,4,5,3")
    annotate(model.graph, "x", DATATYPE_KEY, "UINT4")
    result = adapted(model, {"x": {"dtype": "int16", "layout": "NCHW", "model_layout": "NHWC"}, "y": {}})
    assert datatypes(result.graph) == {"x": "INT16", "x_original": "UINT4"}
    assert dims_of(result.graph.input[0]) == [1, 3, 4, 5]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_outputs(seed):
    case, rng = RandomGraph(seed), np.random.default_rng(seed)
    perms = {name: rng.permutation(len(case.shapes[name])).tolist() for name in ("a", "b", *case.outputs)}
    codes = {name: rng.integers(0, 256, x.shape, np.uint8) for name, x in case.feed.items()}
    spec = {
        name: {"dtype": "uint8", "scale": 1 / 64, "zero_point": 100, "perm": perms[name]} for name in codes
    }
    spec |= {name: {"dtype": "int16", "scale": 1 / 256, "perm": perms[name]} for name in case.outputs}
    before = run(case.model, {name: (x.astype(np.float32) - 100) / 64 for name, x in codes.items()})
    after = run(adapted(case.model, spec), {name: x.transpose(perms[name]) for name, x in codes.items()})
    for name, expected in before.items():
        np.testing.assert_allclose(after[name] / 256, expected.transpose(perms[name]), atol=0.5 / 256 + 1e-6)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"x": "uint8"}, "Output 'y': It is missing from the spec"),
        ({"image": {}, "*": {}}, "'image', which is no port of the model. Its ports are 'x', 'y'"),
        ({"*": "byte"}, "'byte' is no element type"),
        ({"*": {"type": "uint8"}}, "no key 'type'"),
        ({"*": {"layout": "NHW"}}, "no layout of 4 axes"),
        ({"*": {"layout": "NHWC", "model_layout": "NCTF"}}, "different axes"),
        ({"*": {"perm": [0, 1, 1, 2]}}, "no permutation of 4 axes"),
        (
            {"*": {"dims": [1, 4, 5, 6]}},
            r"No permutation turns the model's \[1, 3, 4, 5\] into the dims \[1, 4, 5, 6\]",
        ),
        ({"*": {"dims": [1, 5, 4, 3], "layout": "NHWC"}}, "does not turn"),
        ({"*": {"scale": 0.5}}, "needs an integer dtype"),
        ({"*": {"dtype": "int8", "scale": 0}}, "above 0"),
        ({"*": {"dtype": "int8", "scale": float("nan")}}, "finite numbers"),
        ({"*": {"dtype": "int8", "scale": "0,5"}}, "finite numbers"),
        ({"*": {"dtype": "int8", "scale": [1, 2]}}, "Give axis"),
        ({"*": {"dtype": "int8", "scale": [1, 2], "axis": 1}}, "has 3 entries, but there are 2"),
        ({"*": {"dtype": "int8", "scale": 1, "zero_point": 0.5}}, "must be whole"),
        ({"*": {"dtype": "int8", "scale": None, "zero_point": 3}}, "without a scale"),
        (["x"], "must map"),
    ],
)
def test_bad_specs_are_explained(spec, said):
    with pytest.raises(FinnStepsError, match=said):
        adapt_io(passthrough(), spec)


def test_a_port_is_adapted_only_once():
    with pytest.raises(FinnStepsError, match="adapted already"):
        adapt_io(adapt_io(passthrough(), {"*": "uint8"}), {"*": "int8"})
