"""Brevitas quantizers for a spec. Activation scales are set by one forward pass in training mode."""

import brevitas.nn as qnn
from brevitas import quant

SCORE_RANGE = 6.0
WEIGHT_QUANTIZERS = {
    (False, False): quant.Int8WeightPerTensorFloat,
    (True, False): quant.Int8WeightPerChannelFloat,
    (False, True): quant.ShiftedUint8WeightPerTensorFloat,
    (True, True): quant.ShiftedUint8WeightPerChannelFloat,
}


def _calibrated(base, bits, percentile):
    return base.let(
        bit_width=bits, collect_stats_steps=1, high_percentile_q=percentile, low_percentile_q=100 - percentile
    )


def signed(spec):
    base = quant.ShiftedUint8ActPerTensorFloat if spec.zero_points else quant.Int8ActPerTensorFloat
    # Few levels must clip more, or nearly every value rounds to zero.
    return _calibrated(base, spec.bits, {2: 92.0, 3: 97.0}.get(spec.bits, 99.5))


def unsigned(spec):
    return _calibrated(quant.Uint8ActPerTensorFloat, spec.bits, 99.0)


def operand(spec, name):
    """The quantizer of one attention operand, or None where the spec's flaw leaves it out."""
    if spec.flaw == f"float_{name}":
        return None
    return unsigned(spec) if name == "softmax" else signed(spec)


def scores(spec):
    if not spec.quantized_scores:
        return None
    return quant.Int8ActPerTensorFloatMinMaxInit.let(
        bit_width=max(spec.bits, 3), min_val=-SCORE_RANGE, max_val=SCORE_RANGE
    )


def weights(spec, per_tensor=False):
    base = WEIGHT_QUANTIZERS[spec.per_channel and not per_tensor, spec.weight_zero_points]
    return base.let(bit_width=spec.weight_bits)


def bias(spec):
    return quant.Int32Bias if spec.bias == "quantized" else None


def identity(spec):
    return qnn.QuantIdentity(signed(spec))


def layer_options(spec, input_quant=None):
    """The arguments that QuantLinear and QuantConv2d share."""
    return {
        "bias": spec.bias != "none",
        "input_quant": signed(spec) if input_quant is None else input_quant,
        "weight_quant": weights(spec),
        "bias_quant": bias(spec),
    }


def linear(spec, inputs, outputs, input_quant=None):
    return qnn.QuantLinear(inputs, outputs, **layer_options(spec, input_quant))
