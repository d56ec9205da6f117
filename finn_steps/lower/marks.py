"""What streamlining has decided about a node, as later steps read it from the graph."""

from onnx import GraphProto, NodeProto

from finn_steps.graph.annotations import SOFTWARE_PREFIX, origin, remark, software_reason
from finn_steps.graph.nodes import is_hardware, reads

FOR_HARDWARE = "streamlined for hardware"
BOUNDARY = "it converts values at the boundary of the hardware."
_WORKS_WITH = "it works with "
WITH_SOFTWARE = f"{_WORKS_WITH}a node that is in software."


def is_bound_for_hardware(node: NodeProto) -> bool:
    """A hardware node, or one that streamlining made to become one."""
    return is_hardware(node) or FOR_HARDWARE in node.doc_string.splitlines()


def is_lowered(node: NodeProto) -> bool:
    return is_bound_for_hardware(node) or software_reason(node) is not None


def own_reason(node: NodeProto) -> str | None:
    """Why a rule refused this very node."""
    reason = software_reason(node)
    return None if not reason or reason.startswith((BOUNDARY, _WORKS_WITH)) else reason


def exported_label(node: NodeProto) -> str:
    return f"{node.op_type} node {origin(node)!r}"


def point_to_refusals(graph: GraphProto) -> None:
    """Lets the software nodes around a refused node name it as their reason. The graph is sorted."""
    software = [(node, reads(node), node.output) for node in graph.node if software_reason(node)]
    backwards = [(node, outputs, inputs) for node, inputs, outputs in reversed(software)]
    for sweep in (software, backwards):
        causes: dict[str, NodeProto] = {}
        for node, behind, ahead in sweep:
            if own_reason(node):
                causes.update(dict.fromkeys(ahead, node))
            elif cause := next((causes[name] for name in behind if name in causes), None):
                remark(node, SOFTWARE_PREFIX, f"{_WORKS_WITH}{exported_label(cause)}, which is in software.")
                causes.update(dict.fromkeys(ahead, cause))
