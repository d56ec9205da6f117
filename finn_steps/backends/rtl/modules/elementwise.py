"""Elementwise as `fs_elementwise`."""

from __future__ import annotations

from collections.abc import Iterable

from finn_steps.backends.rtl import blocks, parts, pipelining
from finn_steps.backends.rtl.blocks import MULTIPLIERS, RAM_STYLES, Multiplier, signed_bits
from finn_steps.backends.rtl.constants import Constants
from finn_steps.backends.rtl.module import Module, Port
from finn_steps.backends.rtl.modules import Choices, Folding, divisor_foldings, implements
from finn_steps.backends.rtl.parts import Part
from finn_steps.devices import Technology
from finn_steps.devices.resources import Resources
from finn_steps.graph.bounds import Bounds
from finn_steps.ops.base import Streams
from finn_steps.ops.elementwise import Elementwise


def _operands(op: Elementwise, inputs: Streams) -> tuple[Bounds, Bounds]:
    return inputs[0].range, inputs[1].range if op.constant is None else Bounds.of(op.constant)


def _foldings(op: Elementwise, inputs: Streams) -> Iterable[Folding]:
    if op.kind != "Mul":
        return divisor_foldings(op, inputs)
    a, b = _operands(op, inputs)
    return Multiplier(signed_bits(a), signed_bits(b), a.times(b).bits).foldings(inputs[0].size[1])


@implements(Elementwise, _foldings, ram_style=RAM_STYLES, multiplier=MULTIPLIERS)
def elementwise(
    op: Elementwise, inputs: Streams, outputs: Streams, folding: Folding, choices: Choices, tech: Technology
) -> Module:
    (a, b), (y,), lanes = _operands(op, inputs), outputs, folding["PE"]
    bits = y.range.bits
    parameters: dict[str, int | str | tuple[int, ...]] = {"KIND": op.kind, "LANES": lanes, "OUT_BITS": bits}
    parameters |= blocks.element_type("A", a) | blocks.element_type("B", b)
    cycles, latency, images, table = 1, 0, {}, Resources()
    lane = Resources(lut=1.6 * bits if op.kind == "Max" else max(a.bits, b.bits))
    # A multiplier registers its operands itself. An adder gets them from registers if the clock is fast.
    stages = int(op.kind != "Mul" and pipelining.is_deep(tech))
    if op.kind == "Mul":
        multiplier = Multiplier(signed_bits(a), signed_bits(b), bits + op.shift)
        multiplier = multiplier.built(tech, choices["multiplier"], folding.get("Cycles", 1))
        parameters |= {"MULTIPLIER": multiplier.style, "DIGITS": multiplier.digits, "SHIFT": op.shift}
        cycles, latency, lane = multiplier.cycles, multiplier.latency, multiplier.resources
    if op.constant is not None:
        constants = Constants(tech, "B", op.constant, y.shape, lanes, b.bits, choices["ram_style"])
        parameters |= {"CONSTANT": 1, **constants.parameters}
        if op.kind != "Mul" and len(constants.words) == 1:  # a carry chain alone adds a constant
            lane = Resources(lut=bits * (op.kind == "Max"))
        stages = max(stages, constants.stages)
        images, table = constants.images, constants.resources
    core = parts.pipe(lanes * sum(x.range.bits for x in inputs), stages) + Part(table + lane * lanes, latency)
    part = parts.with_outlet(tech, core, lanes * bits, cycles)
    parameters |= {"READ_STAGES": stages, "INTERVAL": cycles, **pipelining.parameters(tech)}
    return Module(
        "fs_elementwise",
        {**parameters, **part.parameters},
        tuple(Port(name, lanes) for name, _ in zip("ab", inputs)),
        (Port("out", lanes),),
        cycles=y.elements // lanes * cycles,
        latency=part.latency,
        resources=part.resources,
        memories=lambda: images,
        unused=("b",) * (len(inputs) == 1),
        registers_ready=True,
    )
