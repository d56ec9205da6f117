"""What a rule sees: one node, the descriptions of its operands, and the state of the walk."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from finn_steps.graph.annotations import datatypes
from finn_steps.graph.index import FreshNames, GraphIndex
from finn_steps.graph.nodes import attributes, standard_opsets
from finn_steps.lower.emit import Emitter
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import as_tokens
from finn_steps.lower.scores import Head
from finn_steps.lower.signals import EXACT_LIMIT, FLOAT, Bounds, Signal, Stream
from finn_steps.lower.values import Const, Description, Value

# Samples of an input by its name, where the build has any.
Samples = Callable[[str], np.ndarray | None]
# Emits one head, given its values.
Attend = Callable[[Emitter, Head, Stream], Stream]


class Embedding(NamedTuple):
    """A stream that is `table[ids]`, before any rounding."""

    ids: Stream
    table: np.ndarray


class Scope:
    def __init__(self, model: ModelProto, samples: Samples, attend: Attend) -> None:
        self.index = GraphIndex(model.graph)
        self.datatypes = datatypes(model.graph)
        self.opset = standard_opsets(model)[0]
        self.samples, self.attend = samples, attend
        self.emit = Emitter(FreshNames(self.index.tensor_names()))
        self.descriptions: dict[str, Description] = {}
        self.embeddings: dict[Stream, Embedding] = {}
        self.token_ids: dict[Signal, Embedding] = {}  # by the signal that describes the ids
        self.attention_scores: set[str] = set()  # tensors on their way to a Softmax that weighs values
        self.tensor = cache(self._tensor)

    def describe(self, name: str) -> Description:
        if name not in self.descriptions:
            constant = self.index.constant(name)
            self.descriptions[name] = self.source(name, on_host=True) if constant is None else Const(constant)
        return self.descriptions[name]

    def shape(self, name: str) -> tuple[int, ...]:
        shape = self.index.shape(name)
        assert shape is not None, "shapes are fixed before the walk"
        return shape

    def _tensor(self, name: str, on_host: bool) -> Stream:
        """A tensor of the given graph, as it is."""
        elem_type = self.index.elem_type(name)
        datatype = "BINARY" if elem_type == TensorProto.BOOL else self.datatypes.get(name)
        datatype = datatype or _BYTE_TYPES.get(elem_type, FLOAT)
        bounds = Bounds.of_datatype(datatype)
        bounds = bounds and Bounds(max(bounds.low, -EXACT_LIMIT), min(bounds.high, EXACT_LIMIT))
        writer = self.index.producers.get(name)
        accumulator = writer is not None and writer.op_type in ("MatMul", "Gemm", "Conv")
        return Stream(
            name, self.shape(name), bounds, datatype if bounds else FLOAT, on_host, accumulator, elem_type
        )

    def source(self, name: str, on_host: bool) -> Value:
        """Describes a tensor by itself, whatever computed it."""
        stream = self.tensor(name, on_host=on_host)
        if stream.elem_type != TensorProto.FLOAT:
            stream = self.emit.node(
                "Cast", [stream], stream.shape, stream.bounds, datatype=stream.datatype, host=BOUNDARY, to=1
            )
        return Value.of(as_tokens(self.emit, stream), shape=stream.shape)


_BYTE_TYPES: dict[int, str] = {
    getattr(TensorProto, name): name for name in ("INT8", "UINT8", "INT16", "UINT16")
}


class Site:
    def __init__(self, scope: Scope, node: NodeProto) -> None:
        self.scope, self.node, self.emit = scope, node, scope.emit
        self.operands = [scope.describe(name) if name else None for name in node.input]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes(self.node)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first output."""
        return self.scope.shape(self.node.output[0])

    @property
    def live(self) -> list[Value]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    def operand(self, position: int) -> Description:
        operand = self.operands[position]
        assert operand is not None, "a required input"
        return operand

    def value(self, position: int = 0) -> Value:
        operand = self.operands[position]
        if not isinstance(operand, Value):
            raise Refusal("it applies run-time parameters to a constant", "make its parameters constants")
        return operand

    def constant(self, position: int, default: Any = None) -> np.ndarray:
        operand = self.operands[position] if position < len(self.operands) else None
        if isinstance(operand, Value):
            raise Refusal(
                f"its parameter {self.node.input[position]!r} is computed at run time",
                "use static quantization and constant parameters",
            )
        return np.asarray(default) if operand is None else operand.array

    def axes(self) -> list[int]:
        """A reduction's, from its input or, at older opsets, its attribute."""
        return self.constant(1, self.attributes.get("axes", [])).ravel().tolist()

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None


Rule = Callable[[Site], Description | list[Description]]
