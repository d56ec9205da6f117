"""What the parts of one family have in common: the shapes of their DSPs and memories."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple


class Dsp(NamedTuple):
    """A multiplier with an adder behind it. The factors' bits include the sign."""

    name: str
    wide_bits: int
    narrow_bits: int
    sum_bits: int


class MemoryShape(NamedTuple):
    depth: int
    width: int
    cells: int  # LUTs, 18K halves of block RAM, or URAMs

    def cells_for(self, width: int, depth: int) -> int:
        return self.cells * -(-width // self.width) * -(-depth // self.depth)


@dataclass(frozen=True, eq=False)
class Family:
    name: str  # as checkpoints store it
    title: str
    parts: str  # a regular expression for how the names of its parts begin
    dsp: Dsp
    lut_ram: tuple[MemoryShape, ...]  # with one port that writes and one that reads, the shallowest first
    block_ram: tuple[MemoryShape, ...]
    uram: MemoryShape | None
    preloads_uram: bool  # whether a bitfile can give URAM its contents
    yosys: str  # the family to whose cells `synth_xilinx` maps it
    # Whether Yosys moves the registers and the adder around a multiplier into its DSP.
    yosys_fills_dsps: bool
    # The share of a clock period that a path may take in 7-series cell delays. The rest is for routing, less
    # what faster cells gain. It is a rule of thumb: no design has been routed for these parts.
    path_share: float

    def __reduce__(self) -> tuple[object, ...]:
        """A copy is the record itself."""
        return family_named, (self.name,)


def _block_ram(narrowest: int) -> tuple[MemoryShape, ...]:
    halves = ((16384, 1), (8192, 2), (4096, 4), (2048, 9), (1024, 18), (512, 36))
    shapes = (MemoryShape(depth * n, width, n) for depth, width in halves for n in (1, 2))
    return (*(shape for shape in shapes if shape.width >= narrowest), MemoryShape(512, 72, 2))


SERIES_7 = Family(
    name="xc7",
    title="7-series",
    parts=r"x[acq]7",
    dsp=Dsp("DSP48E1", 25, 18, 48),
    lut_ram=(MemoryShape(32, 6, 4), MemoryShape(64, 3, 4)),
    block_ram=(*_block_ram(1), MemoryShape(65536, 1, 4)),
    uram=None,
    preloads_uram=False,
    yosys="xc7",
    yosys_fills_dsps=True,
    path_share=0.7,
)
ULTRASCALE_PLUS = Family(
    name="xcup",
    title="UltraScale+",
    parts="",
    dsp=Dsp("DSP48E2", 27, 18, 48),
    lut_ram=(MemoryShape(32, 14, 8), MemoryShape(64, 7, 8)),
    block_ram=_block_ram(1),
    uram=MemoryShape(4096, 72, 1),
    preloads_uram=False,
    yosys="xcup",
    yosys_fills_dsps=False,
    path_share=0.875,
)
ULTRASCALE = replace(
    ULTRASCALE_PLUS, name="xcu", title="UltraScale", parts=r"x[cq][kv]u\d{3}", uram=None, yosys="xcu"
)
# Yosys has no Versal cells, so it maps these parts as UltraScale+.
VERSAL = replace(
    ULTRASCALE_PLUS,
    name="versal",
    title="Versal",
    parts=r"x[acq]v([cehmp]|80)",
    dsp=Dsp("DSP58", 27, 24, 58),
    block_ram=_block_ram(9),
    preloads_uram=True,
)
FAMILIES = (SERIES_7, ULTRASCALE, VERSAL, ULTRASCALE_PLUS)  # a part is of the first that matches


def family_of(part: str) -> Family:
    return next(family for family in FAMILIES if re.match(family.parts, part.lower()))


def family_named(name: str) -> Family:
    return {family.name: family for family in FAMILIES}[name]


class Technology(NamedTuple):
    """All that a circuit's structure may depend on, apart from its own settings."""

    family: Family
    clock_ns: float
    narrow_dsps: bool = False  # whether both factors keep to 18 bits

    @property
    def dsp(self) -> Dsp:
        """As much of the family's as the circuit may use."""
        return self.family.dsp._replace(wide_bits=18, narrow_bits=18) if self.narrow_dsps else self.family.dsp


DEFAULT_TECHNOLOGY = Technology(SERIES_7, 10.0)  # where no build says which
