"""Turns a sum of scaled streams into one stream: in integers wherever they give the same result."""

from __future__ import annotations

import logging
from functools import reduce

import numpy as np

from finn_steps.lower import multipliers
from finn_steps.lower.arithmetic import apply_affine, combine
from finn_steps.lower.emit import Emitter
from finn_steps.lower.functions import IDENTITY, Affine, Curve, Function, compose, compress, scalar
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.signals import EXACT_LIMIT, Stream, Sum, Term
from finn_steps.lower.values import Value

# Errors as shares of a sum's range: float32's own rounding, and the most that still counts as its noise.
ROUNDING = 2.0**-23
NOISE = 2.0**-20
# An accumulator's values stay far below its worst case, so noise is measured against a share of that.
ACCUMULATOR_SHARE = 1 / 8
SMALL_MULTIPLIER = 64
MOST_PAIRS = 2**18
NO_BIAS = scalar(0)

log = logging.getLogger(__name__)


def expand(value: Value) -> Sum:
    """The value's signal with its function multiplied in."""
    signal, function = value.signal, value.function
    if not isinstance(signal, Stream | Sum):
        raise signal.misused()
    if not isinstance(function, Affine):
        raise Refusal("it reads an activation that is not quantized", "put a quantizer after the activation")
    if isinstance(signal, Stream):
        return Sum((Term(signal, function.scale),), function.bias)
    terms = (Term(stream, compress(scale * function.scale)) for stream, scale in signal.terms)
    return Sum(tuple(terms), Affine(scalar(1), signal.bias).then(function).bias)


def described(total: Sum, index: np.ndarray) -> Value:
    """The simplest description of a sum."""
    scales: dict[Stream, np.ndarray] = {}
    for stream, scale in total.terms:
        scales[stream] = scales.get(stream, 0) + scale
    terms = tuple(Term(stream, compress(scale)) for stream, scale in scales.items())
    bias = compress(total.bias)
    if bias.shape[0] > 1 and terms[0].scale.shape[0] == 1:
        return Value(Sum(terms, bias), index)
    if len(terms) > 1:
        return Value(Sum(terms, NO_BIAS), index, Affine(scalar(1), bias))
    return Value(terms[0].stream, index, Affine(terms[0].scale, bias))


def merged(emit: Emitter, total: Sum) -> Sum:
    """The sum with its integer streams of equal scale added up."""
    groups: list[Term] = []
    for stream, scale in total.terms:
        for i, (other, other_scale) in enumerate(groups):
            if stream.bounds and other.bounds and np.allclose(scale, other_scale, rtol=ROUNDING, atol=0):
                groups[i] = Term(combine(emit, "Add", other, stream), other_scale)
                break
        else:
            groups.append(Term(stream, scale))
    return Sum(tuple(groups), total.bias)


def exactly(emit: Emitter, total: Sum) -> tuple[Stream, Affine] | None:
    """One integer stream that the sum is an affine function of, if small multipliers give one."""
    terms = merged(emit, total).terms
    if not all(term.stream.bounds for term in terms):
        return None
    if len(terms) == 1:
        return terms[0].stream, Affine(terms[0].scale, total.bias)
    found = _by_multipliers(emit, terms, NO_BIAS, ROUNDING, SMALL_MULTIPLIER)
    return found and (found[0], Affine(found[1], total.bias))


def as_affine(emit: Emitter, total: Sum) -> tuple[Stream, Affine]:
    """One stream that the sum is an affine function of, within float noise."""
    if found := exactly(emit, total):
        return found
    total = merged(emit, total)
    if close := _by_multipliers(emit, total.terms, NO_BIAS, NOISE):
        return close[0], Affine(close[1], total.bias)
    return as_floats(emit, Sum(total.terms, NO_BIAS)), Affine(scalar(1), total.bias)


def as_monotone(emit: Emitter, value: Value) -> tuple[Stream, Function]:
    """A stream, and the function of it that the value is. A bias that varies by token joins the stream."""
    if isinstance(value.signal, Stream):
        return value.signal, value.function
    if not isinstance(value.signal, Sum):
        raise value.signal.misused()
    total = merged(emit, value.signal)
    by_token = total.bias.shape[0] > 1
    found: tuple[Stream, Function] | None = exactly(emit, total)
    if by_token:
        found = found and _with_ranked_bias(emit, found[0], found[1].inner)
    elif not found:
        found = _by_order(emit, total)
    if not found and (
        close := _by_multipliers(emit, total.terms, total.bias if by_token else NO_BIAS, NOISE)
    ):
        found = close[0], Affine(close[1], NO_BIAS if by_token else total.bias)
    stream, decode = found or (as_floats(emit, total, host=_host_reason(total)), IDENTITY)
    return stream, compose(value.function, decode)


def as_floats(emit: Emitter, total: Sum, host: str | None = None) -> Stream:
    """The sum itself, in floating point."""
    parts = [
        apply_affine(emit, stream, Affine(scale, NO_BIAS), floating=True, host=host)
        for stream, scale in merged(emit, total).terms
    ]
    stream = reduce(lambda a, b: combine(emit, "Add", a, b), parts)
    return apply_affine(emit, stream, Affine(scalar(1), total.bias), floating=True, host=host)


def _host_reason(total: Sum) -> str | None:
    (first, _), *others = total.terms
    return BOUNDARY if first.on_host and not first.bounds and not others else None


