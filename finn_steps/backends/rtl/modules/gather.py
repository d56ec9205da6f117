"""The operators that hold words to give them in another order: Window, Transpose and Reorder."""

from __future__ import annotations

import math
from dataclasses import replace

from finn_steps.backends.rtl import blocks, parts
from finn_steps.backends.rtl.constants import Constants
from finn_steps.backends.rtl.module import Bits, Module, Needs, Port, in_blocks
from finn_steps.backends.rtl.modules import Choices, Folding, divisor_foldings, implements
from finn_steps.backends.rtl.modules.routing import copies
from finn_steps.backends.rtl.parts import Part
from finn_steps.backends.rtl.ring import Loop, Ring
from finn_steps.devices import Technology
from finn_steps.devices.resources import Resources
from finn_steps.graph.stream import Stream
from finn_steps.ops.base import Streams
from finn_steps.ops.reorder import Reorder
from finn_steps.ops.transpose import Transpose
from finn_steps.ops.window import Window


def _gathered(
    tech: Technology, inputs: Streams, outputs: Streams, lanes: int, ring: Ring, needs: Needs
) -> Module:
    (x,), (y,) = inputs, outputs
    width = lanes * x.range.bits
    stages = blocks.read_stages(tech, ring.memory)
    part = parts.with_outlet(tech, Part(ring.resources, stages, {"READ_STAGES": stages}), width)
    return Module(
        "fs_gather",
        {"WIDTH": width, **ring.parameters, **part.parameters},
        (Port("in", lanes, needs),),
        (Port("out", lanes),),
        cycles=max(x.elements, y.elements) // lanes,
        latency=1 + part.latency,
        resources=part.resources,
        registers_ready=True,
    )


