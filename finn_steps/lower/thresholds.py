"""Emits a quantizer, and everything pending before it, as thresholds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from finn_steps.graph.nodes import QONNX_DOMAIN
from finn_steps.lower.arithmetic import apply_affine, combine
from finn_steps.lower.crossings import Crossings, find_crossings
from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.functions import Affine, Curve, Function, compose, scalar, varies
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import reshape
from finn_steps.lower.signals import FLOAT, Bounds, Stream
from finn_steps.lower.values import Value, positions

MOST_THRESHOLDS = 2**22
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LAYOUTS = {3: "NWC", 4: "NHWC"}


class Quantizer(NamedTuple):
    """`level(x, *parameters)` is an integer within `levels`, and it rises or falls with x."""

    level: Callable[..., np.ndarray]
    parameters: list[np.ndarray]
    levels: Bounds

    def after(self, function: Function) -> Curve:
        return Curve(self.level, (function, *self.parameters), function.monotone)

    @classmethod
    def of(cls, chain: Curve, levels: Bounds) -> tuple[Function, Quantizer]:
        """Undoes `after`."""
        before, *parameters = chain.arguments
        assert not isinstance(before, np.ndarray)
        return before, cls(chain.operation, [p for p in parameters if isinstance(p, np.ndarray)], levels)


def crossings_of(quantizer: Quantizer, before: Function, bounds: Bounds | None) -> Crossings:
    found = find_crossings(quantizer.after(before), before, bounds, MOST_THRESHOLDS)
    if found is None:
        raise _too_many()
    if not found.certain:
        raise Refusal(
            "the curve before it turns more than twice, over too many inputs to try them all",
            "put a quantizer of up to 10 bits before the curve",
        )
    return found


def threshold(emit: Emitter, stream: Stream, before: Function, quantizer: Quantizer) -> Stream:
    """The stream of the quantizer's levels."""
    if varies(quantizer.after(before), axis=0):
        return _per_element(emit, stream, before, quantizer)
    found = crossings_of(quantizer, before, stream.bounds)
    if _changes_nothing(stream, found):
        return stream
    rising, falling = (np.isin(np.arange(len(found.start)), found.column[found.rises == up]) for up in (1, 0))
    if not falling.any():
        return _count(emit, stream, found, quantizer.levels)
    if not (rising & falling).any():
        # One multiplication by -1 costs less than a second set of thresholds.
        flip = Affine(np.where(falling, -1.0, 1.0)[None], scalar(0))
        flipped = apply_affine(emit, stream, flip, host=_host_reason(stream))
        found = crossings_of(quantizer, compose(before, flip), flipped.bounds)
        return _count(emit, flipped, _only(found, found.rises), quantizer.levels)
    if _host_reason(stream):
        raise Refusal("it quantizes a curve of an unquantized input", "quantize the input first")
    rises, falls = _only(found, found.rises), _only(found, ~found.rises)._replace(start=0 * found.start)
    up, down = (_count(emit, stream, part, _reach(part)) for part in (rises, falls))
    return combine(emit, "Sub", up, down, known=quantizer.levels)


def table(found: Crossings, lowest: int, width: int, always: float, never: float) -> np.ndarray:
    """One ascending row of thresholds per column. The level is `lowest` plus those that the input reaches."""
    if len(found.start) * width > MOST_THRESHOLDS:
        raise _too_many()
    below = found.start - lowest
    rows = np.where(np.arange(width) < below[:, None], always, never)
    nth = np.arange(len(found.column)) - np.searchsorted(found.column, found.column)
    rows[found.column, below[found.column] + nth] = found.at
    rows.sort(axis=1)
    return rows[:1] if (rows == rows[:1]).all() else rows


def multi_threshold(
    emit: Emitter, stream: Stream, rows: np.ndarray, lowest: int, levels: Bounds, datatype: str | None = None
) -> Stream:
    datatype = datatype or levels.datatype
    # The generated C++ converts each input to the thresholds' type before it compares them.
    stored = stream.declared.covering(Bounds.of(rows)).datatype if stream.bounds else FLOAT
    return emit.node(
        "MultiThreshold",
        [stream, Parameter(rows.astype(np.float32), stored)],
        stream.shape,
        levels,
        datatype=datatype,
        host=_host_reason(stream),
        domain=QONNX_DOMAIN,
        out_dtype=datatype,
        out_bias=float(lowest),
        data_layout=_LAYOUTS[len(stream.shape)],
    )


def _count(emit: Emitter, stream: Stream, found: Crossings, levels: Bounds) -> Stream:
    """FINN's RTL searches a full binary tree, so there is one threshold for each step of the output type."""
    full = Bounds.of_datatype(levels.datatype) or levels
    ends = (stream.range.low, stream.range.high + 1) if stream.bounds else (-_LARGEST_FLOAT, _LARGEST_FLOAT)
    rows = table(found, full.low, full.high - full.low, *ends)
    return multi_threshold(emit, stream, rows, full.low, levels)


def _host_reason(stream: Stream) -> str | None:
    """Floats from the host are quantized there, so that the hardware is fed integers."""
    return BOUNDARY if stream.on_host and not stream.bounds else None


def _only(found: Crossings, chosen: np.ndarray) -> Crossings:
    return Crossings(found.start, found.column[chosen], found.at[chosen], found.rises[chosen])


def _reach(found: Crossings) -> Bounds:
    ends = found.start + np.bincount(found.column, minlength=len(found.start))
    return Bounds(int(found.start.min()), int(ends.max()))


def _changes_nothing(stream: Stream, found: Crossings) -> bool:
    if not stream.bounds or stream.accumulator or not found.rises.all():
        return False
    low, high = stream.bounds
    if len(found.at) != (high - low) * len(found.start) or (found.start != low).any():
        return False
    return np.array_equal(found.at, np.tile(np.arange(low + 1, high + 1), len(found.start)))


def _per_element(emit: Emitter, stream: Stream, before: Function, quantizer: Quantizer) -> Stream:
    """Thresholds belong to channels, so where they differ by token every element becomes a channel."""
    whole = Value.of(stream, quantizer.after(before))
    flat = whole.remapped(positions((1, math.prod(stream.size))))
    assert isinstance(flat, Curve)
    one_token = reshape(emit, stream, (1, 1, whole.index.size))
    levels = threshold(emit, one_token, *Quantizer.of(flat, quantizer.levels))
    return reshape(emit, levels, (1, *stream.size))


def _too_many() -> Refusal:
    return Refusal(f"it needs more than {MOST_THRESHOLDS} thresholds", "quantize to fewer bits")
