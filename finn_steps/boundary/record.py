"""What was adapted, kept in the model's metadata so that later steps and checkpoints still know."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict

from onnx import ModelProto

from finn_steps.boundary.adaptation import Adaptation
from finn_steps.errors import FinnStepsError
from finn_steps.graph.annotations import metadata, set_metadata
from finn_steps.graph.index import ports

METADATA_KEY = "finn_steps.adapted_ports"


def adaptations(model: ModelProto) -> dict[str, Adaptation]:
    """How `adapt_io` changed the model's ports, by their present names. Empty if it changed none.

    The host renames ports, so one whose name is gone is found by its position. A dataflow partition
    inherits the metadata but has ports of its own: ask the parent model.
    """
    text = metadata(model, METADATA_KEY) or "[]"
    found = {}
    try:
        for entry in json.loads(text):
            name, position, among = (entry.pop(key) for key in ("name", "position", "among"))
            entry.update({key: tuple(value) for key, value in entry.items() if isinstance(value, list)})
            adaptation = Adaptation(**entry)
            names = _port_names(model, adaptation.is_input)
            if name in names:
                found[name] = adaptation
            elif len(names) == among:
                found[names[position]] = adaptation
    except (ValueError, TypeError, LookupError, AttributeError):
        raise FinnStepsError(
            f"The model's metadata entry {METADATA_KEY!r} is damaged. Adapt the original model again."
        ) from None
    return found


def record(model: ModelProto, adapted: Mapping[str, Adaptation]) -> None:
    entries = []
    for name, adaptation in adapted.items():
        names = _port_names(model, adaptation.is_input)
        entries.append(
            {"name": name, "position": names.index(name), "among": len(names), **asdict(adaptation)}
        )
    set_metadata(model, METADATA_KEY, json.dumps(entries))


def _port_names(model: ModelProto, inputs: bool) -> list[str]:
    return [port.name for port in (ports(model.graph) if inputs else model.graph.output)]
