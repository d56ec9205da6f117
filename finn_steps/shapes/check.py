"""All of a model's opset faults and shape problems together."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from finn_steps.errors import FinnStepsError
from finn_steps.graph.annotations import origin
from finn_steps.graph.nodes import STANDARD_DOMAINS
from finn_steps.graph.structure import nested_nodes
from finn_steps.legalize import legalize, opset_faults
from finn_steps.shapes.fix import Diagnosis, diagnose
from finn_steps.shapes.problems import Problem

#: Nothing knows the operators of this domain, so their nodes are passed over.
SET_ASIDE = "finn_steps.set_aside"


def check(model: ModelProto, shapes: Any = None, values: Mapping[str, Any] | None = None) -> Diagnosis:
    """Shapes are examined with the opset faults repaired or set aside, so that those hide nothing."""
    faults = [Problem("opset", f.message, f.node, repairable=f.repairable) for f in opset_faults(model)]
    beyond_repair = {fault.node for fault in faults if not fault.repairable}
    if faults:
        declared = [o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS]
        try:
            model = legalize(_set_aside(model, beyond_repair), *sorted(declared)[-1:])
        except FinnStepsError as error:
            faults += [] if beyond_repair else [Problem("opset", str(error))]
            beyond_repair = {fault.node for fault in faults}
    diagnosis = diagnose(model, shapes, values)
    others = [p for p in diagnosis.problems if p.node is None or p.node not in beyond_repair]
    return replace(diagnosis, problems=faults + others)


def _set_aside(model: ModelProto, names: Collection[str | None]) -> ModelProto:
    if not names:
        return model
    copy = ModelProto()
    copy.CopyFrom(model)
    for node in nested_nodes(copy.graph.node):
        if origin(node) in names:
            node.domain = SET_ASIDE
    return copy
