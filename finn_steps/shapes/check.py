"""All of a model's opset faults and shape problems together."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from finn_steps.errors import FinnStepsError
from finn_steps.graph.nodes import STANDARD_DOMAINS
from finn_steps.legalize import legalize, opset_faults
from finn_steps.shapes.fix import Diagnosis, diagnose
from finn_steps.shapes.problems import Problem


def check(model: ModelProto, shapes: Any = None, values: Mapping[str, Any] | None = None) -> Diagnosis:
    """Shapes are examined with the opset faults repaired, so that those hide nothing."""
    faults = [Problem("opset", f.message, f.node, repairable=f.repairable) for f in opset_faults(model)]
    declared = [o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS]
    repaired = model
    if faults:
        with suppress(FinnStepsError):
            repaired = legalize(model, *declared[:1])
    if repaired is model and all(fault.repairable for fault in faults):
        faults = [replace(fault, repairable=False) for fault in faults]
    diagnosis = diagnose(repaired, shapes, values)
    named = {fault.node for fault in faults}
    others = [
        p for p in diagnosis.problems if p.kind != "schema" or repaired is not model or p.node not in named
    ]
    return replace(diagnosis, problems=faults + others)
