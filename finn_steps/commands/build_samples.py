"""The samples on which `finn-steps build` checks each step: the user's, or drawn ones."""

import argparse
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, numpy_helper

from finn_steps.boundary import planned_adaptations
from finn_steps.errors import FinnStepsError
from finn_steps.graph.arrays import read_arrays, write_arrays
from finn_steps.graph.index import static_shape
from finn_steps.legalize import legalize
from finn_steps.report.summary import count
from finn_steps.shapes import fix_shapes
from finn_steps.shapes.pins import Pins
from finn_steps.verify.drawing import draw_inputs
from finn_steps.verify.samples import Arrays, assign, input_ports, sample_count, stack

SAVED_AS = Path("verification_output", "verify_input.npz")
FEWEST_DRAWN, MOST_DRAWN = 4, 256
# Values computed per check. It keeps a full-size model's checks to seconds.
DRAWING_BUDGET = 2**28


class Samples(NamedTuple):
    """`arrays` is None where the user's file serves as it is."""

    description: str
    arrays: Arrays | None

    def saved_in(self, folder: Path) -> Path | None:
        if self.arrays is None:
            return None
        write_arrays(folder / SAVED_AS, self.arrays)
        return folder / SAVED_AS


def checked_samples(model: ModelProto, args: argparse.Namespace, shapes: Any, values: Any) -> Samples:
    pins = Pins(model.graph, shapes, values).values
    pinned = {name: numpy_helper.to_array(tensor) for name, tensor in pins.items()}
    adapted = planned_adaptations(model, args.io_spec) if args.io_spec else {}
    if args.input:
        given = read_arrays(args.input)
        ports = [port for port in input_ports(model.graph) if port.name in given or port.name not in pinned]
        given = assign([port.name for port in ports], given, str(args.input), "input")
        given = {name: adapted[name].as_original(x) if name in adapted else x for name, x in given.items()}
        arrays = stack(ports, given, source=str(args.input), open_batch=True)
        if any(x.dtype.kind == "f" and np.isnan(x).any() for x in arrays.values()):
            raise FinnStepsError(f"{args.input} holds NaN, which has no quantized value. Give numbers.")
    else:
        arrays = _drawn(fix_shapes(legalize(model), shapes, values))

    number = sample_count(arrays)
    if args.expected:
        _check_expected(args, number)
    complete = args.input and pinned.keys() <= arrays.keys()
    for name, value in pinned.items():
        if (arrays.setdefault(name, np.stack([value] * number)) != value).any():
            raise FinnStepsError(
                f"{args.input} holds other values for {name!r} than --value pins it to. "
                "Leave that input out of the file, or pin it to what the samples hold."
            )
    source = f"from {args.input}" if args.input else "drawn at random, since no --input was given"
    description = (
        f"Checking each step against {args.expected or 'the exported model'}, "
        f"on {count(number, 'sample')} {source}."
    )
    return Samples(description, None if complete else arrays)


def _check_expected(args: argparse.Namespace, samples: int) -> None:
    """What can be seen without running the model, so that a slip leaves an earlier build in place."""
    for array in read_arrays(args.expected).values():
        if samples > 1 and array.shape[:1] != (samples,):
            raise FinnStepsError(
                f"{args.expected} has shape {array.shape}, but {args.input} holds {samples} samples. "
                "Give one output per sample, along the first axis."
            )


def _drawn(static: ModelProto) -> Arrays:
    constants = {tensor.name for tensor in static.graph.initializer}
    computed = [
        info for info in (*static.graph.value_info, *static.graph.output) if info.name not in constants
    ]
    size = sum(math.prod(static_shape(info) or ()) for info in computed)
    return draw_inputs(static, min(max(DRAWING_BUDGET // max(size, 1), FEWEST_DRAWN), MOST_DRAWN))
