"""The dataflow graph as SVG. It wraps into rows like text, so that a deep model stays readable."""

import re

from finn_steps.graph.nodes import ATTENTION, PARTITION, is_hardware, reads
from finn_steps.report.facts import Build, Layer
from finn_steps.report.layout import Slot, columns
from finn_steps.report.markup import Markup, tag

COLUMNS_PER_ROW = 10
BOX_WIDTH, BOX_HEIGHT, GAP, MARGIN = 88, 34, 22, 26
WIDTH = COLUMNS_PER_ROW * (BOX_WIDTH + GAP) - GAP + 2 * MARGIN
ROW_PADDING = 8
LABEL_LENGTH, SQUEEZED_LENGTH = 12, 16
MAX_NODES = 2000

FAMILIES = {
    "matrix": ("MVAU", "VVAU"),
    "attention": (ATTENTION,),
    "routing": (
        *("DuplicateStreams", "ReplicateStream", "StreamingSplit", "StreamingConcat", "Reshape", "Crop"),
        *("Shuffle", "InnerShuffle", "OuterShuffle", "SelectToken", "ConvolutionInputGenerator", "FMPadding"),
        *("StreamingFIFO", "StreamingDataWidthConverter"),
    ),
}
SHORT_NAMES = {
    ATTENTION: "Attention",
    "ConvolutionInputGenerator": "Window",
    "StreamingDataWidthConverter": "Width",
    PARTITION: "Partition",
    "Thresholding": "Threshold",
}


def diagram(build: Build) -> list[Markup]:
    marked = build.faulty or (None if build.failure else build.slowest)
    mark = "faulty" if build.faulty else "slowest"
    layers = _on_the_data_path(build, marked)
    note = []
    if len(layers) > MAX_NODES:
        note = [tag("p", f"{MAX_NODES:,} of {len(layers):,} nodes are drawn.", class_="note")]
        centre = next((i for i, layer in enumerate(layers) if layer is marked), 0)
        layers = layers[max(0, centre - MAX_NODES // 2) :][:MAX_NODES]
    boxes = [_box(layer, mark if layer is marked else None) for layer in layers]
    placed = columns([layer.node for layer in layers])
    rows = (_row(placed, first, boxes) for first in range(0, len(placed), COLUMNS_PER_ROW))
    families = dict.fromkeys(sorted(map(_family, layers)))
    legend = [tag("span", name, class_=name) for name in (*families, *([mark] if marked else []))]
    return [tag("p", *legend, class_="legend"), *note, tag("div", *rows, class_="scroll graph")]


def _on_the_data_path(build: Build, marked: Layer | None) -> list[Layer]:
    """Without the nodes that only prepare weights, which outnumber the others in an export."""
    constants, layers = set(build.index.initializers), []
    for layer in build.layers:
        if layer is not marked and constants.issuperset(reads(layer.node)):
            constants.update(layer.node.output)
        else:
            layers.append(layer)
    return layers


def _row(placed: list[list[Slot]], first: int, boxes: list[Markup]) -> Markup:
    wires, nodes = [], []
    row = placed[first : first + COLUMNS_PER_ROW]
    for column, slots in enumerate(row):
        x = MARGIN + column * (BOX_WIDTH + GAP)
        for slot in slots:
            for source in slot.sources:
                start = x - (GAP if column else MARGIN)
                middle = (start + x) // 2
                wires.append(
                    f"M{start} {source.y:.0f}C{middle} {source.y:.0f} {middle} {slot.y:.0f} {x} {slot.y:.0f}"
                )
            if slot.position is None:
                wires.append(f"M{x} {slot.y:.0f}h{BOX_WIDTH}")
            else:
                nodes.append(tag("g", boxes[slot.position], transform=f"translate({x} {slot.y:.0f})"))
    for following in placed[first + COLUMNS_PER_ROW :][:1]:
        leaving = dict.fromkeys(source for slot in following for source in slot.sources)
        wires += [f"M{WIDTH - MARGIN} {s.y:.0f}h{MARGIN - 2}m-5 -3l5 3l-5 3" for s in leaving]
    shown = [slot for slots in row for slot in slots] + [source for slot in row[0] for source in slot.sources]
    top = min(slot.y - slot.pitch / 2 for slot in shown) - ROW_PADDING
    bottom = max(slot.y + slot.pitch / 2 for slot in shown) + ROW_PADDING
    view = f"0 {top:.0f} {WIDTH} {bottom - top:.0f}"
    return tag("svg", tag("path", d="".join(wires), class_="wire"), *nodes, viewBox=view, role="img")


def _box(layer: Layer, mark: str | None) -> Markup:
    title = SHORT_NAMES.get(layer.kind) or re.sub(r"^(Streaming|Elementwise)|Streams?$", "", layer.kind)
    number = re.fullmatch(rf"{re.escape(layer.node.op_type)}_(\d+)", layer.name)
    title += f" {number[1]}" if number else ""
    telling_name = "" if number or layer.name == layer.node.op_type else layer.name
    detail = f"{layer.cycles:,} cyc" if layer.cycles else telling_name
    tooltip = (layer.name, layer.origin and f"exported as {layer.origin}", layer.stream, layer.folding)
    return tag(
        "g",
        tag("title", "\n".join(filter(None, tooltip))),
        tag("rect", y=-BOX_HEIGHT // 2, width=BOX_WIDTH, height=BOX_HEIGHT, rx=5),
        _label(title, -2 if detail else 4),
        _label(detail, 11, "detail"),
        class_=f"node {_family(layer)} {mark or ''}".strip(),
        id=mark and "marked",
    )


def _family(layer: Layer) -> str:
    if not is_hardware(layer.node):
        return "software"
    return next((family for family, kinds in FAMILIES.items() if layer.kind in kinds), "pointwise")


def _label(text: str, y: int, style: str | None = None) -> Markup:
    """Long text is squeezed into the box. Longer text keeps its end, which says most in an exported name."""
    text = text if len(text) <= SQUEEZED_LENGTH else "…" + text[1 - SQUEEZED_LENGTH :]
    squeeze = (
        {"textLength": BOX_WIDTH - 8, "lengthAdjust": "spacingAndGlyphs"} if len(text) > LABEL_LENGTH else {}
    )
    return tag("text", text, x=BOX_WIDTH // 2, y=y, class_=style, **squeeze)
