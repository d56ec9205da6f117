"""Designs that are too large, too slow, or clocked too fast."""

import json

import onnx
import pytest
from onnx import helper

from finn_steps.quantize.quality import Quality
from finn_steps.report.checkpoints import fused_nodes
from finn_steps.report.facts import Build
from finn_steps.report.summary import summary
from finn_steps.report.verdicts import fast_enough, headline, right
from tests.report.folders import STEPS, amend, estimated, record, refused, with_costs, write_reports


@pytest.fixture
def model(tmp_path):
    return estimated(tmp_path)


def costly(tmp_path, model, kind, resource, amount, **details):
    layers = {node.name: {resource: amount if kind in node.op_type else 1} for node in model.graph.node}
    total = {resource: sum(cost[resource] for cost in layers.values())}
    write_reports(tmp_path, costs={"layers": layers, "total": total, **details})
    return summary(Build(tmp_path, model))["What to do"]


def test_advice_follows_from_what_runs_out(tmp_path, model):
    said = costly(tmp_path, model, "Attention", "LUT", 40_000, attention={"softmax": {"LUT": 70_000}})
    assert "attention layers take 99.9% of it" in said and "--backend rtl," in said
    assert "is xck26 (--board KV260_SOM)" in said and "fewer bits" not in said and "--fit" not in said

    said = costly(tmp_path, model, "MVAU", "BRAM_18K", 100)
    assert "--weights dram" in said and "the weights to fewer bits" in said and "sequence" not in said
    amend(tmp_path, "folding", target_fps=1000)
    assert "pass --fit" in costly(tmp_path, model, "MVAU", "DSP", 100)
    assert headline(Build(tmp_path, model)) == "too large, verified"


def test_a_refused_fit_shows_the_design_that_it_refused(tmp_path, model):
    refused(tmp_path, model, fitting_fps=24_414)
    lines = summary(Build(tmp_path))
    assert lines["Fits"] == "No. The estimate exceeds 80% of xc7z020 in LUT (90.2%)."
    assert "largest layer is planned_1." in lines["What to do"] and "--fps 24414" in lines["What to do"]
    assert lines["Fast enough"].startswith("Not built")


def test_a_slow_design_gets_actions_and_one_slowest_layer(tmp_path, model):
    names = [node.name for node in model.graph.node]
    write_reports(tmp_path, estimate_layer_cycles=dict.fromkeys(names, 400))
    assert Build(tmp_path, model).slowest == []
    amend(tmp_path, "folding", target_fps=300_000, shortfall="Out of reach.", limited_by=names[3])
    build = Build(tmp_path, model)
    assert [layer.name for layer in build.slowest] == [names[3]]
    assert all(said in summary(build)["What to do"] for said in (names[3], "--fps 250000", "--clock-mhz 120"))


@pytest.mark.parametrize(("target", "answer"), [(12, "yes"), (11.9, "no")])
def test_a_latency_target_is_judged(tmp_path, model, target, answer):
    with_costs(tmp_path, model, LUT=1)
    amend(tmp_path, "folding", target_latency_us=target)
    verdict = fast_enough(Build(tmp_path, model))
    assert verdict.answer == answer and "A frame takes 12 µs, estimated" in verdict.reason


@pytest.mark.parametrize(("clock_ns", "state"), [(5.5, "good"), (4, "doubt")])
def test_a_clock_that_the_paths_make_unlikely_is_not_green(tmp_path, model, clock_ns, state):
    with_costs(tmp_path, model, LUT=1)
    amend(tmp_path, "folding", target_fps=1000, clock_ns=clock_ns)
    timing = {"longest_path_ns": 3.8, "measured": True, "likely_clock_mhz": 184.2}
    (tmp_path / "accelerator").mkdir()
    (tmp_path / "accelerator/ports.json").write_text(json.dumps({"timing": timing}))
    verdict = fast_enough(Build(tmp_path, model))
    assert verdict.state == state and "3.8 ns of cell delay before routing, by Yosys" in verdict.reason
    assert ("184 MHz is likely, which gives 460,000 frames/s" in verdict.reason) == (state == "doubt")


