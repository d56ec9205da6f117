"""A generated model as a user would bring it: the export, samples and PyTorch's answers."""

import contextlib
import copy
import functools
import io
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tests.models.spec import Spec


@dataclass(frozen=True)
class Case:
    """The leading axis of every array counts samples. The model's output is named `y`."""

    spec: Spec
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: np.ndarray

    def write(self, folder):
        """Write model.onnx, input.npy (or .npz), expected.npy and spec.txt. Returns the first three paths."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        model, expected = folder / "model.onnx", folder / "expected.npy"
        samples = folder / ("input.npy" if len(self.inputs) == 1 else "input.npz")
        onnx.save(self.model, model)
        if len(self.inputs) == 1:
            np.save(samples, *self.inputs.values())
        else:
            np.savez(samples, **self.inputs)
        np.save(expected, self.expected)
        (folder / "spec.txt").write_text(f"{self.spec}\n")
        return model, samples, expected


def export(spec=None, samples=16):
    """Make the model of `spec` and run it on unfiltered random samples. The result is the caller's own."""
    return copy.deepcopy(_export(spec or Spec(), samples))


@functools.lru_cache(maxsize=32)
def _export(spec, samples):
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        import torch

        from tests.models import network

        model = network.calibrated(spec)
        inputs = network.draw_inputs(spec, samples)
        with torch.no_grad():
            expected = model(*inputs.values())
        batch_axis = 0 if spec.batch_first else 1
        exported = _to_onnx(
            spec, model, {name: t.narrow(batch_axis, 0, 1).clone() for name, t in inputs.items()}
        )

    def by_sample(tensor):
        sequence_first = not spec.batch_first and tensor.ndim == 3
        return (tensor.transpose(0, 1).unsqueeze(2) if sequence_first else tensor).contiguous().numpy()

    return Case(spec, exported, {name: by_sample(t) for name, t in inputs.items()}, by_sample(expected))


def _to_onnx(spec, model, example):
    from brevitas.export import export_qonnx

    options = {"dynamo": True, "optimize": True} if spec.exporter == "dynamo" else {"dynamo": False}
    if spec.open_batch:
        options["dynamic_axes"] = {name: {0: "batch"} for name in (*example, "y")}
    with tempfile.TemporaryDirectory() as folder:
        return export_qonnx(
            model,
            args=tuple(example.values()),
            export_path=str(Path(folder, "model.onnx")),
            input_names=list(example),
            output_names=["y"],
            opset_version=spec.opset,
            **options,
        )
