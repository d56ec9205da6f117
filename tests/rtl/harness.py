"""Runs many modules in one Verilator build, and holds each to what its `Module` says.

@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_cases(CASES, tmp_path_factory.mktemp("matmul"))

@pytest.mark.parametrize("number", range(len(CASES)))
def test_matmul(results, number):
    results[number].check()
"""

import os
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from finn_steps.backends.rtl.design import Design, Stage
from finn_steps.backends.rtl.modules import module_of
from finn_steps.backends.rtl.writer import write, write_bench
from finn_steps.deploy.runtime.bench import Bench, compile_bench, missing_tools
from finn_steps.devices import DEFAULT_TECHNOLOGY

FRAMES = 6
FAST = DEFAULT_TECHNOLOGY._replace(clock_ns=5)


@dataclass
class Case:
    """An operator on its input streams. Or give `module` and `outputs`, and None for the operator.

    `samples` has an array (frames, *shape) for each input, with 3 frames or more. By default they are
    random, with frames of extreme values.
    """

    op: object
    inputs: list
    folding: dict | None = None
    choices: dict | None = None
    samples: list | None = None
    module: object = None
    outputs: list | None = None
    tech: object = DEFAULT_TECHNOLOGY

    def stage(self, name):
        outputs = self.outputs or self.op.outputs(self.inputs)
        module = self.module or module_of(
            self.op, self.inputs, outputs, self.folding, self.choices, self.tech
        )
        inputs = [replace(x, name=f"{name} in {k}") for k, x in enumerate(self.inputs)]
        return Stage(
            name, module, inputs, [replace(y, name=f"{name} out {k}") for k, y in enumerate(outputs)]
        )


@dataclass
class Result:
    module: object
    expected: list  # by the module's model
    outputs: dict = field(default_factory=dict)  # by kind of run: a flat array for each output
    cycles: float = 0  # per frame, back to back
    faults: list = field(default_factory=list)

    def check(self):
        about = f"{self.module.name} {dict(self.module.parameters)}"
        for run, outputs in self.outputs.items():
            for got, expected in zip(outputs, self.expected):
                np.testing.assert_array_equal(got, expected.ravel()[: got.size], f"{run}: {about}")
        assert not self.faults, f"{self.faults}: {about}"
        stated = self.module.cycles
        assert 0.9 * stated - 2 <= self.cycles <= stated, f"{self.cycles} cycles, not {stated}: {about}"


def at_both_depths(cases):
    """Every other case is for a fast clock, half of those with narrow DSPs. FLIP_DEPTHS=1 to 3 rotates."""
    flip = int(os.environ.get("FLIP_DEPTHS", 0))
    techs = {1: FAST, 3: FAST._replace(narrow_dsps=True)}
    return {
        name: replace(case, tech=techs.get((number + flip) % 4, case.tech))
        for number, (name, case) in enumerate(cases.items())
    }


def extreme_samples(stream, rng):
    low, high = stream.range
    frames = rng.integers(low, high + 1, (FRAMES, *stream.shape))
    frames[1], frames[2], frames[3] = low, high, rng.choice([low, high], stream.shape)
    return frames


def side_by_side(stages, tech=DEFAULT_TECHNOLOGY):
    """A design in which every stream is a port."""
    inputs, outputs = ([x.name for s in stages for x in getattr(s, side)] for side in ("inputs", "outputs"))
    return Design.of(stages, inputs, outputs, tech)


def run_cases(cases, folder, seed=0):
    """One `Result` for each case. Each runs back to back, with stalls, and on no more than its `needs`."""
    if missing := missing_tools():
        pytest.skip(f"needs {missing}")
    rng = np.random.default_rng(seed)
    stages = [case.stage(f"case{number}") for number, case in enumerate(cases)]
    design = side_by_side(stages)
    write(design, folder)
    write_bench(design, folder)
    (folder / "build").mkdir()
    program = compile_bench(folder, folder / "build", optimize=False)
    trials = [
        _Trial(instance, case.samples or [extreme_samples(x, rng) for x in case.inputs], rng)
        for case, instance in zip(cases, design.instances)
    ]
    patience = 2000 + 2 * max(i.module.cycles + i.module.latency for i in design.instances)
    for number, run in enumerate(("back to back", "with stalls", "word by word")):
        with closing(Bench(program, folder, seed + number + 1)) as bench:
            steps = [trial.steps(bench, run) for trial in trials]
            while steps := [each for each in steps if next(each, False)]:
                bench.run(patience, until=bench.cycle + 100 * FRAMES * patience)
                traffic = bench.traffic()
                for trial in trials:
                    trial.traffic = traffic
    return [trial.result for trial in trials]


