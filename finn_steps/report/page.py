"""One self-contained HTML page per build."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx import ModelProto

from finn_steps.fold.plan import frame_rate
from finn_steps.graph.annotations import origin
from finn_steps.graph.files import write_text
from finn_steps.graph.nodes import ATTENTION
from finn_steps.report import summary
from finn_steps.report.diagram import diagram
from finn_steps.report.facts import RESOURCES, Build, Layer
from finn_steps.report.markup import Markup, tag

PAGE = Path("report", "index.html")
SHOW_THE_MARK = """
for (const box of document.querySelectorAll(".graph")) {
  const mark = box.querySelector("#marked");
  const top = element => element.getBoundingClientRect().top;
  if (mark) box.scrollTop = top(mark) - top(box) - box.clientHeight / 2;
}"""


def write_page(output_dir: str | Path, model: ModelProto | None) -> Path:
    """Write `report/index.html` from the reports. `model` is the last graph, also of a failed build."""
    build = Build(Path(output_dir), model)
    name, (status, verdict) = build.folder.resolve().name, summary.verdict(build)
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"{name}: {verdict}"),
        tag("style", Markup(Path(__file__).with_suffix(".css").read_text(encoding="utf-8"))),
    ]
    body = [
        tag("h1", f"Build {name}", tag("span", verdict, class_=f"status {status}")),
        tag("p", _overview(build), class_="note"),
        build.failure and tag("p", build.failure.get("message"), class_="alert fail"),
        *(tag("p", warning, class_="alert") for warning in summary.warnings(build)),
        _figures(build),
        _section("Dataflow graph", diagram(build) if build.layers else []),
        _section("Steps", _steps(build)),
        _section("Cycles and resources by layer", _layers(build)),
        _section("Resources by kind", _kinds(build)),
        _section("In software", _software(build)),
        tag("script", Markup(SHOW_THE_MARK)),
    ]
    page = build.folder / PAGE
    write_text(page, "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body), lang="en"))
    return page


def _overview(build: Build) -> str:
    sentences = [summary.verification(build), summary.simulation(build)]
    if build.folding:
        sentences.append(f"built for {build.folding['part']} at {1000 / build.folding['clock_ns']:.4g} MHz")
    if build.performance:
        sentences.append("all figures are estimates, made before synthesis and without FIFOs")
    return " ".join(f"{text[0].upper()}{text[1:]}." for text in sentences if text)


def _figures(build: Build) -> Markup | None:
    if not build.frames_per_second or not build.slowest:
        return None
    target = build.folding.get("target_fps")
    figures = [
        ("Frames per second", frame_rate(build.frames_per_second), target and f"target {target:,}"),
        ("Cycles per frame", f"{build.slowest.cycles:,}", build.slowest.name),
    ]
    for resource in RESOURCES:
        share = summary.share(build, resource)
        figures.append((resource, f"{build.total()[resource]:,}", share and f"{share:.1%} of the part"))
    cards = (
        tag("div", tag("small", title), tag("b", value), tag("small", detail or ""), class_="figure")
        for title, value, detail in figures
    )
    return tag("div", *cards, class_="figures")


def _remark(step: dict[str, Any], before: dict[str, Any]) -> str:
    if step["status"] == "fail":
        return " ".join(
            filter(None, (step.get("node"), step.get("exported_node") and f"({step['exported_node']})"))
        )
    added = step.get("ties", 0) - before.get("ties", 0)  # they are counted from the start of the build
    ties = summary.count(added, "new rounding tie") if added > 0 else None
    return "; ".join(filter(None, (ties, step.get("reason"))))


def _steps(build: Build) -> list[Markup]:
    rows = [
        _row(
            tag("td", step["step"], class_="tight"),
            tag("td", _status(step["status"])),
            *(_seconds(step.get(key)) for key in ("seconds", "check_seconds")),
            tag("td", _remark(step, before), class_="faint"),
        )
        for before, step in zip([{}, *build.steps], build.steps)
    ]
    return _table(("Step", "Check", "#Step time", "#Check time", ""), rows)


def _layers(build: Build) -> list[Markup]:
    if not build.slowest:
        return []
    headings = ["Layer", "Output", "Folding", "#Cycles", "", *(f"#{name}" for name in RESOURCES)]
    marks = {id(build.slowest): "slowest", id(build.faulty): "faulty"}
    rows = [_layer(layer, build, marks.get(id(layer))) for layer in build.hardware]
    return [tag("div", *_table([*headings, *(["C++"] if build.simulation else [])], rows), class_="scroll")]


def _layer(layer: Layer, build: Build, mark: str | None) -> Markup:
    most = build.slowest and build.slowest.cycles
    bar = tag("div", tag("div", style=f"width:{(layer.cycles or 0) / (most or 1):.1%}"), class_="bar")
    status, reason = layer.simulation.get("status"), layer.simulation.get("reason")
    return _row(
        tag("td", layer.name, layer.origin and tag("small", layer.origin)),
        tag("td", layer.stream, class_="tight"),
        tag("td", layer.folding, class_="tight"),
        _number(layer.cycles),
        tag("td", bar),
        *_resources(layer.resources),
        tag("td", status and _status(status), tag("small", reason)) if build.simulation else None,
        class_=mark,
    )


def _kinds(build: Build) -> list[Markup]:
    if not build.performance:
        return []
    totals: dict[str, Counter[str]] = {}
    for layer in build.hardware:
        totals.setdefault(layer.kind, Counter()).update(layer.resources, layers=1)
    rows = []
    for kind, total in sorted(totals.items(), key=lambda item: -item[1]["LUT"]):
        rows.append(_row(tag("td", kind), _number(total["layers"]), *_resources(total)))
        for part, cost in build.attention.items() if kind == ATTENTION else ():
            if cost:
                rows.append(_row(tag("td", f"\u2003{part}", class_="faint"), tag("td"), *_resources(cost)))
    note = "A dash is 0 in FINN's estimate, which leaves out many kinds of layer."
    if build.attention:
        note += " It leaves out attention too, which is estimated here from the operator's structure."
    headings = ("Kind", "#Layers", *(f"#{name}" for name in RESOURCES))
    return [*_table(headings, rows), tag("p", note, class_="note")]


def _software(build: Build) -> list[Markup]:
    rows = [
        _row(tag("td", origin(node)), tag("td", node.op_type), tag("td", reason, class_="faint"))
        for node, reason in build.software()
    ]
    if build.partitioned and not rows:
        return [tag("p", "Nothing: the whole model is in hardware.")]
    return _table(("Node in the exported model", "Operator", "Why"), rows)


def _section(title: str, content: list[Markup]) -> Markup | None:
    return tag("section", tag("h2", title), *content) if content else None


def _table(headings: Iterable[str], rows: Sequence[Markup]) -> list[Markup]:
    """A heading that starts with `#` stands over numbers. A table without rows is left out."""
    cells = (tag("th", text.removeprefix("#"), class_="number" if "#" in text else None) for text in headings)
    return [tag("table", tag("thead", _row(*cells)), tag("tbody", *rows))] if rows else []


def _row(*cells: Markup | None, class_: str | None = None) -> Markup:
    return tag("tr", *cells, class_=class_)


def _status(status: str) -> Markup:
    return tag("span", status, class_=f"status {status}")


def _number(value: int | None) -> Markup:
    return tag("td", f"{value:,}" if value else "–", class_="number")


def _resources(resources: Counter[str]) -> list[Markup]:
    return [_number(resources[name]) for name in RESOURCES]


def _seconds(value: float | None) -> Markup:
    return tag("td", None if value is None else f"{value:.2f} s", class_="number")
