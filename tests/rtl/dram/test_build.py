"""`--weights` through the real build, without simulation."""

import contextlib
import io
import json

import numpy as np
import onnx
import pytest

from finn_steps import cli
from finn_steps.backends.rtl.dram.design import Engine
from finn_steps.deploy import load
from finn_steps.sweep.point import _figures
from tests.lower.graphs import Graph
from tests.models.agreement import Build
from tests.rtl.dram.engines import linear

pytestmark = pytest.mark.host


def build(folder, *options, tokens=4, inputs=64, outputs=16, board="KV260", end=lambda g, y: g.quant(y, 8)):
    g = Graph()
    x = g.input([1, tokens, inputs], g.normal(2, 1, tokens, inputs))
    onnx.save(g.model(end(g, linear(g, x, inputs, outputs))), folder / "model.onnx")
    np.save(folder / "input.npy", g.samples[x])
    files = [folder / "model.onnx", "--input", folder / "input.npy", "-o", folder / "out"]
    arguments = ["build", *files, "--backend", "rtl", "--board", board, "--simulate-cycles", 1, *options]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        exit_code = cli.main(list(map(str, arguments)))
    return Build(folder / "out", exit_code, printed.getvalue())


def ports(done):
    assert not done.exit_code, done.errors
    return json.loads((done.out / "accelerator/ports.json").read_text())


def settings(done):
    (entry,) = (each for each in done.report("auto_folding_config").values() if "Lanes" in each)
    return entry


def test_weights_that_fit_stay_on_the_chip_by_default(tmp_path):
    assert "memory" not in ports(build(tmp_path))


def test_weights_that_do_not_fit_go_to_dram_by_default(tmp_path):
    done = build(tmp_path, "--fit", tokens=1, inputs=1024, outputs=600, board="Pynq-Z1")
    memory, image = ports(done)["memory"], done.out / "accelerator/memory.bin"
    assert 1024 * 600 < image.stat().st_size <= memory["bytes"] < 1.1 * 1024 * 600
    assert memory["ports"] == [{"port": f"m_axi_{n}", "bits": 64} for n in range(4)]
    assert "so memory is the limit" in done.errors and done.report("verification")["verified"]
    page = (done.out / "report/index.html").read_text()
    assert "s scratchpad" in page and "Lanes 1, Prefetch" in page and ">unknown<" not in page
    figures = _figures(done.out / "report", bitfile=False)
    assert figures.limit == "memory" and 0.9 < figures.fps * image.stat().st_size / 1.4e9 < 1.05
    assert load(done.out / "accelerator", "graph").self_test() == 2


def test_a_faster_target_gets_more_lanes_and_its_folding_file_gives_them_again(tmp_path):
    sizes = {"tokens": 8, "inputs": 256, "outputs": 256}
    slow = build(tmp_path, "--weights", "dram", **sizes)
    cycles = ports(slow)["cycles_per_frame"]
    assert settings(slow)["Lanes"] == 1
    fast = build(tmp_path, "--weights", "dram", "--fps", 2e8 / cycles, **sizes)
    chosen, cycles_then = settings(fast), ports(fast)["cycles_per_frame"]
    assert chosen["Lanes"] > 1 and cycles_then <= cycles / 2
    (tmp_path / "folding.json").write_text(json.dumps(fast.report("auto_folding_config")))
    again = build(tmp_path, "--weights", "dram", "--folding", tmp_path / "folding.json", **sizes)
    assert ports(again)["cycles_per_frame"] == cycles_then


def test_a_latency_target_gets_no_weights_that_must_be_loaded_first(tmp_path):
    sizes = {"tokens": 1, "inputs": 1024, "outputs": 1024}
    options = "--weights", "dram", "--clock-mhz", 250
    assert settings(build(tmp_path, *options, "--fit", **sizes))["Resident"] == 1
    done = build(tmp_path, *options, "--target-latency-us", 1, **sizes)
    assert settings(done)["Resident"] == 0 and "--weights on-chip" in done.errors
    assert next(iter(done.report("costs")["latency_by_layer"])) == "start-up after the reset"


def test_settings_that_pass_a_limit_are_left_out_of_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "excess", property(lambda e: "Too many." if e.settings.Lanes > 2 else None))
    assert settings(build(tmp_path, "--weights", "dram", "--fit", inputs=256, outputs=256))["Lanes"] == 2


def test_a_setting_that_the_engine_lacks_is_refused(tmp_path):
    (tmp_path / "folding.json").write_text('{"Defaults": {"Lanes": [17, "all"]}}')
    done = build(tmp_path, "--weights", "dram", "--folding", tmp_path / "folding.json")
    assert done.exit_code and "Lanes=17" in done.errors


def test_a_board_without_known_dram_is_refused_before_the_first_layer_is_lowered(tmp_path):
    done = build(tmp_path, "--weights", "dram", board="U250")
    assert done.exit_code and "KV260_SOM" in done.errors
    assert not (done.out / "intermediate_models/step_streamline_transformer.onnx").exists()


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda g, y: g.quant(y, 8, rounding="FLOOR"), "only rounds to the nearest"),
        (lambda g, y: g.op("MatMul", g.op("Tanh", y), g.weights(16, 16)), "its input is not quantized"),
    ],
)
def test_what_only_the_chips_modules_do_is_told_so(tmp_path, end, reason):
    done = build(tmp_path, "--weights", "dram", end=lambda g, y: g.quant(linear(g, end(g, y), 16, 4)))
    assert done.exit_code and reason in done.errors
    assert "--weights on-chip" in done.errors and "--backend rtl" not in done.errors
