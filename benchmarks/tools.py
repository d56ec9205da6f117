"""`legalize` and `execute`, beside the tools that people use today."""

from collections.abc import Iterator

import numpy as np
from onnx import version_converter
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

import finn_steps
from benchmarks import models
from benchmarks.measure import Row, Settings, cpu_seconds, growth, speedup
from tests.models import export

OPSET = 19
SAMPLES, PEER_SAMPLES = 1024, 16


def legalize(settings: Settings) -> Iterator[Row]:
    def ours(length: int, repeats: int = 3) -> float:
        chain = models.old_opset_chain(length)
        return cpu_seconds(lambda: finn_steps.legalize(chain, OPSET), repeats)

    chain = models.old_opset_chain(4_000)
    peer = cpu_seconds(lambda: version_converter.convert_version(chain, OPSET))
    yield speedup("`legalize`, 4,000 nodes", ours(4_000), "onnx.version_converter", peer, goal=25)
    yield growth("`legalize`, 100,000 nodes", ours(100_000, repeats=1), "10,000 nodes", ours(10_000), goal=13)


def execute(settings: Settings) -> Iterator[Row]:
    case = export(models.MEDIUM, SAMPLES)
    outputs = {}
    ours = cpu_seconds(lambda: outputs.update(finn_steps.execute(case.model, case.inputs)))
    tidy = cleanup_model(ModelWrapper(case.model, make_deepcopy=True))
    feeds = [{tidy.graph.input[0].name: x[None]} for x in case.inputs["x"][:PEER_SAMPLES]]
    peer = cpu_seconds(lambda: [execute_onnx(tidy, feed) for feed in feeds])
    yield speedup("`execute`, per sample", ours / SAMPLES, "qonnx", peer / PEER_SAMPLES, goal=300)
    # The rest differ where a value lies within float noise of a rounding boundary.
    equal = np.isclose(outputs["y"], case.expected, atol=1e-3).mean()
    yield Row("`execute`, values equal to PyTorch's", f"{equal:.2%}", goal="> 97%", met=equal > 0.97)
