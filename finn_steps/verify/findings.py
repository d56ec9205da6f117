"""What a failed check says, and the files with which it can be repeated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from finn_steps.graph.files import replacing, save_model
from finn_steps.graph.index import ports
from finn_steps.verify.blame import Alignment
from finn_steps.verify.comparison import Difference, Pair, Run
from finn_steps.verify.executor import ExecutionError, Node, Operation, Program
from finn_steps.verify.executor.pieces import piece
from finn_steps.verify.samples import Arrays, sample_count, take


@dataclass
class Finding:
    text: str
    node: Node | None = None
    exported: str | None = None
    sample: int | None = None
    expected: float | None = None
    actual: float | None = None
    of_expected: bool = False  # the fault may lie in the expected outputs, and not in a step
    reproducer: ModelProto | None = None
    arrays: dict[str, Arrays] = field(default_factory=dict)  # the reproducer's input and expected output

    def describe(self) -> str:
        renamed = self.node and self.exported and self.exported != self.node.name
        return self.text + (f" In the exported model that node is {self.exported!r}." if renamed else "")

    def save(self, stem: Path) -> Path | None:
        """Write `stem.onnx`, and beside it `stem_input.npz` and `stem_expected.npz` as far as they are known."""
        if self.reproducer is None:
            return None
        for role, arrays in self.arrays.items():
            with replacing(f"{stem}_{role}.npz") as draft, draft.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
        save_model(self.reproducer, path := Path(f"{stem}.onnx"))
        return path


# Gives the name, in the exported model, of the node that writes a tensor of the reference.
Namer = Callable[[str, list[int]], "str | None"]


def from_difference(pair: Pair, difference: Difference, namer: Namer) -> Finding:
    row, output = difference.sample, pair.outputs[difference.output]
    rows = [
        row,
        *[other for other in range(sample_count(pair.other.feed)) if other != row][: pair.traceable() - 1],
    ]
    reference, trace = pair.traces(rows)
    at_output = (
        f"On sample {row}, {element(output, trace.values[output], difference.position)} is {difference.other:.7g}, "
        f"expected {difference.own:.7g}, and no rounding tie explains it."
    )
    finding = Finding(at_output, sample=row, expected=difference.own, actual=difference.other)
    if (blame := Alignment(reference, trace).blame(output)) is None:
        return finding
    finding.node, program = blame.node, trace.program
    finding.exported = blame.node.exported or (blame.origin and namer(blame.origin, rows))
    finding.text += f" The first node that diverges is {blame.node}"
    shown, right = 0, None
    if blame.counterpart and not blame.counterpart.fits:
        actual, expected = trace.flat(blame.tensor), blame.counterpart.expected
        with np.errstate(invalid="ignore"):
            error = np.where(actual == expected, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf))
        shown = int(np.argmax(error.any(axis=1)))
        position, right = int(np.argmax(error[shown])), expected[shown]
        finding.sample, finding.expected = rows[shown], float(right[position])
        finding.actual = float(actual[shown, position])
        finding.text += (
            f": on sample {rows[shown]}, {element(_shown_as(program, blame.tensor), trace.values[blame.tensor], position)} "
            f"is {finding.actual:.7g}, expected {finding.expected:.7g}"
        )
    finding.text += "."
    nodes = _between(program, blame.node, program.producers[blame.tensor].node)
    values = {name: value[min(shown, len(value) - 1)] for name, value in trace.values.items()}
    _attach(finding, program, nodes, values)
    if right is not None and (name := _shown_as(program, blame.tensor)) in nodes[-1].proto.output:
        finding.arrays["expected"] = {name: right.reshape(values[name].shape).astype(values[name].dtype)}
    return finding


def from_expected(run: Run, difference: Difference, path: Path, exported: bool) -> Finding:
    name = run.program.outputs[difference.output]
    scores = run.results[name]
    text = (
        f"The {'exported model itself' if exported else 'model'} disagrees with {path}: on sample {difference.sample}, "
        f"{element(name, scores, difference.position)} is {difference.own:.7g}, expected {difference.other:.7g}, "
        "and no rounding tie explains it."
    )
    if exported:
        text += " Compute the expected outputs from these samples, with the model in evaluation mode, as exported."
    return Finding(text, None, None, difference.sample, difference.other, difference.own, of_expected=True)


def from_error(error: ExecutionError, feed_for: Callable[[Program], Arrays | None]) -> Finding:
    """The error's program may be only the part that was compiled before the error."""
    finding = Finding(
        str(error).rstrip(".") + ".", error.node, error.node and error.node.exported, error.sample
    )
    finding.actual = error.value
    if error.node and error.program:
        values: Arrays = {}

        def remember(_: Operation, so_far: Arrays) -> None:
            values.update(so_far)

        if (feed := feed_for(error.program)) is not None:
            values.update(feed := take(feed, [error.sample or 0]))
            with suppress(ExecutionError):
                error.program.run(feed, remember, keep=True)
        _attach(finding, error.program, [error.node], {name: value[0] for name, value in values.items()})
    return finding


def element(name: str, stacked: np.ndarray, position: int) -> str:
    index = np.unravel_index(position, stacked.shape[1:]) if stacked.ndim > 1 else ()
    return f"{name}[{', '.join(map(str, index))}]"


def _shown_as(program: Program, tensor: str) -> str:
    """The graph's name for an operation's result, if it is the output of its node."""
    node = program.producers[tensor].node
    named = (name for name in node.proto.output if name and program.source(name) is program.producers[tensor])
    return next(named, tensor)


def _between(program: Program, first: Node, last: Node) -> list[Node]:
    """The nodes on the paths from one to the other."""
    after, before = {first}, {last}
    for op in program.operations:
        if any(name in program.producers and program.producers[name].node in after for name in op.inputs):
            after.add(op.node)
    for op in reversed(program.operations):
        if op.node in before:
            before.update(program.producers[name].node for name in op.inputs if name in program.producers)
    nodes = dict.fromkeys(op.node for op in program.operations if op.node in after & before)
    return [first] if not nodes or any(node.is_partition for node in nodes) else list(nodes)


def _attach(finding: Finding, program: Program, nodes: list[Node], values: dict[str, Any]) -> None:
    names = {name for node in nodes for name in (*node.proto.input, *node.proto.output)}
    arrays = {name: np.asarray(values[name]) for name in names if name in values}
    infos = {
        name: helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    }
    finding.reproducer = piece(program, nodes, infos)
    if inputs := {
        port.name: arrays[port.name] for port in ports(finding.reproducer.graph) if port.name in arrays
    }:
        finding.arrays["input"] = inputs
