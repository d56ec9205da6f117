"""Emits element-wise arithmetic on streams, and works out the range of each result."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.functions import Affine, compress
from finn_steps.lower.routing import reshape
from finn_steps.lower.signals import Bounds, Stream

_RANGES: dict[str, Callable[[Bounds, Bounds], Bounds]] = {
    "Add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
    "Sub": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "Mul": Bounds.times,
}


def is_integer(array: np.ndarray) -> bool:
    return bool(np.isfinite(array).all() and (array == np.rint(array)).all())


def combine(emit: Emitter, op_type: str, a: Stream, b: Stream, known: Bounds | None = None) -> Stream:
    """Two streams of one size. `known` is the result's range, where the caller knows it better."""
    if a.on_host:
        a = reshape(emit, a, b.shape)
    bounds = known or (a.bounds and b.bounds and _RANGES[op_type](a.bounds, b.bounds))
    accumulator = a.accumulator or b.accumulator
    return emit.node(op_type, [a, reshape(emit, b, a.shape)], a.shape, bounds, accumulator=accumulator)


def apply_affine(
    emit: Emitter, stream: Stream, affine: Affine, *, floating: bool = False, host: str | None = None
) -> Stream:
    """The result is an integer stream if all numbers are integers, unless `floating` is set."""
    for op_type, matrix, neutral in (("Mul", affine.scale, 1), ("Add", affine.bias, 0)):
        needs_conversion = floating and stream.bounds
        if (matrix != neutral).any() or needs_conversion:
            integer = stream.bounds is not None and is_integer(matrix) and not floating
            bounds = _RANGES[op_type](stream.range, Bounds.of(matrix)) if integer else None
            constant = Parameter.numbers(_shaped_for(stream, compress(matrix)), integer)
            stream = emit.node(
                op_type, [stream, constant], stream.shape, bounds, host=host, accumulator=stream.accumulator
            )
    return stream


def _shaped_for(stream: Stream, matrix: np.ndarray) -> np.ndarray:
    leading = stream.shape[:-1] if matrix.shape[0] > 1 else (1,) * (len(stream.shape) - 1)
    return matrix.reshape(*leading, matrix.shape[1])
