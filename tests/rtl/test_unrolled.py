"""Each unrolled circuit against the model of the folded module, for a slow clock and a fast one."""

import os
from dataclasses import replace

import numpy as np
import pytest

from finn_steps.backends.rtl.candidates import Candidates
from finn_steps.backends.rtl.layers import RtlLayer
from finn_steps.backends.rtl.modules import module_of
from finn_steps.backends.rtl.synthesis import synthesize
from finn_steps.backends.rtl.unrolled import unrolled_cycles, unrolled_module
from finn_steps.backends.rtl.writer import write
from finn_steps.devices.families import SERIES_7, ULTRASCALE_PLUS, Technology
from finn_steps.graph.bounds import Bounds
from finn_steps.graph.stream import Stream
from finn_steps.ops.matmul import MatMul
from finn_steps.ops.split import Split
from finn_steps.ops.threshold import Threshold
from tests.rtl import fixed_point_cases, operator_cases
from tests.rtl.fixed_point_cases import causal, plain_attention
from tests.rtl.harness import Case, run_cases, side_by_side

SLOW, FAST = Technology(ULTRASCALE_PLUS, 20), Technology(SERIES_7, 4)
COUNTS = {
    **dict.fromkeys(["matmul", "threshold", "rescale", "elementwise"], 4),
    **dict.fromkeys(["long_product", "split", "concat", "crop", "transpose", "reorder"], 2),
    "reshape": 1,
}
FIRST_SEED = int(os.environ.get("FIRST_SEED", 0))


def unrolled(case, tech):
    outputs = case.op.outputs(case.inputs)
    module = unrolled_module(case.op, tuple(case.inputs), tuple(outputs), tech)
    return replace(case, module=replace(module, model=module_of(case.op, case.inputs, outputs).model))


def masked(mask_size, **fields):
    op, inputs = plain_attention(3, 2, 1, 2, **fields)
    return Case(op, [*inputs, Stream.of((1, *mask_size), Bounds(0, 1))])


DRAWN = {
    **{
        f"{kind}-{seed}": operator_cases.random_case(kind, seed)
        for kind, count in COUNTS.items()
        for seed in range(FIRST_SEED, FIRST_SEED + count)
    },
    **{f"attention-{n}": fixed_point_cases.random_case("attention", FIRST_SEED + n) for n in range(4)},
    "many steps in several lanes": Case(
        Threshold(np.arange(-127, 128)[None] * 163 + 40, -128),
        [Stream.of((1, 7, 5), Bounds(-40_000, 40_000))],
    ),
    "padded": masked((1, 3)),
    "masks by head and query": masked((3, 6)),
    "a mask that clips": masked((1, 3), score_steps=np.arange(-60, 61, 20)[None], bits_clip=True),
}
CASES = {name: case for name, case in DRAWN.items() if unrolled_cycles(case.op, case.inputs)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cases = [unrolled(case, (SLOW, FAST)[n % 2]) for n, case in enumerate(CASES.values())]
    return dict(zip(CASES, run_cases(cases, tmp_path_factory.mktemp("unrolled"))))


@pytest.mark.parametrize("name", CASES)
def test_an_unrolled_layer_gives_the_folded_ones_values(results, name):
    results[name].check()


def test_a_faster_clock_gets_more_stages():
    case = Case(*plain_attention(4, 1, 1, 4))
    latencies = [unrolled(case, Technology(SERIES_7, ns)).module.latency for ns in (25, 10, 5, 4)]
    assert latencies == sorted(set(latencies))


def test_the_stages_keep_the_path_that_the_module_states(tmp_path):
    """Yosys moves registers into DSPs and shift registers, whose outputs come late."""
    pytest.importorskip("pyosys")
    tech, weights = Technology(SERIES_7, 5), np.array([[[1365, -2731], [-1451, 1], [3413, 0], [2859, 0]]])
    cases = {
        "product": Case(MatMul(weights), [Stream.of((1, 2, 4), Bounds(-2048, 2047))]),
        "attention": Case(*plain_attention(2, 1, 1, 1)),
    }
    design = side_by_side([unrolled(case, tech).stage(name) for name, case in cases.items()], tech)
    write(design, tmp_path)
    assert synthesize(design, tmp_path).total.longest_path_ns <= design.instances[0].module.path_ns == 3.5


def test_weights_of_zero_and_powers_of_two_take_no_multiplier():
    x = Stream.of((1, 4, 3), Bounds(-128, 127))
    sparse, dense = (
        unrolled(Case(MatMul(np.array([weights])), [x]), SLOW).module.resources
        for weights in ([[4, 0], [0, 0], [0, 16]], [[45, 83], [-107, 27], [91, -53]])
    )
    assert sparse.dsp == dense.dsp == 0 and sparse.lut < dense.lut / 4


@pytest.mark.parametrize("widths", [(5, 7, 1), (2304, 1)])
def test_unequal_parts_of_an_odd_width_leave_a_row_in_a_cycle(widths):
    case = Case(Split(widths), [Stream.of((1, 8, sum(widths)), Bounds(-8, 7))])
    module = unrolled(case, FAST).module
    assert unrolled_cycles(case.op, case.inputs) == module.cycles == 8 and not module.latency
    assert tuple(port.lanes for port in module.outputs) == widths


def test_a_split_that_is_too_wide_for_that_says_so():
    op, inputs = Split((9000, 1)), (Stream.of((1, 8, 9001), Bounds(-8, 7)),)
    assert (
        "share no larger factor" in Candidates(RtlLayer("", op, inputs, tuple(op.outputs(inputs))), {}).limit
    )


def test_causal_attention_stays_folded_so_that_it_answers_token_by_token():
    assert unrolled_cycles(*plain_attention(4, 1, 1, 4, banned=causal(4))) is None
