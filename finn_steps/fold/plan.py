"""Folds a whole graph for a frame rate, and records the result."""

import copy
import json
import math
from pathlib import Path
from typing import Any

from qonnx.core.modelwrapper import ModelWrapper
from qonnx.custom_op.registry import getCustomOp
from qonnx.transformation.general import GiveUniqueNodeNames

from finn_steps.errors import FinnStepsError
from finn_steps.fold.choices import Layer
from finn_steps.fold.folding_file import Entries, apply_file, entries_of
from finn_steps.fold.search import Search
from finn_steps.graph.files import write_text
from finn_steps.graph.nodes import HARDWARE_DOMAIN, is_hardware, label
from finn_steps.host import prepare_finn
from finn_steps.host.boards import capacity

FOLDING_REPORT = "folding.json"
CHOSEN_FILE, APPLIED_FILE = "auto_folding_config.json", "applied_folding_config.json"


def fold_for_target(model: ModelWrapper, cfg: Any) -> ModelWrapper:
    """Give each layer the least parallelism that meets `cfg.target_fps`, around the user's folding file."""
    prepare_finn()
    clock_hz = 1e9 / _positive(cfg, "synth_clk_period_ns")
    # The host names nodes in this way before it reads a folding file.
    model, _ = GiveUniqueNodeNames().apply(copy.deepcopy(model))
    layers = _layers(model)
    given = apply_file(cfg.folding_config_file, layers) if cfg.folding_config_file else {}
    searches = [Search(layer, given.get(layer.name, {}), cfg.mvau_wwidth_max) for layer in layers]

    if cfg.target_fps is None:
        fits = [search.as_it_stands() for search in searches]
    else:
        pace = math.floor(clock_hz / _positive(cfg, "target_fps"))
        fits = [search.within(pace) for search in searches]
    slowest, limit = max(zip(layers, fits), key=lambda pair: pair[1].cycles)
    if limit.limit and cfg.folding_two_pass_relaxation:
        fits = [search.within(limit.cycles) for search in searches]
    for layer, fit in zip(layers, fits):
        layer.fold(fit.folding)

    shortfall = limit.limit and (
        f"The target of {cfg.target_fps:,} frames/s is out of reach: {slowest.name} needs {limit.cycles:,} "
        f"cycles per frame ({limit.limit}), so {frame_rate(clock_hz / limit.cycles)} frames/s is reachable "
        f"at {clock_hz / 1e6:.4g} MHz."
    )
    if shortfall:
        print(shortfall)
    _write_folding_file(cfg, entries_of(layers, given))
    part = cfg._resolve_fpga_part()
    report = {
        "format": 1,
        "part": part,
        "capacity": capacity(part),
        "clock_ns": cfg.synth_clk_period_ns,
        "target_fps": cfg.target_fps,
        "limited_by": slowest.name,
        "shortfall": shortfall,
        "cycles": {layer.name: fit.cycles for layer, fit in zip(layers, fits)},
    }
    write_text(Path(cfg.output_dir, "report", FOLDING_REPORT), json.dumps(report, indent=2))
    return model


def frame_rate(fps: float) -> str:
    """Rounded down, so that the figure can be given back as a target."""
    return f"{math.floor(fps):,}" if fps >= 10 else f"{fps:.2g}"


def _positive(cfg: Any, field: str) -> float:
    value = getattr(cfg, field)
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise FinnStepsError(f"cfg.{field} is {value!r}. Set it to a number above zero.")
    return value


def _layers(model: ModelWrapper) -> list[Layer]:
    nodes = [node for node in model.graph.node if is_hardware(node)]
    # Shuffle has no HLS or RTL variant of its own.
    early = [node for node in nodes if node.domain == HARDWARE_DOMAIN and node.op_type != "Shuffle"]
    if early or not nodes:
        found = f"{label(early[0])} is not specialized" if early else "the model has no hardware nodes"
        raise FinnStepsError(
            f"Cannot fold: {found}. List step_fold_transformer after step_specialize_layers."
        )
    constants = {tensor.name for tensor in model.graph.initializer}
    return [Layer(getCustomOp(node), constants) for node in nodes]


def _write_folding_file(cfg: Any, entries: Entries) -> None:
    theirs = cfg.folding_config_file
    ours = Path(cfg.output_dir, "report", APPLIED_FILE if theirs else CHOSEN_FILE)
    if not (theirs and ours.exists() and ours.samefile(theirs)):
        write_text(ours, json.dumps(entries, indent=2))
