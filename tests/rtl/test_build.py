"""The rtl back end as build steps: conversion, folding, its FINN nodes, and the way to a bitfile."""

import copy
import json
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.custom_op.registry import getCustomOp
from qonnx.transformation.general import GiveReadableTensorNames
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.transformation.infer_shapes import InferShapes

import finn_steps
from finn_steps import cli
from finn_steps.backends.rtl import writer
from finn_steps.backends.rtl.assembly import WHOLE, design_in, keep_sizing, sized_design
from finn_steps.backends.rtl.layers import layers_of
from finn_steps.backends.rtl.sizing import estimated_latency
from finn_steps.deploy import AcceleratorError, load
from finn_steps.devices import Resources
from finn_steps.devices.parts import CAPACITIES
from finn_steps.errors import BuildError, FinnStepsError
from finn_steps.host import builder
from finn_steps.host.boards import find_board
from tests.lower.graphs import Graph
from tests.models import Spec, agreement, export

pytestmark = pytest.mark.host

SPEC = Spec(bits=8, weight_bits=8, norm="layer", activation="gelu", residual="float", padding="float")
UNSIMULATED = ("--backend", "rtl", "--board", "Pynq-Z1", "--simulate-cycles", 1)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    done = agreement.build(export(SPEC), tmp_path_factory.mktemp("rtl"), *UNSIMULATED, "--fps", 500_000)
    assert done.fault(SPEC.heads) is None
    return done


def checkpoint(build, step):
    return ModelWrapper(str(build.out / f"intermediate_models/{step}.onnx"))


def config(tmp_path, board="Pynq-Z1", file=None, clock_ns=10, **fields):
    if file is not None:
        (tmp_path / "folding.json").write_text(json.dumps(file))
        fields["folding_config_file"] = tmp_path / "folding.json"
    return builder.build_config(tmp_path, find_board(board), synth_clk_period_ns=clock_ns, **fields)


def fold(build, tmp_path, board="Pynq-Z1", fit=None, file=None, **fields):
    cfg = config(tmp_path, board, file, **fields)
    step = finn_steps.step_fold_transformer.with_options(fit=fit)
    return step(checkpoint(build, "step_create_dataflow_partition"), cfg).model


def settings(model):
    return {layer.name: layer.settings for layer in layers_of(model)}


def port_values(model):
    rng, design = np.random.default_rng(0), sized_design(model)[0]
    values = [rng.integers(*x.stream.range, (1, *x.stream.shape), endpoint=True) for x in design.inputs]
    results = design.compute(values)
    return [x[0].astype(np.float32) for x in values], [results[link][0] for link in design.outputs]


def test_every_layer_meets_the_target_and_has_a_cost(build):
    costs, ports = build.report("costs"), json.loads((build.out / "accelerator/ports.json").read_text())
    assert 100 < costs["cycles_per_frame"] == ports["cycles_per_frame"] <= 200
    assert all(cost["LUT"] > 0 for cost in costs["layers"].values()) and not costs["lower_bound"]
    assert costs["fifos"]["LUT"] > 0 and costs["width_converters"]["count"] > 0
    assert costs["total"]["LUT"] == pytest.approx(ports["resources"]["LUT"], rel=0.01)
    assert build.report("estimate_layer_cycles").keys() == costs["layers"].keys()


def test_at_8_bits_no_layer_keeps_thresholds_for_each_channel(build):
    layers = layers_of(checkpoint(build, "step_fold_transformer").model)
    tables = [layer.op for layer in layers if layer.op.kind_name == "Threshold"]
    assert {len(table.steps) for table in tables} == {1}
    assert any(table.falls is not None for table in tables)  # the GELU


def test_converting_twice_changes_nothing(build):
    once = checkpoint(build, "step_convert_to_rtl")
    assert finn_steps.step_convert_to_rtl(copy.deepcopy(once), None).graph.node == once.graph.node


def test_a_graph_streamlined_for_finn_is_refused_with_the_remedy(build):
    floats = finn_steps.step_streamline_transformer(checkpoint(build, "step_fix_shapes"), None)
    with pytest.raises(BuildError, match='backend="rtl"'):
        finn_steps.step_convert_to_rtl(floats, None)


def test_the_written_folding_file_gives_the_same_design_without_a_target(build, tmp_path):
    again = fold(build, tmp_path, file=build.report("auto_folding_config"))
    assert settings(again) == settings(checkpoint(build, "step_fold_transformer").model)


