"""Emits one attention head: spelled out in ONNX, or as the host's attention node."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from finn_steps.graph.nodes import ATTENTION, HARDWARE_DOMAIN
from finn_steps.lower.arithmetic import apply_affine
from finn_steps.lower.emit import Emitter, Operand, Parameter
from finn_steps.lower.functions import Affine, scalar
from finn_steps.lower.routing import concatenate, crop, reshape, transpose
from finn_steps.lower.scores import Head, Levels, sum_of_products
from finn_steps.lower.signals import EXACT_LIMIT, FLOAT, Bounds, Stream
from finn_steps.lower.thresholds import multi_threshold

# Finite, since a bit of 0 times infinity is no number.
BANNED = -1e38
MOST_SCORE_THRESHOLDS = 4096


def spelled_out(emit: Emitter, head: Head, values: Stream) -> Stream:
    assert head.weight_levels
    shape = (1, *head.shape)
    keys = transpose(emit, head.keys, (0, 2, 1))
    scores = emit.node("MatMul", [head.queries, keys], shape, head.products, accumulator=True)
    if head.score_levels:
        scores = _quantized(emit, scores, head.score_levels)
    bias = scalar(0) if head.banned is None else np.where(head.banned, -np.inf, 0)
    scores = apply_affine(emit, scores, Affine(scalar(head.scale), bias), floating=True)
    if bits := head.banned_at_run_time:
        lowered = apply_affine(emit, bits, Affine(scalar(BANNED), scalar(0)), floating=True)
        scores = emit.node("Add", [scores, lowered], shape, None)
    weights = _quantized(emit, emit.node("Softmax", [scores], shape, None, axis=-1), head.weight_levels)
    output = (1, head.shape[0], values.size[1])
    return emit.node("MatMul", [weights, values], output, _weighted(head, values), accumulator=True)


def as_hardware(emit: Emitter, head: Head, values: Stream) -> Stream:
    head = _with_padding_in_channels(emit, head, values) or head
    assert head.weight_levels
    (queries, keys), width, value_width = head.shape, head.queries.size[1], values.size[1]
    mode, mask = _mask(emit, head)
    inputs: list[Operand] = [head.queries, head.keys, values, *mask]
    attributes: dict[str, Any] = {"AccQKMatMul": head.products.datatype, "ActQKMatMul": "none"}
    attributes["OutQKMatMul"] = head.scores.datatype
    if levels := head.score_levels:
        attributes["AccQKMatMul"] = accumulator = head.products.covering(
            Bounds.of(levels.thresholds)
        ).datatype
        attributes.update(ActQKMatMul="thresholds", BiasActQKMatMul=float(levels.bounds.low))
        inputs.append(Parameter(levels.thresholds.astype(np.float32), accumulator))
    output = _weighted(head, values)
    attributes.update(dict.fromkeys(("AccAVMatMul", "OutAVMatMul", "OType"), output.datatype))
    return emit.node(
        ATTENTION,
        [*inputs, Parameter(head.weight_levels.thresholds.astype(np.float32), FLOAT)],
        (1, queries, value_width),
        output,
        accumulator=True,
        domain=HARDWARE_DOMAIN,
        backend="fpgadataflow",
        Heads=1,
        QLen=queries,
        KVLen=keys,
        QKDim=width,
        VDim=value_width,
        EmbFold=math.gcd(width, value_width),
        SeqFold=keys,
        QType=head.queries.datatype,
        KType=head.keys.datatype,
        VType=values.datatype,
        MType="BINARY",
        AType=head.weight_levels.bounds.datatype,
        mask_mode=mode,
        DequantSoftmax=head.scale,
        AccASoftmax=FLOAT,
        ActASoftmax="thresholds",
        BiasActASoftmax=float(head.weight_levels.bounds.low),
        ActAVMatMul="none",
        **attributes,
    )


def _quantized(emit: Emitter, stream: Stream, levels: Levels) -> Stream:
    return multi_threshold(emit, stream, levels.thresholds, levels.bounds.low, levels.bounds)


def _weighted(head: Head, values: Stream) -> Bounds:
    assert head.weight_levels
    low, high = head.weight_levels.bounds
    worst = sum_of_products(head.weight_levels.bounds, values.range, head.shape[1])
    if low < 0:
        return worst
    # Probabilities add up to 1, so their levels add up to little more than the largest level.
    per_unit = (np.arange(1, high - low + 1) / head.weight_levels.thresholds[0]).max()
    total = low * head.shape[1] + math.ceil(min(per_unit * 1.001, high * head.shape[1]))
    tight = sum_of_products(Bounds(0, total), values.range, 1)
    return Bounds(max(worst.low, tight.low), min(worst.high, tight.high))


def _mask(emit: Emitter, head: Head) -> tuple[str, list[Operand]]:
    banned = np.zeros(head.shape, bool) if head.banned is None else head.banned
    pattern = Parameter(banned.astype(np.float32), "BINARY")
    if bits := head.banned_at_run_time:
        rows = reshape(emit, bits, bits.size)
        return "input", [emit.node("Max", [rows, pattern], head.shape, Bounds(0, 1), datatype="BINARY")]
    if not banned.any():
        return "none", []
    causal = head.shape[0] == head.shape[1] and np.array_equal(banned, np.triu(np.ones_like(banned), 1))
    return ("causal", []) if causal else ("const", [pattern])


def _with_padding_in_channels(emit: Emitter, head: Head, values: Stream) -> Head | None:
    """Bans padded keys through a few more channels, which costs less than a stream of queries by keys.

    Every query gets a constant there, and a padded key a negative one. Their product sinks the score.
    """
    bits, (queries, keys), width = head.banned_at_run_time, head.shape, head.queries.size[1]
    if not bits or bits.size[0] > 1:
        return None
    assert head.weight_levels
    # Also sink it below the first step of the weights, in case that lies very low.
    depth = head.ban_depth + max(0.0, -math.log(head.weight_levels.thresholds[0, 0]) - 16)
    drop, levels = math.ceil(depth / head.scale), head.score_levels
    if levels:
        # Every true score passes these thresholds and a sunk one none, so it lands `drop` levels lower.
        steps = np.hstack([np.full((1, drop), head.products.low), levels.thresholds])
        levels = Levels(steps, Bounds(levels.bounds.low - drop, levels.bounds.high))
        drop = head.products.high - head.products.low + 1
    common = math.gcd(width, values.size[1])
    # A divisor of both widths keeps the head foldable, and more channels need fewer bits each.
    extra = max(n for n in range(1, max(width // 4, 1) + 1) if common % n == 0)
    query_part = 2 ** (math.ceil(drop / extra).bit_length() // 2) - 1 or 1
    key_part = 2 ** (math.ceil(drop / extra / query_part) - 1).bit_length()
    reach = max(query_part, head.queries.range.magnitude) * max(key_part, head.keys.range.magnitude)
    if reach * (width + extra) > EXACT_LIMIT or (levels and levels.thresholds.size > MOST_SCORE_THRESHOLDS):
        return None

    def widened(op_type: str, rows: int, constant: int, bounds: Bounds) -> Stream:
        # The mask's bits set the pace. Broadcasting along an inner axis leaves the last one free of it.
        paced = bits if rows == keys else crop(emit, reshape(emit, bits, (1, keys, 1)), 0, 1)
        paced = reshape(emit, paced, (1, math.prod(paced.shape), 1, 1))
        parameter = Parameter.numbers(
            np.full((1, 1 if rows == keys else rows, extra, 1), constant), integer=True
        )
        return reshape(
            emit, emit.node(op_type, [paced, parameter], (1, rows, extra, 1), bounds), (1, rows, extra)
        )

    return replace(
        head,
        queries=concatenate(emit, [head.queries, widened("Max", queries, query_part, Bounds(0, query_part))]),
        keys=concatenate(emit, [head.keys, widened("Mul", keys, -key_part, Bounds(-key_part, 0))]),
        score_levels=levels,
        banned_at_run_time=None,
    )
