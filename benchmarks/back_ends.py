"""The rtl back end: how long a user waits for it, and what it costs beside FINN's operators."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import builds, measure, models
from benchmarks.measure import Row, Settings, duration
from tests.models import agreement, export

EIGHT_BITS = replace(models.MEDIUM, layers=1, tokens=16, bits=8, weight_bits=8, activation="gelu")
COMPARED = {"small": (models.SMALL, (50_000, 400_000)), "8 bits": (EIGHT_BITS, (5_000, 20_000))}
GOALS = ("", "--clock-mhz 200 --fps 200000", "--board ZCU104 --clock-mhz 200 --target-latency-us 4")
RESOURCES = ("LUT", "BRAM_18K", "DSP")


def sweep(settings: Settings) -> Iterator[Row]:
    return builds.sweep(settings, "rtl", GOALS)


def to_simulation(settings: Settings) -> Iterator[Row]:
    """The whole command, with no compiler cache."""
    arguments = [*agreement.build_arguments(export(models.SMALL), settings.scratch), "--backend", "rtl"]
    start, before = time.monotonic(), measure.cpu_clock()
    command, uncached = [sys.executable, "-m", "finn_steps", *arguments], {"CCACHE_DISABLE": "1"}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | uncached)
    elapsed, cpu = time.monotonic() - start, measure.cpu_clock() - before
    samples = agreement.Build(settings.scratch / "out", 0, "").report("simulation")["samples"]
    spent, met = f"{duration(elapsed)} elapsed, {duration(cpu)} CPU", elapsed <= 60 and samples > 0
    yield Row("Small model, from export to simulation", spent, "", f"{samples} samples", "≤ 60 s", met)


def at_equal_rates(settings: Settings) -> Iterator[Row]:
    """Both are estimates. That for FINN's operators leaves out the logic of many layers."""
    for name, (spec, rates) in COMPARED.items():
        for fps in rates:
            cells = []
            for backend, options in (("rtl", ["--simulate-cycles", 1]), ("finn", [])):
                folder = settings.scratch / f"{name}-{fps}-{backend}"
                device = ["--backend", backend, "--board", "Pynq-Z1", "--fps", fps]
                costs = agreement.build(export(spec), folder, *device, *options).report("costs")
                amounts = ", ".join(f"{costs['total'][resource]:,} {resource}" for resource in RESOURCES)
                at_least = "at least " * costs["lower_bound"]
                cells.append(f"{backend}: {at_least}{amounts}; {costs['cycles_per_frame']:,} cycles")
            yield Row(f"Estimated cost: {name}, {fps:,} frames/s", *cells)
