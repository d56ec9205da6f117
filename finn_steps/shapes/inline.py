"""Copies the body of a local function, or the branch that an If takes, into the enclosing graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from finn_steps.graph.index import FreshNames
from finn_steps.graph.nodes import subgraphs
from finn_steps.graph.order import keep_only


def function_body(call: NodeProto, function: FunctionProto, fresh: FreshNames) -> list[NodeProto]:
    arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input))
    options = {a.name: a for a in (*getattr(function, "attribute_proto", ()), *call.attribute)}
    return _spliced(call, function.node, arguments, list(function.output), options, fresh)


def branch_body(call: NodeProto, branch: GraphProto, fresh: FreshNames) -> list[NodeProto]:
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in branch.initializer]
    return _spliced(call, [*constants, *branch.node], {}, [o.name for o in branch.output], {}, fresh)


def _spliced(
    call: NodeProto,
    body: Iterable[NodeProto],
    arguments: Mapping[str, str],
    results: list[str],
    options: Mapping[str, AttributeProto],
    fresh: FreshNames,
) -> list[NodeProto]:
    copy = GraphProto(node=body)
    stem = call.name or call.op_type
    written = {name for node in copy.node for name in node.output if name}
    wanted = [(inner, outer) for inner, outer in zip(results, call.output) if outer]
    names = {**arguments, **{inner: outer for inner, outer in wanted if inner in written}}
    _rename(copy, names, options, stem, fresh)
    # A result that is an argument, or that is returned twice, has no node of its own.
    passed = [(names.get(inner, inner), outer) for inner, outer in wanted if names.get(inner) != outer]
    return [*copy.node, *(helper.make_node("Identity", [source], [outer]) for source, outer in passed)]


def _rename(
    graph: GraphProto,
    names: dict[str, str],
    options: Mapping[str, AttributeProto],
    stem: str,
    fresh: FreshNames,
) -> None:
    """Give what the graph defines names of its own, and fill in the attributes that refer to the call's."""
    defined = [t.name for t in (*graph.input, *graph.initializer)] + [o for n in graph.node for o in n.output]
    names.update({name: fresh(f"{stem}/{name}") for name in defined if name and name not in names})
    for entry in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
        entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        node.name = node.name and fresh(f"{stem}/{node.name}")
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, dict(names), options, stem, fresh)
        keep_only(node.attribute, lambda a: not a.ref_attr_name or a.ref_attr_name in options)
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(options[attribute.ref_attr_name])
                attribute.name = name