def _weighted(emit: Emitter, streams: list[Stream], factors: list[np.ndarray]) -> Stream:
    parts = (apply_affine(emit, s, Affine(compress(f), NO_BIAS)) for s, f in zip(streams, factors))
    return reduce(lambda a, b: combine(emit, "Add", a, b), parts)


def _by_multipliers(
    emit: Emitter, terms: tuple[Term, ...], bias: np.ndarray, allowed: float, largest: int = EXACT_LIMIT
) -> tuple[Stream, np.ndarray] | None:
    """An integer stream and its scale, if they miss the sum by at most a share `allowed` of its range."""
    streams = [term.stream for term in terms]
    if not all(stream.bounds for stream in streams):
        return None
    extremes = [pick(np.abs(bias), axis=0, keepdims=True) for pick in (np.min, np.max)]
    matrices = np.array(np.broadcast_arrays(*extremes, *(term.scale for term in terms)))
    size = matrices.shape[1:]
    (least_bias, most_bias), scales = np.split(matrices.reshape(len(matrices), -1), [2])
    magnitudes = np.array([stream.range.magnitude for stream in streams], float)
    # One token's large bias must not excuse an error in the others.
    reach = np.array([_usual(stream) for stream in streams]) @ np.abs(scales) + least_bias
    fit = multipliers.fit(scales, magnitudes, ROUNDING * reach, most_bias if bias.any() else None, largest)
    unit = fit.unit.reshape(size)
    offsets = np.rint(bias / unit)
    extent = np.abs(fit.multipliers).max(axis=1) @ magnitudes + np.abs(offsets).max()
    if (fit.error > allowed * np.where(reach == 0, np.inf, reach)).any() or not extent <= EXACT_LIMIT:
        return None
    log.info("%s: integer multipliers give the sum to within %.2g", emit.origin, fit.error.max())
    stream = _weighted(emit, streams, list(fit.multipliers.reshape(-1, *size)))
    return apply_affine(emit, stream, Affine(scalar(1), offsets)), compress(unit)


def _usual(stream: Stream) -> float:
    """The magnitude against which float noise in the stream's values is measured."""
    return stream.range.magnitude * (ACCUMULATOR_SHARE if stream.accumulator else 1)


def _by_order(emit: Emitter, total: Sum) -> tuple[Stream, Function] | None:
    """Two narrow streams as one that keeps the order of their sums, so a table can give each sum back."""
    if len(total.terms) != 2 or not all(t.stream.bounds and t.scale.size == 1 for t in total.terms):
        return None
    (a, b), (scale_a, scale_b) = [t.stream for t in total.terms], [t.scale.item() for t in total.terms]
    spans = [stream.range.high - stream.range.low for stream in (a, b)]
    if (spans[0] + 1) * (spans[1] + 1) > MOST_PAIRS or not scale_a * scale_b:
        return None
    m, n = np.sign([scale_a, scale_b]) * multipliers.order_preserving(abs(scale_a / scale_b), *spans)
    if abs(m) * a.range.magnitude + abs(n) * b.range.magnitude > EXACT_LIMIT:
        return None
    levels_a, levels_b = (np.arange(stream.range.low, stream.range.high + 1) for stream in (a, b))
    codes, first = np.unique(m * levels_a[:, None] + n * levels_b, return_index=True)
    sums = (scale_a * levels_a[:, None] + scale_b * levels_b).ravel()[first]

    def decode(_: np.ndarray, code: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return np.interp(code, codes, sums) + bias

    about = Affine(scalar(scale_a / m), total.bias)
    return _weighted(emit, [a, b], [scalar(m), scalar(n)]), Curve(decode, (about, IDENTITY, total.bias), True)


def _with_ranked_bias(emit: Emitter, stream: Stream, affine: Affine) -> tuple[Stream, Function] | None:
    """The stream with a bias that varies by token folded in, exactly.

    In steps of the stream, the bias is a whole number and a fraction. A column has at most one fraction
    per token, so `(x + whole) * count + rank(fraction)` sorts as the sum does, and can be undone.
    """
    if len(affine.scale) > 1 or not affine.scale.all():
        return None
    steps = affine.bias / affine.scale
    base = np.take_along_axis(steps, np.abs(steps).argmin(axis=0)[None], axis=0)
    offsets = steps - base
    near = np.abs(offsets - np.rint(offsets)) <= ROUNDING * (2 * np.abs(steps) + _usual(stream))
    offsets = np.where(near, np.rint(offsets), offsets)
    whole = np.floor(offsets)
    ranked = [np.unique(column, return_inverse=True) for column in (offsets - whole).T]
    count = max(len(fractions) for fractions, _ in ranked)
    if not (stream.range.magnitude + np.abs(whole).max() + 1) * count <= EXACT_LIMIT:
        return None
    ranks = np.array([rank for _, rank in ranked]).T
    encoded = apply_affine(emit, stream, Affine(scalar(count), whole * count + ranks))
    about = Affine(affine.scale / count, compress(base * affine.scale))
    if count == 1:
        return encoded, about
    table = np.array([np.pad(fractions, (0, count - len(fractions)), "edge") for fractions, _ in ranked])
    scales, bases = np.broadcast_arrays(affine.scale[0], base[0])

    def decode(_: np.ndarray, code: np.ndarray, column: np.ndarray) -> np.ndarray:
        level, rank = np.divmod(code.astype(np.int64), count)
        column = column.astype(np.int64)
        return (level + table[column, rank] + bases[column]) * scales[column]

    return encoded, Curve(decode, (about, IDENTITY, np.arange(len(table))[None]), True)
