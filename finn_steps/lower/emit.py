"""Collects the nodes of the lowered graph.

Rules emit freely: equal nodes are emitted once, and those that no output needs are dropped at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from finn_steps.graph.index import FreshNames
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.signals import EXACT_LIMIT, FLOAT, Bounds, Stream


@dataclass(frozen=True, eq=False)
class Parameter:
    """A constant operand. Each node gets its own copy, since the host edits them in place."""

    array: np.ndarray
    datatype: str | None = None

    @classmethod
    def numbers(cls, array: np.ndarray, integer: bool) -> Parameter:
        return cls(array.astype(np.float32), Bounds.of(array).datatype if integer else FLOAT)

    @classmethod
    def indices(cls, *values: int) -> Parameter:
        return cls(np.array(values, np.int64))


Operand = Stream | Parameter


@dataclass(eq=False)
class Emitted:
    op_type: str
    inputs: tuple[Operand, ...]
    outputs: list[Stream]
    attributes: dict[str, Any]
    origin: str
    software_reason: str | None


class Emitter:
    def __init__(self, fresh: FreshNames) -> None:
        self.fresh = fresh
        self.origin = ""  # the exported node that the next nodes stand for
        self.writers: dict[str, Emitted] = {}
        self._known: dict[tuple[Any, ...], list[Stream]] = {}

    def node(
        self,
        op_type: str,
        inputs: list[Operand],
        shape: tuple[int, ...],
        bounds: Bounds | None,
        *,
        datatype: str | None = None,
        host: str | None = None,
        accumulator: bool = False,
        elem_type: int = TensorProto.FLOAT,
        **attributes: Any,
    ) -> Stream:
        """One node with one output. `host` is the reason why it runs in software."""
        if bounds and bounds.magnitude > EXACT_LIMIT:
            raise Refusal(
                f"its integers reach {bounds.magnitude}, beyond the {EXACT_LIMIT} that FINN carries exactly",
                "quantize its operands to fewer bits",
            )
        datatype = datatype or (bounds.datatype if bounds else FLOAT)
        output = Stream("", shape, bounds, datatype, host is not None, accumulator, elem_type)
        return self.nodes(op_type, inputs, [output], host, attributes)[0]

    def like(
        self, op_type: str, source: Stream, parameters: list[Parameter], shape: tuple[int, ...], **more: Any
    ) -> Stream:
        """A node that only moves the source's elements."""
        more.update(datatype=source.datatype, accumulator=source.accumulator, elem_type=source.elem_type)
        return self.node(op_type, [source, *parameters], shape, source.bounds, **more)

    def nodes(
        self,
        op_type: str,
        inputs: list[Operand],
        outputs: list[Stream],
        host: str | None,
        attributes: dict[str, Any],
    ) -> list[Stream]:
        """One node with outputs like the given ones, under fresh names."""
        key = (op_type, *map(_identity, inputs), repr(attributes), host, outputs[0].datatype)
        if key not in self._known:
            named = [replace(o, name=self.fresh(f"{op_type}_out")) for o in outputs]
            node = Emitted(op_type, tuple(inputs), named, attributes, self.origin, host)
            self.writers.update((stream.name, node) for stream in named)
            self._known[key] = named
        return self._known[key]

    def writer(self, stream: Stream, op_type: str) -> Emitted | None:
        node = self.writers.get(stream.name)
        return node if node and node.op_type == op_type else None


def _identity(operand: Operand) -> Any:
    if isinstance(operand, Stream):
        return operand.name
    return operand.array.shape, operand.array.tobytes(), operand.datatype
