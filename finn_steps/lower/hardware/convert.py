"""Swaps nodes for the host's, and gives every stream exactly one reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from finn_steps.graph.annotations import (
    DATATYPE_KEY,
    ORIGIN_PREFIX,
    SOFTWARE_PREFIX,
    annotate,
    origin,
    remark,
)
from finn_steps.graph.index import FreshNames
from finn_steps.graph.nodes import HARDWARE_DOMAIN, is_hardware
from finn_steps.graph.order import prune, set_nodes, sorted_nodes
from finn_steps.lower.hardware.nodes import CONVERSIONS, VECTOR_STREAMS, Layer, Tensors, hardware_node
from finn_steps.lower.marks import BOUNDARY


def convert(model: ModelProto, chosen: Callable[[NodeProto, Tensors], bool]) -> None:
    graph = model.graph
    tensors = Tensors(graph)
    names = FreshNames(node.name for node in graph.node)
    for node in [node for node in graph.node if not is_hardware(node) and chosen(node, tensors)]:
        converted = CONVERSIONS[node.op_type](Layer(node, tensors))
        converted.name = names(converted.op_type)
        remark(converted, ORIGIN_PREFIX, origin(node))
        node.CopyFrom(converted)
    forks = _forks(graph)
    for node in forks:
        node.name = names(node.op_type)
    graph.node.extend(forks)
    set_nodes(graph, sorted_nodes(graph, priority=is_hardware))
    prune(graph)
    if all(opset.domain != HARDWARE_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(HARDWARE_DOMAIN, 1))


def _forks(graph: GraphProto) -> list[NodeProto]:
    """Points each hardware reader of a shared stream at a copy, and returns the nodes that copy."""
    tensors = Tensors(graph)
    index, fresh = tensors.index, FreshNames(tensors.index.tensor_names())
    outputs = {output.name for output in graph.output}
    readers = defaultdict(list)
    for node in filter(is_hardware, graph.node):
        for position, name in enumerate(node.input):
            if name not in index.initializers:
                readers[name].append((node, position))

    def copy_of(name: str) -> str:
        copy, tensor = fresh(f"{name}_copy"), tensors[name]
        graph.value_info.append(helper.make_tensor_value_info(copy, index.elem_type(name), tensor.shape))
        annotate(graph, copy, DATATYPE_KEY, tensor.datatype)
        return copy

    forks = []
    for name, uses in readers.items():
        writer = index.producers.get(name)
        for_host = name in outputs or not all(map(is_hardware, index.consumers[name]))
        leaves = for_host and writer is not None and is_hardware(writer)
        if len(uses) + leaves == 1:
            continue
        source, copies = name, [copy_of(name) for _ in uses]
        for (node, position), copy in zip(uses, copies):
            node.input[position] = copy
        if leaves and writer is not None:
            # The host keeps reading the old name, which is now one of the copies.
            source = writer.output[list(writer.output).index(name)] = copy_of(name)
            copies.append(name)
        if index.elem_type(name) == TensorProto.FLOAT:
            forks.append(_duplicate(tensors, name, source, copies))
            remark(forks[-1], ORIGIN_PREFIX, origin(writer or uses[0][0]))
            continue
        # DuplicateStreams would turn token ids into floats, which Lookup does not take.
        for copy in copies:
            forks.append(helper.make_node("Identity", [source], [copy]))
            remark(forks[-1], SOFTWARE_PREFIX, BOUNDARY)
    return forks


def _duplicate(tensors: Tensors, name: str, source: str, copies: list[str]) -> NodeProto:
    tensor = tensors[name]
    return hardware_node(
        "DuplicateStreams",
        [source],
        copies,
        "",
        NumChannels=tensor.channels,
        PE=1,
        NumOutputStreams=len(copies),
        inputDataType=tensor.datatype,
        numInputVectors=tensor.rows,
        outFIFODepths=[2] * len(copies),
        **VECTOR_STREAMS,
    )
