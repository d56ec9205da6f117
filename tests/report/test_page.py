import itertools
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import onnx
import pytest
from onnx import helper

from finn_steps.graph.annotations import SOFTWARE_PREFIX, remark
from finn_steps.report import write_page
from finn_steps.report.facts import Build
from finn_steps.report.layout import columns
from finn_steps.report.summary import summary, verdict
from tests.fold.graphs import encoder

STEPS = ("step_create_dataflow_partition", "step_fold_transformer", "step_generate_estimate_reports")
AWKWARD = '</script><img src=x onerror="document.title=1">&é'


def write_reports(folder, **reports):
    (folder / "report").mkdir(exist_ok=True)
    for name, content in reports.items():
        (folder / "report" / f"{name}.json").write_text(json.dumps(content))


def record(folder, *statuses, **last):
    steps = [{"step": step, "status": status, "samples": 16} for step, status in zip(STEPS, statuses)]
    steps[-1] |= last
    write_reports(folder, verification={"format": 1, "steps": steps})


def estimated(folder, layers=1):
    """A finished build whose last layer is the slowest."""
    model = encoder(layers=layers).model
    (folder / "intermediate_models/supported_op_partitions").mkdir(parents=True)
    onnx.save(model, folder / "intermediate_models/supported_op_partitions/partition_0.onnx")
    for node in model.graph.node:
        node.doc_string, node.name = "", node.name.replace("n", f"{node.op_type}_")
    cycles = {node.name: 100 for node in model.graph.node} | {model.graph.node[-1].name: 400}
    write_reports(
        folder,
        estimate_layer_cycles=cycles,
        estimate_layer_resources={name: {"LUT": 500 * name.startswith("MVAU")} for name in cycles},
        estimate_network_performance={"max_cycles": 400, "estimated_throughput_fps": 250_000.0},
        folding={
            "part": "xc7z020",
            "clock_ns": 10.0,
            "capacity": {"LUT": 53_200, "DSP": 20},
            "cycles": cycles,
        },
    )
    record(folder, "pass", "pass", "pass")
    return model


def page(folder, model):
    text = write_page(folder, model).read_text(encoding="utf-8")
    assert not re.search(r"<(link|img|iframe)|url\(|https?:", text)
    return ElementTree.fromstring(re.search(r"<body>.*</body>", text, re.S)[0].replace("=>", ""))


def words(element):
    return " ".join(element.itertext())


def test_a_finished_build_shows_its_figures_and_marks_the_slowest_layer(tmp_path):
    model = estimated(tmp_path)
    body = page(tmp_path, model)
    assert words(body.find("h1")).endswith(" verified") and "250,000" in words(body)
    mark = body.find(".//*[@id='marked']")
    assert "slowest" in mark.get("class") and model.graph.node[-1].name in words(mark)
    assert "/encoder/n1/MVAU" in words(next(row for row in body.iter("tr") if "MVAU_1 " in words(row)))
    assert len(body.findall(".//rect")) == len(model.graph.node)


def test_attention_is_added_to_the_hosts_total_and_a_full_part_is_flagged(tmp_path):
    build = Build(tmp_path, estimated(tmp_path))
    attention = sum(cost["LUT"] for cost in build.attention.values())
    assert attention > 0 and build.total()["LUT"] == 4 * 500 + attention
    assert "exceeds xc7z020 in DSP" in summary(build)["Warning"]


def test_a_layer_without_cycles_in_the_host_can_set_the_frame_rate(tmp_path):
    model = estimated(tmp_path)
    name = model.graph.node[0].name
    write_reports(tmp_path, estimate_layer_cycles={name: 0}, folding={"cycles": {name: 1000}})
    assert Build(tmp_path, model).frames_per_second == 100_000


def test_a_failed_build_marks_the_fault_and_ignores_an_earlier_builds_estimates(tmp_path):
    model = estimated(tmp_path)
    model.graph.node[3].name = AWKWARD
    record(tmp_path, "pass", "fail", node=AWKWARD, message=f"{AWKWARD} is wrong")
    body = page(tmp_path, model)
    mark = body.find(".//*[@id='marked']")
    assert "faulty" in mark.get("class") and AWKWARD in words(mark)
    assert "failed in step_fold_transformer" in words(body.find("h1")) and "250,000" not in words(body)
    assert body.find("p[@class='alert fail']").text == f"{AWKWARD} is wrong"


