"""Lets a marked node behave as a subclass of the host's operator, in every process that imports finn_steps.

The mark is a node attribute, so it outlives renaming, specialization and checkpoints. Every host makes its
operator objects through qonnx's `CustomOp`, so the subclass is chosen there. Other nodes are untouched.

A process without finn_steps would ignore the mark and generate the faulty code. So a note is appended to an
attribute that code generation reads and that has a fixed set of values. The host alone stops and quotes it.
"""

from __future__ import annotations

import copy
from functools import cache
from multiprocessing.reduction import ForkingPickler
from pickle import DEFAULT_PROTOCOL
from typing import Any

from onnx import NodeProto, helper
from qonnx.custom_op.base import CustomOp

from finn_steps.graph.nodes import attributes

DEFAULT = "auto"
MARK = "finn_steps_repair"
GUARD = b" (this node was repaired by finn-steps: import finn_steps before generating its code)"
_OVERRIDES: dict[str, type[Override]] = {}


class Override:
    """Methods that come before the host's. A subclass registers under `name`."""

    name: str
    guarded = ""  # empty if the operator has no such attribute
    onnx_node: NodeProto

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        if name:
            cls.name = name
            _OVERRIDES[name] = cls

    @classmethod
    def applies_to(cls, node: NodeProto) -> bool:
        raise NotImplementedError

    @classmethod
    def mark(cls, node: NodeProto) -> None:
        if not mark_of(node):
            node.attribute.append(helper.make_attribute(MARK, cls.name))
        if cls.guarded:
            _guard(node, cls.guarded)

    def get_nodeattr(self, name: str) -> Any:
        if name != self.guarded:
            return super().get_nodeattr(name)  # type: ignore[misc]
        return attributes(self.onnx_node).get(name, DEFAULT).removesuffix(GUARD.decode())

    def set_nodeattr(self, name: str, value: Any) -> None:
        super().set_nodeattr(name, value)  # type: ignore[misc]
        if name == self.guarded:
            _guard(self.onnx_node, name)


def _guard(node: NodeProto, name: str) -> None:
    if name not in (attribute.name for attribute in node.attribute):
        node.attribute.append(helper.make_attribute(name, DEFAULT))
    for attribute in node.attribute:
        if attribute.name == name:
            attribute.s = attribute.s.removesuffix(GUARD) + GUARD


def without_guard(node: NodeProto) -> NodeProto:
    """A copy, for code that reads attributes without the host."""
    plain = copy.deepcopy(node)
    for attribute in plain.attribute:
        if attribute.s.endswith(GUARD):
            attribute.s = attribute.s.removesuffix(GUARD)
    return plain


def mark_of(node: NodeProto | None) -> str:
    return next((a.s.decode() for a in getattr(node, "attribute", ()) if a.name == MARK), "")


@cache
def _subclass(override: type, host_class: type) -> type:
    return type(host_class)(host_class.__name__, (override, host_class), {})


def _new(cls: Any, onnx_node: NodeProto | None = None, *args: Any, **kwargs: Any) -> Any:
    override: Any = _OVERRIDES.get(mark_of(onnx_node))
    if override and onnx_node and not issubclass(cls, override):
        if override.applies_to(onnx_node):
            cls = _subclass(override, cls)
        else:  # it has become RTL, or part of a rolled loop
            onnx_node.CopyFrom(without_guard(onnx_node))
    return object.__new__(cls)


def _restore(serialized: bytes) -> NodeProto:
    return NodeProto.FromString(serialized)


def _send_to_worker(node: NodeProto) -> Any:
    """A spawned worker starts empty. Unpickling a marked node makes it import this package."""
    return (_restore, (node.SerializeToString(),)) if mark_of(node) else node.__reduce_ex__(DEFAULT_PROTOCOL)


CustomOp.__new__ = staticmethod(_new)
ForkingPickler.register(NodeProto, _send_to_worker)
