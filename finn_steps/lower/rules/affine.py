"""Scaling, shifting, adding and multiplying descriptions."""

from __future__ import annotations

from typing import Any

import numpy as np

from finn_steps.lower.arithmetic import apply_affine, combine, is_integer
from finn_steps.lower.emit import Emitter
from finn_steps.lower.functions import Affine, Curve, compose, compress, scalar, varies
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.signals import Bounds, Stream, Sum
from finn_steps.lower.sums import NO_BIAS, ROUNDING, described, exactly, expand
from finn_steps.lower.thresholds import Quantizer, threshold
from finn_steps.lower.values import Value
from finn_steps.lower.views import aligned, place, trimmed

MOST_GRID_BITS = 8


def scaled(emit: Emitter, value: Value, scale: Any = 1.0, bias: Any = 0.0) -> Value:
    """`value * scale + bias`, for arrays that broadcast to the value's shape."""
    value, matrices = place(emit, value, [np.asarray(scale, np.float64), np.asarray(bias, np.float64)])
    value = Value(value.signal, value.index, compose(Affine(*matrices), value.function))
    bias_by_token = isinstance(value.function, Affine) and len(value.function.bias) > 1
    if bias_by_token and isinstance(value.signal, Stream | Sum):
        return described(expand(value), value.index)
    return value


def on_its_grid(emit: Emitter, value: Value) -> Value:
    """A curve that takes a quantizer's levels to whole steps, as ReLU does, is as good as quantized."""
    stream, curve = value.signal, value.function
    if not isinstance(stream, Stream) or not isinstance(curve, Curve) or varies(curve, axis=0):
        return value
    if not stream.bounds or stream.accumulator or stream.bounds.bits > MOST_GRID_BITS:
        return value
    step = np.abs(curve.inner.scale)
    steps = _snapped(curve(np.arange(stream.bounds.low, stream.bounds.high + 1)[:, None]) / step)
    if not is_integer(steps) or Bounds.of(steps).bits > MOST_GRID_BITS:
        return value
    quantizer = Quantizer(lambda x, step: np.rint(x / step), [step], Bounds.of(steps))
    return Value(threshold(emit, stream, curve, quantizer), value.index, Affine(step, NO_BIAS))


def _snapped(numbers: np.ndarray) -> np.ndarray:
    whole = np.rint(numbers)
    return np.where(np.isclose(numbers, whole, rtol=4 * ROUNDING, atol=0), whole, numbers)


def added(emit: Emitter, a: Value, b: Value) -> Value:
    a, b = on_its_grid(emit, a), on_its_grid(emit, b)
    terms = [*expand(a).terms, *expand(b).terms]
    if all(stream.on_host and not stream.bounds for stream, _ in terms):
        raise Refusal("it adds two inputs that are not quantized", "quantize both before adding them")
    if not a.same_elements(b) and any(min(scale.shape) > 1 for _, scale in terms):
        raise Refusal(
            "it mixes channels by factors that vary from token to token, as a rotary embedding does",
            "add learned or sinusoidal positions to the embeddings instead",
        )
    a, b = aligned(emit, a, b)
    first, second = expand(a), expand(b)
    return described(Sum(first.terms + second.terms, first.bias + second.bias), a.index)


def multiplied(emit: Emitter, a: Value, b: Value) -> Value:
    """The element-wise product of two quantized tensors, as in a gated feed-forward layer."""
    a, b = aligned(emit, levels_of(emit, a, "first operand"), levels_of(emit, b, "second operand"))
    ((first, first_scale),), ((second, second_scale),) = expand(a).terms, expand(b).terms
    product = combine(emit, "Mul", first, second)
    return Value(product, a.index, Affine(compress(first_scale * second_scale), NO_BIAS))


def levels_of(emit: Emitter, value: Value, role: str) -> Value:
    """The value as a scale times a stream of quantizer levels, with any zero point taken off."""
    value = on_its_grid(emit, trimmed(emit, value))
    found = exactly(emit, expand(value)) if isinstance(value.function, Affine) else None
    if not found or found[0].accumulator:
        raise Refusal(f"its {role} is not quantized", "put a quantizer directly before it")
    stream, affine = found
    shift = _snapped(affine.bias / affine.scale)
    if not is_integer(shift):
        raise Refusal(
            f"its {role} carries an offset that is no whole number of quantizer steps",
            "put a quantizer with an integer zero point directly before it",
        )
    return Value(
        apply_affine(emit, stream, Affine(scalar(1), shift)), value.index, Affine(affine.scale, NO_BIAS)
    )
