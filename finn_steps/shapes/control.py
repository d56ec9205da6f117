"""Shapes through If and Loop, whose subgraphs are walked like the main graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto, TensorProto

from finn_steps.graph.nodes import attributes, subgraphs
from finn_steps.shapes.compute import NodeFails
from finn_steps.shapes.tensors import Tensor, show

#: Fixes a subgraph for the given inputs, and returns its outputs.
Descend = Callable[[GraphProto, Sequence[Tensor]], list[Tensor]]


def through_if(node: NodeProto, operands: Sequence[Tensor], descend: Descend) -> list[Tensor]:
    """What both branches agree on."""
    _require_results(node, 0)
    then, otherwise = (descend(attributes(node)[key], []) for key in ("then_branch", "else_branch"))
    return [
        Tensor(name, a.elem_type, a.shape if a.shape == b.shape else None, container=a.container)
        for name, a, b in zip(node.output, then, otherwise)
        if name
    ]


def through_loop(node: NodeProto, operands: Sequence[Tensor], descend: Descend) -> list[Tensor]:
    """Carried tensors must keep their shapes. Collected ones need a constant number of iterations."""
    _require_results(node, 1)
    body = attributes(node)["body"]
    limit, condition, *carried = operands[: len(node.input)]
    counter = Tensor(elem_type=TensorProto.INT64, shape=(), obstacle="the iteration of a Loop")
    flag = Tensor(elem_type=TensorProto.BOOL, shape=condition.shape or ())
    keeps_going, *results = descend(body, [counter, flag, *carried])
    for before, after in zip(carried, results):
        if before.static and after.static and before.shape != after.shape:
            raise NodeFails(
                f"changes {before.name!r} from {show(before.shape)} to {show(after.shape)} as it runs"
            )
    never_stops_early = not condition.name or (
        _is_true(condition) and (_is_true(keeps_going) or _passes_condition_on(body))
    )
    trips = max(int(limit.array().item()), 0) if limit.value and never_stops_early else None
    shapes = [t.shape for t in results[: len(carried)]]
    shapes += [None if t.shape is None else (trips, *t.shape) for t in results[len(carried) :]]
    return [
        Tensor(name, t.elem_type, shape, container=t.container)
        for name, t, shape in zip(node.output, results, shapes)
        if name
    ]


def _require_results(node: NodeProto, conditions: int) -> None:
    for graph in subgraphs(node):
        if len(graph.output) != conditions + len(node.output):
            raise NodeFails(
                f"has {len(node.output)} outputs, but a subgraph that returns {len(graph.output)}"
            )


def _is_true(tensor: Tensor) -> bool:
    return tensor.value is not None and bool(tensor.array().all())


def _passes_condition_on(body: GraphProto) -> bool:
    given, returned = body.input[1].name, body.output[0].name
    copies = (n for n in body.node if n.op_type == "Identity" and n.input[0] == given)
    return returned in (given, *(n.output[0] for n in copies))


CONTROL_FLOW = {"If": through_if, "Loop": through_loop}
