"""Token embeddings: a constant table read at run-time indices."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from finn_steps.graph.nodes import MAX_WORD_BITS
from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.functions import Affine, compress
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import concatenate, reshape
from finn_steps.lower.rules import layout
from finn_steps.lower.rules.linear import integer_weights
from finn_steps.lower.signals import Bounds, Stream, Sum, Term
from finn_steps.lower.site import Embedding, Scope, Site
from finn_steps.lower.sums import NO_BIAS
from finn_steps.lower.values import Const, Description, Value, in_order

# A float table becomes integers this large: as fine as float32 itself, with room left for a sum.
FIXED_POINT_REACH = 2**22 - 1
LARGEST_FLOAT_TABLE = 2**18


def gather(site: Site) -> Description | list[Description]:
    table, indices = site.operands
    if not isinstance(indices, Value):
        return layout.move(site)
    if not isinstance(table, Const) or site.attributes.get("axis", 0) or not indices.on_host:
        raise Refusal("it is no look-up of an input in a constant table", "use an Embedding on an input")
    emit, count = site.emit, len(table.array)
    ids = _ids(site.scope, site.node.input[1], Bounds(0, count - 1))
    rows = table.array.reshape(count, -1)
    if indices.is_signal and in_order(indices.index, indices.signal.size):
        site.scope.token_ids[indices.signal] = Embedding(ids, rows)
    if table.step is not None and compress(table.step.reshape(count, -1)).shape[0] == 1:
        levels, step = integer_weights(Const(rows, table.step.reshape(count, -1)))
        return Value.of(look_up(emit, ids, levels), Affine(step, NO_BIAS), site.shape)
    if rows.size > LARGEST_FLOAT_TABLE:
        on_host = site.scope.source(site.node.output[0], on_host=True)
        if isinstance(on_host.signal, Stream) and on_host.signal.size[1] == rows.shape[1]:
            site.scope.embeddings[on_host.signal] = Embedding(ids, rows)
        raise Refusal(
            f"its table of {rows.size} unquantized numbers is too large for on-chip memory",
            "quantize the embedding",
        )
    (stream,), step = _in_fixed_point(site.scope, [Embedding(ids, rows)], NO_BIAS)
    return Value.of(stream, Affine(step, NO_BIAS), site.shape)


def _ids(scope: Scope, name: str, bounds: Bounds) -> Stream:
    """One row of int64, as Lookup reads it, through a single node that declares how few bits it needs."""
    writer = scope.index.producers.get(name)
    if writer and writer.op_type == "Cast" and scope.index.elem_type(name) == TensorProto.INT64:
        name = writer.input[0]
    given = scope.tensor(name, on_host=True)
    row = reshape(scope.emit, given, (1, math.prod(given.shape)))
    to = TensorProto.INT64
    return scope.emit.node("Cast", [row], row.shape, bounds, host=BOUNDARY, elem_type=to, to=to)


def on_one_step(scope: Scope, value: Value) -> Value:
    """A sum of float tables and positions, with all parts rounded to one step so that integers add them."""
    total = value.signal
    if not isinstance(total, Sum) or not all(
        stream in scope.embeddings and stream.bounds and len(scale) == 1 for stream, scale in total.terms
    ):
        return value
    parts = [(scope.embeddings[stream], scale) for stream, scale in total.terms]
    usual_bias = 2 * np.median(np.abs(total.bias), axis=0, keepdims=True)
    streams, step = _in_fixed_point(scope, [Embedding(e.ids, e.table * s) for e, s in parts], usual_bias)
    rounded = Sum(
        tuple(Term(stream, step) for stream in streams), compress(np.rint(total.bias / step) * step)
    )
    return Value(rounded, value.index, value.function)


def _in_fixed_point(
    scope: Scope, embeddings: list[Embedding], bias: np.ndarray
) -> tuple[list[Stream], np.ndarray]:
    reach = sum((np.abs(table).max(axis=0) for _, table in embeddings), bias)
    step = np.maximum(reach, 1e-30) / FIXED_POINT_REACH
    scaled = [Embedding(ids, table / step) for ids, table in embeddings]
    streams = [look_up(scope.emit, ids, np.rint(table)) for ids, table in scaled]
    scope.embeddings.update(zip(streams, scaled))
    return streams, step


def look_up(emit: Emitter, ids: Stream, levels: np.ndarray) -> Stream:
    bounds = Bounds.of(levels)
    streams = []
    # A Lookup sends a whole row as one word.
    for part in np.array_split(
        levels, math.ceil(levels.shape[1] / (MAX_WORD_BITS // (bounds.bits + 3))), axis=1
    ):
        # The host's C++ compiles only if a row is a whole number of hexadecimal digits.
        bits = next(n for n in range(bounds.bits, bounds.bits + 4) if n * part.shape[1] % 4 == 0)
        table = Parameter(part.astype(np.float32), f"{'' if bounds.low < 0 else 'U'}INT{bits}")
        streams.append(
            emit.node("Gather", [table, ids], (*ids.shape, part.shape[1]), bounds, datatype=table.datatype)
        )
    return concatenate(emit, streams)
