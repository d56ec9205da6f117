"""Build a model into dataflow hardware and estimate it, checking every step."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from finn_steps.graph.files import load_model
from finn_steps.host import builder
from finn_steps.host.boards import Target, find_board
from finn_steps.recipe import transformer_steps

DEFAULT_PART = "xcu55c-fsvh2892-2L-e"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--input", type=Path)
    parser.add_argument("--expected", type=Path)
    parser.add_argument("--part", default=DEFAULT_PART)
    parser.add_argument("--board")
    parser.add_argument("--clock-ns", type=float, default=10.0)
    parser.add_argument("--target-fps", type=int)


def run(args: argparse.Namespace) -> int:
    load_model(args.model)
    console = sys.stdout

    @contextlib.contextmanager
    def progress(name: str, number: int, count: int) -> Iterator[None]:
        start = time.monotonic()
        yield
        print(f"[{number}/{count}] {name} {time.monotonic() - start:.1f} s", file=console)

    cfg = builder.build_config(
        args.output,
        find_board(args.board) if args.board else Target(args.part),
        steps=transformer_steps(),
        synth_clk_period_ns=args.clock_ns,
        target_fps=args.target_fps,
        verify_input_npy=str(args.input or ""),
        verify_expected_output_npy=str(args.expected or ""),
    )
    builder.run_build(args.model, cfg, progress)
    return 0
