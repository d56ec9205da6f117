"""The models that the benchmarks make for themselves."""

from dataclasses import replace

import onnx
from onnx import helper

from tests.models import Spec

SMALL = Spec(tokens=8, embed=16, hidden=32, heads=2, norm="batch", quantized_output=False, opset=14)
MEDIUM = replace(SMALL, layers=2, tokens=64, embed=64, hidden=128, heads=4)
FULL_SIZE = replace(SMALL, tokens=512, embed=384, hidden=1536, heads=12, bits=2, weight_bits=2)


def small(layers: int) -> Spec:
    return replace(SMALL, layers=layers)


def old_opset_chain(length: int) -> onnx.ModelProto:
    """Every node has an `axes` attribute that newer opsets want as an input."""
    nodes = [
        helper.make_node("Squeeze" if i % 2 else "Unsqueeze", [f"v{i}"], [f"v{i + 1}"], axes=[0])
        for i in range(length)
    ]
    first, last = (helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [8]) for i in (0, length))
    graph = helper.make_graph(nodes, "old_opset_chain", [first], [last])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
