"""The engine's few settings as a design space, and the design that a folded partition stands for."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product

from onnx import ModelProto

from finn_steps.backends.rtl.blocks import ceil_div
from finn_steps.backends.rtl.dram import compiler, cost
from finn_steps.backends.rtl.dram.design import Engine, Settings, dram_of
from finn_steps.backends.rtl.dram.image import Image
from finn_steps.backends.rtl.dram.layers import CYCLES, graph_of
from finn_steps.backends.rtl.dram.program import Program
from finn_steps.devices import Device
from finn_steps.errors import FinnStepsError
from finn_steps.fold.balance import share_of
from finn_steps.fold.costs import Costs, Latency
from finn_steps.fold.folding_file import Entries
from finn_steps.fold.settings import allowed
from finn_steps.fold.space import Choice, DesignSpace, Plan, Problem
from finn_steps.graph.annotations import metadata, set_metadata
from finn_steps.graph.nodes import attributes
from finn_steps.host.boards import device_of
from finn_steps.host.codegen import operator
from finn_steps.ops.matmul import MatMul

_BOARD = "finn_steps.rtl.board"
_PREFETCH = (512, 1024, 2048, 4096, 8192)
_WORTHWHILE = 1.005  # a design must be faster by more than this to be the fastest at a higher cost


class Engines:
    """All that can be built for one graph on one device. Programs are compiled once."""

    def __init__(self, partition: ModelProto, device: Device, clock_ns: float) -> None:
        self.graph, self.device, self.clock_ns, self.dram = (
            graph_of(partition),
            device,
            clock_ns,
            dram_of(device),
        )
        self.word_bytes = self.dram.ports * self.dram.port_bits // 8
        self._by_token = compiler.token_by_token(self.graph, self.word_bytes)
        self._program, self._image = cache(self._compiled), cache(self._linked)

    def __getitem__(self, settings: Settings) -> Engine:
        image = self._image(settings.Lanes, bool(settings.Resident))
        return Engine(self.graph, image, settings.Prefetch, self.device, self.clock_ns)

    def choices(self) -> list[dict[str, int]]:
        lanes = range(1, 2 if self._by_token else self.word_bytes // 4 + 1)
        return [Settings(*each)._asdict() for each in product(lanes, _PREFETCH, (0, 1))]

    def worth_trying(self, choices: list[dict[str, int]]) -> Iterator[Engine]:
        """Not more lanes that save no turn, nor resident weights that the part's URAM cannot hold."""
        rows = {x.size[0] for node in self.graph.nodes if isinstance(node.op, MatMul) for x in node.inputs}
        turns = {each["Lanes"]: tuple(ceil_div(count, each["Lanes"]) for count in rows) for each in choices}
        useful = {min(n for n in turns if turns[n] == each) for each in turns.values()}
        either = len({each["Resident"] for each in choices}) > 1
        for settings in (Settings(**each) for each in choices if each["Lanes"] in useful):
            if not (settings.Resident and either) or self._fits_uram(self._image(settings.Lanes, False)):
                yield self[settings]

    def _fits_uram(self, image: Image) -> bool:
        uram, offered = self.device.family.uram, (self.device.capacity or {}).get("URAM", 0)
        words = cost.whole_blocks(image.stream_words + _PREFETCH[0], self.device.family)
        return bool(uram and uram.cells_for(self.dram.port_bits, words) * self.dram.ports <= offered)

    def _compiled(self, lanes: int) -> Program:
        return self._by_token or compiler.frame_by_frame(self.graph, self.word_bytes, lanes)

    def _linked(self, lanes: int, resident: bool) -> Image:
        return Image(self._program(lanes), self.dram.ports, resident)


