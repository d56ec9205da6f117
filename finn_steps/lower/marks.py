"""What streamlining has decided about a node, as later steps read it from the graph."""

from onnx import NodeProto

from finn_steps.graph.annotations import software_reason
from finn_steps.graph.nodes import is_hardware

FOR_HARDWARE = "streamlined for hardware"
BOUNDARY = "it converts values at the boundary of the hardware."
WITH_SOFTWARE = "it works with a node that is in software."


def is_bound_for_hardware(node: NodeProto) -> bool:
    """A hardware node, or one that streamlining made to become one."""
    return is_hardware(node) or FOR_HARDWARE in node.doc_string.splitlines()


def is_lowered(node: NodeProto) -> bool:
    return is_bound_for_hardware(node) or software_reason(node) is not None


def own_reason(node: NodeProto) -> str | None:
    """Why a rule refused this very node."""
    reason = software_reason(node)
    return None if reason in (BOUNDARY, WITH_SOFTWARE) else reason
