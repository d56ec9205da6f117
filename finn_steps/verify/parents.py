"""The parent of a dataflow partition, for builds in which the host does not save one."""

from __future__ import annotations

from onnx import ModelProto, helper

from finn_steps.graph.index import GraphIndex, ports
from finn_steps.graph.nodes import HARDWARE_DOMAIN
from finn_steps.graph.order import set_nodes


def parent_around(whole: ModelProto, partition: ModelProto) -> ModelProto | None:
    """`whole` with one node in place of the partition, or None if that was not cut out of it."""
    written = {name for node in partition.graph.node for name in node.output}
    index = GraphIndex(whole.graph)
    if not all(
        name in index.producers and index.producers[name].domain.startswith(HARDWARE_DOMAIN)
        for name in written
    ):
        return None
    inputs, outputs = (
        [port.name for port in side] for side in (ports(partition.graph), partition.graph.output)
    )
    node = helper.make_node(
        "StreamingDataflowPartition", inputs, outputs, "partition", domain=HARDWARE_DOMAIN
    )
    parent = ModelProto()
    parent.CopyFrom(whole)
    set_nodes(parent.graph, [*(each for each in whole.graph.node if written.isdisjoint(each.output)), node])
    return parent
