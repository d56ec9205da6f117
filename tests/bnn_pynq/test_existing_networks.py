"""Our steps in front of FINN's own change nothing about the classic networks, and every stage verifies."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

pytestmark = pytest.mark.host

EXAMPLE = Path(__file__).parents[2] / "examples/bnn_pynq"


def run(script, *arguments):
    result = subprocess.run([sys.executable, EXAMPLE / script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def reports(output, pattern):
    return {path.name: json.loads(path.read_text()) for path in output.glob(f"report/{pattern}")}


def assert_verified(output):
    from finn.builder.build_dataflow_config import estimate_only_dataflow_steps

    stages = reports(output, "verification.json")["verification.json"]["steps"]
    steps = ["step_legalize_opset", "step_fix_shapes", *estimate_only_dataflow_steps]
    assert [(stage["step"], stage["status"]) for stage in stages] == [(step, "pass") for step in steps]


@pytest.mark.parametrize(("network", "ports"), [("tfc_1w1a", "float"), ("cnv_1w2a", "uint8_top_k")])
def test_verifies_with_the_same_estimates(network, ports, tmp_path):
    run("compare.py", "--networks", network, "--ports", ports, "-o", tmp_path)

    folder = tmp_path / f"{network}_{ports}"
    assert_verified(folder / "with")
    ours, theirs = (reports(folder / side, "estimate_*.json") for side in ("with", "without"))
    assert "estimate_layer_resources.json" in ours
    assert ours == theirs


def test_pixels_go_into_the_hardware_and_a_class_comes_out(tmp_path):
    run("build.py", "tfc_2w2a", "--uint8-top-k", "-o", tmp_path)

    assert_verified(tmp_path)
    assert len(np.unique(np.load(tmp_path / "expected.npy"))) > 1, "a constant answer would prove nothing"
    hardware = ModelWrapper(str(tmp_path / "intermediate_models/step_generate_estimate_reports.onnx"))
    assert hardware.get_tensor_datatype(hardware.graph.input[0].name).name == "UINT8"
    assert hardware.graph.node[-1].op_type.startswith("LabelSelect")
