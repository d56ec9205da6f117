"""What to do about a design that is too large or too slow, from what runs out and where."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from finn_steps import backends
from finn_steps.devices.boards import BOARDS
from finn_steps.devices.parts import CAPACITIES
from finn_steps.fold.objectives import frame_rate
from finn_steps.report import memory
from finn_steps.report.facts import Build, LayerFacts, Usage
from finn_steps.report.verdicts import CROWDED, is_clock_doubtful, is_too_slow
from finn_steps.report.wording import percent

NAMED_LAYERS = 3
MEMORIES = ("BRAM_18K", "URAM")
# By the family of layers that takes the most: for logic and DSPs, and for memory.
MODEL_CHANGES = {
    "attention": ("shorten the sequence, or use fewer heads or layers", "shorten the sequence"),
    "matrix": ("quantize weights and activations to fewer bits", "quantize the weights to fewer bits"),
    "pointwise": (
        "put a quantizer before each norm and curve, of few bits",
        "use fewer bits for activations",
    ),
    "routing": ("make the model narrower", "shorten the sequence"),
}


class Action(NamedTuple):
    """A sentence, whose `options` stand between backticks, and the layers that it goes on to name."""

    text: str
    layers: tuple[LayerFacts, ...] = ()

    def __str__(self) -> str:
        names = ", ".join(layer.name for layer in self.layers)
        return self.text.replace("`", "") + (f" {names}." if names else "")


def advice(build: Build) -> list[Action]:
    """What takes the least work comes first, after the cause."""
    if build.failure and not build.refused_by_fit:
        return []
    return list(filter(None, _too_large(build))) or _too_slow(build)


def _too_large(build: Build) -> list[Action | None]:
    if not (over := sorted(build.exceeded, key=lambda usage: -(usage.share or 0))):
        return []
    causes = {usage.name: _largest_family(build, usage) for usage in over}
    families = {name: cause[0] for name, cause in causes.items() if cause}
    changes = dict.fromkeys(MODEL_CHANGES[family][name in MEMORIES] for name, family in families.items())
    return [
        *(cause[1] for cause in causes.values() if cause),
        _lower_rate(build),
        _other_back_end(build) if "attention" in families.values() else None,
        _weights_in_dram(build) if "matrix" in map(families.get, MEMORIES) else None,
        _larger_part(build),
        Action(f"In the model, {'; '.join(changes)}.") if changes else None,
    ]


def _largest_family(build: Build, usage: Usage) -> tuple[str, Action] | None:
    def taken(layer: LayerFacts) -> int:
        return (layer.resources or {}).get(usage.name, 0)

    amounts = Counter[str]()
    for layer in build.hardware:
        amounts[layer.family] += taken(layer)
    if not +amounts:
        return None
    ((family, amount),) = amounts.most_common(1)
    layers = tuple(filter(taken, sorted(build.hardware, key=taken, reverse=True)[:NAMED_LAYERS]))
    share = percent(amount / max(build.costs["total"][usage.name], amount))
    named = "The largest layers are" if len(layers) > 1 else "The largest layer is"
    return family, Action(f"{usage.name} runs out, and {family} layers take {share} of it. {named}", layers)


def _lower_rate(build: Build) -> Action | None:
    if rate := build.folding.get("fitting_fps"):
        return Action(f"A design for `--fps {rate}` fits. Ask for that, or leave the target out.")
    if build.refused_by_fit:
        holds = all((usage.share or 0) <= 1 for usage in build.usage)
        return Action("The whole part would hold it: allow that with `--fit 1`.") if holds else None
    if build.has_target:
        return Action("Leave the target out and pass `--fit`, for the fastest design that fits, if any does.")
    return None


def _other_back_end(build: Build) -> Action | None:
    """The costs list attention's parts where it is FINN's operator, which has a Softmax for every head."""
    others = [name for name in backends.offered() if name != build.backend.name]
    if not (others and build.costs.get("attention")):
        return None
    return Action(f"Try `--backend {others[0]}`, whose heads share one attention engine.")


def _weights_in_dram(build: Build) -> Action | None:
    able = [name for name, backend in backends.offered().items() if "weights" in backend.own_options]
    # A fast design spends its memories on wide words, and not on the weights' number.
    is_smallest = not (build.folding.get("fitting_fps") if build.refused_by_fit else build.has_target)
    if build.memory or not (able and is_smallest):
        return None
    return Action(f"On a board with DRAM, keep the weights there: `--backend {able[0]} --weights dram`.")


def _larger_part(build: Build) -> Action | None:
    def holds(device: str) -> bool:
        offered = CAPACITIES[device].named()
        return all(usage.amount <= CROWDED * offered[usage.name] for usage in build.usage)

    if not (device := min(filter(holds, CAPACITIES), key=lambda name: CAPACITIES[name].lut, default=None)):
        return None
    board = next((f" (`--board {board.name}`)" for board in BOARDS if board.device == device), "")
    counted = ", as far as it is counted," * build.is_lower_bound
    return Action(f"The smallest known part that holds this design{counted} is {device}{board}.")


def _too_slow(build: Build) -> list[Action]:
    likely = build.likely_clock_mhz
    if not is_too_slow(build):
        if likely and is_clock_doubtful(build):
            return [Action(f"Build again with `--clock-mhz {likely}`, which the design is likely to meet.")]
        return []
    actions, clock_mhz = [], (build.clock_hz or 0) / 1e6
    rate, target = build.per_second("cycles_per_frame"), build.folding.get("target_fps")
    latency, most_us = build.latency_seconds, build.folding.get("target_latency_us")
    speedup = 1.0
    if rate and target and rate < target:
        speedup = target / rate
        if memory.is_limited_by_memory(build):
            fix = "Quantize the weights to fewer bits, or choose a board with faster memory."
            return [Action(f"The memory limits the rate to {frame_rate(rate)} frames/s. {fix}")]
        if build.slowest:
            actions.append(Action("The rate is limited by", tuple(build.slowest[:NAMED_LAYERS])))
        if rate >= 1:
            actions.append(Action(f"Ask for what it reaches: `--fps {math.floor(rate)}`."))
    if latency and most_us and latency * 1e6 > most_us:
        speedup = max(speedup, latency * 1e6 / most_us)
        longest = sorted(build.latency_by_layer, key=lambda part: -part.cycles)[:NAMED_LAYERS]
        if layers := tuple(part.layer for part in longest if part.layer):
            actions.append(Action("The layers that add most to the latency are", layers))
        if build.memory:
            actions.append(Action("If the weights fit on the chip, `--weights on-chip` answers far sooner."))
        actions.append(
            Action(f"Ask for what it reaches: `--target-latency-us {math.ceil(latency * 1e8) / 100}`.")
        )
    if (needed := math.ceil(clock_mhz * speedup)) <= build.plausible_clock_mhz:
        actions.append(Action(f"The same design meets the target at `--clock-mhz {needed}`."))
    actions.append(
        Action(f"Or do {speedup:.3g} times less work, with a shorter sequence or a smaller model.")
    )
    return actions
