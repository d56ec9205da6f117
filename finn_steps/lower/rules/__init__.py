"""One rule per operator. A rule describes the node's outputs, or raises a `Refusal`."""

from finn_steps.lower.rules import (
    attention,
    concat,
    contraction,
    convolution,
    embedding,
    layout,
    norms,
    operators,
    pointwise,
    pooling,
    quantizers,
)
from finn_steps.lower.site import Rule

RULES: dict[str, Rule] = {
    **dict.fromkeys(layout.MOVES, layout.move),
    **dict.fromkeys(operators.OPERATORS, pointwise.apply),
    "Add": pointwise.add,
    "Gather": embedding.gather,
    "Concat": concat.concat,
    "Cast": pointwise.cast,
    "BatchNormalization": pointwise.batch_norm,
    "DequantizeLinear": pointwise.dequantize,
    "Quant": quantizers.quant,
    "IntQuant": quantizers.quant,
    "BipolarQuant": quantizers.bipolar_quant,
    "MultiThreshold": quantizers.multi_threshold,
    "MatMul": contraction.matmul,
    "Gemm": contraction.gemm,
    "Einsum": contraction.einsum,
    "Conv": convolution.conv,
    "Softmax": attention.softmax,
    "ReduceMax": attention.peak,
    "LayerNormalization": norms.norm_node,
    "RMSNormalization": norms.norm_node,
    "ReduceL2": norms.row_length,
    "ReduceMean": pooling.reduce,
    "ReduceSum": pooling.reduce,
    "GlobalAveragePool": pooling.reduce,
    "AveragePool": pooling.average,
}
