"""Builds, in part and whole. All need FINN+."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import finn_steps
from benchmarks import measure, models
from benchmarks.measure import Row, Settings, duration
from finn_steps.host import builder
from finn_steps.host.boards import Target
from tests.models import Spec, agreement, export, random_spec

PART = "xcu55c-fsvh2892-2L-e"
PARTITION = "step_create_dataflow_partition"
REPLACED = (PARTITION, "step_specialize_layers")
TARGET_FPS = 100_000
VERIFIED_SAMPLES = 256
FULL_SIZE_SAMPLES = 4

# A child's peak memory starts at its parent's, so a small process stands between this one and the build.
MEASURED_CHILD = """
import json, resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024]))
"""


def _step_seconds(spec: Spec, steps: list[Any], folder: Path, samples: int = 16) -> dict[str, float]:
    """The CPU time of each step in one run of FINN's builder."""
    model, inputs, expected = export(spec, samples).write(folder)
    seconds = {}

    @contextlib.contextmanager
    def timed(name: str, number: int, count: int) -> Iterator[None]:
        start = measure.cpu_clock()
        yield
        seconds[name] = measure.cpu_clock() - start

    cfg = builder.build_config(
        folder / "out",
        Target(PART),
        steps=steps,
        target_fps=TARGET_FPS,
        verify_input_npy=str(inputs),
        verify_expected_output_npy=str(expected),
    )
    builder.run_build(model, cfg, timed)
    return seconds


def _front_end_seconds(layers: int, steps: list[Any], folder: Path, repeats: int) -> float:
    front = steps[: [getattr(step, "__name__", step) for step in steps].index(PARTITION)]
    return min(sum(_step_seconds(models.small(layers), front, folder).values()) for _ in range(repeats))


def _our_front_end_seconds(layers: int, folder: Path) -> float:
    return _front_end_seconds(layers, finn_steps.transformer_steps(), folder, repeats=3)


def front_end(settings: Settings) -> Iterator[Row]:
    finn_steps.prepare_finn()
    from finn.builder.build_dataflow_config import estimate_only_dataflow_steps

    for name, layers, goal in (("1 layer", 1, 100), ("2 layers", 2, 250)):
        ours = _our_front_end_seconds(layers, settings.scratch)
        peer = _front_end_seconds(layers, estimate_only_dataflow_steps, settings.scratch, repeats=1)
        yield measure.speedup(f"Front end, {name}", ours, "FINN+'s default steps", peer, goal)


def growth(settings: Settings) -> Iterator[Row]:
    one, twelve = (_our_front_end_seconds(layers, settings.scratch) for layers in (1, 12))
    yield measure.growth("Front end, 12 layers", twelve, "1 layer", one, goal=15)


def steps(settings: Settings) -> Iterator[Row]:
    seconds = _step_seconds(models.small(12), finn_steps.transformer_steps(), settings.scratch)
    total = sum(seconds.values())
    yield Row("All steps, 12 layers", duration(total))
    for name, spent in seconds.items():
        yield Row(f"– `{name}`", duration(spent), result=f"{spent / total:.0%}")


def depth(settings: Settings) -> Iterator[Row]:
    def total(layers: int) -> float:
        checked = finn_steps.verified(finn_steps.transformer_steps())
        return sum(_step_seconds(models.small(layers), checked, settings.scratch).values())

    total(1)  # the first build pays for imports
    yield measure.growth("All steps, checked, 48 layers", total(48), "12 layers", total(12), goal=5)


def partition(settings: Settings) -> Iterator[Row]:
    ours = finn_steps.transformer_steps()
    finns = [step.__name__ if step.__name__ in REPLACED else step for step in ours]
    runs = (_step_seconds(models.small(12), steps, settings.scratch) for steps in (ours, finns))
    spent, peer = (sum(seconds[name] for name in REPLACED) for seconds in runs)
    yield measure.speedup("Partition and specialization, 12 layers", spent, "FINN+'s steps", peer, goal=5)


def verify(settings: Settings) -> Iterator[Row]:
    def total(steps: list[Any]) -> float:
        return sum(_step_seconds(models.small(2), steps, settings.scratch, VERIFIED_SAMPLES).values())

    plain = min(total(finn_steps.transformer_steps()) for _ in range(2))
    checked = total(finn_steps.verified(finn_steps.transformer_steps()))
    yield Row(
        f"All steps, 2 layers, each checked on {VERIFIED_SAMPLES} samples",
        duration(checked),
        f"unchecked: {duration(plain)}",
        f"{checked - plain:+.1f} s",
        "≤ +10 s",
        checked - plain <= 10,
    )


def full_size(settings: Settings) -> Iterator[Row]:
    arguments = agreement.build_arguments(export(models.FULL_SIZE, FULL_SIZE_SAMPLES), settings.scratch)
    command = [sys.executable, "-c", MEASURED_CHILD, sys.executable, "-m", "finn_steps", *arguments]
    start = time.monotonic()
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    elapsed = time.monotonic() - start
    exit_code, cpu, peak = json.loads(run.stdout)
    fault = agreement.Build(settings.scratch / "out", exit_code, run.stderr).fault(models.FULL_SIZE.heads)
    what = "Full-size layer, built and verified"
    spent = f"{duration(elapsed)} elapsed, {duration(cpu)} CPU"
    yield Row(what, spent, result=fault or "", goal="≤ 120 s", met=elapsed <= 120 and not fault)
    yield Row("– peak memory", f"{peak / 1e9:.2f} GB", goal="≤ 4 GB", met=peak <= 4e9 and not fault)


def sweep(settings: Settings, backend: str = "finn", goals: Sequence[str] = ("",)) -> Iterator[Row]:
    """The seeds take the options of `goals` in turn."""
    agreeing = with_ties = 0
    for seed in settings.seeds:
        spec = random_spec(seed, backend)
        options = "--backend", backend, *goals[seed % len(goals)].split()
        build = agreement.build(export(spec), settings.scratch / str(seed), *options)
        fault = build.fault(spec.layers * spec.heads)
        if backend == "rtl" and not fault:
            fault = " ".join(build.report("simulation")["not_run"])
        if fault:
            print(f"{spec}\n    {fault}", file=sys.stderr)
        else:
            agreeing += 1
            with_ties += "ties" in build.statuses().values()
    yield Row(
        f"Random transformers, {backend} back end, seeds {settings.seeds[0]} to {settings.seeds[-1]}",
        f"{agreeing} of {len(settings.seeds)} agree",
        "Brevitas",
        f"{with_ties} with rounding ties",
        "all",
        agreeing == len(settings.seeds),
    )
