"""How each operator is unrolled: which elements go through together, and what is computed of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finn_steps.backends.rtl.fixed_attention import FixedAttention, fixed_attention
from finn_steps.backends.rtl.unrolled.attention import attend
from finn_steps.backends.rtl.unrolled.datapath import Datapath, Value
from finn_steps.graph.bounds import Bounds
from finn_steps.ops.attention import Attention
from finn_steps.ops.base import Op, Streams
from finn_steps.ops.concat import Concat
from finn_steps.ops.crop import Crop
from finn_steps.ops.elementwise import Elementwise
from finn_steps.ops.matmul import MatMul
from finn_steps.ops.reorder import Reorder
from finn_steps.ops.rescale import Rescale
from finn_steps.ops.reshape import Reshape
from finn_steps.ops.split import Split
from finn_steps.ops.threshold import Threshold
from finn_steps.ops.transpose import Transpose

_SOFTMAX_OPERATIONS = 30  # for each score


class Unrolling(NamedTuple):
    rows: int  # of a frame: the words of each output, and of each input that is not held
    operations: int  # roughly, in the whole circuit
    # From the row's number and a matrix of values for each input, to the values of each output.
    build: Callable[[Datapath, Value, Sequence[np.ndarray]], Sequence[Sequence[Value]]]
    held: tuple[int, ...] = ()  # the inputs of which each row needs the whole frame


def unrolling(op: Op, inputs: Streams) -> Unrolling | None:
    """None for an operator that has none."""
    rows = inputs[0].size[0]
    match op:
        case MatMul():
            return Unrolling(rows, op.weights.size, lambda path, _, x: [_product(path, op, x[0][0])])
        case Threshold():
            steps = op.steps.shape[1] + (0 if op.falls is None else op.falls.shape[1])
            return _by_element(inputs, steps, lambda path, _, c, x: _level(path, op, c, *x))
        case Rescale():
            return _by_element(inputs, 6, lambda path, row, c, x: _rescaled(path, op, row, c, *x))
        case Elementwise():
            return _elementwise(op, inputs)
        case Attention() if not op.is_causal:  # which must answer a token before it is given the next
            return _attention(op, inputs)
        case Split() | Concat():
            return _rewired(op, inputs, rows)
        case Crop() | Reorder():
            return _rewired(op, inputs, inputs[0].shape[0])
        case Reshape():
            return _rewired(op, inputs, math.gcd(rows, op.outputs(inputs)[0].size[0]))
        case Transpose():
            fixed = next((n for n, axis in enumerate(op.order) if n != axis), len(op.order))
            return _rewired(op, inputs, math.prod(inputs[0].shape[:fixed]))
    return None


def fixed_point_of(op: Attention, inputs: Streams) -> FixedAttention:
    return fixed_attention(op, op.products(inputs), inputs[1].size[0], *(mask.range for mask in inputs[3:]))


def _product(path: Datapath, op: MatMul, row: np.ndarray) -> list[Value]:
    by_group = row.reshape(op.taps, len(op.weights), -1).swapaxes(0, 1).reshape(len(op.weights), -1)
    groups = zip(by_group.tolist(), op.weights)
    return [path.dot(x, column) for x, matrix in groups for column in matrix.T.tolist()]


def _by_element(
    inputs: Streams, operations: int, element: Callable[[Datapath, Value, int, Sequence[Value]], Value]
) -> Unrolling:
    def build(path: Datapath, row: Value, words: Sequence[np.ndarray]) -> list[list[Value]]:
        return [[element(path, row, c, x) for c, x in enumerate(zip(*(word[0] for word in words)))]]

    return Unrolling(inputs[0].size[0], inputs[0].size[1] * operations, build)


def _constant(path: Datapath, matrix: np.ndarray, row: Value, channel: int) -> Value:
    """The matrix has length 1 where it does not vary."""
    column = matrix[:, channel % matrix.shape[1]]
    return path.table(row, column.__getitem__) if np.ptp(column) else int(column[0])


def _level(path: Datapath, op: Threshold, channel: int, x: Value) -> Value:
    tables = [table[[channel % len(table)]] for table in (op.steps, op.falls) if table is not None]
    own = replace(op, steps=tables[0], falls=tables[1] if tables[1:] else None)
    return path.staircase(x, np.hstack(tables)[0], lambda values: own.compute([values])[0])


def _rescaled(path: Datapath, op: Rescale, row: Value, channel: int, x: Value) -> Value:
    gain, offset = (_constant(path, matrix, row, channel) for matrix in (op.multiplier, op.offset))
    y = path.shifted(path.add(path.times(x, gain), offset), -op.shift)
    if op.corrected_inputs is not None and op.corrections is not None:
        at, by = (table[:, channel % table.shape[1]] for table in (op.corrected_inputs, op.corrections))
        y = path.add(y, path.staircase(x, [*at, *(at + 1)], lambda values: (values[:, None] == at) @ by))
    return path.clipped(y, Bounds(*op.limits)) if op.limits else y


def _elementwise(op: Elementwise, inputs: Streams) -> Unrolling:
    def element(path: Datapath, row: Value, channel: int, operands: Sequence[Value]) -> Value:
        a, b = operands[0], operands[-1]
        if op.constant is not None:
            b = _constant(path, np.broadcast_to(op.constant, x.shape).reshape(x.size), row, channel)
        if op.kind == "Mul":
            return path.shifted(path.add(path.times(a, b), 1 << op.shift >> 1), -op.shift)
        return path.largest([a, b]) if op.kind == "Max" else path.add(a, b, minus=op.kind == "Sub")

    x = inputs[0]
    varying = op.constant is not None and op.constant.size > x.size[1]
    return _by_element(inputs, 2 + x.size[0] // 8 * varying, element)


def _attention(op: Attention, inputs: Streams) -> Unrolling:
    (queries, width), (keys, _) = inputs[0].size, inputs[1].size
    steps = op.weight_steps.shape[1] + (0 if op.score_steps is None else op.score_steps.shape[1])
    return Unrolling(
        queries,
        keys * (2 * width + op.heads * (steps + _SOFTMAX_OPERATIONS)),
        lambda path, query, words: [attend(path, fixed_point_of(op, inputs), query, words)],
        held=(1, 2, *(3 for mask in inputs[3:] if mask.size[0] < queries)),
    )


def _rewired(op: Op, inputs: Streams, rows: int) -> Unrolling:
    """For an operator that only moves elements, and moves those of each row alike."""

    def build(_: Datapath, __: Value, words: Sequence[np.ndarray]) -> list[Sequence[Value]]:
        values, numbered = [value for word in words for value in word[0]], []
        for start, x, word in zip(np.cumsum([0, *(word.size for word in words)]), inputs, words):
            numbered.append(np.tile(start + np.arange(word.size), rows).reshape(1, *x.shape))
        return [[values[n] for n in y.reshape(rows, -1)[0]] for y in op.compute(numbered)]

    return Unrolling(rows, max(x.elements for x in (*inputs, *op.outputs(inputs))) // rows, build)
