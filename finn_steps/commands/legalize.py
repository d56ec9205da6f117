"""Make a model valid at one opset, and list what changed."""

import argparse
from pathlib import Path

from finn_steps.graph.files import check_output_path, load_model, save_model
from finn_steps.legalize import DEFAULT_OPSET, legalize_with_changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="the ONNX file to read")
    parser.add_argument("-o", "--output", type=Path, help="the file to write (default: MODEL_opsetN.onnx)")
    parser.add_argument("--opset", type=int, default=DEFAULT_OPSET, help="the target (default: %(default)s)")
    parser.add_argument("--overwrite", action="store_true", help="allow the output to be the input file")


def run(args: argparse.Namespace) -> int:
    model = load_model(args.model)
    output = args.output or args.model.with_name(f"{args.model.stem}_opset{args.opset}.onnx")
    check_output_path(output, [args.model], overwrite=args.overwrite)
    model, changes = legalize_with_changes(model, args.opset)
    save_model(model, output)
    print(*changes or ["Nothing needed to change."], f"Wrote {output} at opset {args.opset}.", sep="\n")
    return 0