@pytest.mark.parametrize(("target", "misses"), [(5, True), (6, False)])
def test_a_latency_is_judged_at_the_likely_clock_too(tmp_path, model, target, misses):
    with_costs(tmp_path, model, LUT=1)
    amend(tmp_path, "folding", target_latency_us=target, clock_ns=4)
    (tmp_path / "accelerator").mkdir()
    timing = {"longest_path_ns": 3.5, "measured": False, "likely_clock_mhz": 200}
    (tmp_path / "accelerator/ports.json").write_text(json.dumps({"timing": timing}))
    reason = fast_enough(Build(tmp_path, model)).reason
    assert (
        "takes 4.8 µs" in reason
        and "6 µs for a frame" in reason
        and ("misses the target" in reason) == misses
    )


def test_a_clock_that_nothing_checked_is_called_so(tmp_path, model):
    for clock_ns, state in ((10, "good"), (2, "doubt")):
        amend(tmp_path, "folding", target_fps=1000, clock_ns=clock_ns)
        verdict = fast_enough(Build(tmp_path, model))
        assert verdict.state == state and "Nothing has checked the clock" in verdict.reason


def test_a_design_in_dram_shows_its_bandwidth_and_its_rate_along_the_context(tmp_path, model):
    with_costs(tmp_path, model, LUT=1)
    memory = {"bytes_per_frame": 40_000, "bytes_per_second": 12.5e9, "limit": "memory", "image_bytes": 5000}
    amend(tmp_path, "costs", memory=memory | {"cycles_first_token": 40, "cycles_last_token": 80})
    write_reports(tmp_path, simulation={"step": STEPS[2], "cycles_first_token": 50})
    amend(tmp_path, "folding", target_fps=10**6)
    lines = summary(Build(tmp_path, model))
    assert lines["DRAM"].startswith("10 GB/s of 12.5 GB/s (80%), so memory is the limit")
    assert lines["Context"] == (
        "2,000,000 tokens/s at its start (measured in simulation), 1,250,000 tokens/s at its end (estimated)"
    )
    assert "faster memory" in lines["What to do"] and "--clock-mhz" not in lines["What to do"]


@pytest.mark.parametrize(("ratio", "answer"), [(1.01, "Good"), (3.7, "Poor"), (float("nan"), "Poor")])
def test_the_exports_quality_stands_beside_right(tmp_path, model, ratio, answer):
    amend(tmp_path, "verification", source={"quality": Quality(2, ratio, 0.9).to_json()})
    (first, _), (second, text), *_ = summary(Build(tmp_path, model)).items()
    assert (first, second) == ("Right", "Quality") and text.startswith(f"{answer}. Against the float model")


@pytest.mark.parametrize("text", ["", "[1]", '{"samples": 1, "cosine": "x"}', '{"other": 1}'])
def test_foreign_metadata_is_no_quality(text):
    assert Quality.from_json(text) is None


def test_differing_outputs_are_told_also_when_not_verified(tmp_path, model):
    amend(tmp_path, "verification", verified=False, deviation={"share": 0.71, "largest": 0.2})
    assert "71% of the output values differ" in right(Build(tmp_path, model)).reason


def test_a_wrong_expected_file_is_not_a_steps_fault(tmp_path, model):
    record(tmp_path, "fail", blames="expected", reproducer=None)
    verdict = right(Build(tmp_path, model))
    assert "expected outputs" in verdict.reason and "step_" not in verdict.reason


def test_a_failed_builds_folder_still_gives_a_graph(tmp_path, model):
    onnx.save(model, tmp_path / f"intermediate_models/{STEPS[0]}.onnx")
    record(tmp_path, "pass", "fail", node="MVAU_5", exported_node="/encoder/n1/MVAU")
    assert Build(tmp_path).faulty.name == "MVAU_1"


def test_fused_nodes_go_to_the_next_layer_or_to_their_attention():
    chain = ["MatMul:q", "Mul:scale", "Softmax:softmax", "Quant:p", "MatMul:pv", "Gelu:gelu", "Quant:out"]
    kinds_and_names = (link.split(":") for link in chain)
    nodes = [helper.make_node(k, [f"t{i}"], [f"t{i + 1}"], n) for i, (k, n) in enumerate(kinds_and_names)]
    fused = fused_nodes(helper.make_graph(nodes, "export", [], []), {"softmax", "out"})
    assert fused == {"softmax": ["q", "scale", "p", "pv"], "out": ["gelu"]}
