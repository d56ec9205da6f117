"""Pins that use up what they name: a symbol becomes a number, and an input with a value goes.

They are kept in the model's metadata, so that the same pins on the fixed model change nothing.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from finn_steps.errors import FinnStepsError
from finn_steps.graph.annotations import metadata, set_metadata
from finn_steps.graph.index import ports
from finn_steps.shapes.pins import by_name
from finn_steps.shapes.samples import loaded

METADATA_KEY = "finn_steps.pins"


def still_to_pin(model: ModelProto, shapes: Any, values: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """`shapes` and `values` by name, without those that the model has had already."""
    if not isinstance(values, Mapping | None):
        raise FinnStepsError(f"Values are a mapping from the names of inputs, not {values!r}.")
    former, sizes, digests = _recorded(model)
    inputs = {port.name: port for port in ports(model.graph)}
    applied = {
        name
        for name, value in (values or {}).items()
        if name not in inputs and name in digests and digests[name] == _digest(value, name)
    }
    names = [name for name in former if name in inputs or name in applied] if applied else list(inputs)
    pins = by_name([inputs.get(name, ValueInfoProto(name=name)) for name in names], shapes)
    applied.update(name for name, pin in pins.items() if isinstance(pin, Integral) and sizes.get(name) == pin)
    return _without(pins, applied), _without(values or {}, applied)


def record_pins(model: ModelProto, inputs: list[str], shapes: Mapping, values: Mapping) -> None:
    """`inputs` are the model's before the pins."""
    former, sizes, digests = _recorded(model)
    new_sizes = {name: int(pin) for name, pin in _without(shapes, {*inputs}).items()}
    if new_sizes or values:
        digests |= {name: _digest(value, name) for name, value in values.items()}
        content = {"inputs": former or inputs, "dimensions": sizes | new_sizes, "values": digests}
        set_metadata(model, METADATA_KEY, json.dumps(content))


def _recorded(model: ModelProto) -> tuple[list[str], dict[str, int], dict[str, str]]:
    try:
        content = json.loads(metadata(model, METADATA_KEY) or "")
        return list(content["inputs"]), dict(content["dimensions"]), dict(content["values"])
    except (ValueError, TypeError, LookupError):
        return [], {}, {}


def _digest(value: Any, name: str) -> str:
    return hashlib.sha256(np.asarray(loaded(value, name)).tobytes()).hexdigest()[:16]


def _without(pins: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: pin for name, pin in pins.items() if name not in names}