def test_a_refusal_marks_the_exported_node_that_it_quotes(tmp_path):
    model = estimated(tmp_path)
    record(tmp_path, "fail", node=None, message="MatMul node '/encoder/n1/MVAU' cannot become hardware")
    assert Build(tmp_path, model).faulty.name == "MVAU_1"


def test_software_nodes_come_with_their_reasons(tmp_path):
    model = estimated(tmp_path)
    kinds = ("Quant", "StreamingDataflowPartition", "Erf")
    nodes = [helper.make_node(kind, [f"t{i}"], [f"t{i + 1}"], kind.lower()) for i, kind in enumerate(kinds)]
    remark(nodes[2], SOFTWARE_PREFIX, "no quantizer follows it")
    parent = helper.make_model(helper.make_graph(nodes, "parent", [], []))
    onnx.save(parent, tmp_path / "intermediate_models/dataflow_parent.onnx")
    rows = [words(row) for row in page(tmp_path, model).findall("section")[-1].iter("tr")]
    assert rows[1:] == ["quant Quant prepares the input", "erf Erf no quantizer follows it"]


@pytest.mark.parametrize(
    ("statuses", "wording"),
    [
        (("skipped", "skipped"), "not verified"),
        (("pass", "skipped"), "verified up to step_create_dataflow_partition"),
        (("skipped", "ties"), "verified"),
    ],
)
def test_only_checked_graphs_read_as_verified(tmp_path, statuses, wording):
    record(tmp_path, *statuses)
    assert verdict(Build(tmp_path))[1] == wording


def test_a_page_is_written_even_with_nothing_to_show(tmp_path):
    assert "not verified" in words(page(tmp_path, None))


def test_nothing_overlaps_and_every_stream_is_drawn():
    nodes = encoder(layers=2, width=24, heads=12).graph.node
    placed = columns(nodes)
    for before, slots in zip([[], *placed], placed):
        assert all(source in before for slot in slots for source in slot.sources)
        assert all(b.y - a.y >= (a.pitch + b.pitch) / 2 - 1e-6 for a, b in itertools.pairwise(slots))
    writer = {name: i for i, node in enumerate(nodes) for name in node.output}
    for slot in (slot for slots in placed for slot in slots if slot.position is not None):
        origins = slot.sources
        while any(origin.position is None for origin in origins):
            origins = [origin.sources[0] if origin.position is None else origin for origin in origins]
        assert [o.position for o in origins] == [writer[n] for n in nodes[slot.position].input if n in writer]


PROBE = """<script>
const box = document.querySelector(".graph").getBoundingClientRect();
const mark = document.querySelector("#marked").getBoundingClientRect();
const room = document.querySelector("rect").getBBox().width;
const spills = [...document.querySelectorAll("text")].filter(text => text.getBBox().width > room);
document.title = JSON.stringify({
  mark_in_view: box.top <= mark.top && mark.bottom <= box.bottom,
  legible: mark.height > 28,
  sideways: document.documentElement.scrollWidth > innerWidth,
  spills: spills.length,
});
</script>"""


def test_in_a_browser_twelve_layers_stay_legible_and_the_mark_is_in_view(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    path = write_page(tmp_path, estimated(tmp_path, layers=12))
    path.write_text(path.read_text(encoding="utf-8").replace("</body>", f"{PROBE}</body>"), encoding="utf-8")
    offline = ("--disable-background-networking", "--disable-component-update", "--no-first-run")
    options = (
        "--headless",
        "--no-sandbox",
        "--window-size=1200,800",
        f"--user-data-dir={tmp_path / 'profile'}",
    )
    command = [browser, *options, *offline, "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<title>(.*?)</title>", dom)[1])
    assert seen == {"mark_in_view": True, "legible": True, "sideways": False, "spills": 0}