class _Trial:
    """One module's share of the runs. Its generators yield whenever the bench is to run to their goals."""

    def __init__(self, instance, samples, rng):
        self.instance, self.rng, self.frames = instance, rng, len(samples[0])
        self.sources = [link.as_port(link.writer) for link in instance.inputs]
        self.sinks = [link.as_port(link.reader) for link in instance.outputs]
        samples = [np.asarray(x, np.int64) for x in samples]
        self.words = [port.pack(x) for port, x in zip(self.sources, samples)]
        self.result = Result(instance.module, instance.module.model(samples))

    def steps(self, bench, run):
        self.bench = bench
        for port in self.sources + self.sinks:
            bench.set(port.port, stalls=run == "with stalls", logs=1)
        yield from self._word_by_word() if run == "word by word" else self._all_at_once(run)
        taken = [bench.take(port.port, port.word_bytes) for port in self.sinks]
        counts = [self.frames * port.words for port in self.sinks]
        self.result.outputs[run] = [p.unpack(w[:n]) for p, (w, _), n in zip(self.sinks, taken, counts)]
        if any(self.traffic[port.port].withdrawn for port in self.sinks):
            self.result.faults.append(f"{run}: an output's valid fell before its word was taken")
        if run == "back to back" and not self.result.faults:
            ends = np.max(
                [at[p.words - 1 : n : p.words] for p, (_, at), n in zip(self.sinks, taken, counts)], 0
            )
            self.result.cycles = np.diff(ends)[(self.frames - 1) // 2 :].mean()

    def _wait(self, goals, fault):
        """Whether so many words have left each of these channels, after a run."""
        for port, count in goals:
            self.bench.set(port.port, goal=count)
        yield True
        short = [
            f"{p.port}: {self.traffic[p.port].popped} of {n}"
            for p, n in goals
            if self.traffic[p.port].popped < n
        ]
        for port, _ in goals:
            self.bench.set(port.port, goal=0)
        if short:
            self.result.faults.append(f"{fault} ({short} words)")
        return not short

    def _all_at_once(self, run):
        for port, words in zip(self.sources, self.words):
            self.bench.send(port.port, words)
        yield from self._wait([(port, self.frames * port.words) for port in self.sinks], f"{run}: it hangs")

    def _word_by_word(self):
        """Holds the module to both promises of `Port.needs`, for one frame and the start of the next."""
        sources, sinks = range(len(self.sources)), range(len(self.sinks))
        needs = [np.array([self.instance.needs(i, o, 2) for i in sources]).T for o in sinks]
        # Several outputs must stop at the same point, or one's next word would block the others.
        counts = [port.words * 2 if len(sinks) > 1 else port.words * 3 // 2 + 1 for port in self.sinks]
        events = [(needs[o][j], o, j) for o in sinks for j in range(counts[o])]
        sent = [0 for _ in sources]
        for port in self.sinks:
            self.bench.set(port.port, limit=0)
        for needed, o, j in sorted(events, key=lambda event: (event[0].sum(), event[2], self.rng.random())):
            word = f"word {j} of output {o}"
            fresh = [i for i in self.rng.permutation(sources) if needed[i] > sent[i]]
            for i in fresh:
                self.bench.send(self.sources[i].port, self.words[i][sent[i] : needed[i]])
                sent[i] = needed[i]
                goal = needed[i] - 1 - self.instance.module.inputs[i].queue
                fault = f"input {i} is not taken for {word}, so `needs` is too high or `queue` too low"
                if goal > 0 and not (yield from self._wait([(self.sources[i], goal)], fault)):
                    return
            self.bench.set(self.sinks[o].port, limit=j + 1)
            if not (yield from self._wait([(self.sinks[o], j + 1)], f"{word} wants more than its `needs`")):
                return
