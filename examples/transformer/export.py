"""A small 4-bit transformer in Brevitas. Writes model.onnx, input.npy and expected.npy beside this file."""

from pathlib import Path

import brevitas.nn as qnn
import numpy as np
import torch
from brevitas.export import export_qonnx
from brevitas.graph.calibrate import calibration_mode
from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerTensorFloat, Uint8ActPerTensorFloat
from torch import nn

HERE = Path(__file__).resolve().parent
LAYERS, TOKENS, EMBED, HEADS, HIDDEN, BITS = 2, 16, 32, 2, 64, 4
SAMPLES = 8

Signed = Int8ActPerTensorFloat.let(bit_width=BITS)
Unsigned = Uint8ActPerTensorFloat.let(bit_width=BITS)
Weight = Int8WeightPerTensorFloat.let(bit_width=BITS)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = qnn.QuantMultiheadAttention(
            EMBED,
            HEADS,
            batch_first=True,
            in_proj_input_quant=Signed,
            in_proj_weight_quant=Weight,
            q_scaled_quant=Signed,
            k_transposed_quant=Signed,
            v_quant=Signed,
            attn_output_weights_quant=Unsigned,
            out_proj_input_quant=Signed,
            out_proj_weight_quant=Weight,
        )
        self.feed_forward = nn.Sequential(
            qnn.QuantLinear(EMBED, HIDDEN, input_quant=Signed, weight_quant=Weight),
            nn.ReLU(),
            qnn.QuantLinear(HIDDEN, EMBED, input_quant=Unsigned, weight_quant=Weight),
        )
        # Both operands of a residual pass through one quantizer, so the hardware adds plain integers.
        self.first_sum = qnn.QuantIdentity(Signed)
        self.second_sum = qnn.QuantIdentity(Signed)
        self.register_buffer("future", torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.first_sum(x)
        x = x + self.first_sum(self.attention(x, x, x, attn_mask=self.future)[0])
        x = self.second_sum(x)
        return x + self.second_sum(self.feed_forward(x))


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(LAYERS)), qnn.QuantIdentity(Signed)).eval()
    # Train your model here. This one keeps its random weights and only has its scales calibrated.
    with calibration_mode(model):
        model(torch.randn(64, TOKENS, EMBED))

    samples = torch.randn(SAMPLES, TOKENS, EMBED)
    np.save(HERE / "input.npy", samples.numpy())
    np.save(HERE / "expected.npy", model(samples).numpy())
    export_qonnx(model, samples[:1], str(HERE / "model.onnx"), opset_version=17, dynamo=False)
    print(f"Wrote model.onnx, input.npy and expected.npy to {HERE}")


if __name__ == "__main__":
    main()
