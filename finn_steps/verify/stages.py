"""The model as it stands between two steps, and how samples reach its ports."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from finn_steps.boundary import Adaptation, adaptations
from finn_steps.errors import FinnStepsError
from finn_steps.graph.arrays import read_arrays
from finn_steps.graph.nodes import attributes
from finn_steps.shapes.samples import loaded
from finn_steps.verify.comparison import Run
from finn_steps.verify.executor import Operation, Program, compile_model
from finn_steps.verify.executor.compiler import SIMULATED
from finn_steps.verify.samples import Arrays, Port, assign, sample_count, stack

# What FINN's configuration holds when the user has set nothing.
DEFAULT_FILES = {"verify_input_npy": "input.npy", "verify_expected_output_npy": "expected_output.npy"}
SIMULATION_ATTRIBUTES = ("exec_mode", "executable_path", "rtlsim_so")


@dataclass
class Stage:
    program: Program
    adapted: dict[str, Adaptation] = dataclasses.field(default_factory=dict)  # by port
    simulation: frozenset[tuple[str, ...]] = frozenset()  # the simulators that its nodes are set to run

    @classmethod
    def of(
        cls,
        model: ModelProto,
        parent: ModelProto | None = None,
        *,
        simulate: bool = False,
        folder: Path = Path(),
    ) -> Stage:
        program = compile_model(parent or model, parent and model, simulate=simulate, folder=folder)
        settings = [attributes(node) for node in model.graph.node if node.domain.startswith("finn.")]
        simulation = frozenset(
            tuple(str(each.get(name)) for name in SIMULATION_ATTRIBUTES)
            for each in settings
            if each.get("exec_mode") in SIMULATED
        )
        return cls(program, adaptations(parent or model), simulation)

    def adaptation(self, names: Sequence[str]) -> list[Adaptation | None]:
        return [self.adapted.get(name) for name in names]

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self.program.inputs]


@dataclass
class Files:
    """The samples and expected outputs that a build's configuration names."""

    input_path: Path
    inputs: Arrays
    expected_path: Path | None
    expected: Arrays | None
    pins: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # inputs that the samples may leave out

    @classmethod
    def of(cls, cfg: Any, pins: Mapping[str, Any] | None = None) -> Files | None:
        given, expected = (_configured(cfg, option) for option in DEFAULT_FILES)
        if not given and expected and str(expected) != DEFAULT_FILES["verify_expected_output_npy"]:
            raise FinnStepsError(f"{expected} holds expected outputs, but verify_input_npy names no samples.")
        if given is None:
            return None
        return cls(
            given, read_arrays(given), expected, read_arrays(expected) if expected else None, pins or {}
        )

    def feed(self, stage: Stage) -> Arrays:
        ports, source = stage.program.inputs, str(self.input_path)
        complete = len(self.inputs) == len(ports)
        names = [p.name for p in ports if complete or p.name in self.inputs or p.name not in self.pins]
        arrays = assign(names, self.inputs, source, "input")
        free = [port for port in ports if port.name not in self.pins]
        given = {port.name: _for_port(stage, port.name, arrays[port.name]) for port in free}
        feed = stack(free, given, source=source, open_batch=True)
        if undefined := [name for name, x in feed.items() if x.dtype.kind == "f" and np.isnan(x).any()]:
            raise FinnStepsError(
                f"{source} holds NaN for input {undefined[0]!r}, which has no level in hardware. "
                "Leave those samples out."
            )
        for port in (port for port in ports if port not in free):
            value = _pinned(port, self.pins[port.name])
            held = arrays.get(port.name, value).astype(value.dtype)
            if held.size % max(value.size, 1) or not np.array_equal(held, np.resize(value, held.shape)):
                raise FinnStepsError(
                    f"{source} holds other values for {port.name!r} than step_fix_shapes pins it to. "
                    "Leave that input out of the file, or pin it to what the samples hold."
                )
            feed[port.name] = np.repeat(value, sample_count(feed), axis=0)
        return {port.name: feed[port.name] for port in ports}

    def answers(self, stage: Stage, feed: Arrays) -> list[np.ndarray]:
        """The expected outputs as (samples, elements), in the order of the stage's outputs."""
        assert self.expected is not None
        count, answers = sample_count(feed), []
        for name, array in assign(
            stage.program.outputs, self.expected, str(self.expected_path), "output"
        ).items():
            if (
                array.dtype.kind not in "biuf"
                or not array.size
                or (count > 1 and array.shape[:1] != (count,))
            ):
                raise FinnStepsError(
                    f"{self.expected_path} holds {array.dtype} of shape {array.shape}, but {self.input_path} "
                    f"holds {count} samples. Give one numeric output per sample, along the first axis."
                )
            answers.append(_for_port(stage, name, array).reshape(count, -1))
        return answers


def carried_feed(feed: Arrays, source: Stage, target: Stage) -> Arrays | None:
    """One stage's samples for another stage's ports, or None if they do not correspond."""
    names, wanted = source.input_names, target.input_names
    if set(wanted) <= set(names):
        names = wanted
    if len(names) != len(wanted):
        return None
    carried = {}
    for name, port, old, new in zip(
        names, target.program.inputs, source.adaptation(names), target.adaptation(wanted)
    ):
        array = feed[name] if old == new else _convert(feed[name], old=old, new=new)
        if not port.takes(array.shape[1:]) or array.dtype != port.dtype:
            return None
        carried[port.name] = array
    return carried


def with_ports_of(run: Run, own: Stage, other: Stage) -> Run:
    """The run with its outputs converted as `adapt_io` converted the other stage's."""
    program = run.program
    old, new = own.adaptation(program.outputs), other.adaptation(other.program.outputs)
    if old == new or len(old) != len(new):
        return run
    added = [
        Operation(
            _convert, (name,), (f"{name}:port",), {"old": a, "new": b}, program.producers[name].node, True
        )
        for name, a, b in zip(program.outputs, old, new)
    ]
    converted = dataclasses.replace(
        program,
        outputs=[op.output for op in added],
        operations=[*program.operations, *added],
        producers={**program.producers, **{op.output: op for op in added}},
    )
    return Run(converted, run.feed, {op.output: op(run.results[op.inputs[0]])[0] for op in added})


def _convert(x: np.ndarray, *, old: Adaptation | None, new: Adaptation | None) -> np.ndarray:
    x = old.to_original(x) if old else x
    return new.to_port(x) if new else x


def _pinned(port: Port, pin: Any) -> np.ndarray:
    """As one stacked sample."""
    value = np.asarray(loaded(pin, port.name))
    if value.size == 1 and port.shape is not None:
        value = value.reshape([1] * len(port.shape))
    return stack([port], {port.name: value}, source="The pinned value")[port.name]


def _for_port(stage: Stage, name: str, array: np.ndarray) -> np.ndarray:
    return stage.adapted[name].as_port(array) if name in stage.adapted else array


def _configured(cfg: Any, option: str) -> Path | None:
    value = str(getattr(cfg, option, None) or "")
    unset = not value or (value == DEFAULT_FILES[option] and not Path(value).is_file())
    return None if unset else Path(value)
