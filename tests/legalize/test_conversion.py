"""Valid models compute the same at every opset that can say it, and are refused by name at the others."""

import numpy as np
import pytest
from onnx import defs

from finn_steps import FinnStepsError, legalize
from finn_steps.legalize.rules import DOWN, UP
from finn_steps.legalize.signatures import NEWEST_OPSET, history
from tests.legalize.models import NEWEST, assert_computes, assert_same, converted, ops, parse, random_feed

CUBE, IMAGE = "float[2,3,4] x", "float[1,2,4,6] x"
STATISTICS = "float[3] s, float[3] b, float[3] m"
SCAN_BODY = "body = b (float[4] s, float[4] e) => (float[4] t, float[4] o) { t = Add(s, e) o = Neg(t) }"
ROIS = "float[1,4] r = {0, 0, 3, 2}, int64[1] i = {0}"
RESIZE = 'coordinate_transformation_mode = "asymmetric"'

# written at, lowest opset that can say it, inputs, rank of y or outputs, constants, nodes
CASES = [
    (7, 7, CUBE, 3, "", "y = Softmax(x)"),
    (11, 7, "float[N,3,4] x", 3, "", "y = LogSoftmax<axis = -2>(x)"),
    (11, 7, CUBE, 3, "", "y = Hardmax<axis = 0>(x)"),
    (13, 7, CUBE, 3, "", "y = Softmax<axis = 0>(x)"),
    (13, 7, CUBE, 3, "", "y = Softmax(x)"),
    (7, 7, CUBE, 3, "", "y = Clip<max = 0.5>(x)"),
    (13, 7, CUBE, 3, "float a = {2}, float b = {1}", "y = Clip(x, a, b)"),
    (7, 7, "double[2,3] x", "double[?,?] y", "", "y = Pad<pads = [0, 1, 2, 0], value = 1.5>(x)"),
    (18, 7, CUBE, 3, "int64[2] p = {1, 2}, int64[1] a = {-2}, float v = {3}", "y = Pad(x, p, v, a)"),
    (19, 19, CUBE, 3, "int64[6] p = {0, 1, 0, 0, 0, 0}", 'y = Pad<mode = "wrap">(x, p)'),
    (9, 7, CUBE, 3, "", "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
    (13, 7, CUBE, 3, "int64[1] s = {1}, int64[1] e = {3}, int64[1] a = {-1}", "y = Slice(x, s, e, a, s)"),
    (13, 10, CUBE, 3, "int64[1] s = {2}, int64[1] e = {4}", "y = Slice(x, s, e, s, s)"),
    (9, 7, CUBE, 3, "", "y, i = TopK<k = 2, axis = 1>(x)"),
    (11, 11, CUBE, 3, "int64[1] k = {2}", "y, i = TopK<largest = 0>(x, k)"),
    (11, 7, CUBE, 3, "", "u = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0, -1]>(u)"),
    (13, 7, CUBE, 4, "int32[1] c = {1}", "n = Neg(c) a = Cast<to = 7>(n) y = Unsqueeze(x, a)"),
    (11, 7, CUBE, 2, "", "y = ReduceMean<axes = [-2], keepdims = 0>(x)"),
    (18, 7, CUBE, 3, "int64[0] a = {}", "y = ReduceSum<noop_with_empty_axes = 1>(x, a)"),
    (18, 7, CUBE, 3, "int64[1] a = {1}", "y = ReduceL2<noop_with_empty_axes = 1>(x, a)"),
    (11, 7, CUBE, 3, "", "a, y = Split<axis = -1>(x)"),
    (11, 7, CUBE, 3, "", "a, y = Split<axis = 1, split = [1, 2]>(x)"),
    (18, 7, CUBE, 3, "", "a, y = Split<axis = 1, num_outputs = 2>(x)"),
    (18, 13, "float[N] x", 1, "", "a, y = Split<num_outputs = 2>(x)"),
    (14, 7, CUBE, 1, "int64[1] s = {-1}", "y = Reshape<allowzero = 1>(x, s)"),
    (15, 7, CUBE, "int64[?] y", "", "y = Shape<start = 1, end = -1>(x)"),
    (13, 7, "float[N,3] x", 2, "int64[2] i = {-1, 0}", "g = Gather<axis = -1>(x, i) y = Gather(g, i)"),
    (9, 9, "float[3] x, float[1] u", 1, "int64[1] i = {1}", "y = Scatter(x, i, u)"),
    (16, 16, "float[3] x", 1, "int64[3] i = {1, 1, 0}", 'y = ScatterElements<reduction = "add">(x, i, x)'),
    (18, 18, "float[3] x", 1, "int64[3] i = {1, 1, 0}", 'y = ScatterElements<reduction = "max">(x, i, x)'),
    (11, 7, "float[2,2] x", 2, "", "y = Gemm(x, x)"),
    (8, 7, CUBE + ", float[3,1] z", 3, "", "y = Max(z, x)"),
    (12, 7, CUBE, 3, "", "e = Constant<value_int = 2>() y = Pow(x, e)"),
    (7, 7, CUBE, 3, "", "y = Dropout<ratio = 0.25>(x)"),
    (13, 8, CUBE, "bool[?,?,?] y", "float r = {0}, bool t = {1}", "d, y = Dropout(x, r, t)"),
    (7, 7, IMAGE, 4, "", "y = Upsample<scales = [1.0, 1.0, 1.5, 2.0]>(x)"),
    (9, 7, IMAGE, 4, "float[4] s = {1, 1, 2, 2.5}", 'y = Upsample<mode = "linear">(x, s)'),
    (10, 10, IMAGE, 4, "float[4] s = {1, 1, 0.6, 1.7}", "y = Resize(x, s)"),
    (10, 10, IMAGE, 4, "float[4] c = {1, 1, 0.6, 1.7}", "s = Abs(c) y = Resize(x, s)"),
    (18, 7, IMAGE, 4, "int64[2] s = {12, 12}", "y = Resize<axes = [2, 3]>(x, , , s)"),
    (13, 11, IMAGE, 4, "float[4] s = {1, 1, 2, 2}", 'y = Resize<mode = "linear">(x, , s)'),
    (13, 10, IMAGE, 4, "float[4] s = {1, 1, 0.5, 2}", f'y = Resize<mode = "linear", {RESIZE}>(x, , s)'),
    (10, 10, IMAGE, 4, ROIS, "y = RoiAlign<output_height = 2>(x, r, i)"),
    (16, 16, IMAGE, 4, ROIS, "y = RoiAlign<output_height = 2>(x, r, i)"),
    (16, 16, IMAGE + ", float[1,3,3,2] g", 4, "", 'y = GridSample<mode = "bicubic">(x, g)'),
    (20, 16, IMAGE + ", float[1,3,3,2] g", 4, "", "y = GridSample(x, g)"),
    (17, 17, "float[1,4,8,1] x", 4, "", "y = DFT(x)"),
    (20, 17, "float[1,4,8,1] x", 4, "", "y = DFT(x)"),
    (19, 7, IMAGE, 4, "", "y = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(x)"),
    (12, 10, IMAGE, 4, "", "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)"),
    (12, 7, IMAGE, 4, "", "y, unused = MaxPool<kernel_shape = [2, 2]>(x)"),
    (22, 7, IMAGE, "float[1,2,2,3] y", "", "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"),
    (14, 7, f"{CUBE}, {STATISTICS}", 3, "", "v = Abs(m) y = BatchNormalization(x, s, b, m, v)"),
    (7, 7, f"{CUBE}, float[3,4] p", 3, "", "v = Abs(p) y = BatchNormalization<spatial = 0>(x, p, p, p, v)"),
    (13, 10, CUBE, 3, "float s = {0.1}", "q = QuantizeLinear(x, s) y = DequantizeLinear<axis = 0>(q, s)"),
    (13, 13, CUBE, "uint8[?,?,?] y", "float[3] s = {0.1, 0.2, 0.3}", "y = QuantizeLinear(x, s)"),
    (21, 10, CUBE, "int8[?,?,?] y", "float s = {0.1}", "y = QuantizeLinear<output_dtype = 3>(x, s)"),
    (14, 14, "int32[4] x", "int32[4] y", "", "y = Relu(x)"),
    (8, 8, "float[2,4] s0, float[2,3,4] x", 3, "", f"f, y = Scan<num_scan_inputs=1, {SCAN_BODY}>(_, s0, x)"),
    (11, 8, "float[4] s0, float[3,4] x", 2, "",
     f"f, y = Scan<num_scan_inputs=1, scan_input_axes=[-2], scan_input_directions=[1], {SCAN_BODY}>(s0, x)"),
    (20, 9, CUBE, 3, "", "y = Gelu(x)"),
    (20, 7, CUBE, 3, "", 'y = Gelu<approximate = "tanh">(x)'),
    (24, 7, CUBE, 3, "", "y = Swish<alpha = 1.5>(x)"),
    (18, 7, CUBE, 3, "", "h = HardSwish(x) y = Mish(h)"),
    (15, 7, CUBE + ", int32[4] z", 1, "", "y = CastLike(z, x)"),
    (14, 9, CUBE, 3, "int64 k = {1}", "u = Trilu(x, k) y = Trilu<upper = 0>(u, k)"),
    (17, 7, CUBE + ", float[3,4] s", "float[?,?,?] y, float[?,?,?] m, float[?,?,?] d", "",
     "y, m, d = LayerNormalization<axis = 1, epsilon = 0.1>(x, s, s)"),
    (23, 7, CUBE + ", float[4] s", 3, "", "y = RMSNormalization(x, s)"),
    (21, 7, "float[2,6,3] x, float[6] s, float[6] b", 3, "", "y = GroupNormalization<num_groups=2>(x, s, b)"),
    (23, 11, "float[1,2,4,6] x, float[1,2,4,6] v", 4, "", "y = Attention<is_causal = 1>(x, x, v)"),
    (12, 12, "float[2,2] x", 2, "", 'y = Einsum<equation = "ij,jk->ik">(x, x)'),
]  # fmt: skip


def case_model(opset, inputs, outputs, constants, nodes):
    if isinstance(outputs, int):
        outputs = f"float[{','.join('?' * outputs)}] y"
    return parse(opset, f"({inputs}) => ({outputs}) {f'<{constants}>' if constants else ''} {{ {nodes} }}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[-1][:50]}")
def test_same_outputs_at_every_opset(case):
    opset, lowest, *parts = case
    model = case_model(opset, *parts)
    for target in range(7, lowest):
        with pytest.raises(FinnStepsError, match=f"node that writes .* cannot be written at opset {target}"):
            legalize(model, target)
    newest = min(NEWEST, 21) if "RoiAlign" in parts[-1] else NEWEST  # onnxruntime has no later kernel
    for target in range(lowest, newest + 1):
        assert_same(converted(model, target), model)
    assert_same(converted(legalize(model, lowest), newest), model)
    converted(model, NEWEST_OPSET)


@pytest.mark.parametrize("channels", ["6", "C"])
@pytest.mark.parametrize("target", sorted({13, 18, NEWEST}))
def test_group_norm_with_a_scale_per_group(channels, target):
    inputs = f"float[2,{channels},3] x, float[2] s, float[2] b"
    model = case_model(18, inputs, 3, "", "y = GroupNormalization<num_groups = 2>(x, s, b)")
    feed = random_feed(model) | {"x": np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)}
    groups = feed["x"].reshape(2, 2, -1)
    normal = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    expected = normal * feed["s"][:, None] + feed["b"][:, None]
    assert_computes(converted(model, target), feed, [expected.reshape(2, 6, 3)])


