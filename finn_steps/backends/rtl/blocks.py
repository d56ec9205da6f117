"""The blocks that modules are built from: how each is set up, and the cells that it takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from finn_steps.backends.rtl import pipelining
from finn_steps.backends.rtl.banks import Banks
from finn_steps.backends.rtl.module import Bits
from finn_steps.devices import DEFAULT_TECHNOLOGY, Family, Technology
from finn_steps.devices.resources import Resources
from finn_steps.graph.bounds import Bounds

# Values of the choice `ram_style`. UltraRAM can be preloaded only on Versal, so ROMs elsewhere must avoid it.
RAM_STYLES = ("auto", "distributed", "block", "ultra")
MULTIPLIERS = ("auto", "dsp", "lut")  # of the choice `multiplier`
# "auto" spends a block RAM, or a DSP, where that saves more LUTs than this.
LUTS_PER_BRAM, LUTS_PER_DSP = 150, 50
MOST_BOOTH_ROWS = 3  # between two registers, at a slow clock
MOST_LANES = 3000  # Verilator refuses a much longer generate loop
DSP_SUM_BITS = 48  # of a DSP's own adder, in every family
LEAST_DSP_PRODUCT = 9  # bits: Yosys builds narrower products from LUTs


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def divisors(length: int) -> list[int]:
    """The numbers of lanes into which an axis can be folded."""
    return [n for n in range(1, min(length, MOST_LANES) + 1) if length % n == 0]


def index_bits(count: int) -> int:
    """As `$clog2`."""
    return (count - 1).bit_length()


def signed_bits(bounds: Bounds) -> int:
    return bounds.covering(Bounds(-1, 0)).bits


def varying_bits(words: np.ndarray, bits: int) -> int:
    """The columns of a memory, (words, ...), that are not constant. Synthesis drops the others."""
    changes = np.bitwise_or.reduce(words ^ words[0]).reshape(-1, 1)
    return int((changes >> np.arange(bits) & 1).sum())


def packed(values: Sequence[int], bits: int = 32) -> Bits:
    """A parameter that is a packed array."""
    return Bits(sum(int(value) << n * bits for n, value in enumerate(values)), len(values) * bits)


def element_type(prefix: str, bounds: Bounds) -> dict[str, int]:
    return {f"{prefix}_BITS": bounds.bits, f"{prefix}_SIGNED": int(bounds.signed)}


def in_luts(resources: Resources) -> float:
    """What "auto" compares."""
    return (
        resources.lut + LUTS_PER_BRAM * (resources.bram + 8 * resources.uram) + LUTS_PER_DSP * resources.dsp
    )


def multiplexer(ways: int, width: int) -> Resources:
    return Resources(lut=width * ceil_div(ways - 1, 3))


def skid(width: int) -> Resources:
    return Resources(lut=width + 3, ff=2 * width + 2)


def counter(count: int) -> Resources:
    """The increment needs only a carry chain."""
    bits = index_bits(count)
    return Resources(lut=bits and 2 + bits // 3, ff=bits)


def delay(width: int, stages: int) -> Resources:
    """Without a reset. Three stages and more become shift registers."""
    return Resources(ff=width * stages) if stages < 3 else Resources(lut=width * ceil_div(stages, 32))


def adder_tree(count: int, in_bits: int, out_bits: int, span: int) -> Resources:
    """An `fs_tree`."""
    total = Resources()
    for level in range(index_bits(count)):
        pairs, count = count // 2, ceil_div(count, 2)
        registers = count * min(in_bits + level + 1, out_bits) * ((level + 1) % span == 0)
        total += Resources(pairs * min(in_bits + level, out_bits), registers)
    return total


class Memory(NamedTuple):
    style: str  # the STYLE of an fs_rom or an fs_ram
    resources: Resources
    banks: int = 1  # behind a multiplexer


def read_stages(tech: Technology, *memories: Memory) -> int:
    """The LATENCY for memories that are read together. At 2, each bank has its output register.

    Without it, a block RAM leaves a fast clock no time for logic, nor for the way to a column of DSPs.
    """
    deep = pipelining.is_deep(tech)
    return 1 + any(memory.style != "distributed" if deep else memory.banks > 4 for memory in memories)


def rom(tech: Technology, width: int, depth: int, style: str = "auto") -> Memory:
    """An `fs_rom`. `width` counts the bits that vary."""
    if depth == 1 or not width:
        return Memory("distributed", Resources())
    if depth <= 8:  # so few words have only so many different columns
        width = min(width, 2**depth - 2)
    leaves = ceil_div(depth, 64) + ceil_div(depth, 256) * (depth > 128) if depth <= 512 else depth / 48
    banks = ceil_div(depth, 64) if 128 < depth <= 512 else 1
    luts = Resources(lut=width * leaves * (depth > 2), ff=width * banks)
    return _memory(tech.family, width, depth, style, luts, byte=1)


def ram(tech: Technology, width: int, depth: int, style: str = "auto") -> Memory:
    """An `fs_ram`."""
    shapes = tech.family.lut_ram
    shape = next((shape for shape in shapes if depth <= shape.depth), shapes[-1])
    banks = ceil_div(depth, shape.depth)
    cells = shape.cells * banks * ceil_div(width, shape.width)
    luts = Resources(lut=cells + banks - 1, ff=width) + multiplexer(banks, width)
    return _memory(tech.family, width, depth, style, luts, byte=9)


def queue(tech: Technology, width: int, depth: int, style: str = "distributed") -> Resources:
    """An `fs_queue`."""
    bits, memory = index_bits(depth), ram(tech, width, depth, style).resources
    wrapping = 2 * (2 + bits // 3) * (depth > 64 and depth.bit_count() > 1)
    if style == "distributed":
        return Resources(lut=memory.lut + 3 + bits * 0.7 + wrapping, ff=3 * bits + 1)
    return memory + Resources(lut=5 + bits * 0.7 + wrapping, ff=2 * bits + width + 2)


def outlet(tech: Technology, width: int, depth: int, style: str = "distributed") -> Resources:
    """An `fs_outlet`, or an `fs_fifo`."""
    bits = index_bits(depth) + 1
    return queue(tech, width, depth, style) + Resources(lut=2 + bits, ff=bits)


@lru_cache(maxsize=4096)
def _memory(family: Family, width: int, depth: int, style: str, logic: Resources, byte: int) -> Memory:
    uram = family.uram if style == "ultra" else None
    depths, widths = Banks.of(width, depth, uram=bool(uram) and byte > 1) or ([depth], [width])
    cells = multiplexer(len(depths), width) + Resources(lut=len(depths) * (len(depths) > 1))
    for (size, count), bits in product(Counter(depths).items(), widths):
        one = Resources(uram=uram.cells_for(bits, size)) if uram else _block_ram(family, bits, size, byte)
        cells += one * count
    if style == "auto" or (style == "ultra" and not uram):
        style = "block" if logic.lut > in_luts(cells) else "distributed"
    return Memory(style, logic) if style == "distributed" else Memory(style, cells, len(depths))


def _block_ram(family: Family, width: int, depth: int, byte: int) -> Resources:
    """One array as Yosys maps it. Its parts can share a block, down to the `byte` bits written as one."""
    options = []
    for shape_depth, shape_width, halves in family.block_ram:
        banks, unit = ceil_div(depth, shape_depth), min(byte, shape_width)
        blocks = ceil_div(banks * ceil_div(width, unit), shape_width // unit)
        price = blocks * (128 * halves + 1) + (banks - 1) * width / 2
        options.append((price, blocks * halves, banks))
    _, halves, banks = min(options)
    return Resources(bram=halves) + multiplexer(banks, width)


@dataclass(frozen=True)
class Multiplier:
    """One lane of an `fs_multiply`. The factors' bits include a sign bit, even if their ports have none."""

    a_bits: int
    b_bits: int
    p_bits: int
    style: str = "dsp"
    digits: int = 1
    adds: bool = False  # `c` varies: a carry chain alone adds a constant
    b_varies: bool = True
    tech: Technology = DEFAULT_TECHNOLOGY  # `built` sets it

    def built(self, tech: Technology, choice: str, cycles: int = 1) -> Multiplier:
        """In the style that the choice `multiplier` names, or serial if it may take several cycles."""
        most = pipelining.most_booth_rows(tech, self.a_bits)
        if cycles > 1:
            return replace(self, style="serial", digits=min(ceil_div(self.rows, cycles), most), tech=tech)
        if self.a_bits + self.b_bits < LEAST_DSP_PRODUCT:
            choice = "lut"
        styles = (style for style in MULTIPLIERS[1:] if choice in (style, "auto"))
        options = [replace(self, style=style, digits=most, tech=tech) for style in styles]
        return min(options, key=lambda option: in_luts(option.resources))

    def foldings(self, lanes: int) -> list[dict[str, int]]:
        """For a module with one multiplier in each lane, where "PE" divides `lanes`."""
        serial = {ceil_div(self.rows, digits) for digits in range(1, MOST_BOOTH_ROWS + 1)} - {1}
        parallel = [{"PE": pe, "Cycles": 1} for pe in divisors(lanes)]
        return parallel + [{"PE": 1, "Cycles": cycles} for cycles in sorted(serial)]

    @property
    def rows(self) -> int:
        return ceil_div(self.b_bits, 2)

    @property
    def cycles(self) -> int:
        """From one word to the next."""
        return ceil_div(self.rows, self.digits) if self.style == "serial" else 1

    @property
    def latency(self) -> int:
        if self.style == "dsp":
            return 2 + (len(self._pieces()) + (self.p_bits > DSP_SUM_BITS)) * pipelining.is_deep(self.tech)
        return 2 + ceil_div(self.rows, self.digits)

    @property
    def resources(self) -> Resources:
        a, b, p = self.a_bits, self.b_bits, self.p_bits
        if self.style == "dsp":
            pieces, deep = [piece for piece in self._pieces() if piece[2] > 0], pipelining.is_deep(self.tech)
            small = sum(min(x * y, bits**2) for x, y, bits in pieces if bits < LEAST_DSP_PRODUCT)
            dsps, later = sum(bits >= LEAST_DSP_PRODUCT for _, _, bits in pieces), len(pieces) - 1
            adders = (
                sum(bits for _, _, bits in pieces[1:]) if deep else p * later * (0.65 if later == 1 else 0.9)
            )
            adders += p * (p > DSP_SUM_BITS and self.adds)
            registers = (p + a + b) * later if deep else p * bool(later)
            cells = Resources(lut=small + adders, ff=registers + p * (self.adds + bool(later)), dsp=dsps)
            outside = Resources(lut=p * self.adds, ff=2 * p + (a + b) * deep)
            return cells + outside * (not self.tech.family.yosys_fills_dsps)
        final = Resources(lut=p, ff=2 * p) * self.adds + Resources(ff=p)
        if self.style == "serial":
            return final + Resources(lut=self.digits * (a + 3) + b * self.b_varies, ff=3 * a + 2 * b)
        stages = self.latency - 2
        waiting = Resources(lut=(b * self.b_varies + p * self.adds) * (stages > 1))  # in shift registers
        return final + waiting + Resources(lut=self.rows * (a + 3), ff=(2 * a + b) * stages + b)

    def _pieces(self) -> list[tuple[int, int, int]]:
        """The bits of both factors of each partial product, and those of its result that reach `p`."""

        def cut(bits: int, step: int) -> list[tuple[int, int]]:
            return [(at, min(bits - at, step + 1)) for at in range(0, max(bits - 1, 1), step)]

        steps = self.tech.dsp.wide_bits - 1, 17
        ways = (list(product(cut(self.a_bits, x), cut(self.b_bits, y))) for x, y in (steps, steps[::-1]))
        return [(x, y, min(x + y, self.p_bits - i - j)) for (i, x), (j, y) in min(ways, key=len)]
