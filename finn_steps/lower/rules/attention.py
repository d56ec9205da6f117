"""Attention, recognised by what it computes.

A product of two streams; optionally a scale, a quantizer and masks; a Softmax; a quantizer; a product with
a third stream. Heads are read off the index maps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import NodeProto

from finn_steps.graph.annotations import origin
from finn_steps.lower.emit import Emitter
from finn_steps.lower.functions import IDENTITY, Affine, Function, compress, varies
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import as_tokens, concatenate
from finn_steps.lower.rules import masks
from finn_steps.lower.rules.affine import levels_of
from finn_steps.lower.scores import Head, Levels, Scores
from finn_steps.lower.signals import Bounds, Signal, Stream
from finn_steps.lower.site import Site
from finn_steps.lower.sums import NO_BIAS, expand
from finn_steps.lower.thresholds import Quantizer, crossings_of
from finn_steps.lower.values import Description, Value, positions
from finn_steps.lower.views import arrange


@dataclass(frozen=True, eq=False)
class Peak(Signal):
    """The maximum of each row of scores."""

    of: Value
    rows: np.ndarray  # each row's number, in a shape that broadcasts to the scores

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.size, 1

    def misused(self) -> Refusal:
        return _no_maximum()


def score(emit: Emitter, queries: Value, keys: Value) -> Value:
    """(heads, queries, width) times (heads, width, keys)."""
    queries, keys = levels_of(emit, queries, "query operand"), levels_of(emit, keys, "key operand")
    heads, scales = [], []
    for query_index, key_index in zip(queries.index, keys.index):
        (q, q_scale), (k, k_scale) = _of_head(emit, queries, query_index), _of_head(emit, keys, key_index.T)
        scale = q_scale[:1] * k_scale[:1]
        if len(q_scale) > 1 or len(k_scale) > 1 or not np.allclose(scale, scale[0, 0], rtol=1e-6, atol=0):
            raise _uneven("queries and keys")
        heads.append(Head(q, k))
        scales.append(scale[0, 0])
    scores = Scores(tuple(heads))
    function = Affine(compress(np.repeat(scales, heads[0].shape[1])[None]), NO_BIAS)
    return Value(scores, _by_head(scores.size, len(heads)), function)


def quantize(value: Value, scores: Scores, quantizer: Quantizer, result: Affine) -> Value:
    """A quantizer on the scores, or on the weights that the Softmax made of them."""
    if scores.heads[0].weight_levels if scores.softmax else scores.heads[0].score_levels:
        raise Refusal("FINN's attention has room for one quantizer here, not two", "remove one of them")
    if scores.shifted:
        raise Refusal("it quantizes scores less their maximum", "quantize first, or drop the subtraction")
    heads, found = [], {}
    for number, head in enumerate(scores.heads):
        chain = quantizer.after(value.function).map(partial(scores.of_head, number=number))
        if scores.gate or varies(chain, axis=0) or varies(chain, axis=1):
            if scores.softmax:
                raise _uneven("attention weights")
            raise Refusal(
                "it quantizes attention scores after a mask or a bias, which lets banned keys back in",
                "quantize the scores first and mask them afterwards",
            )
        bounds = None if scores.softmax else head.products
        key = bounds, *(constant.item() for constant in chain.constants())
        if key not in found:
            found[key] = _levels(*Quantizer.of(chain, quantizer.levels), bounds)
        levels = found[key]
        heads.append(
            replace(head, weight_levels=levels) if scores.softmax else replace(head, score_levels=levels)
        )
    return Value(replace(scores, heads=tuple(heads)), value.index, result)


def softmax(site: Site) -> Description:
    value, old = site.value(), site.scope.opset < 13
    scores = value.signal
    if not isinstance(scores, Scores) or scores.softmax:
        raise Refusal(
            "FINN computes an exact Softmax only inside attention",
            "apply it to a product of quantized queries and keys, or end the model with it",
        )
    axis = site.attributes.get("axis", 1 if old else -1) % len(site.shape)
    axes = range(axis, len(site.shape)) if old else [axis]
    if not _are_keys(scores, value.index, axes) and not scores.shifted:
        value, scores = _with_roles_swapped(value, scores)
    if not _are_keys(scores, value.index, axes):
        raise Refusal("it does not run over the keys of one head", "apply it to the scores' last axis")
    if not isinstance(value.function, Affine):
        raise scores.misused()
    try:
        heads = [
            masks.masked(site.emit, scores, number, value.function) for number in range(len(scores.heads))
        ]
    except Refusal as refusal:
        refusal.culprit = _last_bias(site)
        raise
    return Value(Scores(tuple(heads), softmax=origin(site.node)), value.index, IDENTITY)


def peak(site: Site) -> Description:
    """ReduceMax over the keys, which people subtract from the scores to keep the Softmax stable."""
    value, axes = site.value(), site.axes()
    scores = value.signal
    if not isinstance(scores, Scores) or scores.softmax or not _are_keys(scores, value.index, axes):
        raise _no_maximum()
    rows = positions(value.index.max(axis=tuple(axes), keepdims=True).shape)
    return Value.of(Peak(value, rows), shape=site.shape)


def less_peak(site: Site, value: Value, other: Value) -> Value | None:
    """Scores less the maximum of each row, if that is what the node computes."""
    if site.node.op_type != "Sub" or not isinstance(other.signal, Peak) or not other.is_signal:
        return None
    scores, of = value.signal, other.signal.of
    if not isinstance(scores, Scores) or not value.same_as(of):
        return None
    own_row = np.array_equal(other.index, np.broadcast_to(other.signal.rows, value.shape))
    return Value(replace(scores, shifted=True), value.index, value.function) if own_row else None


def weigh_values(site: Site, weights: Value, scores: Scores, values: Value) -> Value:
    """(heads, queries, keys) times (heads, keys, width)."""
    emit, function, keys = site.emit, weights.function, scores.heads[0].shape[1]
    if not scores.softmax:
        raise scores.misused()
    if not scores.heads[0].weight_levels or not isinstance(function, Affine):
        raise Refusal("the Softmax before it is not quantized", "put a quantizer directly after the Softmax")
    values = levels_of(emit, values, "value operand")
    whole = _by_head(scores.size, len(scores.heads))
    outputs, scales = [], []
    emit.origin = scores.softmax
    for weight_index, value_index in zip(weights.index, values.index):
        number = int(weight_index[0, 0]) % scores.size[1] // keys
        if not np.array_equal(weight_index, whole[number]):
            raise scores.misused()
        scale, bias = (scores.of_head(matrix, number) for matrix in function.constants())
        stream, value_scale = _of_head(emit, values, value_index)
        if scale.size > 1 or bias.size > 1 or len(value_scale) > 1:
            raise _uneven("weights and values")
        head = _without_zero_point(scores.heads[number], (bias / scale).item())
        outputs.append(site.scope.attend(emit, head, stream))
        scales.append(np.broadcast_to(scale * value_scale, (1, stream.size[1])))
    joined = concatenate(emit, outputs)
    return Value(joined, _by_head(joined.size, len(outputs)), Affine(compress(np.hstack(scales)), NO_BIAS))


def _by_head(size: tuple[int, int], heads: int) -> np.ndarray:
    return positions((size[0], heads, size[1] // heads)).transpose(1, 0, 2)


def _are_keys(scores: Scores, index: np.ndarray, axes: Sequence[int]) -> bool:
    """Whether the axes together run over the keys of one head."""
    keys = scores.heads[0].shape[1]
    if math.prod(index.shape[axis] for axis in axes) != keys:
        return False
    rows = np.moveaxis(index, axes, range(-len(axes), 0)).reshape(-1, keys)
    return not (rows[:, 0] % keys).any() and bool((np.diff(rows) == 1).all())


def _with_roles_swapped(value: Value, scores: Scores) -> tuple[Value, Scores]:
    """The same tensor, with the queries taken for keys. Only the Softmax tells which is which."""
    order = _by_head(scores.size, len(scores.heads)).transpose(2, 0, 1)
    order = order.reshape(len(order), -1)
    if gate := scores.gate:
        index, off, on = (compress(value.at(order).spread(part)) for part in (gate.index, gate.off, gate.on))
        gate = replace(gate, index=index, off=off, on=on)
    swapped = Scores(
        tuple(replace(head, queries=head.keys, keys=head.queries) for head in scores.heads), gate
    )
    return Value(swapped, np.argsort(order.ravel())[value.index], value.remapped(order)), swapped


def _of_head(emit: Emitter, value: Value, matrix: np.ndarray) -> tuple[Stream, np.ndarray]:
    ((stream, scale),) = expand(arrange(emit, value, matrix)).terms
    return as_tokens(emit, stream), scale


def _levels(before: Function, quantizer: Quantizer, bounds: Bounds | None) -> Levels:
    """Without bounds, the input is a probability."""
    found = crossings_of(quantizer, before, bounds)
    if not found.rises.all():
        raise Refusal("its levels fall as attention scores rise", "scale the scores by a positive factor")
    at, lowest = np.sort(found.at), int(found.start[0])
    if bounds is None:
        lowest += int((at <= 0).sum())
        at = at[(at > 0) & (at <= 1)]
    if not len(at):
        at = np.array([2.0 if bounds is None else bounds.high + 1])
    return Levels(at[None], Bounds(lowest, lowest + len(at)))


def _without_zero_point(head: Head, shift: float) -> Head:
    assert head.weight_levels
    if abs(shift - round(shift)) > 1e-5:
        raise Refusal(
            "the zero point of its weights is no integer", "quantize the Softmax with an integer one"
        )
    low, high = (bound + round(shift) for bound in head.weight_levels.bounds)
    return replace(head, weight_levels=head.weight_levels._replace(bounds=Bounds(low, high)))


def _last_bias(site: Site) -> NodeProto | None:
    """The node that last added to the Softmax's input."""
    name = site.node.input[0]
    for _ in range(masks.LONGEST_CHAIN):
        node = site.scope.index.producers.get(name)
        if node is None or node.op_type in ("Add", "Sub", "Where"):
            return node
        described = [(tensor, site.scope.descriptions.get(tensor)) for tensor in node.input]
        name = next((t for t, d in described if isinstance(d, Value) and isinstance(d.signal, Scores)), "")
    return None


def _no_maximum() -> Refusal:
    return Refusal(
        "FINN takes a maximum only as part of attention's Softmax", "pool by a mean or by the first token"
    )


def _uneven(operands: str) -> Refusal:
    return Refusal(f"the scales of its {operands} vary within a head", "quantize them per tensor or per head")
