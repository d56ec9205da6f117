"""What the modules take: nothing wasted, and estimates that Yosys bears out."""

import numpy as np
import pytest

from finn_steps.backends.rtl.candidates import Candidates, cheapest
from finn_steps.backends.rtl.fitted import factors
from finn_steps.backends.rtl.layers import RtlLayer
from finn_steps.backends.rtl.modules import implementations
from finn_steps.backends.rtl.pipelining import DEEP_PATH_NS
from finn_steps.backends.rtl.synthesis import synthesize
from finn_steps.backends.rtl.writer import LIBRARY, write
from finn_steps.devices.families import DEFAULT_TECHNOLOGY, ULTRASCALE_PLUS, Technology
from finn_steps.devices.resources import Resources
from finn_steps.graph.bounds import Bounds
from finn_steps.graph.stream import Stream
from finn_steps.ops import operators
from finn_steps.ops.matmul import MatMul
from finn_steps.ops.rescale import Rescale
from finn_steps.ops.reshape import Reshape
from finn_steps.ops.threshold import Threshold
from finn_steps.ops.transpose import Transpose
from finn_steps.ops.window import Window
from tests.rtl.fixed_point_cases import plain_attention
from tests.rtl.harness import FAST, Case, side_by_side

ZYNQ_ULTRASCALE = Technology(ULTRASCALE_PLUS, 10)


def numbers(bits, *shape):
    return np.random.default_rng(0).integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), shape)


