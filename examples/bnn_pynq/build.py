"""An existing FINN build, made safer: FINN's own steps, with two of ours in front and every stage checked."""

import argparse
import sys
from pathlib import Path

from export import NETWORKS, export

import finn_steps

finn_steps.prepare_finn()

from finn.builder.build_dataflow import build_dataflow_cfg  # noqa: E402
from finn.builder.build_dataflow_config import (  # noqa: E402
    DataflowBuildConfig,
    DataflowOutputType,
    estimate_only_dataflow_steps,
)

OUT = Path(__file__).parent / "out"
STEPS = finn_steps.verified(
    [finn_steps.step_legalize_opset, finn_steps.step_fix_shapes, *estimate_only_dataflow_steps]
)


def build(exported: Path, output: Path, steps: list = STEPS) -> bool:
    cfg = DataflowBuildConfig(
        steps=steps,
        output_dir=str(output),
        fpga_part="xc7z020clg400-1",
        synth_clk_period_ns=10.0,
        target_fps=1000,
        generate_outputs=[DataflowOutputType.ESTIMATE_REPORTS],
        verify_input_npy=str(exported / "input.npy"),
        verify_expected_output_npy=str(exported / "expected.npy"),
        enable_build_pdb_debug=False,
    )
    return build_dataflow_cfg(str(exported / "model.onnx"), cfg) == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="tfc_1w1a", choices=NETWORKS)
    parser.add_argument("--uint8-top-k", action="store_true", help="take pixels, and give the best class")
    parser.add_argument("-o", "--output", type=Path, default=OUT)
    args = parser.parse_args()
    export(args.network, args.output, args.uint8_top_k)
    sys.exit(0 if build(args.output, args.output) else 1)
