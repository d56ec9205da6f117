"""Exports a BNN-PYNQ network from `brevitas_examples`, with samples and PyTorch's answers.

The weights are seeded and untrained, so nothing is downloaded.
"""

from pathlib import Path

import numpy as np
import torch
from brevitas.export import export_qonnx
from brevitas_examples.bnn_pynq import model_with_cfg
from qonnx.core.datatype import DataType
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.insert_topk import InsertTopK
from qonnx.util.cleanup import cleanup_model

NETWORKS = [
    *(f"{family}_{bits}" for family in ("tfc", "sfc", "cnv") for bits in ("1w1a", "1w2a", "2w2a")),
    "lfc_1w1a",
    "lfc_1w2a",
]
SAMPLES = 4


class FromPixels(torch.nn.Module):
    def forward(self, pixels):
        return pixels / 255


def export(name: str, folder: Path, uint8_top_k: bool = False) -> None:
    """Write model.onnx, input.npy and expected.npy. `uint8_top_k`: pixels in, a class out."""
    torch.manual_seed(0)
    network, _ = model_with_cfg(name, pretrained=False)
    image = (3, 32, 32) if name.startswith("cnv") else (1, 28, 28)
    samples = torch.randint(256, (SAMPLES, *image)).float()
    if uint8_top_k:
        network = torch.nn.Sequential(FromPixels(), network)
    else:
        samples = FromPixels()(samples)
    with torch.no_grad():
        expected = network.eval()(samples).numpy()

    folder.mkdir(parents=True, exist_ok=True)
    path = str(folder / "model.onnx")
    export_qonnx(network, samples[:1], path, verbose=False)
    if uint8_top_k:
        model = cleanup_model(ModelWrapper(path)).transform(InsertTopK(k=1))
        model.set_tensor_datatype(model.graph.input[0].name, DataType["UINT8"])
        model.save(path)
        expected = expected.argmax(axis=1)[:, None]
    np.save(folder / "input.npy", samples.numpy())
    np.save(folder / "expected.npy", expected)
