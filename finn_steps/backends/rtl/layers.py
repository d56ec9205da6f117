"""A node of this back end: an operator with its streams and its folding, and the ONNX node that stores it.

All of it lies in attributes that the node declares to FINN, so it survives whatever copies FINN makes, and
FINN's code can ask a node for its cycles and costs without the graph.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from onnx import ModelProto, NodeProto

from finn_steps.backends.definition import DOMAIN, defining_fields, definition_of
from finn_steps.backends.rtl.blocks import MOST_LANES
from finn_steps.backends.rtl.module import Module
from finn_steps.backends.rtl.modules import Choices, Folding, implementations, module_of
from finn_steps.backends.rtl.unrolled import unrolled_cycles, unrolled_module
from finn_steps.dataflow.graph import Node
from finn_steps.devices.families import DEFAULT_TECHNOLOGY, Technology, family_named
from finn_steps.errors import FinnStepsError
from finn_steps.fold.settings import Settings, describe, valid_values
from finn_steps.graph.nodes import attributes, label
from finn_steps.graph.stream import Stream
from finn_steps.ops import operators
from finn_steps.ops.base import Op

UNROLLED = "Unrolled"  # in the folding of a layer that can be
NARROW_DSPS = "narrow_dsps"


def op_type(kind: str) -> str:
    """FINN treats nodes by how their type begins, so ours begin like none of its own."""
    return f"Fs{kind}_rtl"


@cache
def op_types() -> dict[str, type[Op]]:
    return {op_type(name): kind for name, kind in operators().items()}


@dataclass(frozen=True, eq=False)
class RtlLayer:
    name: str
    op: Op
    inputs: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    folding: Folding = field(default_factory=dict)  # empty for the default
    choices: Choices = field(default_factory=dict)
    tech: Technology = DEFAULT_TECHNOLOGY

    @cached_property
    def module(self) -> Module:
        if self.is_unrolled:
            return unrolled_module(self.op, self.inputs, self.outputs, self.tech)
        return module_of(self.op, self.inputs, self.outputs, self.folding, self.choices, self.tech)

    @property
    def is_unrolled(self) -> bool:
        return bool(self.folding.get(UNROLLED))

    @property
    def cycles(self) -> int:
        """The module's, which is not built for this if it is unrolled."""
        return (self.is_unrolled and unrolled_cycles(self.op, self.inputs)) or self.module.cycles

    @property
    def settings(self) -> Settings:
        return {**self.folding, **self.choices}

    @property
    def foldings(self) -> list[dict[str, int]]:
        """All that it can take, the least parallel first."""
        every = implementations()[type(self.op)].foldings(self.op, self.inputs)
        folded = [dict(each) for each in every if _side_by_side(each) <= MOST_LANES]
        if not unrolled_cycles(self.op, self.inputs):
            return folded
        widest = max(folded, key=lambda each: math.prod(each.values()) / each.get("Cycles", 1) ** 2)
        return [*(each | {UNROLLED: 0} for each in folded), widest | {UNROLLED: 1}]

    def with_settings(self, settings: Settings) -> RtlLayer:
        """Those of the settings that the layer has. The rest take their defaults."""
        entry = implementations()[type(self.op)]
        least = self.folding or self.foldings[0]
        folding = {key: int(settings.get(key, default)) for key, default in least.items()}
        choices = {key: str(settings.get(key, values[0])) for key, values in entry.choices.items()}
        tech = self.tech._replace(narrow_dsps=bool(settings.get(NARROW_DSPS)))
        return replace(self, folding=folding, choices=choices, tech=tech)

    @property
    def fields(self) -> dict[str, Any]:
        """The domain and the attributes of its ONNX node."""
        defined = defining_fields(self.op, self.inputs, self.outputs)
        return {**defined, **self.settings, **technology_attributes(self.tech)}

    def with_numbered_streams(self) -> RtlLayer:
        """For a design of this layer alone, whatever its tensors are called."""
        inputs = tuple(replace(x, name=f"in{number}") for number, x in enumerate(self.inputs))
        outputs = tuple(replace(y, name=f"out{number}") for number, y in enumerate(self.outputs))
        return replace(self, inputs=inputs, outputs=outputs)

    @classmethod
    def default_of(cls, node: NodeProto) -> RtlLayer:
        """Without names, and with nothing done in parallel."""
        return _default(definition_of(node))

    @classmethod
    def of(cls, node: NodeProto) -> RtlLayer:
        """The streams take the names of the node's tensors, if it has any."""
        plain = cls.default_of(node)
        inputs, outputs = (
            tuple(replace(stream, name=name) for stream, name in zip(streams, names)) or streams
            for streams, names in ((plain.inputs, node.input), (plain.outputs, node.output))
        )
        found = attributes(node)
        named = replace(plain, name=node.name, inputs=inputs, outputs=outputs, tech=_technology(found))
        return named.with_settings(found)


def _side_by_side(folding: Folding) -> int:
    return max(folding.get("SIMD", 1), folding.get("PE", 1)) * folding.get("Heads", 1)


def technology_attributes(tech: Technology) -> Settings:
    clock_ps = round(tech.clock_ns * 1000)
    return {"family": tech.family.name, "clock_ps": clock_ps, NARROW_DSPS: int(tech.narrow_dsps)}


def _technology(found: Settings) -> Technology:
    stored = {**technology_attributes(DEFAULT_TECHNOLOGY), **found}
    return Technology(family_named(str(stored["family"])), int(stored["clock_ps"]) / 1000)


@lru_cache(maxsize=4096)
def _default(node: Node) -> RtlLayer:
    return RtlLayer("", node.op, tuple(node.inputs), tuple(node.outputs)).with_settings({})


def is_layer(node: NodeProto) -> bool:
    return node.domain == DOMAIN and node.op_type in op_types()


def layers_of(partition: ModelProto) -> list[RtlLayer]:
    """In the graph's order. The graph must hold nothing else."""
    if foreign := [node for node in partition.graph.node if not is_layer(node)]:
        raise FinnStepsError(
            f"{label(foreign[0])} is not a node of the rtl back end. "
            "List this step after step_convert_to_rtl and step_create_dataflow_partition.",
            at=foreign[0],
        )
    return [RtlLayer.of(node) for node in partition.graph.node]


def folded_layers(partition: ModelProto) -> list[RtlLayer]:
    """As `layers_of`, to be built. Any step may have set their attributes, and FINN checks none."""
    layers = layers_of(partition)
    for layer in layers:
        if layer.folding not in (foldings := layer.foldings):
            raise FinnStepsError(
                f"{layer.name} has {describe(layer.folding)}, which does not fit its sizes. "
                f"It takes {valid_values(foldings, layer.folding)}."
            )
    return layers
