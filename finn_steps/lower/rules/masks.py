"""Attention masks. One is known by its effect: each score is left alone, or lowered out of reach."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from finn_steps.lower.arithmetic import apply_affine
from finn_steps.lower.emit import Emitter, Parameter
from finn_steps.lower.functions import Affine, compress, scalar
from finn_steps.lower.marks import BOUNDARY
from finn_steps.lower.refusal import Refusal
from finn_steps.lower.routing import as_tokens, route
from finn_steps.lower.rules.embedding import look_up
from finn_steps.lower.rules.layout import MOVES
from finn_steps.lower.rules.operators import OPERATORS, operation
from finn_steps.lower.scores import Head, Scores, Switch
from finn_steps.lower.signals import FLOAT, Bounds, Stream
from finn_steps.lower.site import Scope, Site
from finn_steps.lower.thresholds import multi_threshold
from finn_steps.lower.values import Const, Value
from finn_steps.lower.views import scatter

LONGEST_CHAIN = 64
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def gated(site: Site) -> Value:
    """Scores with a mask that arrives at run time, by Add, Sub or Where."""
    op_type = site.node.op_type
    position, value = next(
        (i, o) for i, o in enumerate(site.operands) if isinstance(o, Value) and isinstance(o.signal, Scores)
    )
    scores, function = value.signal, value.function
    assert isinstance(scores, Scores)
    fits = (op_type, position) in (("Add", 0), ("Add", 1), ("Sub", 0), ("Where", 1), ("Where", 2))
    if not fits or len(site.live) != 2 or scores.softmax or value.index.size != math.prod(scores.size):
        raise scores.misused()
    mask = _trace(site.scope, site.node.input[0 if op_type == "Where" else 1 - position], LONGEST_CHAIN, {})
    if mask is None or not isinstance(function, Affine) or value.shape != site.shape:
        raise Refusal(
            "it adds a run-time bias to attention scores that is not known to be a mask",
            "pass the mask as booleans or as 0 and 1, and turn it into a bias inside the model",
        )
    biases = [-state if op_type == "Sub" else state for state in (mask.off, mask.on)]
    if op_type == "Where":
        fill = site.constant(3 - position).astype(np.float64)
        if (fill > -1).any():
            raise no_mask()
        biases = [np.where((state != 0) == (position == 1), 0, fill) for state in biases]
    index, off, on = (compress(_placed(value, array)) for array in (mask.index, *biases))
    off, on = (np.where(function.scale == 0, 0, bias / function.scale) for bias in (off, on))
    if earlier := scores.gate:
        if earlier.source is not mask.source or not np.array_equal(earlier.index, index):
            raise Refusal(
                "it is a second run-time mask on the same scores", "combine the masks outside the model"
            )
        off, on = off + earlier.off, on + earlier.on
    return Value(replace(scores, gate=replace(mask, index=index, off=off, on=on)), value.index, function)


def masked(emit: Emitter, scores: Scores, number: int, function: Affine) -> Head:
    """One head, with the function before its Softmax read as a scale and masks."""
    scale, bias = (scores.of_head(matrix, number) for matrix in function.constants())
    head = replace(scores.heads[number], scale=float(scale.max()))
    if head.scale <= 0 or scale.min() < 0:
        raise Refusal(
            "its scores are scaled by a factor that is not positive", "scale them by a positive one"
        )
    states = [bias, bias]
    if gate := scores.gate:
        states = [
            bias + np.where(scale == 0, 0, scores.of_head(s, number) * scale) for s in (gate.off, gate.on)
        ]
    # The Softmax ignores what is added to a whole row.
    top = np.maximum(*states).max(axis=1, keepdims=True)
    if (top < -head.ban_depth).any():
        raise Refusal("its mask bans every key for some query", "leave each query at least one key")
    if (top > head.ban_depth).any():
        raise no_mask(head.ban_depth)  # in float32, so large an offset swallows the scores
    off, on = (state - top <= -head.ban_depth for state in states)
    unscaled = np.isclose(scale, head.scale, rtol=1e-6, atol=0)
    for state, banned in zip(states, (off, on)):
        if not (banned | (unscaled & (np.abs(state - top) <= 1e-7 * (1 + np.abs(top))))).all():
            raise no_mask(head.ban_depth)
    always = np.broadcast_to(off & on, head.shape)
    head = replace(head, banned=always if always.any() else None)
    if not gate or (off == on).all():
        return head
    if (on > off).any() and (off > on).any():
        raise Refusal(
            "its run-time mask bans keys in opposite senses", "let one value of the mask mean banned"
        )
    index = scores.of_head(gate.index, number)
    if index.shape[1] == 1 < head.shape[1]:
        raise Refusal("its run-time mask bans queries, not keys", "mask the keys")
    bits = as_tokens(emit, route(emit, _bits(emit, gate, banned_when_on=bool((on > off).any())), index))
    # Some keys are never banned, such as a class token.
    if not (reached := compress(on | off)).all():
        shape = (1, max(len(index), len(reached)), head.shape[1])
        pattern = Parameter(np.broadcast_to(reached, shape).astype(np.float32), "BINARY")
        bits = emit.node("Mul", [bits, pattern], shape, Bounds(0, 1), datatype="BINARY")
    return replace(head, banned_at_run_time=bits)


def no_mask(depth: float | None = None) -> Refusal:
    banning = "-inf" if depth is None else f"anything below {-math.ceil(depth)}"
    return Refusal(
        "it changes attention scores by a bias that is no mask, and FINN's attention can only ban a key",
        f"add only 0 or {banning}, and put relative positions into the embeddings",
    )


def _placed(value: Value, array: np.ndarray) -> np.ndarray:
    matrix = scatter(value, array)
    assert matrix is not None, "the value holds each score once"
    return matrix


def _bits(emit: Emitter, gate: Switch, banned_when_on: bool) -> Stream:
    source, (off, on) = gate.source, gate.states
    if source.datatype == "BINARY" and banned_when_on:
        return source
    # A threshold states its output type. After a Mul or an Add, the host would infer 32 bits.
    sign = 1 if (on > off) == banned_when_on else -1
    # Close to 0, so that any large negative number bans, and not only the one in the samples.
    middle = sign * (off + max(on, -2)) / 2
    if source.on_host:
        source, host = replace(source, bounds=None, datatype=FLOAT), BOUNDARY
    else:
        middle, host = math.ceil(middle), None
    signed = apply_affine(emit, source, Affine(scalar(sign), scalar(0)), host=host)
    return multi_threshold(emit, signed, scalar(middle), 0, Bounds(0, 1), "BINARY")


def _trace(scope: Scope, name: str, depth: int, seen: dict[str, Switch | None]) -> Switch | None:
    """The tensor as a function of one bit per element, found by running its nodes on both values."""
    if name not in seen:
        is_bit = scope.datatypes.get(name) == "BINARY"
        found = (
            _through_writer(scope, name, depth, seen)
            if name in scope.index.producers and not is_bit
            else None
        )
        if not found and (is_bit or scope.index.elem_type(name) == TensorProto.BOOL):
            found = _of_token_ids(scope, name) or _source(scope, name, (0, 1))
        elif name not in scope.index.producers and not _holds_data(scope, name):
            states = _input_states(scope, name)
            found = _source(scope, name, states) if states else None
        seen[name] = found
    return seen[name]


def _through_writer(scope: Scope, name: str, depth: int, seen: dict[str, Switch | None]) -> Switch | None:
    site = Site(scope, scope.index.producers[name])
    op_type, shape = site.node.op_type, scope.shape(name)
    if not depth or op_type not in (*MOVES, *OPERATORS, "Cast", "Concat", "Pad"):
        return None
    operands = [
        operand if isinstance(operand, Const) else _trace(scope, tensor, depth - 1, seen)
        for tensor, operand in zip(site.node.input, site.operands)
        if operand
    ]
    switches = [operand for operand in operands if isinstance(operand, Switch)]
    if not switches or len(switches) != len(site.live):
        return None
    first = switches[0]
    if op_type in ("Concat", "Pad"):
        return _extended(site, first, operands) if len(switches) == 1 else None
    if op_type in MOVES:
        if operands[0] is not first or len(switches) > 1:
            return None
        output = list(site.node.output).index(name)
        index, off, on = (MOVES[op_type](site, array)[output] for array in (first.index, first.off, first.on))
        return replace(first, index=index, off=off, on=on)
    if op_type in COMPARISONS and not _within_states(first, operands):
        return None
    index = np.broadcast_to(first.index, shape)
    if any(s.source is not first.source or (s.index != index).any() for s in switches):
        return None
    off, on = (
        np.broadcast_to(
            operation(site)(*(o.array if isinstance(o, Const) else getattr(o, state) for o in operands)),
            shape,
        ).astype(np.float64)
        for state in ("off", "on")
    )
    return replace(first, index=index, off=off, on=on)


def _extended(site: Site, mask: Switch, operands: list[Const | Switch | None]) -> Switch | None:
    """The mask with constants around it. Those depend on no bit, so any index will do for them."""
    if site.node.op_type == "Concat":
        axis, position = site.attributes["axis"], operands.index(mask)
        parts = [o.array if isinstance(o, Const) else mask.off for o in operands]
        filled, widths = np.concatenate(parts, axis), np.zeros((mask.index.ndim, 2), int)
        widths[axis] = [
            sum(p.shape[axis] for p in side) for side in (parts[:position], parts[position + 1 :])
        ]
    else:
        filled, widths = site.constant(2, 0), np.zeros((mask.index.ndim, 2), int)
        widths[site.constant(3, range(len(widths)))] = site.constant(1, [0, 0]).reshape(2, -1).T
        if site.attributes.get("mode", "constant") != "constant" or not site.has(1) or widths.min() < 0:
            return None
    inside = np.pad(np.ones(mask.index.shape, bool), widths)
    off, on = (np.where(inside, np.pad(state, widths), filled) for state in (mask.off, mask.on))
    return replace(mask, index=np.pad(mask.index, widths, "edge"), off=off, on=on)


def _within_states(switch: Switch, operands: list[Const | Switch | None]) -> bool:
    """A comparison with a number that neither state reaches is meant for other values, such as lengths."""
    low, high = np.minimum(switch.off, switch.on).min(), np.maximum(switch.off, switch.on).max()
    return all(((low <= o.array) & (o.array <= high)).all() for o in operands if isinstance(o, Const))


def _of_token_ids(scope: Scope, name: str) -> Switch | None:
    """A comparison of the token ids with a number, as a table of one bit per id."""
    if name not in scope.index.producers:
        return None
    site = Site(scope, scope.index.producers[name])
    if site.node.op_type not in COMPARISONS or len(site.live) != 1:
        return None
    (value,), operands = site.live, [site.operand(i) for i in (0, 1)]
    embedding = scope.token_ids.get(value.signal)
    if (
        not embedding
        or not value.is_signal
        or any(o is not value and math.prod(o.shape) > 1 for o in operands)
    ):
        return None
    every = np.arange(len(embedding.table))
    bits = operation(site)(*(o.array.item() if isinstance(o, Const) else every for o in operands))
    stream, index = look_up(scope.emit, embedding.ids, bits[:, None]), value.broadcast_to(site.shape).index
    return Switch(stream, (0, 1), index, np.zeros(site.shape), np.ones(site.shape))


def _source(scope: Scope, name: str, states: tuple[float, float]) -> Switch:
    known = scope.describe(name)
    value = scope.source(name, on_host=isinstance(known, Value) and known.on_host)
    assert isinstance(value.signal, Stream)
    return Switch(
        value.signal, states, value.index, *(np.full(value.shape, state, float) for state in states)
    )


def _input_states(scope: Scope, name: str) -> tuple[float, float] | None:
    """An input that feeds a mask holds 0 and 1, unless its samples show an additive mask."""
    samples = scope.samples(name)
    if samples is None or np.isin(samples, (0, 1)).all():
        return 0, 1
    return (0, float(samples[samples != 0].max())) if (samples <= 0).all() else None


def _holds_data(scope: Scope, name: str) -> bool:
    """Whether an input is also read as token ids or as features, and so holds more than two values."""
    pending, seen = [name], {name}
    while pending:
        tensor = pending.pop()
        for node in scope.index.consumers[tensor]:
            if node.op_type in ("Quant", "IntQuant", "BipolarQuant", "LayerNormalization", "Conv") or (
                node.op_type == "Gather" and node.input[1] == tensor
            ):
                return True
            others = {other for other in node.input if other and other not in scope.index.initializers}
            if others == {tensor} and node.op_type not in COMPARISONS:
                pending += [output for output in node.output if output not in seen]
                seen.update(node.output)
    return False
