"""Builds BNN-PYNQ networks with and without finn-steps. Every stage must verify, and the estimates agree."""

import argparse
import itertools
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from build import OUT, build, estimate_only_dataflow_steps
from export import NETWORKS, export

PORTS = {"float": False, "uint8_top_k": True}


def read_report(output: Path, pattern: str) -> dict:
    return {path.name: json.loads(path.read_text()) for path in output.glob(f"report/{pattern}")}


def compare(name: str, uint8_top_k: bool, folder: Path) -> tuple[bool, str]:
    """Whether all is well, and what to say about it."""
    export(name, folder, uint8_top_k)
    with (folder / "console.log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        built = build(folder, folder / "without", estimate_only_dataflow_steps) and build(
            folder, folder / "with"
        )
    if not built:
        return False, f"FAILED to build, see {log.name}"
    stages = read_report(folder / "with", "verification.json")["verification.json"]["steps"]
    if unverified := [stage["step"] for stage in stages if stage["status"] not in ("pass", "ties")]:
        return False, f"FAILED to verify {', '.join(unverified)}"
    ours, theirs = (read_report(folder / side, "estimate_*.json") for side in ("with", "without"))
    if ours != theirs:
        return False, f"FAILED: the estimates differ, see {folder}"
    fps = ours["estimate_network_performance.json"]["estimated_throughput_fps"]
    return True, f"{len(stages)} stages verified, same estimates, {fps:,.0f} frames/s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS, choices=NETWORKS, metavar="NAME")
    parser.add_argument("--ports", nargs="+", default=list(PORTS), choices=PORTS)
    parser.add_argument("-o", "--output", type=Path, default=OUT)
    args = parser.parse_args()
    failures = 0
    for name, ports in itertools.product(args.networks, args.ports):
        good, verdict = compare(name, PORTS[ports], args.output / f"{name}_{ports}")
        print(f"{name} {ports:12} {verdict}", flush=True)
        failures += not good
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
