"""From QONNX to FINN's hardware nodes. Each function returns a new model and works on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx import ModelProto, NodeProto

from finn_steps.graph.index import GraphIndex
from finn_steps.graph.nodes import ATTENTION, is_hardware, standard_opsets
from finn_steps.legalize import legalize
from finn_steps.lower.assemble import assemble
from finn_steps.lower.hardware.convert import convert
from finn_steps.lower.hardware.nodes import CONVERSIONS, Tensors
from finn_steps.lower.marks import is_bound_for_hardware, is_lowered
from finn_steps.lower.obstacles import require_attention_in_hardware, require_one_partition
from finn_steps.lower.site import Samples
from finn_steps.lower.walk import AttentionWalk, Walk
from finn_steps.shapes import fix_shapes

# Raises if the host lacks one of the hardware nodes.
RequireNodes = Callable[[Iterable[str]], None]

# LayerNormalization, the newest operator that streamlining emits.
OLDEST_OPSET = 17


def _no_samples(name: str) -> None:
    return None


def streamline(model: ModelProto, samples: Samples = _no_samples) -> ModelProto:
    """An integer graph with thresholds. What no rule covers stays, with the reason in its doc string."""
    if all(map(is_lowered, model.graph.node)):
        return _copy(model)
    if max(standard_opsets(model)) < OLDEST_OPSET:
        model = legalize(model)
    return assemble(Walk(_with_shapes(model), samples))[0]


def convert_attention(model: ModelProto, require: RequireNodes, samples: Samples = _no_samples) -> ModelProto:
    """One attention node per head, with the nodes that split and join the heads."""
    if all(node.op_type != "Softmax" for node in model.graph.node):
        return _copy(model)
    model, new = assemble(AttentionWalk(_with_shapes(model), samples))
    require_attention_in_hardware(model.graph)
    if all(node.op_type != ATTENTION for node in model.graph.node):
        return model
    require([ATTENTION])

    def serves_attention(node: NodeProto, tensors: Tensors) -> bool:
        on_integers = all(name in tensors.datatypes for name in node.output)
        return node.name in new and is_bound_for_hardware(node) and on_integers

    convert(model, serves_attention)
    for node in model.graph.node:
        if node.name in new and not is_hardware(node) and is_bound_for_hardware(node):
            # Scales that the user's own steps, or streamlining, have yet to absorb.
            node.ClearField("doc_string")
    return model


def convert_layers(
    model: ModelProto, require: RequireNodes, samples: Samples = _no_samples, *, host_layers: bool = False
) -> ModelProto:
    """Hardware nodes for all that is left, or a `BuildError` that names what stands in the way."""
    model = convert_attention(streamline(model, samples), require, samples)
    require_one_partition(model.graph, host_layers)
    convert(model, lambda node, tensors: is_bound_for_hardware(node) and node.op_type in CONVERSIONS)
    require({node.op_type for node in model.graph.node if node.domain.endswith("fpgadataflow")})
    return model


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def _with_shapes(model: ModelProto) -> ModelProto:
    index = GraphIndex(model.graph)
    names = [*index.producers, *(port.name for port in model.graph.input)]
    return model if all(index.shape(name) is not None for name in names) else fix_shapes(model)