def stream(bits, *shape):
    return Stream.of((1, *shape), Bounds(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def module(op, x, folding=None, tech=DEFAULT_TECHNOLOGY, **choices):
    return Case(op, [x], folding, choices, tech=tech).stage("node").module


def requantizer(channels):
    return Rescale(np.array([[1_234_567]]), numbers(30, 1, channels), 27, (-128, 127))


def test_every_operator_has_a_module():
    on_floats = {operators()[name] for name in ("Activation", "Quantize", "Softmax")}
    assert set(implementations()) == set(operators().values()) - on_floats


def test_the_fitted_factors_name_modules_and_are_near_1():
    for name, own in factors().items():
        assert list(LIBRARY.glob(f"{name}*.sv"))
        assert 0.5 < own["lut"] < 1.5, f"the structural count of {name} is far off"


@pytest.mark.parametrize(("bits", "products_per_dsp"), [(8, 2), (4, 3), (12, 1)])
def test_narrow_products_share_a_dsp(bits, products_per_dsp):
    op = MatMul(numbers(bits, 1, 8, 12))
    made = module(op, stream(bits, 4, 8), {"PE": 6, "SIMD": 4}, multiplier="dsp")
    assert made.resources.dsp == 6 * 4 / products_per_dsp


def test_choices_decide_what_a_matrix_takes():
    def taken(**choices):
        cells = module(
            MatMul(numbers(8, 1, 64, 64)), stream(8, 4, 64), {"PE": 2, "SIMD": 2}, **choices
        ).resources
        return cells.bram, cells.uram, cells.dsp

    assert taken(ram_style="block", multiplier="dsp") == (2, 0, 2)
    assert taken(tech=ZYNQ_ULTRASCALE, ram_style="ultra", multiplier="lut") == (0, 1, 0)
    assert taken(ram_style="distributed", multiplier="lut") == (0, 0, 0)


@pytest.mark.parametrize("urams", [0, 96])
def test_long_keys_and_values_go_into_uram_where_the_part_has_some(urams):
    op, inputs = plain_attention(512, 4, 4, 64, bits=8)
    stage = Case(op, inputs).stage("attention")
    layer = RtlLayer(stage.name, op, stage.inputs, stage.outputs, tech=ZYNQ_ULTRASCALE)
    options = Candidates(layer, {"SIMD": 8}).within(np.inf)
    part = {"LUT": 230_000, "FF": 460_000, "BRAM_18K": 200, "DSP": 1700, "URAM": urams}
    (chosen,) = cheapest([options], part, Resources())
    assert bool(chosen.module.resources.uram) == bool(urams)


def test_depthwise_stores_and_spends_only_its_own_weights():
    made = module(MatMul(numbers(8, 256, 9, 1), taps=9), stream(8, 10, 9 * 256), {"PE": 4, "SIMD": 1})
    ((weights, _),) = made.memories()["WEIGHTS_FILE"].fields
    assert (weights.size, made.cycles) == (9 * 256, 10 * 9 * 256 // 4)


def test_channels_with_the_same_thresholds_store_them_once():
    steps = np.sort(numbers(20, 2, 255))[np.arange(64) % 2]
    images = module(Threshold(steps, 0), stream(22, 4, 64)).memories()["FILES"]
    assert sum(values.size for image in images for values, _ in image.fields) == 2 * 255


def test_a_window_holds_a_few_rows_of_a_tall_image():
    made = module(Window((3, 3), (1, 1), (1, 1)), stream(8, 200, 20, 4), ram_style="distributed")
    assert made.parameters["DEPTH"] < 5 * 20 * 4


def test_no_folding_has_more_lanes_than_verilator_unrolls_and_a_reshape_takes_either_width():
    def lanes(op, x):
        return max(each["PE"] for each in RtlLayer("", op, (x,), tuple(op.outputs([x]))).foldings)

    assert lanes(requantizer(8192), stream(22, 4, 8192)) == 2048
    assert lanes(Reshape((1, 192, 197)), stream(8, 197, 192)) == 197


@pytest.mark.parametrize("sides", [(197, 192), (192, 197)])
def test_a_transposition_of_odd_sides_is_not_held_to_one_element_a_cycle(sides):
    op, x = Transpose((0, 2, 1)), stream(8, *sides)
    assert {"PE": 8} in RtlLayer("", op, (x,), tuple(op.outputs([x]))).foldings
    assert module(op, x, {"PE": 8}).cycles == 197 * 192 // 8


def test_a_slow_rescale_needs_no_dsp_and_a_shift_no_multiplier():
    x = stream(22, 4, 16)
    assert module(requantizer(16), x, {"PE": 1, "Cycles": 1}).resources.dsp == 2
    assert module(requantizer(16), x, {"PE": 1, "Cycles": 11}).resources.dsp == 0
    shift = module(Rescale(np.array([[8]]), np.array([[3]]), 1), x, multiplier="dsp").resources
    assert shift.dsp == 0 and shift.lut < 40


def test_wide_products_keep_the_path_of_a_fast_clock(tmp_path):
    """In DSPs, the sum is too long for their adders. In LUTs, digits and offsets wait in line."""
    pytest.importorskip("pyosys")
    op = Rescale(numbers(28, 1, 2), numbers(50, 1, 2), 40, (-(2**15), 2**15 - 1))
    cases = {
        style: Case(op, [stream(bits, 4, 2)], None, {"multiplier": style}, tech=FAST)
        for style, bits in (("dsp", 34), ("lut", 18))
    }
    choices = {"multiplier": "lut", "ram_style": "block"}
    cases["behind_a_block"] = Case(
        MatMul(numbers(8, 1, 8, 8)), [stream(8, 4, 8)], {"PE": 1, "SIMD": 2}, choices, tech=FAST
    )
    design = side_by_side([case.stage(style) for style, case in cases.items()], FAST)
    write(design, tmp_path)
    assert synthesize(design, tmp_path).total.longest_path_ns <= DEEP_PATH_NS


def test_a_product_that_fits_its_own_familys_dsp_is_timed_as_one(tmp_path):
    pytest.importorskip("pyosys")
    tech, op = FAST._replace(family=ULTRASCALE_PLUS), MatMul(numbers(8, 1, 8, 4))
    stages = [
        Case(op, [stream(8, 4, 8)], {"PE": 2, "SIMD": 4}, {"multiplier": "dsp"}, tech=tech).stage("packed"),
        Case(op, [stream(27, 4, 8)], None, {"multiplier": "dsp"}, tech=tech).stage("wide"),
    ]
    write(design := side_by_side(stages, tech), tmp_path)
    mapped = synthesize(design, tmp_path).total
    assert mapped.resources.dsp == 4 + 1 and mapped.longest_path_ns <= DEEP_PATH_NS


def test_yosys_agrees_with_the_estimates(tmp_path):
    pytest.importorskip("pyosys")
    cases = [
        Case(MatMul(numbers(8, 1, 64, 64)), [stream(8, 4, 64)], {"PE": 2, "SIMD": 4}),
        Case(requantizer(128), [stream(22, 4, 128)]),
    ]
    design = side_by_side([case.stage(f"node{number}") for number, case in enumerate(cases)])
    write(design, tmp_path)
    for label, mapped in synthesize(design, tmp_path).nodes.items():
        estimated, counted = design.costs()[label], mapped.resources
        assert (estimated.bram, estimated.dsp) == (counted.bram, counted.dsp)
        assert estimated.lut == pytest.approx(counted.lut, rel=0.25)
        assert mapped.longest_path_ns <= 6
