"""A quantized stream times quantized weights."""

from __future__ import annotations

import numpy as np

from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.functions import Affine, compress, scalar
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.rules.affine import on_its_grid
from finn_steps.lower.signals import Bounds, Stream, Sum, Term
from finn_steps.lower.sums import ROUNDING, described, exactly, expand
from finn_steps.lower.values import Const, Value, positions


def integer_weights(weights: Const) -> tuple[np.ndarray, np.ndarray]:
    """A matrix as integers, and one step per column."""
    step = scalar(1) if weights.step is None else compress(weights.step)
    if len(step) > 1:
        raise Refusal(
            "its weight scales differ between input channels", "scale weights per tensor or per output"
        )
    ratios = weights.array / step
    levels = np.rint(ratios)
    if not (np.abs(ratios - levels) <= 4 * ROUNDING * np.maximum(np.abs(levels), 1)).all():
        raise Refusal(
            "its weights are not quantized", "give the layer a weight quantizer with an integer zero point"
        )
    return levels, step


def integer_input(emit: Emitter, value: Value) -> tuple[Stream, Affine]:
    """An arranged value as an integer stream whose columns share one scale."""
    value = on_its_grid(emit, value)
    found = exactly(emit, expand(value)) if isinstance(value.function, Affine) else None
    if not found:
        raise Refusal("its input is not quantized", "give the layer an input quantizer")
    if found[1].scale.shape[1] > 1:
        raise Refusal(
            "the scale of its input differs between channels",
            "give the layer an input quantizer with one scale per tensor",
        )
    return found


def linear(emit: Emitter, stream: Stream, affine: Affine, weights: Const) -> Value:
    """`(stream * scale + bias) @ weights`, as a matrix."""
    levels, step = integer_weights(weights)
    low, high = stream.range
    positive, negative = np.maximum(levels, 0).sum(axis=0), np.minimum(levels, 0).sum(axis=0)
    bounds = Bounds(
        int((low * positive + high * negative).min()), int((high * positive + low * negative).max())
    )
    # FINN's RTL does not elaborate an accumulator that is narrower than one product.
    product = Bounds.of(levels).bits + stream.declared.bits - (stream.declared.low < 0)
    signed = bool(min(bounds.low, levels.min()) < 0)
    width = max(bounds.covering(Bounds(-signed, 0)).bits, product)
    output = emit.node(
        "MatMul",
        [stream, Parameter.numbers(levels, integer=True)],
        (*stream.shape[:-1], levels.shape[1]),
        bounds,
        datatype=f"{'' if signed else 'U'}INT{width}",
        accumulator=True,
    )
    bias = affine.bias
    if bias.any():
        bias = np.broadcast_to(bias, (len(bias), len(levels))) @ levels * step
    return described(Sum((Term(output, affine.scale * step),), bias), positions(output.size))
