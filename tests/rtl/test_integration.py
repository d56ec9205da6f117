"""A design in somebody else's project: its name, its memory files, its test bench and its scripts."""

import json
import shutil
import subprocess

import pytest

import finn_steps
from finn_steps.backends.rtl.synthesis import run_yosys
from finn_steps.errors import FinnStepsError
from tests.models import Spec, agreement, export

pytestmark = pytest.mark.host

SPEC = Spec(tokens=4, embed=4, hidden=4, heads=1, mask="causal")
OPTIONS = ("--backend", "rtl", "--board", "Pynq-Z1", "--clock-mhz", 250, "--simulate-cycles", 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Moved to where a path needs quotes."""
    done = agreement.build(export(SPEC), tmp_path_factory.mktemp("named"), *OPTIONS, "--name", "left")
    assert done.fault(SPEC.heads) is None
    return shutil.copytree(done.out / "accelerator", tmp_path_factory.mktemp("project") / "my [ip]")


def in_icarus(folder, place):
    """Runs the test bench in Icarus, which reads no SystemVerilog: so Yosys turns the design into Verilog."""
    pytest.importorskip("pyosys")
    if not shutil.which("iverilog"):
        pytest.skip("needs Icarus Verilog")
    shutil.copytree(folder, place / "sources", ignore=shutil.ignore_patterns("*.hex"))
    shutil.copytree(folder, place / "memories")
    reading = 'read_slang -F sources/files.f --top left -G MEMORY_FOLDER="memories"'
    run_yosys(f"{reading}\nproc\nopt_clean\nwrite_verilog -noattr left.v\n", place)
    command = ["iverilog", "-g2001", "-DNETLIST", "-o", "bench", "left.v", folder / "testbench/left_tb.v"]
    subprocess.run(command, cwd=place, check=True)
    return lambda design: subprocess.run(["vvp", place / "bench"], cwd=design, text=True, capture_output=True)


@pytest.fixture(scope="module")
def four_state(folder, tmp_path_factory):
    return in_icarus(folder, tmp_path_factory.mktemp("icarus"))


def test_every_file_that_differs_between_designs_has_the_name(folder):
    files = [*(folder / "files.f").read_text().split(), *(path.name for path in folder.rglob("*.hex"))]
    own = [name for name in files if not (name.startswith("fs_") and name.endswith(".sv"))]
    assert len(own) > 10 and all(name == "left.sv" or name.startswith("left_") for name in own)
    assert json.loads((folder / "ports.json").read_text())["top"] == "left"


def test_causal_attention_passes_its_test_bench_with_no_unknown_bit(folder, four_state):
    assert four_state(folder).stdout.split() == ["PASS"]


def test_so_does_a_design_that_uses_dram(tmp_path):
    done = agreement.build(export(SPEC), tmp_path, *OPTIONS, "--name", "left", "--weights", "dram")
    design = done.out / "accelerator"
    assert (design / "memory.bin").is_file()
    assert in_icarus(design, tmp_path)(design).stdout.split() == ["PASS"]


def test_verilator_reads_the_test_bench(folder):
    if not shutil.which("verilator"):
        pytest.skip("needs Verilator")
    options = ["--lint-only", "--timing", "-Wno-fatal", "--top-module", "left_tb"]
    subprocess.run(["verilator", *options, "-F", "files.f", "testbench/left_tb.v"], cwd=folder, check=True)


def test_the_test_bench_finds_a_wrong_word(folder, four_state, tmp_path):
    vectors = shutil.copytree(folder / "testbench", tmp_path / "testbench") / "left_m_axis_0.hex"
    *words, last = vectors.read_text().split()
    vectors.write_text("\n".join([*words, f"{int(last, 16) ^ 1:x}"]))
    done = four_state(tmp_path)
    assert "FAIL: 1 wrong words" in done.stdout and done.returncode


def test_the_test_bench_fails_without_its_vectors(four_state, tmp_path):
    done = four_state(tmp_path)
    assert "FAIL: a file is missing" in done.stdout and "PASS" not in done.stdout and done.returncode


def test_the_clock_is_constrained_and_judged(folder):
    assert "-period 4.000 [get_ports ap_clk]" in (folder / "left.xdc").read_text()
    timing = json.loads((folder / "ports.json").read_text())["timing"]
    assert timing == {"longest_path_ns": 3.5, "measured": False, "likely_clock_mhz": 200}


def package(folder, place):
    """Runs the script with stand-ins for Vivado's commands."""
    if not shutil.which("tclsh"):
        pytest.skip("needs Tcl")
    (place / "vivado.tcl").write_text(
        "proc unknown {args} {}\n"
        "proc add_files {args} { puts [lindex $args end 0] }\n"
        "set argc 0\nsource [lindex $argv 0]\n"
    )
    command = ["tclsh", "vivado.tcl", folder / "left_ip.tcl"]
    return subprocess.run(command, cwd=place, capture_output=True, text=True)


def test_the_ip_holds_every_source_and_memory(folder, tmp_path):
    wanted = [*folder.glob("*.sv"), *folder.glob("*.hex"), folder / "left.xdc"]
    assert sorted(package(folder, tmp_path).stdout.splitlines()) == sorted(map(str, wanted))


def test_no_ip_is_made_without_one_of_its_memories(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (lost := min(copy.glob("*.hex"))).unlink()
    done = package(copy, tmp_path)
    assert done.returncode and f"{lost.name} is missing" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    "name",
    ["", "my design", "2nd", "../up", "a__b", "module", "fs_fifo", "ap_clk", "s_axis_0_tdata", "é", "x" * 99],
)
def test_a_name_that_verilog_cannot_take_is_refused(name):
    with pytest.raises(FinnStepsError, match="--name"):
        finn_steps.transformer_steps(backend="rtl", name=name)
