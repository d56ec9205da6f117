"""The multipliers of dot products, as `fs_products` builds them: one to a product, or packed into DSPs."""

from __future__ import annotations

from typing import NamedTuple

from finn_steps.backends.rtl import blocks, parts, pipelining
from finn_steps.backends.rtl.blocks import Multiplier, ceil_div, signed_bits
from finn_steps.backends.rtl.parts import Part
from finn_steps.devices import Resources, Technology
from finn_steps.graph.bounds import Bounds

_LONGEST_CHAIN = 4  # of DSPs that add their products up


class Products(NamedTuple):
    """An `fs_products` and the `fs_row_reduce` that adds its terms."""

    pack: int
    weight_bits: int
    part: Part


def ways_to_multiply(
    tech: Technology,
    x: Bounds,
    weights: Bounds,
    *,
    outputs: int,
    inputs: int,
    words: int,
    out_bits: int,
    choice: str,
    constant: bool,
    copies: int = 1,
) -> list[Products]:
    """For `copies` of `outputs` dot products, each of `words` words with `inputs` elements.

    `choice` is the setting `multiplier`. Weights that are `constant` are stored ready to be packed.
    """
    product, dsp, deep = x.times(weights), tech.dsp, pipelining.is_deep(tech)

    def summed(pack: int, chain: int, field: int, bits: int, multipliers: Part) -> Products:
        sizes = {"PACK": pack, "CHAIN": chain, "FIELD_BITS": field, **pipelining.parameters(tech)}
        terms = ceil_div(inputs, chain)
        adders = parts.row_reduce(tech, copies * outputs, terms, words, field, out_bits, registered=False)
        return Products(pack, bits, multipliers + Part(parameters=sizes) + adders)

    ways = []
    for pack in range(1, min(outputs, dsp.wide_bits // 3) + 1) if choice != "lut" else ():
        # A packed weight may lend 1 to the one below it.
        lent = Bounds(weights.low - (pack > 1 and weights.signed), weights.high)
        bits = signed_bits(lent if constant else weights)
        top_bits = bits + (pack > 1 and not constant)
        for chain in range(1, min(inputs, _LONGEST_CHAIN) + 1):
            field = max(signed_bits(product.summed(chain)), top_bits)
            narrow, wide = sorted([(pack - 1) * field + top_bits, signed_bits(x)])
            fits = narrow <= dsp.narrow_bits and wide <= dsp.wide_bits and pack * field <= dsp.sum_bits
            if not fits or min(pack * field, narrow + wide) < blocks.LEAST_DSP_PRODUCT:
                continue
            # In a deep chain the later factors wait, in shift registers once the DSP's own are used up.
            waiting = (pack * bits + x.bits / ceil_div(outputs, pack)) * deep * max(chain - 2, 0) / chain
            each = Resources(dsp=1, lut=(pack - 1) * 2 * (not constant) + waiting / 2, ff=waiting)
            if not tech.family.yosys_fills_dsps:
                each += Resources(lut=pack * field * (chain - 1) / chain, ff=pack * field * (1 + deep))
            count = copies * inputs * ceil_div(outputs, pack)
            multipliers = Part(each * count, 2 + deep * chain, {"MULTIPLIER": "dsp"})
            ways.append(summed(pack, chain, field, bits, multipliers))
    if choice != "dsp" or not ways:
        one = Multiplier(signed_bits(x), signed_bits(weights), signed_bits(product)).built(tech, choice)
        settings: parts.Parameters = {"MULTIPLIER": one.style, "DIGITS": one.digits}
        multipliers = Part(one.resources * (copies * outputs * inputs), one.latency, settings)
        ways.append(summed(0, 1, one.p_bits, one.b_bits, multipliers))
    return ways