def test_softmax_stays_one_node_after_a_reshape_of_known_rank():
    nodes = "r = Reshape(x, s) y = Softmax<axis = 2>(r)"
    assert ops(converted(case_model(11, CUBE + ", int64[3] s", 3, "", nodes), 19)) == ["Reshape", "Softmax"]


def test_random_dropout_is_not_turned_off():
    model = case_model(13, CUBE, 3, "float r = {0.5}, bool t = {1}", "y = Dropout(x, r, t)")
    with pytest.raises(FinnStepsError, match="drops values at random"):
        legalize(model, 11)


def test_a_shared_constant_stays_and_a_spare_one_goes():
    nodes = "u = Unsqueeze(x, a) v = Squeeze(u, b) y = Gather(v, a)"
    model = case_model(13, CUBE, 3, "int64[1] a = {1}, int64[1] b = {1}", nodes)
    result = converted(model, 11)
    assert [tensor.name for tensor in result.graph.initializer] == ["a"]
    assert_same(result, model)


def test_every_rule_belongs_to_a_version_that_exists():
    for op, opset in {*UP, *DOWN}:
        assert opset > NEWEST_OPSET or (op, opset) in {(s.op, s.since) for s in history(op)}


def test_every_attribute_that_a_version_drops_has_a_way_up():
    for op in {schema.name for schema in defs.get_all_schemas() if not schema.domain}:
        for old, new in zip(history(op), history(op)[1:]):
            lost = [name for name in old.attributes.keys() - new.attributes if new.position_of(name) is None]
            assert not lost or (new.op, new.since) in UP, (op, lost)
