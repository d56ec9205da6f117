"""The ways to build each layer, and the cheapest of them together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from finn_steps.backends.rtl.blocks import MOST_LANES
from finn_steps.backends.rtl.layers import UNROLLED, RtlLayer
from finn_steps.backends.rtl.modules import implementations
from finn_steps.backends.rtl.unrolled import unrolled_cycles
from finn_steps.devices.resources import Resources
from finn_steps.errors import FinnStepsError
from finn_steps.fold import balance
from finn_steps.fold.settings import Settings, allowed, describe
from finn_steps.ops.attention import Attention
from finn_steps.ops.concat import Concat
from finn_steps.ops.reorder import Reorder
from finn_steps.ops.split import Split

MOST_SURPLUS = 4  # a folding may be this much faster than needed, to suit its neighbours or the RAM shapes


class Candidates:
    """The ways to build one layer, less those that contradict what the user's file `pinned`."""

    def __init__(self, layer: RtlLayer, pinned: Settings) -> None:
        entry = implementations()[type(layer.op)]
        self.pinned, foldings = allowed(layer.name, layer.foldings, pinned)
        if pinned.get("ram_style") == "ultra" and not layer.tech.family.uram:
            raise FinnStepsError(
                f"The folding file gives {layer.name} ram_style=ultra, but a {layer.tech.family.title} part "
                "has no URAM. Give it block, distributed or auto."
            )
        if UNROLLED not in pinned and (self.pinned or pinned.get("multiplier", "auto") != "auto"):
            foldings = [each for each in foldings if not each.get(UNROLLED)]  # which has no such settings
        if pinned.get("multiplier") == "dsp":  # serial multipliers take none
            foldings = [each for each in foldings if each.get("Cycles", 1) == 1] or foldings
        values = [[pinned[key]] if key in pinned else listed for key, listed in entry.choices.items()]
        self._choices = [dict(zip(entry.choices, map(str, each))) for each in itertools.product(*values)]
        self._folded = [replace(layer, folding=each, choices=self._choices[0]) for each in foldings]
        # These have constants too, but put only their buffers in URAM.
        self._uram_tables = layer.tech.family.preloads_uram or isinstance(layer.op, Attention | Reorder)
        self._variants = cache(self._built_in_every_way)
        self.limit = f"the folding file sets {describe(self.pinned)}" if self.pinned else _limit(layer)
        self.least_parallel = self._folded[0].cycles
        self.fastest = min(each.cycles for each in self._folded)

    def within(self, most: float, surplus: float = MOST_SURPLUS) -> list[RtlLayer]:
        """Those that take at most so many cycles per frame, or are as near to that as any."""
        most = max(most, self.fastest)
        slowest = max(each.cycles for each in self._folded if each.cycles <= most)
        folded = [each for each in self._folded if slowest / surplus <= each.cycles <= most]
        return [each for base in folded for each in self._variants(base) if each.cycles <= most]

    def _built_in_every_way(self, folded: RtlLayer) -> list[RtlLayer]:
        distinct: dict[tuple[Resources, int, int], RtlLayer] = {}
        for choices in self._choices[:1] if folded.is_unrolled else self._choices:
            module = (layer := replace(folded, choices=choices)).module
            if self._uram_tables or choices.get("ram_style") != "ultra" or module.memories is dict:
                distinct.setdefault((module.resources, module.cycles, module.latency), layer)
        if not distinct:
            raise FinnStepsError(
                f"The folding file gives {folded.name} ram_style=ultra, but the layer holds constants, and "
                "only a Versal can preload URAM. Give it block, distributed or auto."
            )
        return list(distinct.values())


def _limit(layer: RtlLayer) -> str:
    """Why it cannot be faster than its fastest folding."""
    if max(layer.op.axes(layer.inputs).values()) > MOST_LANES:
        return f"no module has more than {MOST_LANES:,} lanes"
    if isinstance(layer.op, Split | Concat) and not unrolled_cycles(layer.op, layer.inputs):
        return "its rows are too long to move at once, and its parts' widths share no larger factor"
    return "it is fully parallel"


def cheapest(
    options: Sequence[Sequence[RtlLayer]],
    limits: Mapping[str, int] | None,
    reserved: Resources,
    latency_price: float = 0,
) -> list[RtlLayer]:
    """One of each layer's options. The rest is as for `balance.cheapest`."""
    picks = balance.cheapest(
        [list(map(_as_option, each)) for each in options], limits, reserved, latency_price
    )
    return [each[pick] for each, pick in zip(options, picks)]


def _as_option(layer: RtlLayer) -> balance.Option:
    ends = zip((*layer.inputs, *layer.outputs), (*layer.module.inputs, *layer.module.outputs))
    words, rows = {x.name: port.lanes * x.range.bits for x, port in ends}, layer.outputs[0].size[0]
    return balance.Option(layer.module.resources, words, layer.module.latency + layer.cycles / rows)
