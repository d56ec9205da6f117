"""Walking a whole model, and the faults of wiring that no tool can work past."""

import math
from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from finn_steps.errors import FinnStepsError
from finn_steps.graph.nodes import label, reads, subgraphs
from finn_steps.graph.order import sorted_nodes

_TYPES_BY_WIDTH = {
    2: "INT2 UINT2",
    4: "INT4 UINT4 FLOAT4E2M1",
    8: "INT8 UINT8 BOOL FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0",
    16: "INT16 UINT16 FLOAT16 BFLOAT16",
    32: "INT32 UINT32 FLOAT",
    64: "INT64 UINT64 DOUBLE COMPLEX64",
    128: "COMPLEX128",
}
_BITS = {
    code: bits
    for name, code in TensorProto.DataType.items()
    for bits, names in _TYPES_BY_WIDTH.items()
    if name in names.split()
}
_REPAIR = "Export the model again, or repair the tool that edited it."


def stored_bytes(tensor: TensorProto) -> int | None:
    """The size that the tensor's shape and type call for. Strings have none."""
    bits = _BITS.get(tensor.data_type)
    return bits and (math.prod(tensor.dims) * bits + 7) // 8


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor: initializers and attributes, in subgraphs and functions too."""
    yield from _initializers(model.graph)
    for body in (model.graph, *model.functions):
        for node in nested_nodes(body.node):
            for attribute in node.attribute:
                if attribute.type == AttributeProto.TENSOR and attribute.HasField("t"):
                    yield attribute.t
                yield from attribute.tensors
            for graph in subgraphs(node):
                yield from _initializers(graph)


def _initializers(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def given_names(graph: GraphProto) -> set[str]:
    """The tensors that exist before any node has run."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {item.name for item in (*graph.input, *graph.initializer, *sparse)}


def is_sorted(graph: GraphProto) -> bool:
    """Whether no node reads what it or a later one writes."""
    read: set[str] = set()
    for node in graph.node:
        read.update(reads(node))
        if not read.isdisjoint(node.output[:]):
            return False
    return True


def check_structure(model: ModelProto) -> None:
    """Refuse cycles, dangling inputs and outputs, and tensors with two writers. Node order is free."""
    if not isinstance(model, ModelProto):
        raise FinnStepsError(
            f"The model must be an onnx.ModelProto, not a {type(model).__name__}. "
            "Pass onnx.load(path), or a ModelWrapper's .model."
        )
    check_graph(model.graph)
    for function in model.functions:
        check_graph(function_graph(function))


def function_graph(function: FunctionProto) -> GraphProto:
    """A copy of the function's body as a graph."""
    inputs, outputs = (
        [ValueInfoProto(name=name) for name in names] for names in (function.input, function.output)
    )
    return GraphProto(name=function.name, node=function.node, input=inputs, output=outputs)


def check_graph(graph: GraphProto, outer: Iterable[str] = ()) -> None:
    """The same for one graph and its subgraphs. `outer` names what it may capture."""
    known = given_names(graph)
    for node in sorted_nodes(graph, outer):
        outputs = node.output[:]
        texts = (node.name, node.op_type, node.domain, node.doc_string, *node.input[:], *outputs)
        if bytes in map(type, texts):
            raise FinnStepsError(f"{label(node)} has a name that is not UTF-8. {_REPAIR}")
        for name in filter(None, outputs):
            if name in known:
                raise FinnStepsError(f"{label(node)} writes {name!r}, which already has a source. {_REPAIR}")
            known.add(name)
        for inner in subgraphs(node):
            check_graph(inner, reads(node))  # sorting has found a source for all that it captures
    if missing := _outputs(graph) - known - set(outer):
        raise FinnStepsError(f"Nothing writes the output {min(missing)!r}. {_REPAIR}")


def _outputs(graph: GraphProto) -> set[str]:
    return {output.name for output in graph.output}
