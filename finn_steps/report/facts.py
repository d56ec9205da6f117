"""What is known about a build, gathered from its output directory."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto

from finn_steps.errors import FinnStepsError
from finn_steps.fold.attention_cost import attention_cost
from finn_steps.graph.annotations import ORIGIN_PREFIX, datatypes, origin, software_reason
from finn_steps.graph.files import PARENT_FILE, load_model
from finn_steps.graph.index import GraphIndex
from finn_steps.graph.nodes import ATTENTION, PARTITION, abstract_type, is_hardware

RESOURCES = ("LUT", "BRAM_18K", "URAM", "DSP")
FOLDING = ("PE", "SIMD", "EmbFold", "SeqFold")
ESTIMATE_STEP = "step_generate_estimate_reports"


@dataclass
class Layer:
    node: NodeProto
    origin: str | None
    stream: str
    cycles: int | None = None
    resources: Counter[str] = field(default_factory=Counter)
    simulation: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.name or next(iter(self.node.output), "")

    @property
    def kind(self) -> str:
        return abstract_type(self.node.op_type)

    @property
    def folding(self) -> str:
        return ", ".join(f"{a.name} {a.i}" for name in FOLDING for a in self.node.attribute if a.name == name)


class Build:
    """A report counts only if its step ran in this build: the directory may hold older ones."""

    def __init__(self, folder: Path, model: ModelProto | None = None) -> None:
        self.folder = folder
        self.verification = self._read("verification")
        self.steps: list[dict[str, Any]] = self.verification.get("steps", [])
        self.failure = next((step for step in self.steps if step["status"] == "fail"), None)
        self.folding = self._report_of("step_fold_transformer", "folding")
        self.performance = self._report_of(ESTIMATE_STEP, "estimate_network_performance")
        self.simulation = self._report_of("step_simulate_cpp", "cppsim", failed_too=True)
        self.attention: dict[str, Counter[str]] = {}
        # Later steps add FIFOs and rename tensors, so show the graph that the estimates describe.
        if self.performance and not (model and self.failure):
            model = self._checkpoint(f"{ESTIMATE_STEP}.onnx") or model
        self.model = model or ModelProto()
        self.index = GraphIndex(self.model.graph)
        self.partitioned = bool(model) and all(map(is_hardware, self.model.graph.node))
        self.layers = self._layers()
        self.hardware = [layer for layer in self.layers if is_hardware(layer.node)]
        # Folding leaves many layers equally slow. Among them, name the one that holds the others back.
        limit = self.folding.get("limited_by")
        timed = (layer for layer in self.layers if layer.cycles)
        self.slowest = max(timed, key=lambda layer: (layer.cycles or 0, layer.name == limit), default=None)
        self.faulty = self._blamed(self.failure) if self.failure else None

    @property
    def frames_per_second(self) -> float | None:
        """The host's figure, unless a layer to which it gives no cycles is the slowest."""
        if not self.performance or not self.slowest or not self.slowest.cycles:
            return None
        clock = self.performance["estimated_throughput_fps"] * self.performance["max_cycles"]
        return round(clock) / self.slowest.cycles

    def total(self) -> Counter[str]:
        return sum((layer.resources for layer in self.layers), Counter())

    def software(self) -> list[tuple[NodeProto, str]]:
        """The nodes that the processor runs, each with the reason."""
        parent = self._checkpoint(PARENT_FILE.name) if self.partitioned else None
        if parent is None:
            return [(node, why) for node in self.model.graph.node if (why := software_reason(node))]
        nodes, side = [], "prepares the input"
        for node in parent.graph.node:
            if node.op_type == PARTITION:
                side = "converts the output"
            else:
                nodes.append((node, software_reason(node) or side))
        return nodes

    def _blamed(self, failure: dict[str, Any]) -> Layer | None:
        """A check records the node. A step that refuses the model only quotes it."""
        name, message = failure.get("node"), failure.get("message") or ""
        for attribute in ("name", "origin"):
            for layer in self.layers:
                own = getattr(layer, attribute)
                if own and (own == name if name else repr(own) in message):
                    return layer
        return None

    def _layers(self) -> list[Layer]:
        cycles = self._report_of(ESTIMATE_STEP, "estimate_layer_cycles")
        resources = self._report_of(ESTIMATE_STEP, "estimate_layer_resources")
        simulated = {entry["node"]: entry for entry in self.simulation.get("nodes", [])}
        origins, types = self._origins(), datatypes(self.model.graph)
        layers = []
        for node in self.model.graph.node:
            output = next(iter(node.output), "")
            shape = "×".join(map(str, self.index.shape(output) or ()))
            layer = Layer(node, origins.get(output), f"{types.get(output, '')} {shape}".strip())
            layer.cycles = cycles.get(node.name) or self.folding.get("cycles", {}).get(node.name)
            layer.simulation = simulated.get(node.name, {})
            layer.resources.update({r: round(resources.get(node.name, {}).get(r, 0)) for r in RESOURCES})
            if layer.kind == ATTENTION and node.name in resources and not layer.resources.total():
                for part, cost in attention_cost(node, self.index).items():
                    layer.resources += cost
                    self.attention[part] = self.attention.get(part, Counter()) + cost
            layers.append(layer)
        return layers

    def _origins(self) -> dict[str, str]:
        """By output tensor. Specialization drops a node's remarks and its name, but keeps its tensors."""
        before = self._checkpoint("supported_op_partitions/partition_0.onnx") if self.partitioned else None
        nodes = (*(before or ModelProto()).graph.node, *self.model.graph.node)
        return {
            out: origin(node) for node in nodes if ORIGIN_PREFIX in node.doc_string for out in node.output
        }

    def _report_of(self, step: str, name: str, failed_too: bool = False) -> dict[str, Any]:
        ran = any(s["step"] == step and (failed_too or s["status"] != "fail") for s in self.steps)
        return self._read(name) if ran or not self.steps else {}

    def _read(self, name: str) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / "report" / f"{name}.json").read_bytes())
        return {}

    def _checkpoint(self, name: str) -> ModelProto | None:
        with contextlib.suppress(FinnStepsError):
            return load_model(self.folder / "intermediate_models" / name, check=False)
        return None
