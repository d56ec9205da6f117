"""The recommended step list."""

from typing import Any

from finn_steps import steps


def transformer_steps() -> list[Any]:
    return [
        steps.step_legalize_opset,
        steps.step_fix_shapes,
        steps.step_streamline_transformer,
        steps.step_convert_attention_to_hw,
        steps.step_convert_layers_to_hw,
        "step_create_dataflow_partition",
        "step_specialize_layers",
        "step_transpose_decomposition",
        "step_generate_estimate_reports",
    ]
