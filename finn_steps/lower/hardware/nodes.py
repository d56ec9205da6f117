"""The host's node for each operator of the streamlined graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, helper

from finn_steps.graph.annotations import datatypes
from finn_steps.graph.index import GraphIndex
from finn_steps.graph.nodes import HARDWARE_DOMAIN, attributes
from finn_steps.lower.signals import FLOAT

# The host's C++ for these nodes compiles only in this form.
VECTOR_STREAMS = {"cpp_interface": "hls_vector", "hls_style": "freerunning"}


class Tensor(NamedTuple):
    name: str
    shape: list[int]
    datatype: str
    constant: bool

    @property
    def rows(self) -> list[int]:
        return self.shape[:-1] or [1]

    @property
    def channels(self) -> int:
        return self.shape[-1]


class Tensors:
    def __init__(self, graph: GraphProto) -> None:
        self.index, self.datatypes = GraphIndex(graph), datatypes(graph)

    def __getitem__(self, name: str) -> Tensor:
        shape = list(self.index.shape(name) or ())
        return Tensor(name, shape, self.datatypes.get(name, FLOAT), name in self.index.initializers)


class Layer:
    """A node with the types and shapes around it. `x` is its first input and `y` its first output."""

    def __init__(self, node: NodeProto, tensors: Tensors) -> None:
        self.node, self.tensors, self.attributes = node, tensors, attributes(node)
        self.inputs, self.outputs = ([tensors[name] for name in names] for names in (node.input, node.output))
        self.x, self.y = self.inputs[0], self.outputs[0]

    def numbers(self, position: int) -> list[int]:
        constant = self.tensors.index.constant(self.node.input[position])
        assert constant is not None
        return constant.tolist()

    def becomes(self, op_type: str, inputs: list[Tensor], **settings: Any) -> NodeProto:
        names = [tensor.name for tensor in inputs]
        return hardware_node(op_type, names, list(self.node.output), self.node.doc_string, **settings)


def hardware_node(
    op_type: str, inputs: list[str], outputs: list[str], doc: str, **settings: Any
) -> NodeProto:
    return helper.make_node(
        op_type, inputs, outputs, None, doc, HARDWARE_DOMAIN, backend="fpgadataflow", **settings
    )


def _in_and_out(layer: Layer) -> dict[str, str]:
    return {"inputDataType": layer.x.datatype, "outputDataType": layer.y.datatype}


def _matrix_vector(layer: Layer) -> NodeProto:
    x, weights = layer.inputs
    return layer.becomes(
        "MVAU",
        [x, weights],
        MW=x.channels,
        MH=weights.channels,
        SIMD=1,
        PE=1,
        noActivation=1,
        weightDataType=weights.datatype,
        accDataType=layer.y.datatype,
        numInputVectors=x.rows,
        **_in_and_out(layer),
    )


def _thresholding(layer: Layer) -> NodeProto:
    x, thresholds = layer.inputs
    return layer.becomes(
        "Thresholding",
        [x, thresholds],
        NumChannels=x.channels,
        PE=1,
        numSteps=thresholds.shape[1],
        weightDataType=thresholds.datatype,
        ActVal=int(layer.attributes["out_bias"]),
        numInputVectors=x.rows,
        **_in_and_out(layer),
    )


def _elementwise(layer: Layer) -> NodeProto:
    settings: dict[str, Any] = {"out_dtype": layer.y.datatype, "out_shape": layer.y.shape}
    for side, operand in zip(("lhs", "rhs"), layer.inputs):
        style = "const" if operand.constant else "input"
        settings |= {
            f"{side}_dtype": operand.datatype,
            f"{side}_shape": operand.shape,
            f"{side}_style": style,
        }
    return layer.becomes(f"Elementwise{layer.node.op_type}", layer.inputs, PE=1, **settings)


def _split(layer: Layer) -> NodeProto:
    return layer.becomes(
        "StreamingSplit",
        [layer.x],
        SIMD=1,
        ChannelsPerStream=[output.channels for output in layer.outputs],
        inputDataType=layer.x.datatype,
        numInputVectors=layer.x.rows,
        outFIFODepths=[2] * len(layer.outputs),
        **VECTOR_STREAMS,
    )


def _concat(layer: Layer) -> NodeProto:
    return layer.becomes(
        "StreamingConcat",
        layer.inputs,
        SIMD=1,
        ChannelsPerStream=[part.channels for part in layer.inputs],
        inputDataTypes=[part.datatype for part in layer.inputs],
        numInputVectors=layer.x.rows,
        inFIFODepths=[2] * len(layer.inputs),
        **VECTOR_STREAMS,
    )


def _crop(layer: Layer) -> NodeProto:
    height, width, channels = layer.x.shape
    return layer.becomes(
        "Crop",
        [layer.x],
        DataType=layer.x.datatype,
        ImgDim=[height, width],
        NumChannels=channels,
        CropNorth=0,
        CropSouth=0,
        CropWest=layer.numbers(1)[0],
        CropEast=width - layer.numbers(2)[0],
        SIMD=1,
        numInputVectors=[0],
        **VECTOR_STREAMS,
    )


def _padding(layer: Layer) -> NodeProto:
    _, top, left, _, _, bottom, right, _ = layer.numbers(1)
    return layer.becomes(
        "FMPadding",
        [layer.x],
        ImgDim=layer.x.shape[1:3],
        Padding=[top, left, bottom, right],
        NumChannels=layer.x.channels,
        SIMD=1,
        inputDataType=layer.x.datatype,
    )


def _window(layer: Layer) -> NodeProto:
    return layer.becomes(
        "ConvolutionInputGenerator",
        [layer.x],
        ConvKernelDim=layer.attributes["kernel_size"],
        Stride=layer.attributes["stride"],
        Dilation=layer.attributes["dilations"],
        IFMChannels=layer.x.channels,
        IFMDim=layer.x.shape[1:3],
        OFMDim=layer.y.shape[1:3],
        SIMD=1,
        is1D=int(1 in layer.x.shape[1:3]),
        **_in_and_out(layer),
    )


def _pool(layer: Layer) -> NodeProto:
    x = layer.x
    return layer.becomes(
        "GlobalAccPool", [x], NumChannels=x.channels, PE=1, inputDataType=x.datatype, numInputVectors=x.rows
    )


def _lookup(layer: Layer) -> NodeProto:
    table, ids = layer.inputs
    return layer.becomes(
        "Lookup",
        [ids, table],
        NumEmbeddings=table.shape[0],
        EmbeddingDim=table.channels,
        EmbeddingType=table.datatype,
        InputType=ids.datatype,
        InputShape=ids.shape,
    )


def _layer_norm(layer: Layer) -> NodeProto:
    return layer.becomes(
        "LayerNorm",
        [layer.x],
        SIMD=1,
        ifm_dim=layer.x.shape,
        epsilon=layer.attributes["epsilon"],
        preferred_impl_style="hls",  # the RTL, which a Versal part would get, adds no epsilon
        **_in_and_out(layer),
    )


def _reshape(layer: Layer) -> NodeProto:
    x = layer.x
    return layer.becomes("Reshape", [x], inp_shape=x.shape, out_shape=layer.y.shape, dtype=x.datatype, PE=1)


def _shuffle(layer: Layer) -> NodeProto:
    x, y = layer.x, layer.y
    return layer.becomes(
        "Shuffle",
        [x],
        data_type=x.datatype,
        in_shape=x.shape,
        transpose_in_shape=x.shape,
        transpose_out_shape=y.shape,
        out_shape=y.shape,
        perm=layer.attributes["perm"],
        NumChannels=x.channels,
        SIMD=1,
    )


CONVERSIONS: dict[str, Callable[[Layer], NodeProto]] = {
    "MatMul": _matrix_vector,
    "MultiThreshold": _thresholding,
    **dict.fromkeys(("Add", "Sub", "Mul", "Max"), _elementwise),
    "Split": _split,
    "Concat": _concat,
    "Slice": _crop,
    "Pad": _padding,
    "Im2Col": _window,
    "ReduceSum": _pool,
    "Gather": _lookup,
    "LayerNormalization": _layer_norm,
    "Reshape": _reshape,
    "Transpose": _shuffle,
}
