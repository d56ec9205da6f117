"""The step, judged by FINN's own executor and verification."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from qonnx.core.datatype import DataType
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_shapes import InferShapes

from finn_steps import step_legalize_opset
from finn_steps.graph.nodes import HARDWARE_DOMAIN, attributes
from tests.legalize.models import assert_same, parse, random_feed, run

SAMPLES = np.random.default_rng(0).integers(-8, 8, (3, 4, 6)).astype(np.float32)
THRESHOLDS = np.tile(np.float32([-2, 0, 3]), (6, 1))


def squeezed_model():
    """A hardware node between the Squeeze and Unsqueeze that FINN+'s own transformation writes."""
    from finn.transformation.squeeze import Squeeze

    node = helper.make_node(
        "Thresholding", ["x", "t"], ["y"], domain=HARDWARE_DOMAIN, backend="fpgadataflow", NumChannels=6,
        numSteps=3, inputDataType="INT4", weightDataType="INT4", outputDataType="UINT2", numInputVectors=[4],
        PE=1,
    )  # fmt: skip
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4, 6]) for name in "xy")
    graph = helper.make_graph([node], "g", [x], [y])
    model = ModelWrapper(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]))
    model.set_initializer("t", THRESHOLDS)
    for name in "xt":
        model.set_tensor_datatype(name, DataType["INT4"])
    return model.transform(Squeeze())


def build(folder, steps):
    """Partition the model with the given steps. Returns the hardware part and the configuration."""
    from finn.builder.build_dataflow import resolve_build_steps
    from finn.builder.build_dataflow_config import DataflowBuildConfig

    np.save(folder / "input.npy", SAMPLES)
    np.save(folder / "expected.npy", (SAMPLES[..., None] >= THRESHOLDS).sum(-1).astype(np.float32))
    (folder / "intermediate_models").mkdir()
    cfg = DataflowBuildConfig(
        output_dir=str(folder), synth_clk_period_ns=10.0, generate_outputs=[], steps=steps, verify_steps=[],
        verify_input_npy=str(folder / "input.npy"), verify_expected_output_npy=str(folder / "expected.npy"),
    )  # fmt: skip
    model = squeezed_model()
    for step in resolve_build_steps(cfg):
        model = step(model, cfg)
    return model, cfg


@pytest.mark.host
def test_finn_cannot_run_a_squeeze_with_both_forms(tmp_path):
    from finn.util.execution import execute_parent

    child, _ = build(tmp_path, ["step_create_dataflow_partition"])
    child.save(str(tmp_path / "child.onnx"))
    with pytest.raises(Exception, match="Unrecognized attribute: axes for operator Squeeze"):
        execute_parent(
            tmp_path / "intermediate_models/dataflow_parent.onnx", tmp_path / "child.onnx", SAMPLES[:1]
        )


@pytest.mark.host
@pytest.mark.parametrize("position", [0, 1], ids=["before partitioning", "after partitioning"])
def test_finn_verifies_it_once_the_step_is_listed(tmp_path, position):
    from finn.builder.build_dataflow_steps import verify_step

    steps = ["step_create_dataflow_partition"]
    steps.insert(position, step_legalize_opset)
    verify_step(*build(tmp_path, steps), "partitioned", need_parent=True)
    verdicts = [path.stem.split("_")[-1] for path in tmp_path.glob("verification_output/*.np[yz]")]
    assert verdicts == ["SUCCESS"] * len(SAMPLES)


def test_the_hosts_executor_runs_the_result():
    nodes = "s = Softmax(x) c = Clip<min = 0.01, max = 0.5>(s) y = ReduceMean<axes = [1]>(c)"
    model = parse(10, f"(float[2,3,4] x) => (float[2,1,4] y) {{ {nodes} }}")
    feed = random_feed(model)
    result = step_legalize_opset(ModelWrapper(model).transform(InferShapes()), None)
    np.testing.assert_allclose(execute_onnx(result, feed)["y"], run(model, feed)[0], rtol=1e-5)


def test_nodes_take_the_forms_that_finn_reads():
    nodes = "q = Pad(x, p) a, b = Split<axis = 3>(q) y = Softmax<axis = 1>(b)"
    pads = "int64[8] p = {0, 1, 1, 0, 0, 0, 2, 0}"
    model = parse(13, f"(float[1,2,3,4] x) => (float[1,3,6,2] y) <{pads}> {{ {nodes} }}")
    result = step_legalize_opset(ModelWrapper(model), None)
    pad, split, softmax = (result.get_nodes_by_op_type(op)[0] for op in ("Pad", "Split", "Softmax"))
    assert result.get_initializer(pad.input[3]).tolist() == [1, 2]
    assert result.get_initializer(split.input[1]).tolist() == [2, 2]
    assert attributes(softmax) == {"axis": -1}
    assert_same(result.model, model)
    assert step_legalize_opset(result, None).model == result.model
