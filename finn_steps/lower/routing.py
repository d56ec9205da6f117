"""Moves the elements of a stream without changing them."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.signals import Bounds, Stream
from finn_steps.lower.values import in_order, positions

# Stands for a choice of columns until all choices from that stream are known: see `cut_columns`.
COLUMNS = "Columns"
MOST_RUNS = 256


def reshape(emit: Emitter, stream: Stream, shape: tuple[int, ...]) -> Stream:
    earlier = emit.writer(stream, "Reshape")
    if earlier and isinstance(source := earlier.inputs[0], Stream) and source.on_host == stream.on_host:
        stream = source
    if stream.shape == shape:
        return stream
    return emit.like("Reshape", stream, [Parameter.indices(*shape)], shape, host=_where(stream))


def as_tokens(emit: Emitter, stream: Stream) -> Stream:
    return reshape(emit, stream, (1, *stream.size))


def transpose(emit: Emitter, stream: Stream, order: tuple[int, ...]) -> Stream:
    shape = tuple(stream.shape[axis] for axis in order)
    return emit.like("Transpose", stream, [], shape, host=_where(stream), perm=list(order))


def crop(emit: Emitter, stream: Stream, start: int, stop: int) -> Stream:
    """A range along the middle axis of a stream of rank 3."""
    outer, _, inner = stream.shape
    bounds = [Parameter.indices(number) for number in (start, stop, 1)]
    return emit.like("Slice", stream, bounds, (outer, stop - start, inner))


def pad(emit: Emitter, image: Stream, before: tuple[int, int], after: tuple[int, int]) -> Stream:
    """Zeros around a (1, height, width, channels) stream."""
    if not any(before + after):
        return image
    _, height, width, channels = image.shape
    shape = (1, before[0] + height + after[0], before[1] + width + after[1], channels)
    bounds = image.bounds and image.bounds.covering(Bounds(0, 0))
    padded = replace(image, bounds=bounds)
    return emit.like("Pad", padded, [Parameter.indices(0, *before, 0, 0, *after, 0)], shape)


def constant_stream(emit: Emitter, levels: np.ndarray, pace: Stream) -> Stream:
    """A matrix of integers, sent once for each frame of `pace`. FINN has no node without an input."""
    token = _rows(emit, pace, np.zeros(1, int))
    element = crop(emit, reshape(emit, token, (1, pace.size[1], 1)), 0, 1)
    zero = emit.node("Mul", [element, Parameter.numbers(np.zeros((1, 1, 1)), True)], (1, 1, 1), Bounds(0, 0))
    matrix = Parameter.numbers(levels[None], integer=True)
    return emit.node("Add", [zero, matrix], matrix.array.shape, Bounds.of(levels))


def concatenate(emit: Emitter, streams: list[Stream]) -> Stream:
    """The streams' columns side by side."""
    if len(streams) == 1:
        return streams[0]
    if not all(stream.bounds for stream in streams):
        raise Refusal("FINN concatenates only integer streams", "quantize each part before joining them")
    first, *rest = parts = [as_tokens(emit, stream) for stream in streams]
    declared = first.declared.covering(*(part.declared for part in rest))
    return emit.node(
        "Concat",
        list(parts),
        (1, first.size[0], sum(part.size[1] for part in parts)),
        first.range.covering(*(part.range for part in rest)),
        datatype="BINARY" if declared == (0, 1) else declared.datatype,
        accumulator=any(part.accumulator for part in parts),
        axis=-1,
    )


def route(emit: Emitter, stream: Stream, index: np.ndarray) -> Stream:
    """A stream whose rows and columns hold the source's elements at the positions in the matrix `index`."""
    if in_order(index, stream.size):
        return stream if index.shape == stream.size else reshape(emit, stream, (1, *index.shape))
    if index.size == math.prod(stream.size) and (permuted := _permute(emit, stream, index)):
        return permuted
    if stream.on_host and not stream.bounds:
        flat = reshape(emit, stream, (math.prod(stream.shape),))
        picks = Parameter(index[None].astype(np.int64))
        return emit.like("Gather", flat, [picks], (1, *index.shape), host=BOUNDARY)
    rows, columns = np.divmod(index, stream.size[1])
    if (rows == rows[:, :1]).all() and (columns == columns[:1]).all():
        return _columns(emit, _rows(emit, stream, rows[:, 0]), columns[0])
    used_rows, used_columns = np.unique(rows), np.unique(columns)
    part = _columns(emit, _rows(emit, stream, used_rows), used_columns)
    within = np.searchsorted(used_rows, rows) * len(used_columns) + np.searchsorted(used_columns, columns)
    if index.size == math.prod(part.size) and (permuted := _permute(emit, part, within)):
        return permuted
    raise _no_route()


