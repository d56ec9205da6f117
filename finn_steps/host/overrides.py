"""Lets a marked node behave as a subclass of the host's operator, in every process that imports finn_steps.

The mark is a node attribute, so it outlives renaming, specialization and checkpoints. Every host makes its
operator objects through qonnx's `CustomOp`, so the subclass is chosen there. Other nodes are untouched.
"""

from __future__ import annotations

from functools import cache
from multiprocessing.reduction import ForkingPickler
from pickle import DEFAULT_PROTOCOL
from typing import Any

from onnx import NodeProto, helper
from qonnx.custom_op.base import CustomOp

MARK = "finn_steps_repair"
_OVERRIDES: dict[str, type[Override]] = {}


class Override:
    """Methods that come before the host's. A subclass registers under `name`."""

    name: str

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


def mark_of(node: NodeProto | None) -> str:
    return next((a.s.decode() for a in getattr(node, "attribute", ()) if a.name == MARK), "")


@cache
def _subclass(override: type, host_class: type) -> type:
    return type(host_class)(host_class.__name__, (override, host_class), {})


def _new(cls: Any, onnx_node: NodeProto | None = None, *args: Any, **kwargs: Any) -> Any:
    override: Any = _OVERRIDES.get(mark_of(onnx_node))
    if override and onnx_node and not issubclass(cls, override) and override.applies_to(onnx_node):
        cls = _subclass(override, cls)
    return object.__new__(cls)


def _restore(serialized: bytes) -> NodeProto:
    return NodeProto.FromString(serialized)


def _send_to_worker(node: NodeProto) -> Any:
    """A spawned worker starts empty. Unpickling a marked node makes it import this package."""
    return (_restore, (node.SerializeToString(),)) if mark_of(node) else node.__reduce_ex__(DEFAULT_PROTOCOL)


CustomOp.__new__ = staticmethod(_new)
ForkingPickler.register(NodeProto, _send_to_worker)