def test_the_written_folding_file_keeps_the_forms_that_suit_the_fastest_design(build, tmp_path):
    def converted(fit=None, **fields):
        step = finn_steps.step_convert_to_rtl.with_options(fit=fit)
        return step(checkpoint(build, "step_streamline_transformer"), config(tmp_path, **fields))

    fastest, cfg = converted(fit=1), config(tmp_path)
    finn_steps.step_fold_transformer(finn_steps.step_create_dataflow_partition(fastest, cfg), cfg)
    written = json.loads((tmp_path / "report/auto_folding_config.json").read_text())
    assert converted(file=written).graph.node == fastest.graph.node != converted().graph.node
    with pytest.raises(FinnStepsError, match="as the build wrote it"):
        converted(file={"Quantizers": {"cycles_per_frame": "fast"}})


def test_asking_for_dsps_rules_out_serial_multipliers(build, tmp_path):
    file = {"Defaults": {"multiplier": ["dsp", "all"]}, "FsNorm_rtl_0": {"PE": 1}}
    assert {each.get("Cycles", 1) for each in settings(fold(build, tmp_path, file=file)).values()} == {1}


def test_a_fast_clock_gets_narrow_factors_only_from_dsps_that_are_to_spare(build, tmp_path):
    def folded(fps=200_000, clock_ns=5, **options):
        layers = layers_of(fold(build, tmp_path, clock_ns=clock_ns, target_fps=fps, **options))
        narrow = {layer.tech.narrow_dsps for layer in layers if layer.module.resources.dsp}
        return narrow, [layer.cycles for layer in layers], sum(x.module.resources.dsp for x in layers)

    narrow, cycles, dsps = by_default = folded()
    assert (
        folded(None, file=json.loads((tmp_path / "report/auto_folding_config.json").read_text()))
        == by_default
    )
    whole, same_cycles, fewer = folded(file={"Defaults": {"narrow_dsps": [0, "all"]}})
    assert (narrow, whole) == ({True}, {False}) and cycles == same_cycles and fewer < dsps
    for scarce in ({"clock_ns": 10}, {"fit": 1.5 * dsps / 220}, {"fps": 20_000_000, "board": "U250"}):
        assert folded(**scarce)[0] == {False}, scarce


def test_values_that_fit_only_one_by_one_are_told_a_combination(build, tmp_path):
    with pytest.raises(FinnStepsError, match=r"not in every combination: .*=\d+ is near"):
        fold(build, tmp_path, file={"FsAttention_rtl_0": {"Heads": 2, "SIMD": 1}})


@pytest.mark.parametrize("step", ["step_simulate_verilog", "step_generate_estimate_reports"])
def test_a_folding_that_another_step_set_is_checked(build, tmp_path, step):
    model = checkpoint(build, "step_fold_transformer")
    getCustomOp(model.get_nodes_by_op_type("FsNorm_rtl")[0]).set_nodeattr("PE", 3)
    with pytest.raises(FinnStepsError, match=r"FsNorm_rtl_0 has PE=3, .* PE in \[1, 2, 4, 8\]"):
        getattr(finn_steps, step)(model, config(tmp_path))


def test_a_folding_file_sets_attention_norms_and_choices(build, tmp_path):
    file = {"FsAttention_rtl_0": {"PE": 3}, "FsNorm_rtl_0": {"PE": 2}}
    chosen = settings(fold(build, tmp_path, file=file | {"Defaults": {"multiplier": ["lut", "all"]}}))
    assert (chosen["FsAttention_rtl_0"]["PE"], chosen["FsNorm_rtl_0"]["PE"]) == (3, 2)
    assert {each.get("multiplier") for each in chosen.values()} == {"lut", None}
    with pytest.raises(FinnStepsError, match=r"FsNorm_rtl_0 PE=3, .* PE in \[1, 2, 4, 8\]"):
        fold(build, tmp_path, file={"FsNorm_rtl_0": {"PE": 3}})
    with pytest.raises(FinnStepsError, match=r"no such attribute. It has .*Heads, multiplier"):
        fold(build, tmp_path, file={"FsAttention_rtl_0": {"heads": 2}})


def test_constants_go_into_uram_only_where_it_can_be_preloaded(build, tmp_path):
    file = {"FsMatMul_rtl_0": {"ram_style": "ultra"}}
    assert sized_design(fold(build, tmp_path, "VCK190", file=file))[0].resources.uram
    with pytest.raises(FinnStepsError, match=r"FsMatMul_rtl_0 ram_style=ultra, .* Versal"):
        fold(build, tmp_path, "ZCU104", file=file)
    buffers = {"FsAttention_rtl_0": {"ram_style": "ultra"}}
    assert sized_design(fold(build, tmp_path, "ZCU104", file=buffers))[0].resources.uram


