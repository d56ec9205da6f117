"""The lowering's steps among the host's own, judged by the host's own executor."""

import numpy as np
import pytest

import finn_steps
from finn_steps.graph.annotations import datatypes
from finn_steps.graph.order import keep_only
from tests.lower import test_attention, test_layers, test_norms
from tests.lower.graphs import Graph, hardware, software
from tests.models import Spec, export

pytestmark = pytest.mark.host
PART = "xcu55c-fsvh2892-2L-e"


def config(folder):
    from finn.builder.build_dataflow_config import DataflowBuildConfig

    return DataflowBuildConfig(
        output_dir=str(folder),
        synth_clk_period_ns=10.0,
        fpga_part=PART,
        generate_outputs=[],
        standalone_thresholds=True,
    )


def by_host(model, samples, count=2):
    from finn.core.onnx_exec import execute_onnx

    def run(number):
        feed = {
            port.name: array[number].reshape(model.get_tensor_shape(port.name))
            for port, array in zip(model.graph.input, samples.values())
        }
        return execute_onnx(model, feed)[model.graph.output[0].name].ravel()

    return np.array([run(number) for number in range(count)])


def with_attention(mask):
    g = Graph()
    return g, g.attention(g.quantized_input((1, 5, 8)), scores=lambda s: mask(g, s))


def with_norm(name):
    g = Graph()
    return g, g.op("ReduceMean", test_norms.NORMS[name](g, test_norms.residual(g)), [1])


def with_patches():
    g = Graph()
    return g, g.op(
        "Conv", g.quantized_input((1, 2, 6, 5)), g.weights(3, 2, 3, 2), pads=[1, 0, 2, 1], strides=[2, 1]
    )


def with_tokens():
    g = Graph()
    ids = g.input((1, 5), g.rng.integers(0, 9, (24, 1, 5)))
    return g, g.op("Add", *(g.op("Gather", g.quant(g.normal(9, 4)), ids) for _ in range(2)))


GRAPHS = {
    **{name: lambda name=name: test_layers.routed(name) for name in test_layers.ROUTES},
    **{name: lambda mask=mask: with_attention(mask) for name, mask in test_attention.PADDING.items()},
    "rms": lambda: with_norm("rms"),
    "patches": with_patches,
    "tokens": with_tokens,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_host_agrees_with_our_types_shapes_and_results(name):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.infer_datatypes import InferDataTypes
    from qonnx.transformation.infer_shapes import InferShapes

    finn_steps.host.require_nodes(["Reshape"])
    g, output = GRAPHS[name]()
    lowered = g.lowered(output)
    inferred = ModelWrapper(lowered).transform(InferShapes()).transform(InferDataTypes())
    streams = [t for node in lowered.graph.node if node.op_type in hardware(lowered) for t in node.output]
    ours, theirs = datatypes(lowered.graph), datatypes(inferred.graph)
    assert [theirs.get(t, "FLOAT32") for t in streams] == [ours.get(t, "FLOAT32") for t in streams]
    expected = finn_steps.execute(g.model(output), g.samples)[output][:2]
    np.testing.assert_allclose(by_host(inferred, g.samples), expected.reshape(2, -1), atol=2e-5)


def test_layer_norm_stays_hls_on_a_versal_part_because_the_rtl_has_no_epsilon():
    finn_steps.host.require_nodes(["LayerNorm"])
    from finn.transformation.fpgadataflow.specialize_layers import SpecializeLayers
    from qonnx.core.modelwrapper import ModelWrapper

    g, output = with_norm("rms")
    model = ModelWrapper(g.lowered(output)).transform(SpecializeLayers("xcvc1902-vsva2197-2MP-e-S"))
    assert [n.op_type for n in model.graph.node if "Norm" in n.op_type] == ["LayerNorm_hls"]


@pytest.mark.parametrize(
    "spec",
    [
        Spec(seed=1, mask="causal"),
        Spec(seed=2, attention="split", quantized_scores=True, heads=2),
        Spec(seed=3, attention="reshape", scale_on="scores", kv_heads=1),
    ],
    ids=lambda spec: spec.attention,
)
def test_attention_alone_after_the_hosts_streamlining(spec, tmp_path):
    from finn.transformation.qonnx.convert_qonnx_to_finn import ConvertQONNXtoFINN
    from finn.transformation.streamline.absorb import AbsorbSignBiasIntoMultiThreshold
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.infer_datatypes import InferDataTypes
    from qonnx.util.cleanup import cleanup_model

    case, cfg = export(spec), config(tmp_path)
    model = cleanup_model(ModelWrapper(finn_steps.fix_shapes(finn_steps.legalize(case.model))))
    for transformation in (ConvertQONNXtoFINN(), AbsorbSignBiasIntoMultiThreshold(), InferDataTypes()):
        model = model.transform(transformation)
    for node in model.get_nodes_by_op_type("MultiThreshold"):
        # The host carries a rank-4 layout on to rank-3 tensors, and then cannot run its own graph.
        keep_only(node.attribute, lambda attribute: attribute.name != "data_layout")
    expected = by_host(model, case.inputs)
    weight_products = sum(
        model.get_initializer(n.input[1]) is not None for n in model.get_nodes_by_op_type("MatMul")
    )

    fused = finn_steps.step_convert_attention_to_hw(model, cfg)
    assert hardware(fused.model)["ScaledDotProductAttention"] == spec.heads
    assert "Softmax" not in software(fused.model)
    assert software(fused.model).count("MatMul") == weight_products
    np.testing.assert_allclose(by_host(fused, case.inputs), expected, atol=1e-5)

    done = finn_steps.step_convert_layers_to_hw(fused, cfg)
    assert "MatMul" not in software(done.model)
    assert "Shuffle" not in hardware(done.model)
    np.testing.assert_allclose(by_host(done, case.inputs), expected, atol=1e-5)
