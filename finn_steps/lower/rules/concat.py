"""Concat: heads joined side by side, or tokens put one after another, such as a class token."""

from __future__ import annotations

import math

import numpy as np

from finn_steps.lower.emit import Emitter
from finn_steps.lower.functions import Affine, compress
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import as_tokens, concatenate, pad, reshape
from finn_steps.lower.signals import Sum, Term
from finn_steps.lower.site import Site
from finn_steps.lower.sums import as_affine, described, expand, merged
from finn_steps.lower.values import Const, Description, Value, positions
from finn_steps.lower.views import arrange, trimmed


def concat(site: Site) -> Description:
    axis = site.attributes["axis"] % len(site.shape)
    parts = [operand for operand in site.operands if operand and operand.shape[axis]]
    live = [part for part in parts if isinstance(part, Value)]
    if not live:
        constants = [part for part in parts if isinstance(part, Const)]
        steps = [part.step for part in constants if part.step is not None]
        array = np.concatenate([part.array for part in constants], axis)
        return Const(array, np.concatenate(steps, axis) if len(steps) == len(parts) else None)
    first = max(live, key=lambda value: value.shape[axis])
    if len(live) == len(parts):
        if all(value.signal is first.signal and value.function is first.function for value in live):
            return first.at(np.concatenate([value.index for value in live], axis))
        live = [trimmed(site.emit, value) for value in live]
        along_tokens = first.shape[axis] > 1 and not first.moves_column(axis)
        if not along_tokens and len({value.signal.size[0] for value in live}) == 1:
            return _side_by_side(site.emit, live, axis)
    return _one_after_another(site, parts, axis, first)


def _side_by_side(emit: Emitter, values: list[Value], axis: int) -> Value:
    streams, affines = zip(*(as_affine(emit, expand(value)) for value in values))
    joined = concatenate(emit, list(streams))
    scale, bias = (
        compress(np.hstack([np.broadcast_to(getattr(a, part), s.size) for a, s in zip(affines, streams)]))
        for part in ("scale", "bias")
    )
    indices, start = [], 0
    for value in values:
        rows, columns = np.divmod(value.index, value.signal.size[1])
        indices.append(rows * joined.size[1] + start + columns)
        start += value.signal.size[1]
    return described(Sum((Term(joined, scale),), bias), np.concatenate(indices, axis))


def _one_after_another(site: Site, parts: list[Description], axis: int, largest: Value) -> Value:
    """Each live part is padded with zero rows to the full length; constant parts are rows of the bias."""
    others = sorted((i for i in range(len(site.shape)) if i != axis), key=lambda i: -np.ptp(largest.line(i)))
    # Heads stay side by side in a row, as the largest part has them.
    channels = [i for i in others if largest.moves_column(i)]
    order = [axis, *(i for i in others if i not in channels), *channels]
    emit, shape = site.emit, [site.shape[i] for i in order]
    columns = math.prod(site.shape[i] for i in channels)
    bias = np.zeros((math.prod(shape) // columns, columns))
    terms, start = [], 0
    for part in parts:
        matrix = (part.array if isinstance(part, Const) else part.index).transpose(order).reshape(-1, columns)
        stop = start + len(matrix)
        if isinstance(part, Const):
            bias[start:stop] = matrix
        else:
            arranged = arrange(emit, part, matrix)
            if isinstance(arranged.function, Affine) and len(arranged.function.scale) > 1:
                raise Refusal(
                    "the scale of a part varies along the joined axis", "quantize it with one scale"
                )
            total = merged(emit, expand(arranged))
            bias[start:stop] = total.bias
            for stream, scale in total.terms:
                image = reshape(emit, stream, (1, len(matrix), 1, columns))
                terms.append(
                    Term(as_tokens(emit, pad(emit, image, (start, 0), (len(bias) - stop, 0))), scale)
                )
        start = stop
    return described(Sum(tuple(terms), bias), positions(tuple(shape)).transpose(np.argsort(order)))
