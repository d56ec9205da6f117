"""FINN's folding file: attributes by node name, under optional `Defaults`."""

import difflib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qonnx.custom_op.base import CustomOp

from finn_steps.errors import FinnStepsError
from finn_steps.host.nodes import operator_attributes

DEFAULTS = "Defaults"
QUANTIZERS = "Quantizers"  # what a back end chose their circuits for, which decides the layers' names
# A full build adds these after folding, and lists them in the files that it writes.
LATER_NODES = ("StreamingFIFO", "StreamingDataWidthConverter", "IODMA", "TLastMarker")
WRITTEN_ATTRIBUTES = (
    *("PE", "SIMD", "EmbFold", "SeqFold", "parallel_window", "mem_mode", "resType", "mac_resource"),
    *("ram_style", "ram_style_thresholds", "ram_style_mask", "depth_trigger_bram", "depth_trigger_uram"),
    *("runtime_writeable_weights", "Heads", "Cycles", "multiplier", "Unrolled", "narrow_dsps"),
)

Entries = dict[str, dict[str, Any]]  # as JSON gives them


def read_entries(path: str | Path) -> Entries:
    try:
        entries = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise FinnStepsError(f"Cannot read the folding file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise FinnStepsError(f"The folding file {path} is not valid JSON: {error}.") from None
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise FinnStepsError(
            f'The folding file {path} must map node names to attributes, as in {{"MVAU_hls_0": {{"PE": 2}}}}.'
        )
    for attribute, pairs in entries.get(DEFAULTS, {}).items():
        paired = isinstance(pairs, list) and len(pairs) % 2 == 0
        if not paired or not all(isinstance(op_types, str | list) for op_types in pairs[1::2]):
            raise FinnStepsError(
                f"In the folding file {path}, {DEFAULTS} gives {attribute} as {pairs!r}. "
                'Write [VALUE, "all"] or [VALUE, ["OP_TYPE", ...]].'
            )
    return entries


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    merged: dict[str, object] = {}
    for key, value in pairs:
        if key in merged and merged[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        merged[key] = value
    return merged


def apply_entries(path: str | Path, entries: Entries, layers: Sequence[CustomOp]) -> Entries:
    """Set what the file says on the layers, and return it for each of them."""
    names = {layer.onnx_node.name for layer in layers}
    for name in entries:
        if name not in names and name not in (DEFAULTS, QUANTIZERS) and not name.startswith(LATER_NODES):
            near = difflib.get_close_matches(name, sorted(names))
            raise FinnStepsError(
                f"The folding file {path} names {name!r}, but the model has no such layer. "
                + (f"Did you mean {' or '.join(near)}? " if near else "")
                + "A build without the file lists every layer in report/auto_folding_config.json."
            )
    _check_defaults(path, entries.get(DEFAULTS, {}), layers)
    given = {}
    for layer in layers:
        name = layer.onnx_node.name
        given[name] = {**_defaults(entries, layer), **entries.get(name, {})}
        for attribute, value in given[name].items():
            if fault := _set(layer, attribute, value):
                raise FinnStepsError(
                    f"The folding file {path} sets {attribute} of {name} to {value!r}, but {fault}."
                )
    return given


def _check_defaults(path: str | Path, defaults: dict[str, list], layers: Sequence[CustomOp]) -> None:
    """A default may be for layers that this model lacks, but not for an attribute or type that none has."""
    known = operator_attributes()
    for layer in layers:
        known.setdefault(layer.onnx_node.op_type, set()).update(layer.get_nodeattr_types())
    op_types = [name for pairs in defaults.values() for named in pairs[1::2] for name in _listed(named)]
    for names, valid, what in (
        (defaults, set(WRITTEN_ATTRIBUTES).union(*known.values()), "attribute"),
        (map(str, op_types), {*known, "all"}, "layer type"),
    ):
        for name in (name for name in names if name not in valid):
            by_lower_case = {each.lower(): each for each in sorted(valid)}
            near = difflib.get_close_matches(name.lower(), by_lower_case, 1)
            raise FinnStepsError(
                f"In the folding file {path}, {DEFAULTS} names {name!r}, but FINN has no such {what}. "
                + (f"Did you mean {by_lower_case[near[0]]}?" if near else "Remove it.")
            )


def _listed(op_types: str | list[str]) -> list[str]:
    return [op_types] if isinstance(op_types, str) else op_types


def _defaults(entries: Entries, layer: CustomOp) -> dict[str, object]:
    return {
        attribute: value
        for attribute, pairs in entries.get(DEFAULTS, {}).items()
        for value, op_types in zip(pairs[::2], pairs[1::2])
        if (
            attribute in layer.get_nodeattr_types()
            if op_types == "all"
            else layer.onnx_node.op_type in _listed(op_types)
        )
    }


def _set(layer: CustomOp, attribute: str, value: object) -> str | None:
    if attribute not in (known := layer.get_nodeattr_types()):
        return f"it has no such attribute. It has {', '.join(filter(known.__contains__, WRITTEN_ATTRIBUTES))}"
    try:
        layer.set_nodeattr(attribute, value)
    except (TypeError, ValueError, AssertionError):
        _, _, default, *allowed = known[attribute]
        if allowed and allowed[0]:
            return f"it takes one of {', '.join(sorted(map(repr, allowed[0])))}"
        return "it takes an integer" if isinstance(default, int) else f"it takes a value like {default!r}"
    return None


def entries_of(layers: Sequence[CustomOp], given: Mapping[str, Mapping[str, object]]) -> Entries:
    """A file that reproduces the layers as they are, with whatever else the user's file set."""
    entries: Entries = {DEFAULTS: {}}
    for layer in layers:
        known = layer.get_nodeattr_types()
        attributes = [
            *(name for name in WRITTEN_ATTRIBUTES if name in known),
            *given.get(layer.onnx_node.name, ()),
        ]
        if attributes:
            entries[layer.onnx_node.name] = {
                attribute: layer.get_nodeattr(attribute) for attribute in attributes
            }
    return entries
