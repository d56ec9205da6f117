"""Readies FINN's output directory, which may hold an earlier build and the user's own files."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from finn_steps.errors import FinnStepsError
from finn_steps.host.setup import SCRATCH_PREFIX, prepare_finn, remove_if_empty

# What a build writes and a later one might not overwrite. Nothing else is ever removed.
BUILD_FILES = (
    "build_dataflow.log",
    "template_specialize_layers_config.json",
    "intermediate_models/step_*.onnx",
    "intermediate_models/verify_*.onnx",
    "intermediate_models/dataflow_parent.onnx",
    "intermediate_models/supported_op_partitions/partition_*.onnx",
    "report/estimate_layer_*.json",
    "report/estimate_network_performance.json",
    "report/estimate_power_empirical.json",
    "report/op_and_param_counts.json",
    "report/metadata_builder.json",
    "report/time_per_step.json",
    "report/verification.json",
    "report/cppsim.json",
    "report/folding.json",
    "report/auto_folding_config.json",
    "report/applied_folding_config.json",
    "report/index.html",
    "verification_output/verify_*",
)
# These took hours, so they stay until a build replaces them.
SYNTHESIS_PRODUCTS = ("stitched_ip", "bitfile", "driver", "deploy")
GENERATED_CODE = "generated_code"


def clear_earlier_build(folder: Path, inputs: Iterable[Path], keep: Iterable[Path] = ()) -> None:
    """Remove an earlier build's results, but never `keep`. Refuse if the build would overwrite `inputs`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        stale = {file for pattern in BUILD_FILES for file in folder.glob(pattern) if not file.is_dir()}
        for file in _among(stale, inputs):
            raise FinnStepsError(f"The build would overwrite its input {file}. Copy it out, or change -o.")
        for file in stale - set(_among(stale, keep)):
            file.unlink()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise FinnStepsError(f"Cannot build into {folder}: {cause}. Name another folder with -o.") from None


def _among(files: Iterable[Path], wanted: Iterable[Path]) -> list[Path]:
    real = {path.resolve() for path in wanted}
    return [file for file in files if file.resolve() in real]


def synthesis_products(folder: Path) -> list[Path]:
    return [folder / name for name in SYNTHESIS_PRODUCTS if (folder / name).is_dir()]


@contextlib.contextmanager
def generated_code_in(folder: Path) -> Iterator[None]:
    """Keep generated code and the tools' logs with the build, unless the user chose a place for them."""
    prepare_finn()
    from finn.util.settings import get_settings

    generated, scratch = folder.absolute() / GENERATED_CODE, get_settings().finn_build_dir
    # FINN writes this path unquoted into shell and Tcl scripts.
    if not scratch.name.startswith(SCRATCH_PREFIX) or not re.fullmatch(
        r"[\w./+-]+", str(generated), re.ASCII
    ):
        yield
        return
    generated.mkdir(exist_ok=True)
    get_settings().finn_build_dir = os.environ["FINN_BUILD_DIR"] = str(generated)
    try:
        yield
    finally:
        get_settings().finn_build_dir = os.environ["FINN_BUILD_DIR"] = str(scratch)
        remove_if_empty(generated)
