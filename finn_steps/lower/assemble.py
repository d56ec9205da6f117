"""Builds the lowered model backwards from its outputs, from emitted nodes or else from the originals."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from finn_steps.graph.annotations import (
    DATATYPE_KEY,
    ORIGIN_PREFIX,
    SOFTWARE_PREFIX,
    annotate,
    origin,
    remark,
)
from finn_steps.graph.index import FreshNames
from finn_steps.graph.nodes import captures, reads
from finn_steps.graph.order import keep_only, prune, set_nodes, sorted_nodes
from finn_steps.lower.arithmetic import apply_affine
from finn_steps.lower.emit import Emitted, Parameter
from finn_steps.lower.marks import (
    BOUNDARY,
    FOR_HARDWARE,
    WITH_SOFTWARE,
    is_bound_for_hardware,
    is_lowered,
    point_to_refusals,
)
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import COLUMNS, cut_columns, reshape, route
from finn_steps.lower.rules.affine import on_its_grid
from finn_steps.lower.signals import FLOAT, Stream
from finn_steps.lower.sums import as_affine, expand
from finn_steps.lower.values import Value
from finn_steps.lower.views import trimmed
from finn_steps.lower.walk import Walk


def assemble(walk: Walk) -> tuple[ModelProto, set[str]]:
    """The lowered model, and the names of its new nodes."""
    with np.errstate(all="ignore"):
        needed = _Needed(walk)
    model = ModelProto()
    model.CopyFrom(walk.model)
    writer = _Writer(walk, model, needed.aliases)
    kept = [writer.original(node) for node in needed.kept.values()]
    new = [writer.emitted(node) for node in needed.emitted if node.op_type != COLUMNS] + writer.copies()
    graph = model.graph
    set_nodes(graph, kept + new)
    # Whatever prepares an input must precede the first hardware node, or partitioning misplaces it.
    set_nodes(graph, sorted_nodes(graph, priority=is_bound_for_hardware))
    prune(graph)
    point_to_refusals(graph)
    declared = {opset.domain for opset in model.opset_import}
    model.opset_import.extend(
        helper.make_opsetid(d, 1) for d in sorted({n.domain for n in new} - declared - {""})
    )
    return model, {node.name for node in new}


class _Needed:
    """What the outputs depend on."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self.emit, self.index = walk, walk.scope.emit, walk.scope.index
        self.aliases: dict[str, str] = {}
        self.kept: dict[str, NodeProto] = {}
        self.emitted: dict[Emitted, None] = {}
        self._seen: set[str] = set()
        self._outputs = [output.name for output in walk.model.graph.output]
        self._need(self._outputs)
        choices: defaultdict[str, list[Emitted]] = defaultdict(list)
        for node in self.emitted:
            if node.op_type == COLUMNS and isinstance(source := node.inputs[0], Stream):
                choices[source.name].append(node)
        for nodes in choices.values():
            self._cut(nodes)
        for node in self.kept.values():
            for name in node.output:
                self.aliases.pop(name, None)
        order = {node: position for position, node in enumerate(self.emit.writers.values())}
        self.emitted = dict.fromkeys(sorted(self.emitted, key=order.__getitem__))

    def _cut(self, nodes: list[Emitted]) -> None:
        source = nodes[0].inputs[0]
        assert isinstance(source, Stream)
        self.emit.origin = nodes[0].origin
        streams = cut_columns(self.emit, source, [np.array(node.attributes["columns"]) for node in nodes])
        self.aliases.update((node.outputs[0].name, stream.name) for node, stream in zip(nodes, streams))
        self._need([stream.name for stream in streams])

    def _need(self, names: list[str]) -> None:
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self._seen:
                continue
            self._seen.add(name)
            if emitted := self.emit.writers.get(name):
                self.emitted[emitted] = None
                pending += [operand.name for operand in emitted.inputs if isinstance(operand, Stream)]
            elif stream := self._realized(name):
                self.aliases[name] = stream.name
                pending.append(stream.name)
            elif name in self.index.producers:
                node = self.index.producers[name]
                self.kept[node.output[0]] = node
                pending += reads(node)

    def _realized(self, name: str) -> Stream | None:
        """The tensor itself, computed from its description."""
        value, emit = self.walk.scope.descriptions.get(name), self.emit
        if name not in self.walk.rewritten or self.index.elem_type(name) != TensorProto.FLOAT:
            return None
        assert isinstance(value, Value)
        writer = self.index.producers[name]
        emit.origin = origin(writer)
        on_host = self.walk.converts_on_host and not any(
            map(is_bound_for_hardware, self.index.consumers[name])
        )
        try:
            value = on_its_grid(emit, trimmed(emit, value))
            stream, affine = as_affine(emit, expand(value))
            floating = on_host and not affine.is_identity
            stream = apply_affine(emit, stream, affine, floating=floating, host=BOUNDARY if on_host else None)
            if on_host:
                stream = replace(stream, on_host=True, bounds=None)
            matrix = np.atleast_2d(value.index)
            return reshape(emit, route(emit, stream, matrix.reshape(-1, matrix.shape[-1])), value.shape)
        except Refusal as refusal:
            if name in self._outputs:
                self.walk.reasons.setdefault(writer.output[0], str(refusal))
            return None


