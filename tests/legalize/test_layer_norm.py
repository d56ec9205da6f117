"""Run these on onnxruntime 1.16.3 too: there, the float16 model loads only once it is legalized."""

import numpy as np
import onnxruntime as ort
import pytest

from tests.legalize.models import converted, ops, parse, random_feed, run


def layer_norm(opset, dtype):
    ports = f"({dtype}[4,64] x, {dtype}[64] s, {dtype}[64] b) => ({dtype}[4,64] y)"
    return parse(opset, f"{ports} {{ y = LayerNormalization(x, s, b) }}")


@pytest.mark.parametrize(("opset", "target"), [(18, 18), (19, 19), (17, 19), (19, 13)])
@pytest.mark.parametrize("magnitude", [1, 3000])  # the square of 256 already overflows float16
def test_float16_loads_and_is_right(opset, target, magnitude):
    model = layer_norm(opset, "float16")
    feed = random_feed(model)
    feed["x"] *= magnitude
    x, scale, bias = (feed[name].astype(np.float64) for name in "xsb")
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    (result,) = run(converted(model, target), feed)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, expected, rtol=2**-9, atol=2**-7 if target < 17 else 1e-5)


@pytest.mark.skipif(
    not ort.__version__.startswith(("1.15.", "1.16.")), reason="needs onnxruntime 1.15 or 1.16"
)
@pytest.mark.parametrize("opset", [18, 19])
def test_float16_does_not_load_as_exported(opset):
    model = layer_norm(opset, "float16")
    with pytest.raises(Exception, match="Unrecognized attribute: axes for operator ReduceMean"):
        run(model, random_feed(model))


def test_float32_stays_one_node():
    assert ops(converted(layer_norm(17, "float"), 19)) == ["LayerNormalization"]