class EngineSpace(DesignSpace):
    """One engine runs all layers, so a plan has one entry, under the first layer's name."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.name, device = problem, problem.model.graph.node[0].name, device_of(problem.cfg)
        dram_of(device)
        assert device
        engines = Engines(problem.model.model, device, problem.cfg.synth_clk_period_ns)
        pinned = {key: value for entry in problem.pinned.values() for key, value in entry.items()}
        _, choices = allowed(self.name, engines.choices(), pinned)
        tried = list(engines.worth_trying(choices))
        self.engines = {engine.settings: engine for engine in tried if not engine.excess}
        if not self.engines:
            tried[-1].check_limits()

    def cheapest(self, cycles: float | None) -> Plan:
        return self._cheapest(list(self.engines.values()), cycles)

    def cheapest_with_latency(self, cycles: float, latency_price: float) -> Plan:
        """Resident weights that delay the first frame are taken only for the sake of a frame rate."""

        def delays(engine: Engine) -> bool:
            streaming = self.engines.get(engine.settings._replace(Resident=0), engine)
            return engine.timing.latency_cycles > streaming.timing.latency_cycles

        engines = [each for each in self.engines.values() if self.problem.cfg.target_fps or not delays(each)]
        return self._cheapest(engines, cycles)

    def _cheapest(self, engines: list[Engine], cycles: float | None) -> Plan:
        limits = self.problem.limits or {}

        def price(engine: Engine) -> tuple[bool, float]:
            over = any(engine.resources.named()[name] > limit for name, limit in limits.items())
            return over, share_of(engine.resources, limits)

        fitting = [engine for engine in engines if not price(engine)[0]] or engines
        wanted, fastest = math.inf if cycles is None else cycles, min(engine.cycles for engine in fitting)
        meeting = [engine for engine in engines if engine.cycles <= wanted]
        best = min(meeting or [each for each in fitting if each.cycles <= fastest * _WORTHWHILE], key=price)
        limit = None if meeting else f"the DRAM engine's limit is {best.timing.limit}"
        return {self.name: Choice(best.settings._asdict(), best.cycles, limit)}

    def costs(self, plan: Plan) -> Costs:
        return costs_of(self._engine(plan))

    def latency(self, plan: Plan) -> Latency:
        return latency_of(self._engine(plan))

    def apply(self, plan: Plan) -> Entries:
        engine, model, cfg = self._engine(plan), self.problem.model, self.problem.cfg
        for node in model.graph.node:
            operator(node).set_nodeattr(CYCLES, round(engine.timing.by_layer.get(node.name, 0)))
        for key, value in engine.settings._asdict().items():
            operator(model.graph.node[0]).set_nodeattr(key, value)
        set_metadata(model.model, _BOARD, json.dumps([engine.device.part, cfg.board, engine.clock_ns]))
        return {self.name: dict(plan[self.name].settings)}

    def _engine(self, plan: Plan) -> Engine:
        return self.engines[Settings(*map(int, plan[self.name].settings.values()))]


def engine_of(partition: ModelProto) -> Engine:
    """Of a folded partition. Any step may have changed its settings since."""
    if not (board := metadata(partition, _BOARD)):
        raise FinnStepsError(
            "The DRAM engine has no settings yet. List this step after step_fold_transformer."
        )
    part, name, clock_ns = json.loads(board)
    first, engines = partition.graph.node[0], Engines(partition, Device.of(part, name), clock_ns)
    _, (settings, *_) = allowed(first.name, engines.choices(), attributes(first))
    (engine := engines[Settings(**settings)]).check_limits()
    return engine


def costs_of(engine: Engine) -> Costs:
    timing = engine.timing
    memory: Mapping[str, object] = {
        "bytes_per_frame": timing.bytes_per_frame,
        "bytes_per_second": engine.dram.bytes_per_cycle(engine.clock_ns) * 1e9 / engine.clock_ns,
        "limit": timing.limit,
        "image_bytes": engine.image.image_bytes,
    }
    if engine.program.geometry.tokens:
        ends = {
            "cycles_per_token": round(engine.cycles / engine.program.geometry.tokens),
            "cycles_first_token": round(timing.first.cycles),
            "cycles_last_token": round(timing.last.cycles),
        }
        memory = {**memory, **ends}
    return Costs(engine.cycles, engine.parts, details={"memory": memory})


def latency_of(engine: Engine) -> Latency:
    end = engine.timing.latency_cycles - sum(engine.timing.by_layer.values())
    ends = [("start-up after the reset", end)]
    for name, cycles in engine.timing.by_layer.items():
        ends.append((name, end := end + cycles))
    return Latency.along(ends)
