"""Rescale as `fs_rescale`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from finn_steps.backends.rtl import blocks, parts, pipelining
from finn_steps.backends.rtl.blocks import MULTIPLIERS, RAM_STYLES, Multiplier, signed_bits
from finn_steps.backends.rtl.constants import Constants
from finn_steps.backends.rtl.module import Image, Module, Port
from finn_steps.backends.rtl.modules import Choices, Folding, implements
from finn_steps.backends.rtl.parts import Part
from finn_steps.devices import Technology
from finn_steps.devices.resources import Resources
from finn_steps.graph.bounds import Bounds
from finn_steps.graph.stream import Stream
from finn_steps.ops.base import Streams
from finn_steps.ops.rescale import Rescale


def _only_shifts(op: Rescale) -> bool:
    low, high = Bounds.of(op.multiplier)
    return 0 < low == high and high.bit_count() == 1


def _multiplier(op: Rescale, x: Stream, sum_bits: int = 0) -> Multiplier:
    gains, offsets = Bounds.of(op.multiplier), Bounds.of(op.offset)
    adds, varies = offsets.low < offsets.high, gains.low < gains.high
    return Multiplier(signed_bits(x.range), signed_bits(gains), sum_bits, adds=adds, b_varies=varies)


def _foldings(op: Rescale, inputs: Streams) -> Iterable[Folding]:
    foldings = _multiplier(op, inputs[0]).foldings(inputs[0].size[1])
    return [folding for folding in foldings if folding["Cycles"] == 1 or not _only_shifts(op)]


@implements(Rescale, _foldings, ram_style=RAM_STYLES, multiplier=MULTIPLIERS)
def rescale(
    op: Rescale, inputs: Streams, outputs: Streams, folding: Folding, choices: Choices, tech: Technology
) -> Module:
    (x,), (y,), lanes, style = inputs, outputs, folding["PE"], choices["ram_style"]
    gain, offset = (
        Constants(tech, name, array, x.size, lanes, signed_bits(Bounds.of(array)), style)
        for name, array in (("GAIN", op.multiplier), ("OFFSET", op.offset))
    )
    places, amounts = _corrections(op, x)
    amount_range = Bounds.of(np.append(amounts, 0))
    levels = op.unclipped(x.range)
    levels = levels.plus(amount_range)
    low, high = op.limits or levels
    clips = [levels.low < low, levels.high > high]
    level_bits = signed_bits(levels.covering(y.range))

    multiplier = _multiplier(op, x, op.shift + level_bits).built(
        tech, choices["multiplier"], folding.get("Cycles", 1)
    )
    kind, cycles, latency, lane = (
        multiplier.style,
        multiplier.cycles,
        multiplier.latency,
        multiplier.resources,
    )
    if _only_shifts(op):
        adder = Resources(lut=multiplier.p_bits * (offset.value is None), ff=level_bits)
        kind, cycles, latency, lane = "shift", 1, 1, adder
    lane += Resources(lut=sum(clips) * level_bits / 4 + any(clips) * y.range.bits / 2)
    resources, deep = gain.resources + offset.resources, pipelining.is_deep(tech)
    stages = max(gain.stages, offset.stages, int(kind == "shift" and deep))  # its adder has no registers

    parameters = {
        "LANES": lanes,
        **blocks.element_type("IN", x.range),
        "OUT_BITS": y.range.bits,
        "SUM_BITS": multiplier.p_bits,
        "SHIFT": op.shift,
        "CLIPS_LOW": int(clips[0]),
        "CLIPS_HIGH": int(clips[1]),
        "LOW": low,
        "HIGH": high,
        "MULTIPLIER": kind,
        "DIGITS": multiplier.digits,
        "INTERVAL": cycles,
        **pipelining.parameters(tech),
        "GAIN_BITS": gain.bits,
        **gain.parameters,
        "OFFSET_BITS": offset.bits,
        **offset.parameters,
    }
    images = gain.images | offset.images
    if count := len(amounts):
        amount_bits, words = signed_bits(amount_range), x.size[1] // lanes
        places, amounts = (array.T.reshape(words, -1) for array in (places, amounts))
        varying = blocks.varying_bits(places, x.range.bits) + blocks.varying_bits(amounts, amount_bits)
        memory = blocks.rom(tech, varying, words, style)
        parameters |= {"CORRECTIONS": count, "AMOUNT_BITS": amount_bits, "CORRECTION_SHAPE": (1, words, 1)}
        parameters["CORRECTION_STYLE"] = memory.style
        fields = (
            field for at, by in zip(places.T, amounts.T) for field in ((at, x.range.bits), (by, amount_bits))
        )
        images["CORRECTION_FILE"] = Image(*fields)
        resources += memory.resources + blocks.counter(words)
        lane += Resources(lut=count * (x.range.bits / 2 + amount_bits) + level_bits / 2)
        stages = max(stages, blocks.read_stages(tech, memory))
        latency += deep
    core = parts.pipe(lanes * x.range.bits, stages) + Part(resources + lane * lanes, latency)
    part = parts.with_outlet(tech, core, lanes * y.range.bits, cycles)
    return Module(
        "fs_rescale",
        {**parameters, "READ_STAGES": stages, **part.parameters},
        (Port("in", lanes),),
        (Port("out", lanes),),
        cycles=x.elements // lanes * cycles,
        latency=part.latency,
        resources=part.resources,
        memories=lambda: images,
        registers_ready=True,
    )


def _corrections(op: Rescale, x: Stream) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the whole amount for each, both (count, channels). Idle entries are all 0."""
    if op.corrected_inputs is None or op.corrections is None:
        return (np.zeros((0, x.size[1]), np.int64),) * 2
    places, amounts, _ = np.broadcast_arrays(op.corrected_inputs, op.corrections, np.empty(x.size[1]))
    totals = ((places[:, None] == places) * amounts).sum(axis=1) * (amounts != 0)
    totals *= (places >= x.range.low) & (places <= x.range.high)
    used = totals.any(axis=1)
    return (places * (totals != 0))[used], totals[used]
