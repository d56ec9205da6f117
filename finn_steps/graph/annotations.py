"""What a model says beside its nodes: datatypes, metadata, and where a node came from."""

from onnx import GraphProto, ModelProto, NodeProto

DATATYPE_KEY = "finn_datatype"
ORIGIN_PREFIX = "exported as: "
SOFTWARE_PREFIX = "in software because: "


def datatypes(graph: GraphProto) -> dict[str, str]:
    """The name of the FINN datatype of each tensor that declares one."""
    return {
        note.tensor_name: entry.value
        for note in graph.quantization_annotation
        for entry in note.quant_parameter_tensor_names
        if entry.key == DATATYPE_KEY
    }


def annotate(graph: GraphProto, tensor: str, key: str, value: str) -> None:
    """Add a note on a tensor that has none yet."""
    graph.quantization_annotation.add(tensor_name=tensor).quant_parameter_tensor_names.add(
        key=key, value=value
    )


def metadata(model: ModelProto, key: str) -> str | None:
    return next((entry.value for entry in model.metadata_props if entry.key == key), None)


def set_metadata(model: ModelProto, key: str, value: str) -> None:
    entry = next((entry for entry in model.metadata_props if entry.key == key), None)
    (entry or model.metadata_props.add(key=key)).value = value


def origin(node: NodeProto) -> str:
    """The name, in the exported model, of the node that this one stands for."""
    return _remark(node, ORIGIN_PREFIX) or node.name or next(iter(node.output), "")


def software_reason(node: NodeProto) -> str | None:
    """Why lowering left the node in software."""
    return _remark(node, SOFTWARE_PREFIX)


def remark(node: NodeProto, prefix: str, text: str) -> None:
    """Record an origin or a software reason in the node's doc string, one to a line."""
    lines = [line for line in node.doc_string.splitlines() if not line.startswith(prefix)]
    node.doc_string = "\n".join([*lines, prefix + " ".join(text.splitlines())])


def _remark(node: NodeProto, prefix: str) -> str | None:
    for line in node.doc_string.splitlines():
        if line.startswith(prefix):
            return line.removeprefix(prefix)
    return None
