"""What the benchmarks share: their settings, their clock and their table."""

import gc
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HEADER = "| Benchmark | finn-steps | Beside | Result | Goal |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Settings:
    scratch: Path  # one benchmark's own empty folder
    seeds: range


@dataclass(frozen=True)
class Row:
    what: str
    ours: str
    beside: str = ""
    result: str = ""
    goal: str = ""
    met: bool = True

    def __str__(self) -> str:
        goal = self.goal if self.met else f"{self.goal} **missed**"
        cells = (self.what, self.ours, self.beside, self.result, goal)
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def cpu_clock() -> float:
    """CPU seconds so far, with those of finished child processes."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def cpu_seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The least CPU time that `call` takes."""

    def once() -> float:
        gc.collect()
        start = cpu_clock()
        call()
        return cpu_clock() - start

    return min(once() for _ in range(repeats))


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def speedup(what: str, ours: float, peer_name: str, peer: float, goal: int) -> Row:
    ratio = peer / ours
    return Row(
        what, duration(ours), f"{peer_name}: {duration(peer)}", f"{ratio:.0f}×", f"≥ {goal}×", ratio >= goal
    )


def growth(what: str, large: float, small_name: str, small: float, goal: float) -> Row:
    ratio = large / small
    beside = f"{small_name}: {duration(small)}"
    return Row(what, duration(large), beside, f"{ratio:.1f}× the time", f"≤ {goal:g}×", ratio <= goal)
