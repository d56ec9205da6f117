"""Maps a written design to the cells of its family with Yosys, and counts them for each node."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from finn_steps.backends.rtl.design import Design
from finn_steps.backends.rtl.names import DEFAULT_NAME
from finn_steps.backends.rtl.text import render
from finn_steps.deploy.packaging import ACCELERATOR
from finn_steps.deploy.runtime.bench import FILE_LIST
from finn_steps.devices.families import SERIES_7, Family
from finn_steps.devices.resources import Resources
from finn_steps.errors import BuildError, FinnStepsError
from finn_steps.host.progress import progress

SYNTHESIS = "report/yosys.json"
TIMED_FAMILY = SERIES_7  # Yosys has delays for no other
GET_YOSYS = 'pip install "pyosys>=0.70"'
# Each node is flattened and mapped alone, so that its cells can be counted. The whole is timed at the end.
_MAP = """
read_slang -F files.f --best-effort-hierarchy --top {top}
setattr -set keep_hierarchy 1 {top}/c:*
synth_xilinx {options} -flatten -noiopad -noclkbuf -top {top} -run :map_dsp
{before_dsps}
synth_xilinx {options} -flatten -noiopad -noclkbuf -top {top} -run map_dsp:
tee -q -o cells.json stat -json
"""
_TIME = """
read_verilog -lib -specify -overwrite +/xilinx/cells_sim.v
hierarchy -purge_lib
tee -q -o nodes.txt sta {top} %n
setattr -unset keep_hierarchy -unset sta_arrival
flatten
tee -q -o whole.txt sta {top}
"""
# Yosys ends the process on an error, so it gets its own.
_YOSYS = "import sys; from pyosys import libyosys as y; y.run_pass('script ' + sys.argv[1], y.Design())"
_CELLS = {
    r"LUT\d(_2)?|SRL.*|RAM(32|64)X1S": Resources(lut=1),
    "RAM(32|64)X1D|RAM128X1S": Resources(lut=2),
    "RAM(32|64)M|RAM128X1D|RAM256X1S": Resources(lut=4),
    "RAM32M16|RAM64M8|RAM32X16DR8|RAM64X8SW|RAM256X1D|RAM512X1S": Resources(lut=8),
    "FD.E": Resources(ff=1),
    "RAMB18E[12]": Resources(bram=1),
    "RAMB36E[12]": Resources(bram=2),
    "DSP48E[12]": Resources(dsp=1),
    "URAM288": Resources(uram=1),
}


class Mapped(NamedTuple):
    resources: Resources
    longest_path_ns: float  # in 7-series cell delays, without routing

    def beside(self, estimate: Resources) -> dict[str, object]:
        counts = {"resources": self.resources.named(), "estimated": estimate.named()}
        return {**counts, "longest_path_ns": self.longest_path_ns}


class Synthesis(NamedTuple):
    tool: str
    total: Mapped
    nodes: dict[str, Mapped]  # by the labels of `Design.costs`

    def report(self, family: Family, estimates: Mapping[str, Resources]) -> dict[str, object]:
        """The contents of yosys.json."""
        nodes = {label: node.beside(estimates[label]) for label, node in self.nodes.items()}
        about = {"format": 1, "tool": self.tool, "family": family.yosys}
        return {**about, **self.total.beside(sum(estimates.values(), Resources())), "nodes": nodes}


def sources_digest(folder: Path) -> str:
    """Of a written design's Verilog. yosys.json keeps it under "sources"."""
    names = (folder / FILE_LIST).read_text(encoding="utf-8").split()
    return hashlib.sha256(b"".join((folder / name).read_bytes() for name in names)).hexdigest()


def measured_path_ns(out: Path) -> float | None:
    """The longest path of a build's accelerator/, if Yosys has timed that very Verilog."""
    report = json.loads((out / SYNTHESIS).read_bytes()) if (out / SYNTHESIS).is_file() else {}
    return report["longest_path_ns"] if report.get("sources") == sources_digest(out / ACCELERATOR) else None


def require_yosys() -> None:
    if importlib.util.find_spec("pyosys") is None:
        raise FinnStepsError(f"Synthesis needs Yosys: {GET_YOSYS}.")


def synthesize(design: Design, folder: Path, top: str = DEFAULT_NAME) -> Synthesis:
    """Runs Yosys on a copy of the folder that `write` filled. That takes some seconds for each node."""
    labels = {instance.name: instance.label for instance in design.instances}
    labels |= {f"{link.name}_fifo": link.fifo_label for link in design.links}
    return map_instances(folder, top, design.tech.family, labels)


def map_instances(folder: Path, top: str, family: Family, labels: Mapping[str, str]) -> Synthesis:
    """`labels` names the instances in the top module that are counted on their own."""
    require_yosys()
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(shutil.copytree(folder, Path(scratch) / "design"))
        cells = _mapped(place, top, family)
        if family is not TIMED_FAMILY:
            for source in place.glob("*.sv"):  # Yosys stops at a memory that asks for what the family lacks
                source.write_bytes(source.read_bytes().replace(b'("ultra")', b'("block")'))
            (place / "one_dsp.v").write_text(render("one_dsp.v.j2", own=family.dsp, timed=TIMED_FAMILY.dsp))
            _mapped(place, top, TIMED_FAMILY, before_dsps="techmap -map one_dsp.v t:$mul")
        timing = (place / "nodes.txt").read_text() + (place / "whole.txt").read_text()
    paths = {
        name: int(ps) / 1000 for name, ps in re.findall(r"Latest arrival time in '(.*)' is (\d+)", timing)
    }
    found = {}
    for name, module in cells["modules"].items():
        # Slang names a module after its instance: `fs_fifo$top.instance`.
        if label := labels.get(name.rpartition(".")[2]):
            found[label] = Mapped(count_cells(module["num_cells_by_type"]), paths.get(name.lstrip("\\"), 0))
    total = Mapped(count_cells(cells["design"]["num_cells_by_type"]), paths.get(top, 0))
    return Synthesis(
        str(cells["creator"]).partition(" (")[0],
        total,
        {label: found[label] for label in labels.values() if label in found},
    )


def _mapped(place: Path, top: str, family: Family, before_dsps: str = "") -> dict[str, dict]:
    """Yosys's statistics."""
    timed = family is TIMED_FAMILY
    options = f"-family {family.yosys}" + " -uram" * bool(family.uram) + " -abc9" * timed
    run_yosys((_MAP + _TIME * timed).format(top=top, options=options, before_dsps=before_dsps), place)
    return json.loads((place / "cells.json").read_text())


def run_yosys(script: str, place: Path) -> None:
    """In a scratch folder, which gets the script and the log."""
    (place / "map.ys").write_text(script)
    with (place / "yosys.log").open("w") as output, progress("Synthesizing with Yosys"):
        command = [sys.executable, "-c", _YOSYS, "map.ys"]
        failed = subprocess.run(command, cwd=place, stdout=output, stderr=output).returncode
    if failed:
        ending = (place / "yosys.log").read_text(errors="replace")[-2000:]
        raise BuildError(f"Yosys stopped with {failed}. Its log ends:\n{ending}")


def count_cells(cells: Mapping[str, int]) -> Resources:
    costs = (
        cost * n for cell, n in cells.items() for kind, cost in _CELLS.items() if re.fullmatch(kind, cell)
    )
    return sum(costs, Resources())