def test_a_larger_share_buys_a_faster_design_and_both_fit(build, tmp_path):
    small, large = (sized_design(fold(build, tmp_path, fit=share))[0] for share in (0.2, 0.3))
    assert large.cycles < small.cycles
    assert small.resources.lut <= 0.2 * 53200 and small.resources.dsp <= 0.2 * 220
    assert large.resources.lut <= 0.3 * 53200 and large.resources.dsp <= 0.3 * 220
    with pytest.raises(BuildError, match=r"Even the smallest design .* LUT of the 532 allowed, most in Fs"):
        fold(build, tmp_path, fit=0.01)


def test_a_shorter_latency_costs_more_and_one_out_of_reach_is_said(build, tmp_path, capsys):
    def design(microseconds, fit=None):
        step = finn_steps.step_fold_transformer.with_options(target_latency_us=microseconds, fit=fit)
        return sized_design(
            step(checkpoint(build, "step_create_dataflow_partition"), config(tmp_path)).model
        )[0]

    slow = design(20)
    assert 1000 < estimated_latency(slow) <= 2000 and not capsys.readouterr().out
    quickest = design(0.01)
    assert f"{estimated_latency(quickest)} cycles by estimate" in capsys.readouterr().out
    assert slow.resources.lut < quickest.resources.lut / 2
    with pytest.raises(BuildError, match=r"The design for 0.01 µs does not fit 20% of xc7z020"):
        design(0.01, fit=0.2)


def test_a_refusal_to_fit_leaves_the_designs_costs_and_a_rate_that_fits(build, tmp_path):
    with pytest.raises(BuildError, match="does not fit") as refusal:
        fold(build, tmp_path, fit=0.2, target_fps=20_000_000)
    report = json.loads((tmp_path / "report/folding.json").read_text())
    assert report["refused"] and f"{report['fitting_fps']:,} frames/s does" in str(refusal.value)
    assert (
        report["costs"]["share"]["LUT"] > 0.2 and report["costs"]["layers"].keys() == report["layers"].keys()
    )


def test_the_estimates_warn_of_too_large_a_design_and_give_one_latency(build, tmp_path, monkeypatch, caplog):
    out = shutil.copytree(build.out, tmp_path / "out")
    monkeypatch.setitem(CAPACITIES, "xc7z020", Resources(lut=1000, ff=10**6, bram=280, dsp=220))
    model = checkpoint(build, "step_fold_transformer")
    design, simulation = sized_design(model.model)
    keep_sizing(model.model, design, replace(simulation, latency_cycles=1234))
    finn_steps.step_generate_estimate_reports(model, config(out))
    assert (
        f"too large for xc7z020clg400-1: by estimate it needs {design.resources.lut:,.0f} LUT" in caplog.text
    )
    performance = json.loads((out / "report/estimate_network_performance.json").read_text())
    assert performance["estimated_latency_ns"] == 12_340


def test_multipliers_move_to_where_the_part_has_room(build, tmp_path, monkeypatch):
    def cells(luts, dsps):
        room = {"LUT": luts, "FF": 2 * luts, "BRAM_18K": 280, "URAM": 0, "DSP": dsps}
        monkeypatch.setattr("finn_steps.fold.step.capacity", lambda _: room)
        return sized_design(fold(build, tmp_path, target_fps=1e6))[0].resources

    few_dsps, few_luts = cells(200_000, 4), cells(15_000, 900)
    assert few_dsps.dsp <= 4 < few_luts.dsp and few_luts.lut < few_dsps.lut
    assert few_dsps.uram == few_luts.uram == 0


def test_depths_from_a_simulation_hold_until_a_layer_is_refolded(build):
    model = checkpoint(build, "step_fold_transformer")
    design, simulation = sized_design(model.model)
    design.links[0].depth = 77
    keep_sizing(model.model, design, replace(simulation, cycles_per_frame=9))
    renamed = model.transform(GiveReadableTensorNames())
    assert sized_design(renamed.model)[0].links[0].depth == 77
    getCustomOp(renamed.get_nodes_by_op_type("FsMatMul_rtl")[0]).set_nodeattr("PE", 8)
    design, simulation = sized_design(renamed.model)
    assert design.links[0].depth != 77 and simulation.cycles_per_frame is None


def test_an_earlier_waveform_goes_also_if_nothing_is_simulated(build, tmp_path):
    out = shutil.copytree(build.out, tmp_path / "out")
    (out / "report/waveform.vcd").touch()
    step = finn_steps.step_simulate_verilog.with_options(max_cycles=1, waveform=True)
    step(checkpoint(build, "step_fold_transformer"), config(out))
    assert not (out / "report/waveform.vcd").exists()


