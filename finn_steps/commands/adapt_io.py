"""Give a model's inputs and outputs the element types and layouts that the deployment side wants."""

import argparse
from pathlib import Path

from finn_steps.boundary import Adaptation, adapt_io, adaptations
from finn_steps.graph.files import check_output_path, load_model, save_model

OUTPUT_ENDING = "_add_trans.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("model", nargs="?", type=Path, help="the ONNX file")
    model.add_argument("-m", "--onnx_model", type=Path, metavar="FILE", help="the ONNX file, as an option")
    parser.add_argument(
        "--spec",
        "-q",
        "--qnn_json",
        type=Path,
        required=True,
        metavar="FILE",
        help="a JSON mapping from ports to what they should be, or a QNN model_net.json",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"default: MODEL{OUTPUT_ENDING}")
    parser.add_argument("--overwrite", action="store_true", help="let the output replace the model")


def run(args: argparse.Namespace) -> int:
    source = args.model or args.onnx_model
    stem = source.stem if source.suffix.lower() == ".onnx" else source.name
    output = args.output or source.parent / f"{stem}{OUTPUT_ENDING}"
    check_output_path(output, [source, args.spec], overwrite=args.overwrite)
    model = adapt_io(load_model(source), args.spec)
    save_model(model, output)
    lines = [_described(name, adaptation) for name, adaptation in adaptations(model).items()]
    print("\n".join(lines) or "The ports match the spec already.")
    print(f"Wrote {output}.")
    return 0


def _described(name: str, adaptation: Adaptation) -> str:
    parts = [f"{adaptation.port_type} (was {adaptation.original_type})"]
    if adaptation.perm:
        parts.append(f"axes in the order {list(adaptation.perm)}")
    if adaptation.scale:
        for key, values in (("scale", adaptation.scale), ("zero point", adaptation.zero_point)):
            parts.append(f"{key} {' '.join(f'{value:.9g}' for value in values)}")
    return f"{'input' if adaptation.is_input else 'output'} {name!r}: {', '.join(parts)}"
