"""Sums and means over tokens."""

from __future__ import annotations

import math
from functools import reduce as fold

from finn_steps.lower.arithmetic import combine
from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import as_tokens, crop, pad, reshape
from finn_steps.lower.rules import norms
from finn_steps.lower.rules.affine import on_its_grid
from finn_steps.lower.signals import Bounds, Stream, Sum, Term
from finn_steps.lower.site import Site
from finn_steps.lower.sums import described, expand, merged
from finn_steps.lower.values import Description, positions
from finn_steps.lower.views import arrange


def average(site: Site) -> Description:
    window, pads = site.attributes["kernel_shape"], site.attributes.get("pads", ())
    padded = any(pads) or site.attributes.get("auto_pad", "").startswith("SAME")
    if tuple(window) != site.value().shape[2:] or padded:
        raise Refusal("it averages over sliding windows", "average over all tokens, or use a strided Conv")
    return reduce(site)


def reduce(site: Site) -> Description:
    value, rank = site.value(), len(site.operand(0).shape)
    every = range(2 if site.node.op_type.endswith("AveragePool") else 0, rank)
    axes = [int(axis) % rank for axis in site.axes()]
    if not axes and site.attributes.get("noop_with_empty_axes"):
        return value
    axes = sorted(axes or every)
    count = math.prod(value.shape[axis] for axis in axes)
    weight = 1.0 if site.node.op_type == "ReduceSum" else 1 / count
    if axes == [rank - 1] and value.moves_column(rank - 1):
        return norms.row_mean(value, weight * count, site.shape)

    value = on_its_grid(site.emit, value)
    kept = [axis for axis in range(rank) if axis not in axes]
    matrix = value.index.transpose(axes + kept).reshape(count, -1)
    total = merged(site.emit, expand(arrange(site.emit, value, matrix)))
    if any(len(scale) > 1 for _, scale in total.terms):
        raise Refusal("the scale of its input varies by token", "quantize its input with one scale")
    terms = tuple(Term(_sum_of_rows(site.emit, stream), scale * weight) for stream, scale in total.terms)
    bias = total.bias.mean(axis=0, keepdims=True) * count * weight
    return described(Sum(terms, bias), positions(site.shape))


def _sum_of_rows(emit: Emitter, stream: Stream) -> Stream:
    rows, columns = stream.size
    if rows == 1:
        return stream
    if not stream.bounds:
        return _by_halves(emit, as_tokens(emit, stream))
    # The pooling node's C++ takes every image for a square.
    side = math.isqrt(rows - 1) + 1
    padded = pad(emit, reshape(emit, stream, (1, rows, 1, columns)), (0, 0), (side**2 - rows, 0))
    image = reshape(emit, padded, (1, side, side, columns))
    total = emit.node(
        "ReduceSum",
        [image, Parameter.indices(1, 2)],
        (1, 1, 1, columns),
        stream.range.times(Bounds(rows, rows)),
        datatype=stream.declared.times(Bounds(side**2, side**2)).datatype,
        accumulator=True,
    )
    return as_tokens(emit, total)


def _by_halves(emit: Emitter, stream: Stream) -> Stream:
    """FINN's pooling takes only integers, so floats are added in a tree."""
    odd_rows = []
    for _ in range(stream.size[0].bit_length() - 1):
        half, odd = divmod(stream.size[0], 2)
        if odd:
            odd_rows.append(crop(emit, stream, 2 * half, 2 * half + 1))
        stream = combine(emit, "Add", crop(emit, stream, 0, half), crop(emit, stream, half, 2 * half))
    return fold(lambda a, b: combine(emit, "Add", a, b), odd_rows, stream)