def test_finn_itself_infers_and_executes_the_nodes(build):
    model = checkpoint(build, "step_fold_transformer")
    inputs, expected = port_values(model.model)
    inferred = model.transform(InferShapes()).transform(InferDataTypes())
    feed = {
        port.name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
        for port, x in zip(inferred.graph.input, inputs)
    }
    assert all(map(np.array_equal, execute_onnx(inferred, feed).values(), expected))


def test_a_single_layer_generates_verilog_for_finn(build, tmp_path):
    model = checkpoint(build, "step_fold_transformer")
    node = getCustomOp(model.get_nodes_by_op_type("FsAttention_rtl")[0])
    node.set_nodeattr("code_gen_dir_ipgen", str(tmp_path))
    node.code_generation_ipgen(model, "xc7z020clg400-1", 10)
    lint(node)
    assert len(node.get_verilog_top_module_intf_names()["s_axis"]) == 4


def test_vivado_gets_no_path_that_needs_quotes(build, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LIBRARY", shutil.copytree(writer.LIBRARY, tmp_path / "my [venv]"))
    model = checkpoint(build, "step_fold_transformer")
    node = getCustomOp(model.get_nodes_by_op_type("FsMatMul_rtl")[0])
    node.set_nodeattr("code_gen_dir_ipgen", str(tmp_path))
    node.generate_hdl(model, "xc7z020clg400-1", 10)
    assert "[venv]" not in "".join(node.code_generation_ipi())
    lint(node)


def lint(node):
    files, top = node.get_rtl_file_list(abspath=True), node.get_nodeattr("gen_top_module")
    subprocess.run(["verilator", "--lint-only", "-Wno-fatal", "--top-module", top, *files], check=True)


def test_finn_stitches_the_very_design_into_a_bitfile(build, tmp_path, xilinx):
    steps = finn_steps.transformer_steps(backend="rtl", simulate_cycles=1, bitfile=True)
    samples = str(build.out.parent / "input.npz")
    xilinx.build(
        build.out.parent / "model.onnx", tmp_path, steps=finn_steps.verified(steps), verify_input_npy=samples
    )
    out = SimpleNamespace(out=tmp_path)
    assert json.loads((tmp_path / "report/verification.json").read_text())["verified"]
    assert len(json.loads((tmp_path / "deploy/ports.json").read_text())["inputs"]) == 2

    (whole,) = checkpoint(out, "step_hw_ipgen").get_nodes_by_op_type(WHOLE)
    planned = sized_design(checkpoint(out, "step_generate_estimate_reports").model)[0]
    assert [link.depth for link in design_in(whole).links] == [link.depth for link in planned.links]
    lint(getCustomOp(whole))
    scripts = "".join(xilinx.written("make_project.tcl"))
    assert "fs_attention_product.sv" in scripts
    assert all("IODMA" in source for source in xilinx.written("top_*.cpp"))


def test_a_list_of_steps_stops_before_the_first_tool_if_a_later_one_is_missing(
    build, tmp_path, xilinx, monkeypatch
):
    monkeypatch.delenv("XILINX_XRT")
    cfg = builder.build_config(tmp_path, find_board("U55C"), bitfile=True)
    with pytest.raises(FinnStepsError, match="step_package_verilog needs what this machine lacks: XRT"):
        finn_steps.step_package_verilog(checkpoint(build, "step_fold_transformer"), cfg)


@pytest.mark.parametrize("option", ["100", "x0=100"])
def test_the_range_of_a_float_input_can_be_set(option, tmp_path):
    g = Graph()
    normed = g.op("LayerNormalization", g.input((1, 4, 8)), g.normal(8))
    onnx.save(g.model(g.linear(g.quant(normed), 8, 8)), tmp_path / "model.onnx")
    command = ["build", tmp_path / "model.onnx", *UNSIMULATED, "--input-range", option, "-o", tmp_path]
    assert cli.main(list(map(str, command))) == 0
    accelerator, x = load(tmp_path / "accelerator", "graph"), np.linspace(-1, 1, 32).reshape(1, 4, 8)
    assert all(y.any() for y in accelerator(99 * x).values())
    with pytest.raises(AcceleratorError, match="x0"):
        accelerator(1000 * x)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"backend": "vhdl"}, "no back end 'vhdl'"),
        ({"backend": "rtl", "cppsim": True}, "--cppsim.* finn back end"),
        ({"synthesize": True}, "--synthesize.*--backend rtl"),
    ],
)
def test_an_option_of_the_other_back_end_is_refused(options, said):
    with pytest.raises(FinnStepsError, match=said):
        finn_steps.transformer_steps(**options)