@implements(Window, ram_style=blocks.RAM_STYLES)
def window(
    op: Window, inputs: Streams, outputs: Streams, folding: Folding, choices: Choices, tech: Technology
) -> Module:
    (x,), (y,), lanes = inputs, outputs, folding["PE"]
    pixel = x.shape[3] // lanes
    units = x.shape[2] * pixel, pixel
    positions = [Loop(count, step * unit) for count, step, unit in zip(y.shape[1:3], op.stride, units)]
    taps = [Loop(count, step * unit) for count, step, unit in zip(op.kernel, op.dilation, units)]
    width = lanes * x.range.bits
    ring = Ring(tech, x.elements // lanes, positions, [*taps, Loop(pixel, 1)], width, choices["ram_style"])
    return _gathered(tech, inputs, outputs, lanes, ring, ring.needs())


@implements(Reorder, ram_style=blocks.RAM_STYLES)
def reorder(
    op: Reorder, inputs: Streams, outputs: Streams, folding: Folding, choices: Choices, tech: Technology
) -> Module:
    (x,), lanes = inputs, folding["PE"]
    _, count, inner = x.shape
    run = inner // lanes
    starts, block = op.index % count * run, count * run
    loops = [Loop(len(starts), 0), Loop(run, 1)]
    ring = Ring(tech, block, [], loops, lanes * x.range.bits, choices["ram_style"], span=block)
    bits = blocks.index_bits(ring.depth)
    offsets = Constants(tech, "OFFSETS", starts, starts.shape, 1, bits, "auto")
    module = _gathered(tech, inputs, outputs, lanes, ring, ring.needs(starts[:, None]))
    return replace(
        module,
        parameters={**module.parameters, **offsets.parameters},
        resources=module.resources + offsets.resources + Resources(lut=1.5 * bits, ff=bits),
        memories=lambda: offsets.images,
    )


def _moved_axes(op: Transpose, x: Stream) -> list[int]:
    """In their new order. Leading axes that stay in place divide the stream into blocks."""
    order = [axis for axis in op.order if x.shape[axis] > 1]
    return order[next((n for n, (a, b) in enumerate(zip(order, sorted(order))) if a != b), len(order)) :]


def _as_matrix(op: Transpose, x: Stream) -> tuple[int, int] | None:
    """The rows and columns of a block, if two groups of axes just change places."""
    order = _moved_axes(op, x)
    first = order.index(min(order)) if order else 0
    if not order or order[first:] + order[:first] != sorted(order):
        return None
    rows, columns = (math.prod(x.shape[axis] for axis in axes) for axes in (order[first:], order[:first]))
    return rows, columns


def _transpose_foldings(op: Transpose, inputs: Streams) -> list[Folding]:
    """Beyond the lanes that divide both sides of a matrix come those that divide one and share no factor."""
    common = list(divisor_foldings(op, inputs))
    sides = _as_matrix(op, inputs[0]) or (1, 1)
    more = {n for even, odd in (sides, sides[::-1]) for n in blocks.divisors(even) if math.gcd(n, odd) == 1}
    return [*common, *({"PE": n} for n in sorted(more) if n > common[-1]["PE"])]


def _odd_transpose(tech: Technology, x: Stream, rows: int, columns: int, lanes: int, style: str) -> Module:
    even, odd = (rows, columns) if columns % lanes else (columns, rows)
    words, bits = rows * columns // lanes, x.range.bits
    memory, address_bits = blocks.ram(tech, bits, 2 * words, style), blocks.index_bits(2 * words)
    stages = blocks.read_stages(tech, memory)
    bank = memory.resources + parts.shifter(bits, blocks.index_bits(lanes))
    bank += Resources(lut=address_bits, ff=2 * address_bits + bits)
    control = Resources(lut=8 + 6 * address_bits, ff=6 + 5 * address_bits) + blocks.counter(lanes)
    sizes = {"LANES": lanes, "BITS": bits, "EVEN": even, "ODD": odd, "EVEN_IN": even == columns}
    core = Part(bank * lanes + control, 1 + stages, {**sizes, "STYLE": memory.style, "READ_STAGES": stages})
    part = parts.with_outlet(tech, core, lanes * bits)
    return Module(
        "fs_odd_transpose",
        part.parameters,
        (Port("in", lanes, in_blocks(words, words)),),
        (Port("out", lanes),),
        cycles=x.elements // lanes,
        latency=1 + part.latency,
        resources=part.resources,
        registers_ready=True,
    )


@implements(Transpose, _transpose_foldings, ram_style=blocks.RAM_STYLES)
def transpose(
    op: Transpose, inputs: Streams, outputs: Streams, folding: Folding, choices: Choices, tech: Technology
) -> Module:
    (x,), lanes, style = inputs, folding["PE"], choices["ram_style"]
    if not (order := _moved_axes(op, x)):
        return copies(x, lanes, 1)
    if op.axes(inputs)["PE"] % lanes and (matrix := _as_matrix(op, x)):
        return _odd_transpose(tech, x, *matrix, lanes, style)
    channels, bits = len(x.shape) - 1, x.range.bits
    words = (*x.shape[:-1], x.shape[-1] // lanes)
    block = math.prod(words[axis] for axis in order)
    loops = [Loop(words[axis], math.prod(words[axis + 1 :])) for axis in order]
    if lanes == 1 or order[-1] == channels:
        ring = Ring(tech, block, [], loops, lanes * bits, style)
        return _gathered(tech, inputs, outputs, lanes, ring, ring.needs())

    times, spacing = loops[-1]
    loops[-1] = Loop(times // lanes, spacing * lanes)
    loops.insert(order.index(channels) + 1, Loop(lanes, 0))
    ring = Ring(tech, block, [], loops, bits, style, banks=lanes, span=block)
    module = _gathered(tech, inputs, outputs, lanes, ring, ring.needs((lanes - 1) * spacing))
    banks: dict[str, int | str | Bits | tuple[int, ...]] = {
        "LANES": lanes,
        "BITS": bits,
        "SPACING": spacing,
        "LANE_LOOP": len(order) - 1 - order.index(channels),
    }
    address_bits = blocks.index_bits(ring.depth)
    turning = 2 * bits * blocks.ceil_div(blocks.index_bits(lanes), 2)
    bank = Resources(lut=turning + blocks.index_bits(lanes) + 1, ff=address_bits)
    return replace(
        module,
        name="fs_transpose",
        parameters=banks | {name: value for name, value in module.parameters.items() if name != "WIDTH"},
        resources=module.resources + bank * lanes + blocks.counter(spacing) + blocks.counter(lanes) * 2,
    )
