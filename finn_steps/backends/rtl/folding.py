"""The designs of this back end. Its layers are chosen together, since they share the part."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

from finn_steps.backends.rtl import pipelining
from finn_steps.backends.rtl.assembly import design_of
from finn_steps.backends.rtl.candidates import MOST_SURPLUS, Candidates, cheapest
from finn_steps.backends.rtl.estimates import costs_of, latency_of
from finn_steps.backends.rtl.layers import NARROW_DSPS, RtlLayer, layers_of, technology_attributes
from finn_steps.backends.rtl.older_files import FORMAT
from finn_steps.backends.rtl.variants import VariantGoal
from finn_steps.devices import Resources
from finn_steps.fold.costs import Costs, Latency
from finn_steps.fold.folding_file import QUANTIZERS, Entries, entries_of
from finn_steps.fold.space import Choice, DesignSpace, Plan, Problem
from finn_steps.host.boards import technology_of
from finn_steps.host.codegen import operator

CROWDED = 0.5  # from this share of a resource on, what the FIFOs take can change the best choice
MOST_SPARE_DSPS = 64  # that a design spends on narrow factors


class RtlSpace(DesignSpace):
    def __init__(self, problem: Problem) -> None:
        self._problem, self._graph, tech = problem, problem.model.graph, technology_of(problem.cfg)
        self._layers = [
            replace(layer, tech=tech._replace(narrow_dsps=bool(problem.pinned[layer.name].get(NARROW_DSPS))))
            for layer in layers_of(problem.model.model)
        ]
        self._candidates = [Candidates(layer, problem.pinned[layer.name]) for layer in self._layers]
        self._chosen = cache(self._choose)

    def cheapest(self, cycles: float | None) -> Plan:
        most = self._most(math.inf if cycles is None else cycles)
        return self._plan(self._narrowed(self._chosen(most, 0)), most)

    def cheapest_with_latency(self, cycles: float, latency_price: float) -> Plan:
        most = self._most(cycles)
        return self._plan(self._chosen(most, latency_price), most)

    def costs(self, plan: Plan) -> Costs:
        return costs_of(design_of(self._built(plan), self._graph), plan)

    def latency(self, plan: Plan) -> Latency:
        return latency_of(design_of(self._built(plan), self._graph))

    def apply(self, plan: Plan) -> Entries:
        nodes, pinned = list(map(operator, self._graph.node)), self._problem.pinned
        for node, layer in zip(nodes, self._built(plan)):
            for attribute, value in {**layer.settings, **technology_attributes(layer.tech)}.items():
                node.set_nodeattr(attribute, value)
        named = {name: {**choice.settings, **pinned[name]} for name, choice in plan.items()}
        goal = VariantGoal.recorded_in(self._problem.model.model)
        return entries_of(nodes, named) | {QUANTIZERS: {"format": FORMAT, **goal._asdict()}}

    def _most(self, cycles: float) -> float:
        """The smallest design has the rate of its slowest layer, with nothing done in parallel."""
        return min(cycles, max(each.least_parallel for each in self._candidates))

    def _plan(self, layers: list[RtlLayer], most: float) -> Plan:
        return {
            x.name: Choice(
                {**x.settings, NARROW_DSPS: int(x.tech.narrow_dsps)},
                x.module.cycles,
                each.limit if each.fastest > most else None,
            )
            for x, each in zip(layers, self._candidates)
        }

    def _narrowed(self, layers: list[RtlLayer]) -> list[RtlLayer]:
        """With factors that any FPGA's multiplier takes whole, if the clock is fast and DSPs are to spare.

        Where multipliers have 18 bits, a wider product becomes two and an adder, with no register between.
        """
        if not self._problem.limits or not pipelining.is_deep(layers[0].tech):
            return layers
        narrow = [
            replace(x, tech=x.tech._replace(narrow_dsps=True))
            if x.module.resources.dsp and NARROW_DSPS not in self._problem.pinned[x.name]
            else x
            for x in layers
        ]
        spent = _total(narrow).dsp - _total(layers).dsp
        return layers if spent > MOST_SPARE_DSPS or self._is_crowded(narrow) else narrow

    def _is_crowded(self, layers: list[RtlLayer]) -> bool:
        used = _total(layers).named()
        return any(used[name] > CROWDED * limit for name, limit in (self._problem.limits or {}).items())

    def _built(self, plan: Plan) -> list[RtlLayer]:
        return [layer.with_settings(plan[layer.name].settings) for layer in self._layers]

    def _choose(self, cycles: float, latency_price: float) -> list[RtlLayer]:
        surplus = math.inf if latency_price else MOST_SURPLUS
        options, limits = [each.within(cycles, surplus) for each in self._candidates], self._problem.limits
        chosen = cheapest(options, limits, Resources(), latency_price)
        if self._is_crowded(chosen):
            fifos = sum((link.fifo.resources for link in design_of(chosen, self._graph).links), Resources())
            chosen = cheapest(options, limits, fifos, latency_price)
        return chosen


def _total(layers: list[RtlLayer]) -> Resources:
    return sum((layer.module.resources for layer in layers), Resources())
