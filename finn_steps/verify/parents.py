"""The parent of a dataflow partition, for builds in which the host does not save one."""

from __future__ import annotations

from onnx import ModelProto, helper

from finn_steps.graph.index import ports
from finn_steps.graph.nodes import HARDWARE_DOMAIN, PARTITION, is_hardware
from finn_steps.graph.order import set_nodes


def parent_around(whole: ModelProto, partition: ModelProto) -> ModelProto | None:
    """`whole` with one node in place of the partition, or None if that was not cut out of it."""
    written = {name for node in whole.graph.node if is_hardware(node) for name in node.output}
    if not all(port.name in written for port in partition.graph.output):
        return None
    inputs, outputs = (
        [port.name for port in side] for side in (ports(partition.graph), partition.graph.output)
    )
    node = helper.make_node(PARTITION, inputs, outputs, "partition", domain=HARDWARE_DOMAIN)
    parent = ModelProto()
    parent.CopyFrom(whole)
    set_nodes(parent.graph, [*(each for each in whole.graph.node if not is_hardware(each)), node])
    return parent