def cut_columns(emit: Emitter, source: Stream, choices: list[np.ndarray]) -> list[Stream]:
    """The streams for all choices of columns from one source, through one Split where they cover it."""
    rows, columns = source.size
    chosen = np.concatenate(choices)
    if not source.bounds and len(choices) > 1 and len(np.unique(chosen)) < len(chosen):
        # Overlapping choices share pieces, and pieces of floats cannot be joined again.
        return [cut_columns(emit, source, [choice])[0] for choice in choices]
    edges = sorted({0, columns, *(edge for choice in choices for run in _runs(choice) for edge in run)})
    if len(np.unique(chosen)) == columns:
        tokens, widths = as_tokens(emit, source), np.diff(edges).tolist()
        shapes = [replace(tokens, shape=(1, rows, width), on_host=False) for width in widths]
        pieces = [tokens]
        if len(widths) > 1:
            pieces = emit.nodes("Split", [tokens, Parameter.indices(*widths)], shapes, None, {"axis": -1})
    else:
        # A Split has nowhere to put columns that nothing reads, so crop them as an image's.
        image = reshape(emit, source, (rows, columns, 1))
        pieces = [
            reshape(emit, crop(emit, image, a, b), (1, rows, b - a)) for a, b in itertools.pairwise(edges)
        ]
    return [
        concatenate(emit, [p for a, b in _runs(choice) for p in pieces[edges.index(a) : edges.index(b)]])
        for choice in choices
    ]


def _where(stream: Stream) -> str | None:
    return BOUNDARY if stream.on_host else None


def _no_route() -> Refusal:
    return Refusal(
        "it reads its operand in an order that no FINN node produces",
        "use only reshapes, transposes, ranges of tokens and ranges of channels",
    )


def _rows(emit: Emitter, stream: Stream, rows: np.ndarray) -> Stream:
    count, columns = stream.size
    first, last = int(rows[0]), int(rows[-1])
    if np.array_equal(rows, np.arange(first, last + 1)):
        return stream if len(rows) == count else crop(emit, as_tokens(emit, stream), first, last + 1)
    if (rows == first).all():
        row = as_tokens(emit, _rows(emit, stream, rows[:1]))
        zeros = Parameter.numbers(np.zeros((1, len(rows), columns)), integer=bool(row.bounds))
        return emit.like("Add", row, [zeros], zeros.array.shape)
    if len(rows) == count and (permuted := _permute(emit, stream, positions(stream.size)[rows])):
        return permuted
    raise _no_route()


def _columns(emit: Emitter, stream: Stream, columns: np.ndarray) -> Stream:
    if (earlier := emit.writer(stream, COLUMNS)) and isinstance(source := earlier.inputs[0], Stream):
        stream, columns = source, np.array(earlier.attributes["columns"])[columns]
    if np.array_equal(columns, np.arange(stream.size[1])):
        return stream
    if len(_runs(columns)) > (MOST_RUNS if stream.bounds else 1):
        raise _no_route()
    return emit.like(COLUMNS, stream, [], (1, stream.size[0], len(columns)), columns=columns.tolist())


def _runs(columns: np.ndarray) -> list[tuple[int, int]]:
    runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]


def _permute(emit: Emitter, stream: Stream, index: np.ndarray) -> Stream | None:
    """The stream in the order of `index`, if reshaping and transposing give that order."""
    axes: list[tuple[int, int]] = []  # stride and length, outermost first
    flat = index.ravel()
    while len(flat) > 1:
        stride = int(flat[1] - flat[0])
        breaks = np.flatnonzero(np.diff(flat) != stride)
        length = int(breaks[0]) + 1 if len(breaks) else len(flat)
        axes.insert(0, (stride, length))
        flat = flat[::length]
    stored = sorted(range(len(axes)), key=lambda axis: -axes[axis][0])
    shape = (1, *(axes[axis][1] for axis in stored))
    order = (0, *(1 + stored.index(axis) for axis in range(len(axes))))
    if not np.array_equal(positions(shape).transpose(order).ravel(), index.ravel()):
        return None
    if order != tuple(sorted(order)):
        stream = transpose(emit, reshape(emit, stream, shape), order)
    return reshape(emit, stream, (1, *index.shape))