class _Writer:
    """Writes nodes, with their constants, shapes and datatypes, into the new model."""

    def __init__(self, walk: Walk, model: ModelProto, aliases: dict[str, str]) -> None:
        self.walk, self.graph, self.aliases = walk, model.graph, aliases
        self.node_names = FreshNames(node.name for node in self.graph.node)
        # These tensors are known by name from outside the node list, so a new tensor takes the name over.
        captured = [name for node in self.graph.node for name in captures(node)]
        self.fixed = [
            n for n in dict.fromkeys([o.name for o in self.graph.output] + captured) if n in aliases
        ]
        self.renamed: dict[str, str] = {}
        for name in self.fixed:
            if self._target(name) in walk.scope.emit.writers:
                self.renamed.setdefault(self._target(name), name)
        self.outputs = {output.name for output in self.graph.output}
        keep_only(self.graph.value_info, lambda info: info.name not in self.renamed.values())
        keep_only(self.graph.quantization_annotation, lambda note: note.tensor_name not in self.fixed)

    def original(self, node: NodeProto) -> NodeProto:
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.input[:] = map(self._name, node.input)
        unexplained = self.walk.converts_on_host and not is_lowered(node)
        if reason := self.walk.reasons.get(node.output[0], WITH_SOFTWARE if unexplained else None):
            remark(copy, SOFTWARE_PREFIX, reason)
        return copy

    def emitted(self, emitted: Emitted) -> NodeProto:
        name = self.node_names(emitted.op_type)
        inputs = [
            self._name(o.name) if isinstance(o, Stream) else self._constant(o, name) for o in emitted.inputs
        ]
        outputs = [self._name(stream.name) for stream in emitted.outputs]
        for tensor, stream in zip(outputs, emitted.outputs):
            self._declare(tensor, stream.elem_type, stream.shape, stream.datatype)
        node = helper.make_node(emitted.op_type, inputs, outputs, name, **emitted.attributes)
        remark(node, ORIGIN_PREFIX, emitted.origin)
        if emitted.software_reason:
            remark(node, SOFTWARE_PREFIX, emitted.software_reason)
        else:
            remark(node, FOR_HARDWARE, "")
        return node

    def copies(self) -> list[NodeProto]:
        """For the fixed names that no new tensor could take."""
        names = [name for name in self.fixed if self._name(name) != name]
        nodes = [
            helper.make_node("Identity", [self._name(n)], [n], self.node_names("Identity")) for n in names
        ]
        for node in nodes:
            remark(node, SOFTWARE_PREFIX, BOUNDARY)
        return nodes

    def _target(self, name: str) -> str:
        # A tensor may stand for a choice of columns, which stands for a piece of a Split.
        for _ in range(2):
            name = self.aliases.get(name, name)
        return name

    def _name(self, name: str) -> str:
        return self.renamed.get(self._target(name), self._target(name))

    def _constant(self, parameter: Parameter, node_name: str) -> str:
        tensor = numpy_helper.from_array(parameter.array, self.walk.scope.emit.fresh(f"{node_name}_param"))
        self.graph.initializer.append(tensor)
        self._declare(tensor.name, tensor.data_type, parameter.array.shape, parameter.datatype or FLOAT)
        return tensor.name

    def _declare(self, name: str, elem_type: int, shape: tuple[int, ...], datatype: str) -> None:
        if name not in self.outputs:
            self.graph.value_info.append(helper.make_tensor_value_info(name, elem_type, shape))
        if datatype != FLOAT:
            annotate(self.graph, name, DATATYPE_KEY, datatype)
