"""Adapted frames through a whole build."""

import contextlib
import json

import numpy as np
import onnx
import pytest

import finn_steps
from finn_steps.boundary import adaptations, planned_adaptations
from finn_steps.graph.nodes import QONNX_DOMAIN
from finn_steps.host import builder
from finn_steps.host.boards import Target
from tests.shapes.graphs import ops, parse

SPEC = {"image": {"dtype": "uint8", "layout": "NHWC", "scale": 1 / 64, "zero_point": 128}, "*": {}}


@pytest.mark.host
@pytest.mark.parametrize("adapted_samples", [False, True])
def test_frames_go_straight_into_hardware_and_are_verified(tmp_path, monkeypatch, adapted_samples):
    monkeypatch.setenv("FINN_BUILD_DIR", str(tmp_path))
    rng = np.random.default_rng(0)
    quant = f'{QONNX_DOMAIN}.Quant <signed = 1, narrow = 0, rounding_mode = "ROUND">'
    text = f"""(float[N,3,4,4] image) => (float[N,5,2,2] y) {{
        pixels = {quant} (image, step, zero, bits)
        weights = {quant} (w, step, zero, bits)
        patches = Conv <kernel_shape = [2, 2], strides = [2, 2]> (pixels, weights)
        y = {quant} (patches, step, zero, bits)
    }}"""
    model = parse(text, w=rng.normal(0, 0.3, (5, 3, 2, 2)), step=0.25, zero=0.0, bits=4.0)
    port = planned_adaptations(finn_steps.fix_shapes(model), SPEC)["image"]
    frames = rng.integers(0, 256, (6, 4, 4, 3), np.uint8)
    images = port.to_original(frames)
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "in.npy", frames if adapted_samples else images)
    np.save(tmp_path / "out.npy", finn_steps.execute(model, {"image": images})["y"])
    cfg = builder.build_config(
        tmp_path / "build",
        Target("xcu55c-fsvh2892-2L-e"),
        steps=finn_steps.verified(finn_steps.transformer_steps(io_spec=SPEC)),
        synth_clk_period_ns=10.0,
        verify_input_npy=str(tmp_path / "in.npy"),
        verify_expected_output_npy=str(tmp_path / "out.npy"),
    )
    builder.run_build(tmp_path / "model.onnx", cfg, lambda *step: contextlib.nullcontext())

    report = json.loads((tmp_path / "build/report/verification.json").read_text())
    assert {step["status"] for step in report["steps"]} == {"pass"}
    parent = onnx.load(tmp_path / "build/intermediate_models/dataflow_parent.onnx")
    assert set(ops(parent)[: ops(parent).index("StreamingDataflowPartition")]) <= {"Cast", "Reshape"}
    assert list(adaptations(parent).values()) == [port]
